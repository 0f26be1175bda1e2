//! Chooses the revision that `Undo` writes back into the template.

use super::{
    Event, Fencing, Guard, HOLD, Outcome, Refused, Revision, State, Timestamp, View,
    command::guarded,
};

#[derive(Clone, Debug)]
pub struct Undo {
    pub to: Revision,
    /// Written in the same patch as the template, so that Kubernetes restarts nothing itself.
    pub fencing: Fencing,
    /// Written first, to record who asked.
    pub state: State,
    pub event: Event,
}

/// With no revision named: the stable one, or at rest the one before it.
pub fn undo(
    view: &View,
    to: Option<Revision>,
    guard: &Guard,
    by: &str,
    now: Timestamp,
) -> Result<Undo, Refused> {
    let name = &view.name;
    if view.deleting {
        return Err(Refused::NotNow(format!("Rollout {name} is being deleted.")));
    }
    let mut pass = guarded(view, guard, now)?;
    let (state, desired) = (&view.state, pass.desired);
    let stable = state.stable_revision.clone().filter(|stable| stable != desired);
    let mut completed = state
        .history
        .iter()
        .filter(|past| past.result == Outcome::Complete && past.revision == *desired);
    let to = match to.or(stable) {
        Some(to) if to == *desired => Err(format!("The template of {name} is already revision {to}.")),
        Some(to) => Ok(to),
        None if state.is_open() => Err(format!("{name} is already returning to its stable revision. To go further back, name a revision with --to-revision.")),
        None => completed.find_map(|past| past.from.clone()).ok_or_else(|| {
            format!("{name} has no earlier rollout on record. Name a revision with --to-revision.")
        }),
    }
    .map_err(Refused::NotNow)?;
    pass.state.steered_by = Some(by.into());
    Ok(Undo {
        event: Event::normal(
            "Undone",
            format!("Undone by {by}: the template is back at revision {to}."),
        ),
        fencing: pass.workload.fenced(name, HOLD, None),
        state: pass.state,
        to,
    })
}
