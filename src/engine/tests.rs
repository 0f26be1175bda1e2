//! Decisions that are hard to set up on a cluster: stale views, lost replies and exact action lists.

use std::{sync::Arc, time::Duration};

use super::{plan::World, *};

const START: Timestamp = Timestamp::from_millis(1_000_000);

/// A `Parallel` set, whose template has just gone to `v2`.
struct Story {
    world: World,
    now: Timestamp,
}

impl Story {
    fn new(replicas: u32, policy: Policy) -> Self {
        let shape = Shape {
            replicas,
            start: 0,
            management: Management::Parallel,
            strategy: Strategy::Rolling { partition: 0 },
            max_unavailable: None,
            min_ready: Duration::ZERO,
        };
        let policy = Arc::new(Policy { autoscaler_pause: AutoscalerPause::None, ..policy });
        let mut view = View::supposed(TargetKind::StatefulSet, "web".into(), shape, policy);
        view.feedback.freshness = Freshness::Live;
        view.workloads_mut().for_each(|workload| workload.desired = workload.fallback.clone());
        let mut story = Self { world: World { view, pods: 0 }, now: START };
        while story.world.view.state.phase != Phase::Complete {
            let actions = story.decide();
            story.world.apply(&actions);
        }
        (story.workload().template, story.workload().desired) = ("v2".into(), "v2".into());
        story
    }

    fn with_budget(replicas: u32, budget: u32) -> Self {
        Self::new(
            replicas,
            Policy { max_unavailable: Some(Amount::Count(budget)), ..Policy::default() },
        )
    }

    fn workload(&mut self) -> &mut Workload {
        let Target::Found(workload) = &mut self.world.view.targets[0] else { unreachable!() };
        workload
    }

    fn pod(&mut self, ordinal: usize) -> &mut Pod {
        self.workload().slots[ordinal].pod.as_mut().unwrap()
    }

    /// Stores the next state, and returns the actions without doing them.
    fn decide(&mut self) -> Vec<Action> {
        let decision = step(&self.world.view, self.now);
        self.world.view.state = Arc::new(decision.state);
        decision.actions
    }

