//! Foresees a rollout by running [`step`] forward on a world in which every pod comes up.

use std::{sync::Arc, time::Duration};

use super::{
    Action, Advance, Amount, AutoscalerPause, Batching, Command, Feedback, Freshness, Guard,
    Health, Management, Ordinal, Phase, Pod, Reason, Refused, Revision, State, Step, Strategy,
    Target, Timestamp, View, Workload, command, pass::Pass, step,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub revision: Revision,
    pub replicas: u32,
    pub budget: u32,
    pub batching: Batching,
    pub partition: u32,
    pub batches: Vec<Batch>,
    pub gates: Vec<Gate>,
    pub lowest_available: u32,
    pub autoscaler_pause: AutoscalerPause,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub slots: Vec<Ordinal>,
    /// Already admitted.
    pub in_flight: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gate {
    /// How many batches come before it.
    pub after_batches: usize,
    pub step: u32,
    pub kind: GateKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateKind {
    Manual,
    Timed(Duration),
    Paused,
    Partition,
}

/// What the next template change would do.
pub fn preview(view: &View, now: Timestamp) -> Result<Plan, Refused> {
    let mut view = view.clone();
    if let Target::Found(workload) = &mut view.target {
        (workload.desired, workload.template, workload.observed) =
            ("next".into(), "next".into(), true);
        if let Some(note) = workload.note.as_mut().filter(|note| note.fence.is_some()) {
            note.revision = None;
        }
    }
    plan(&view, now).map(|plan| Plan { revision: Revision::default(), ..plan })
}

/// What remains of the rollout of today's template.
pub fn plan(view: &View, mut now: Timestamp) -> Result<Plan, Refused> {
    let mut view = view.clone();
    view.feedback = Feedback { freshness: Freshness::Live, ..Feedback::default() };
    (view.has_finalizer, view.deleting) = (true, false);
    let mut plan = outline(&view, now)?;
    // In this world every autoscaler stops when it is told to.
    view.scalers.clear();
    if let Ok(policy) = &mut view.policy {
        Arc::make_mut(policy).subscribers.clear();
    }
    let mut world = World { view, pods: 0 };

    let in_flight: Vec<_> =
        world.view.state.admitted.iter().map(|admission| admission.slot).collect();
    let is_current = world
        .view
        .target
        .workload()
        .is_some_and(|workload| workload.is_known_to(&world.view.state));
    if !in_flight.is_empty() && is_current {
        plan.batches.push(Batch { slots: in_flight, in_flight: true });
    }
    // Every round admits a slot, passes a step or is one of a few that lead up to those.
    let steps = world.view.policy.as_ref().map_or(0, |policy| policy.steps.len());
    for _ in 0..8 * (plan.replicas as usize + steps + 2) {
        let decision = step(&world.view, now);
        let (old, new) = (&world.view.state, &decision.state);
        let slots: Vec<_> = new
            .admitted
            .iter()
            .filter(|new| {
                old.admission(new.slot).is_none_or(|old| {
                    (&old.pod_uid, &old.revision) != (&new.pod_uid, &new.revision)
                })
            })
            .map(|new| new.slot)
            .collect();
        if !slots.is_empty() {
            plan.batches.push(Batch { slots, in_flight: false });
        }
        plan.lowest_available = plan.lowest_available.min(new.available);
        let settled = **old == *new && decision.actions.is_empty();
        world.view.state = Arc::new(decision.state);
        if world.apply(&decision.actions) || !settled {
            continue;
        }

        let state = &world.view.state;
        let (kind, push) = match state.reason {
            Reason::ManualGate | Reason::ManualUpdate => {
                (GateKind::Manual, Some(Command::Advance(Advance::Gate, Guard::default())))
            }
            Reason::TimedGate => (
                GateKind::Timed(world.pause_length()),
                Some(Command::Advance(Advance::Gate, Guard::default())),
            ),
            Reason::Paused => (GateKind::Paused, Some(Command::Resume)),
            Reason::Partitioned => (GateKind::Partition, None),
            _ => match decision
                .wake
                .filter(|_| !matches!(state.phase, Phase::Complete | Phase::Aborted))
            {
                Some(wake) => {
                    now = wake;
                    continue;
                }
                None => break,
            },
        };
        plan.gates.push(Gate {
            after_batches: plan.batches.len(),
            step: world.view.step_number(),
            kind,
        });
        let Some(push) = push else { break };
        world.view.state = Arc::new(command(&world.view, &push, "", now)?.state);
    }
    if plan.batches.is_empty() {
        plan.autoscaler_pause = AutoscalerPause::None;
    }
    Ok(plan)
}

/// The plan's figures and warnings, with no batches yet.
fn outline(view: &View, now: Timestamp) -> Result<Plan, Refused> {
    let pass = match (&view.policy, view.target.workload()) {
        (Ok(policy), Some(workload)) => Pass::new(view, policy, workload, now),
        _ => None,
    };
    let Some(pass) = pass else {
        let cause = step(view, now).state.message;
        return Err(Refused::NotNow(format!(
            "There is nothing to plan for {}. {cause}",
            view.name
        )));
    };
    let (policy, workload) = (pass.policy, pass.workload);
    let ordered = workload.management == Management::OrderedReady;
    let mut warnings = Vec::new();
    if ordered && pass.budget > 1 {
        warnings.push("Under OrderedReady, the pods of a batch come back one at a time, lowest first, and a bad one leaves the rest missing.".into());
    }
    if ordered && policy.batching == Batching::Sliding {
        warnings.push("Under OrderedReady, Sliding works as Batch.".into());
    }
    if pass.budget >= workload.replicas() && !workload.slots.is_empty() {
        warnings.push(format!(
            "A budget of {} lets every slot of {} be down at once.",
            pass.budget, workload.name
        ));
    }
    if pass.is_manual() && policy.steps.iter().any(|step| matches!(step, Step::Pause(_))) {
        warnings.push(
            "With onDelete: Manual every batch waits for a person, so pause steps are not used."
                .into(),
        );
    }
    for scaler in view
        .scalers
        .iter()
        .filter(|scaler| scaler.applies && policy.autoscaler_pause == AutoscalerPause::None)
    {
        warnings.push(format!(
            "{:?} {} is not paused, so it may scale in mid-rollout.",
            scaler.kind, scaler.name
        ));
    }
    if workload.min_ready >= policy.progress_deadline {
        warnings.push(
            "progressDeadline is not above minReadySeconds, so every slot will miss it.".into(),
        );
    }
    let is_current = workload.is_known_to(&view.state);
    if let Some(abort) = view.state.abort.as_ref().filter(|_| is_current) {
        warnings.push(format!(
            "Revision {} was aborted {}, so this plan leads to the stable one.",
            pass.desired,
            abort.credit()
        ));
    }
    if is_current && view.state.phase == Phase::Failed {
        warnings.push(format!(
            "None of this happens while the rollout is Failed: {}",
            view.state.message
        ));
    }
    if matches!(policy.max_unavailable, Some(Amount::Count(0) | Amount::Percent(0))) {
        warnings.push("A maxUnavailable of 0 counts as 1. To stop a rollout, pause it.".into());
    }
    let mut down = workload
        .slots
        .iter()
        .filter(|slot| !pass.available(slot) && view.state.admission(slot.ordinal).is_none());
    if let Some(slot) = down.next() {
        let others = match down.count() {
            0 => String::new(),
            others => format!(", and {others} more are unavailable"),
        };
        warnings.push(format!(
            "{}{others}. The plan assumes that every pod comes up.",
            workload.trouble(slot, None)
        ));
    }
    Ok(Plan {
        revision: if is_current { pass.goal() } else { pass.desired }.clone(),
        replicas: workload.replicas(),
        budget: pass.budget,
        batching: if ordered { Batching::Batch } else { policy.batching },
        partition: pass.partition,
        batches: Vec::new(),
        gates: Vec::new(),
        lowest_available: pass.count(|slot| pass.available(slot)),
        autoscaler_pause: policy.autoscaler_pause,
        warnings,
    })
}

/// A cluster in which every write succeeds and every pod is available at once.
pub(super) struct World {
    pub view: View,
    pub pods: u64,
}

impl World {
    /// Returns whether anything changed.
    pub fn apply(&mut self, actions: &[Action]) -> bool {
        let Target::Found(workload) = &mut self.view.target else { return false };
        let State { revision: Some(desired), .. } = &*self.view.state else { return false };
        for action in actions {
            match action {
                Action::Fence(fencing) => {
                    (workload.strategy, workload.note) = (fencing.strategy, fencing.note.clone());
                }
                Action::Evict(pod) => {
                    let offset = workload.offset(pod.slot) as usize;
                    workload.slots[offset].pod = None;
                }
                _ => {}
            }
        }
        (workload.desired, workload.observed, workload.surplus) =
            (desired.clone(), true, Vec::new());
        bring_up(workload, &mut self.pods) || !actions.is_empty()
    }

    fn pause_length(&self) -> Duration {
        let step = (self.view.state.step as usize).checked_sub(1);
        match self.view.policy.as_ref().ok().and_then(|policy| policy.steps.get(step?)) {
            Some(Step::Pause(Some(duration))) => *duration,
            _ => Duration::ZERO,
        }
    }
}

fn bring_up(workload: &mut Workload, pods: &mut u64) -> bool {
    let health = Health::Ready { since: Timestamp::default() };
    let fence = match workload.strategy {
        Strategy::Rolling { partition } => partition as usize,
        Strategy::OnDelete => 0,
    };
    let mut changed = false;
    for (offset, slot) in workload.slots.iter_mut().enumerate() {
        match &mut slot.pod {
            Some(pod) if pod.health == health => continue,
            Some(pod) if pod.health != Health::Terminating => {
                (pod.health, pod.cause) = (health, None);
            }
            pod => {
                *pods += 1;
                let revision = if offset < fence { &workload.fallback } else { &workload.desired };
                let uid = format!("planned-{pods}").into();
                *pod = Some(Pod {
                    uid,
                    revision: revision.clone(),
                    health,
                    cause: None,
                    vanishes: false,
                    was_ready: false,
                });
            }
        }
        changed = true;
    }
    let all_updated = workload.slots.iter().all(|slot| slot.is_on(&workload.desired));
    if all_updated
        && workload.strategy != Strategy::OnDelete
        && workload.fallback != workload.desired
    {
        workload.fallback = workload.desired.clone();
        changed = true;
    }
    changed
}
