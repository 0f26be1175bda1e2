//! How long a decision's state may go unwritten. Leaving progress out of the stored state is as safe
//! as a watch that is behind: the slots go on counting against the budget.

use std::time::Duration;

use super::{Action, Decision, Reason, State, View};

/// For counts, and slots that have come back while others are still in flight.
pub const PROGRESS_PATIENCE: Duration = Duration::from_secs(1);

/// For the word that a new template has no revision yet. Kubernetes usually names it sooner.
const NAMING_PATIENCE: Duration = Duration::from_millis(50);

pub(super) fn patience(view: &View, decision: &Decision) -> Duration {
    let (old, new) = (&*view.state, &decision.state);
    let patience = match (old.reason, new.reason) {
        (Reason::UpToDate, Reason::Syncing) => NAMING_PATIENCE,
        (Reason::Replacing, Reason::Replacing | Reason::Syncing) => PROGRESS_PATIENCE,
        _ => return Duration::ZERO,
    };
    let is_quiet = decision.events.is_empty()
        && decision.calls.iter().all(|call| call.question.is_none())
        && decision.actions.iter().all(|action| matches!(action, Action::Fence(_)));
    let none_is_new = new.admitted.iter().all(|it| old.admission(it.slot) == Some(it));
    let mut dropped = old.admitted.iter().filter(|it| new.admission(it.slot).is_none());
    let none_is_withdrawn =
        dropped.all(|it| view.focus().is_some_and(|workload| workload.unevicted(it).is_none()));
    if is_quiet && none_is_new && none_is_withdrawn && essence(old) == essence(new) {
        patience
    } else {
        Duration::ZERO
    }
}

/// A state without what only reports progress.
fn essence(state: &State) -> State {
    let State { phase, reason, message, updated, available, targets, admitted, .. } =
        State::default();
    State { phase, reason, message, updated, available, targets, admitted, ..state.clone() }
}