    fn next(&mut self) -> String {
        let word = |action: &Action| match action {
            Action::Evict(pod) => format!("evict {}", pod.slot),
            Action::Probe(pod) => format!("probe {}", pod.slot),
            Action::Fence(Fencing { strategy: Strategy::Rolling { partition }, .. }) => {
                format!("fence {partition}")
            }
            Action::FenceIfLate(fencing) => {
                format!("if late {}", fencing.note.as_ref().unwrap().fence.unwrap())
            }
            other => format!("{other:?}"),
        };
        self.decide().iter().map(word).collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn the_fence_can_follow_each_eviction_of_a_batch_and_does_follow_the_last() {
    let actions = Story::with_budget(10, 3).next();
    assert_eq!(actions, "evict 9, if late 9, evict 8, if late 8, evict 7, fence 7");
}

#[test]
fn the_deadline_does_not_run_out_while_the_eviction_is_still_to_be_made() {
    let mut story = Story::with_budget(5, 1);
    story.decide();
    story.now = START + Duration::from_hours(1);
    story.decide();
    story.pod(4).health = Health::Terminating;
    story.decide();
    assert_eq!(story.world.view.state.reason, Reason::Replacing);
}

#[test]
fn adopting_a_set_in_an_outage_does_not_take_it_for_one_that_never_came_up() {
    for (health, was_ready) in [(Health::Unready, false), (Health::Down, true)] {
        let mut story = Story::with_budget(3, 1);
        (story.world.view.state, story.workload().note) = (Arc::default(), None);
        story.workload().strategy = Strategy::Rolling { partition: 3 };
        (0..3).for_each(|slot| {
            (story.pod(slot).health, story.pod(slot).was_ready) = (health, was_ready);
        });
        assert_eq!([story.next(), story.next()], ["fence 1000000", "fence 1000000"]);
        assert_eq!(story.world.view.state.admitted, []);
    }
}

#[test]
fn a_pod_that_vanishes_at_once_gets_its_fence_first() {
    let mut story = Story::with_budget(5, 3);
    story.pod(3).vanishes = true;
    assert_eq!(story.next(), "evict 4, fence 4, probe 3, fence 3, evict 3, evict 2, fence 2");
}

#[test]
fn an_admission_whose_pod_still_stands_is_not_acted_on_without_a_live_read() {
    let mut story = Story::with_budget(5, 1);
    story.decide();
    story.world.view.feedback.freshness = Freshness::Followed;
    assert_eq!(story.next(), "ReadLive");
    story.world.view.feedback.freshness = Freshness::Live;
    assert_eq!(story.next(), "evict 4, fence 4");
}

#[test]
fn an_admission_is_withdrawn_if_the_budget_has_gone_before_its_eviction() {
    let mut story = Story::with_budget(5, 1);
    story.decide();
    story.pod(0).health = Health::Down;
    assert_eq!(story.next(), "");
    assert_eq!(story.world.view.state.admitted, []);
}

#[test]
fn a_fence_that_was_never_written_follows_the_evicted_pod() {
    let mut story = Story::with_budget(5, 1);
    story.decide();
    story.pod(4).health = Health::Terminating;
    assert_eq!(story.next(), "fence 4");
}

#[test]
fn a_pod_that_is_back_on_the_old_revision_is_evicted_again_before_the_fence_moves() {
    let mut story = Story::with_budget(5, 1);
    story.decide();
    story.pod(4).uid = "another".into();
    assert_eq!(story.next(), "evict 4, fence 4");
    assert!(story.world.view.state.notices[0].contains("web-4 came back before the fence"));
}

#[test]
fn when_sliding_an_overdue_slot_stops_the_others_too() {
    let policy = Policy {
        max_unavailable: Some(Amount::Count(2)),
        batching: Batching::Sliding,
        ..Policy::default()
    };
    let mut story = Story::new(5, policy);
    let actions = story.decide();
    story.world.apply(&actions);
    story.pod(4).health = Health::Down;
    story.now = START + Duration::from_mins(10);
    assert_eq!(story.next(), "");
    assert_eq!(story.world.view.state.phase, Phase::Failed);
}

#[test]
fn only_progress_may_wait_to_be_written() {
    let waits = |story: &Story| !step(&story.world.view, story.now).patience.is_zero();
    let mut story = Story::with_budget(4, 2);
    assert!(!waits(&story), "an admission");
    let actions = story.decide();
    story.pod(0).health = Health::Down;
    assert!(!waits(&story), "the withdrawal of one admission of two");
    story.world.apply(&actions);
    let up = std::mem::replace(&mut story.pod(2).health, Health::Down);
    assert!(waits(&story), "one slot of the batch is back");
    story.now = START + Duration::from_mins(10);
    assert!(!waits(&story), "a failure");
    (story.now, story.pod(2).health) = (START, up);
    assert!(!waits(&story), "the next batch");
}

#[test]
fn a_pod_can_be_made_to_go_last_by_its_name_or_its_index() {
    for (key, value) in [(SET_POD_LABEL, "web-2"), (POD_INDEX_LABEL, "2")] {
        let last =
            vec![Requirement { key: key.into(), values: Some(vec![value.into()]), negated: false }];
        let mut story = Story::with_budget(3, 1);
        story.workload().strategy = Strategy::OnDelete;
        let policy = Arc::make_mut(story.world.view.policy.as_mut().unwrap());
        (policy.order.last, policy.on_delete) = (last, OnDelete::Automatic);
        let batches = plan(&story.world.view, START).unwrap().remove(0).batches;
        assert_eq!(batches.iter().map(|batch| batch.slots[0]).collect::<Vec<_>>(), [1, 0, 2]);
    }
}

#[test]
fn a_plan_shows_batches_and_gates_up_to_the_partition() {
    let minute = Duration::from_mins(1);
    let steps = vec![
        Step::Update(Amount::Count(1)),
        Step::Pause(None),
        Step::Update(Amount::Percent(50)),
        Step::Pause(Some(minute)),
    ];
    let policy = Policy {
        max_unavailable: Some(Amount::Percent(25)),
        partition: Some(2),
        steps,
        ..Policy::default()
    };
    let plan = plan(&Story::new(10, policy).world.view, START).unwrap().remove(0);
    let batches: Vec<_> = plan.batches.iter().map(|batch| &batch.slots[..]).collect();
    assert_eq!(batches, [&[9][..], &[8, 7, 6], &[5], &[4, 3, 2]]);
    let gates: Vec<_> =
        plan.gates.iter().map(|gate| (gate.after_batches, gate.step, gate.kind)).collect();
    assert_eq!(
        gates,
        [(1, 2, GateKind::Manual), (3, 4, GateKind::Timed(minute)), (4, 5, GateKind::Partition)]
    );
    assert_eq!(plan.lowest_available, 7);
}

#[test]
fn every_plan_replaces_each_slot_once_in_order_and_within_the_budget() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (replicas, percent, partition) = (rng.u32(0..30), rng.u8(0..=100), rng.u32(0..4));
        let steps = vec![Step::Update(Amount::Count(rng.u32(0..5))), Step::Pause(None)];
        let policy = Policy {
            max_unavailable: Some(Amount::Percent(percent)),
            partition: Some(partition),
            steps,
            ..Policy::default()
        };
        let plan = plan(&Story::new(replicas, policy.clone()).world.view, START).unwrap().remove(0);
        let budget = (replicas * u32::from(percent)).div_ceil(100).max(1) as usize;
        let order: Vec<_> = plan.batches.iter().flat_map(|batch| batch.slots.clone()).collect();
        assert_eq!(order, (partition..replicas).rev().collect::<Vec<_>>(), "{replicas} {policy:?}");
        assert!(
            plan.batches.iter().all(|batch| batch.slots.len() <= budget),
            "{replicas} {policy:?}"
        );
    }
}
