//! Foresees a rollout by running [`step`] forward on a world in which every pod comes up.

mod stride;
mod suppose;
#[cfg(test)]
mod tests;
mod warnings;
mod world;

use std::{sync::Arc, time::Duration};

pub use suppose::Shape;
pub(super) use world::World;

use super::{
    Action, Advance, AutoscalerPause, Batching, Command, Feedback, Freshness, Guard, Ordinal,
    Phase, Reason, Refused, Revision, Timestamp, View, command, pass::Pass, step,
    wording::unusable,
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
    /// The target before this one.
    pub after: Option<Arc<str>>,
    /// The pods that go last, as things stand.
    pub last: Vec<String>,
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
    /// It takes at least this long.
    Check(Duration),
    Paused,
    Partition,
}

/// What the next template change would do.
pub fn preview(view: &View, now: Timestamp) -> Result<Vec<Plan>, Refused> {
    let mut view = view.clone();
    view.suppose_revision(&Revision::next());
    let unnamed = |plan| Plan { revision: Revision::default(), ..plan };
    Ok(plan(&view, now)?.into_iter().map(unnamed).collect())
}

/// What remains of the rollout of today's templates, for each target.
pub fn plan(view: &View, now: Timestamp) -> Result<Vec<Plan>, Refused> {
    run(view, now, World::stride)
}

/// `shortcut` may move the world and the plan on between two steps.
fn run(
    view: &View,
    mut now: Timestamp,
    shortcut: impl Fn(&mut World, &mut Plan, Timestamp),
) -> Result<Vec<Plan>, Refused> {
    let mut view = view.clone();
    view.feedback = Feedback { freshness: Freshness::Live, ..Feedback::default() };
    (view.has_finalizer, view.deleting, view.giving_way) = (true, false, false);
    let mut plans = outline(&view, now)?;
    // In this world every autoscaler stops when it is told to, and every hook passes.
    view.scalers.clear();
    let budget = view.policy.as_ref().ok().and_then(|policy| view.max_unavailable(policy));
    if let Ok(policy) = &mut view.policy {
        let policy = Arc::make_mut(policy);
        policy.max_unavailable = budget;
        (policy.subscribers, policy.before_stop, policy.after_start) = (Vec::new(), None, None);
    }
    let mut world = World { view, pods: 0 };

    let current = world.view.focus().filter(|workload| workload.is_known_to(&world.view.state));
    let admitted = world.view.state.admitted.iter();
    let in_flight: Vec<_> = admitted
        .filter(|it| current.is_some_and(|workload| !workload.is_back(it, now)))
        .map(|it| it.slot)
        .collect();
    if !in_flight.is_empty() {
        plans[world.place()].batches.push(Batch { slots: in_flight, in_flight: true });
    }
    // Every round admits a slot, passes a step or is one of a few that lead up to those.
    let steps = world.view.policy.as_ref().map_or(0, |policy| policy.steps.len());
    for _ in 0..8 * (plans.iter().map(|plan| plan.replicas as usize + 2).sum::<usize>() + steps) {
        let decision = step(&world.view, now);
        if decision.actions.iter().any(Action::is_question) {
            world.apply(&decision.actions);
            continue;
        }
        let old = std::mem::replace(&mut world.view.state, Arc::new(decision.state));
        let (new, plan) = (&world.view.state, &mut plans[world.place()]);
        let is_same_target = old.target == new.target;
        let slots: Vec<_> = new
            .admitted
            .iter()
            .filter(|new| {
                old.admission(new.slot).filter(|_| is_same_target).is_none_or(|old| {
                    (&old.pod_uid, &old.revision) != (&new.pod_uid, &new.revision)
                })
            })
            .map(|new| new.slot)
            .collect();
        if !slots.is_empty() {
            plan.batches.push(Batch { slots, in_flight: false });
        }
        plan.lowest_available = plan.lowest_available.min(world.available(now));
        let settled = old == *new && decision.actions.is_empty();
        if world.apply(&decision.actions) || !settled {
            shortcut(&mut world, plan, now);
            continue;
        }

        let state = &world.view.state;
        let (kind, push) = match state.reason {
            Reason::ManualGate | Reason::ManualUpdate => {
                (GateKind::Manual, Command::Advance(Advance::Gate, Guard::default()))
            }
            Reason::TimedGate | Reason::Checking => {
                (world.timed_gate(), Command::Advance(Advance::Gate, Guard::default()))
            }
            Reason::Paused => (GateKind::Paused, Command::Resume { all: false }),
            Reason::Partitioned => {
                for plan in plans.iter_mut().filter(|plan| plan.partition > 0) {
                    plan.gates.push(Gate {
                        after_batches: plan.batches.len(),
                        step: world.view.step_number(),
                        kind: GateKind::Partition,
                    });
                }
                break;
            }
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

        world.view.state = Arc::new(command(&world.view, &push, "", now)?.state);
    }
    if let Ok(policy) = &world.view.policy {
        for batch in plans.iter_mut().flat_map(|plan| &mut plan.batches) {
            batch.slots.sort_by_key(|slot| policy.order.key(*slot));
        }
    }
    if plans.iter().all(|plan| plan.batches.is_empty()) {
        for plan in &mut plans {
            plan.autoscaler_pause = AutoscalerPause::None;
        }
    }
    Ok(plans)
}

/// The plans' figures and warnings, with no batches yet.
fn outline(view: &View, now: Timestamp) -> Result<Vec<Plan>, Refused> {
    let nothing =
        |cause| Refused::NotNow(format!("There is nothing to plan for {}. {cause}", view.name));
    let pass = view.policy.as_ref().ok().and_then(|policy| Pass::new(view, policy, now));
    let pass = pass.ok_or_else(|| nothing(step(view, now).state.message))?;
    if let Some(cause) = pass.misfit() {
        return Err(nothing(unusable(&cause)));
    }
    let is_current = view.workloads().all(|workload| workload.is_known_to(&view.state));
    Ok(pass.each(|pass| Plan {
        revision: if is_current { pass.goal() } else { pass.desired }.clone(),
        replicas: pass.workload.replicas(),
        budget: pass.budget,
        batching: if pass.is_ordered() { Batching::Batch } else { pass.policy.batching },
        partition: pass.partition,
        batches: Vec::new(),
        gates: Vec::new(),
        lowest_available: pass.count(|slot| pass.available(slot)),
        autoscaler_pause: pass.policy.autoscaler_pause,
        after: view.workloads().take(pass.workload.place).last().map(|it| it.name.clone()),
        last: pass
            .workload
            .slots
            .iter()
            .filter(|slot| pass.is_last(slot))
            .map(|slot| pass.workload.pod_name(slot.ordinal))
            .collect(),
        warnings: pass.warnings(),
    }))
}
