//! Turns cluster objects into the engine's view, and its actions into writes.

pub mod statefulset;

use std::collections::BTreeSet;

use crate::{
    autoscalers,
    cluster::{RolloutRecord, Snapshot},
    engine::{Feedback, Target, Uid, View},
};

/// A view has an entry for every slot, so a mistyped replica count must not be taken at its word.
const MAX_REPLICAS: u32 = 100_000;

/// `evicted` are pods that this process has evicted, whether or not the snapshot shows it yet.
pub fn view(snapshot: &Snapshot, evicted: &BTreeSet<Uid>, feedback: Feedback) -> View {
    let rollout = &snapshot.rollout;
    let name = rollout.target.name.clone();
    let target = match (snapshot.set.as_ref().filter(|set| !set.deleting), older_rival(snapshot)) {
        (_, Some(rival)) => Target::Taken { name, by: rival.meta.key.name.clone() },
        (None, _) => Target::Missing { name },
        (Some(set), _) if set.replicas > MAX_REPLICAS => {
            Target::TooLarge { name, limit: MAX_REPLICAS }
        }
        (Some(set), _) => Target::Found(statefulset::workload(set, &snapshot.pods, evicted)),
    };
    View {
        name: rollout.meta.key.name.clone(),
        policy: rollout.policy.clone(),
        state: rollout.status.state.clone(),
        deleting: rollout.deleting,
        has_finalizer: rollout.has_finalizer(),
        scalers: autoscalers::scalers(snapshot, target.workload().is_some()),
        target,
        feedback,
    }
}

/// The view of someone who has evicted nothing.
pub fn plain_view(snapshot: &Snapshot) -> View {
    view(snapshot, &BTreeSet::new(), Feedback::default())
}

/// Creation times are whole seconds. Within one, the Rollout that has the fence keeps it.
fn older_rival(snapshot: &Snapshot) -> Option<&RolloutRecord> {
    let holder = snapshot.set.as_ref().and_then(|set| set.note.as_ref()).map(|note| &note.rollout);
    let rank = |rollout: &RolloutRecord| {
        let name = &rollout.meta.key.name;
        (rollout.created, holder != Some(name), name.clone())
    };
    let oldest = snapshot.rivals.iter().min_by_key(|rival| rank(rival))?;
    (rank(oldest) < rank(&snapshot.rollout)).then_some(oldest)
}
