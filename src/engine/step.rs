//! The entry point: one view in, one decision out.

use std::time::Duration;

use super::{
    Action, AutoscalerPause, Decision, Event, Freshness, Phase, Reason, State, Target, TargetKind,
    Timestamp, View, Workload, fence, pass::Pass, patience::patience, wording::unusable,
};

/// Decides what a rollout does next. Equal inputs give equal decisions.
pub fn step(view: &View, now: Timestamp) -> Decision {
    let (mut decision, mut needs) =
        if view.deleting { let_go(view, now) } else { steer(view, now) };
    // After the fence, which cannot wait, and before the Rollout goes.
    let holds = view.scaler_actions(&decision.state);
    if !holds.is_empty() && !decision.actions.iter().any(Action::is_question) {
        needs = needs.max(Freshness::Followed);
        let at = decision
            .actions
            .iter()
            .take_while(|action| **action != Action::RemoveFinalizer)
            .count();
        decision.actions.splice(at..at, holds);
    }
    if view.feedback.freshness < needs {
        decision = Decision { actions: vec![Action::ReadLive], ..unchanged(view) };
    }
    if let Some(failure) = &view.feedback.failure
        && !decision.actions.is_empty()
    {
        let state = &mut decision.state;
        state.reason = Reason::CallFailed;
        state.message = format!("{}. rollgate keeps trying.", failure.trim_end_matches('.'));
        if state.phase == Phase::Complete {
            state.phase = Phase::Progressing;
        }
    }
    announce(view, &mut decision);
    decision.patience = patience(view, &decision);
    decision
}

/// The phase, reason and message to show for a view. They are the stored ones, unless the leader
/// has yet to see the template or the spec, so that an old result is never taken for the new one.
pub fn summary(view: &View, spec_seen: bool) -> (Phase, Reason, String) {
    let state = &view.state;
    let workload = view.focus();
    let target_seen = match workload {
        Some(_) => view.workloads().all(|workload| workload.is_known_to(state)),
        None => state.target_uid.is_none(),
    };
    let stuck = matches!(state.reason, Reason::CallFailed | Reason::InvalidSpec)
        || state.reason == Reason::Syncing && !view.left_by_undo().is_empty();
    if spec_seen && (target_seen || stuck) && !view.deleting {
        return (state.phase, state.reason, state.message.clone());
    }
    let message = if view.deleting {
        "The Rollout is being deleted."
    } else if state.message.is_empty() {
        "No controller has taken up this Rollout yet. If that lasts, check that rollgate serve is running."
    } else if spec_seen && workload.is_some() {
        "The template has changed, and the controller has not yet taken it up."
    } else {
        "The Rollout or its target has changed, and the controller has not yet taken it up."
    };
    (Phase::Progressing, Reason::Syncing, message.into())
}

pub(super) fn unchanged(view: &View) -> Decision {
    Decision {
        state: (*view.state).clone(),
        patience: Duration::ZERO,
        actions: Vec::new(),
        calls: Vec::new(),
        events: Vec::new(),
        wake: None,
    }
}

fn steer(view: &View, now: Timestamp) -> (Decision, Freshness) {
    let policy = match &view.policy {
        Ok(policy) => policy,
        Err(cause) => {
            let mut decision = unchanged(view);
            decision.state.say(Reason::InvalidSpec, unusable(cause));
            return (decision, Freshness::Cached);
        }
    };
    let Some((reason, message)) = view.targets.iter().find_map(absence) else {
        if let Some(left) = view.left_by_undo().first() {
            let mut decision = unchanged(view);
            let message = format!(
                "An undo has not reached {} yet. If that lasts, run: rollgate undo {}",
                left.name, view.name
            );
            decision.state.say(Reason::Syncing, message);
            return (decision, Freshness::Cached);
        }
        return Pass::new(view, policy, now)
            .map_or_else(|| (await_revision(view), Freshness::Cached), Pass::run);
    };
    let mut decision = unchanged(view);
    decision.state = forget_target(&view.state, now);
    decision.state.say(reason, message);
    // While one target is missing, the others must not be left for Kubernetes to roll.
    if view.targets.iter().all(|target| matches!(target, Target::Found(_) | Target::Missing { .. }))
    {
        decision.actions = view.raise_fences(|_| true);
    }
    if !decision.actions.is_empty() && !view.has_finalizer {
        decision.actions.insert(0, Action::AddFinalizer);
    }
    // A cache that is behind must not wipe out what is known of a workload that does exist.
    let is_harmless = view.state.target_uid.is_none() && decision.actions.is_empty();
    (decision, if is_harmless { Freshness::Cached } else { Freshness::Live })
}

/// Why a target cannot be steered, if it cannot.
fn absence(target: &Target) -> Option<(Reason, String)> {
    Some(match target {
        Target::Found(_) => return None,
        Target::Missing { kind, name } => (
            Reason::TargetMissing,
            format!("{kind} {name} does not exist. rollgate adopts it when it appears."),
        ),
        Target::Promised { name } => (
            Reason::Syncing,
            format!("Waiting for the default Rollout of SlotSet {name} to give way."),
        ),
        Target::Taken { kind, name, by } => (
            Reason::TargetTaken,
            format!(
                "{kind} {name} belongs to the older Rollout {by}, so this one does nothing. Delete one of the two."
            ),
        ),
        Target::TooLarge { name, limit } => (
            Reason::InvalidSpec,
            format!(
                "StatefulSet {name} has more than the {limit} replicas that rollgate can roll."
            ),
        ),
    })
}

/// What is left of a state when its workload is gone.
pub(super) fn forget_target(old: &State, now: Timestamp) -> State {
    let mut autoscalers = old.autoscalers;
    autoscalers.set(AutoscalerPause::None, now);
    State {
        pause: old.pause.clone(),
        starting: old.starting.clone(),
        history: old.history.clone(),
        autoscalers,
        ..State::default()
    }
}

/// Kubernetes stops at most one pod before it names the revision. Waiting for that shows which.
fn await_revision(view: &View) -> Decision {
    let mut decision = unchanged(view);
    let mut unnamed = view.workloads().filter(|it| it.desired_given(&view.state).is_none());
    let Some(workload) = unnamed.next() else { return decision };
    let message = match workload.kind() {
        TargetKind::StatefulSet => format!(
            "Waiting for Kubernetes to take up the template of StatefulSet {}.",
            workload.name
        ),
        TargetKind::SlotSet => format!(
            "Waiting for SlotSet {0} to record its template. If that lasts, run: kubectl describe slotset {0}",
            workload.name
        ),
    };
    decision.state.say(Reason::Syncing, message);
    decision
}

/// Deletion: release the autoscalers, then hand the workload back unless that would open a gate.
fn let_go(view: &View, now: Timestamp) -> (Decision, Freshness) {
    let mut decision = unchanged(view);
    if !view.has_finalizer {
        return (decision, Freshness::Cached);
    }
    decision.state.autoscalers.set(AutoscalerPause::None, now);
    let fenced =
        |workload: &&Workload| workload.note.as_ref().is_some_and(|note| note.rollout == view.name);
    let is_done =
        |it: &Workload| it.desired_given(&view.state).is_some_and(|desired| !it.has_work(desired));
    for workload in view.workloads().filter(fenced) {
        let desired = workload.desired_given(&view.state);
        let fencing = if is_done(workload) {
            fence::released(workload)
        } else {
            let message = format!(
                "StatefulSet {} still has slots to update, so they stay held. To let Kubernetes update them, run: rollgate release {}",
                workload.name, view.name
            );
            decision.events.push(Event::warning("FenceKept", message));
            fence::left_behind(workload, desired)
        };
        if fencing != workload.fencing() {
            decision.actions.push(Action::Fence(fencing));
        }
    }
    decision.actions.push(Action::RemoveFinalizer);
    (decision, Freshness::Live)
}

/// Adds an event for each change of state that a person would look for later.
fn announce(view: &View, decision: &mut Decision) {
    let (old, new, events) = (&view.state, &decision.state, &mut decision.events);
    if old.autoscalers.paused != new.autoscalers.paused && !view.autoscalers().is_empty() {
        let (reason, verb) = if new.autoscalers.paused {
            ("AutoscalersPaused", "paused")
        } else {
            ("AutoscalersReleased", "released")
        };
        let message = format!("Autoscalers are {verb}, at epoch {}.", new.autoscalers.epoch);
        events.push(Event::normal(reason, message));
    }
    for notice in new.notices.iter().filter(|notice| !old.notices.contains(notice)) {
        events.push(Event::warning("Notice", notice.clone()));
    }
    if old.reason == new.reason {
        return;
    }
    let message = new.message.clone();
    events.push(match new.reason {
        Reason::Syncing
        | Reason::PausingAutoscalers
        | Reason::Replacing
        | Reason::BeforeStop
        | Reason::AfterStart
        | Reason::Paused
        | Reason::Aborting => return,
        Reason::UpToDate => Event::normal("Complete", message),
        Reason::ManualGate
        | Reason::TimedGate
        | Reason::Checking
        | Reason::ManualUpdate
        | Reason::Partitioned => Event::normal(&format!("{:?}", new.reason), message),
        reason => Event::warning(&format!("{reason:?}"), message),
    });
}
