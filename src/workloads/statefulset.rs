//! The `StatefulSet` driver.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    cluster::{Error, Eviction, Mirror, Object, RevisionRecord, SetRecord},
    engine::{Fencing, Health, Ordinal, Pod, PodRef, Slot, Uid, Workload},
};

pub fn workload(set: &SetRecord, pods: &[(Ordinal, Pod)], evicted: &BTreeSet<Uid>) -> Workload {
    let ordinals = set.start..set.start.saturating_add(set.replicas);
    let mut slots: Vec<Slot> =
        ordinals.clone().map(|ordinal| Slot { ordinal, pod: None }).collect();
    let mut surplus = Vec::new();
    for (ordinal, pod) in pods {
        let mut pod = pod.clone();
        if pod.health != Health::Terminating && evicted.contains(&pod.uid) {
            (pod.health, pod.cause) = (Health::Terminating, None);
        }
        if ordinals.contains(ordinal) {
            slots[(ordinal - set.start) as usize].pod = Some(pod);
        } else {
            surplus.push(Slot { ordinal: *ordinal, pod: Some(pod) });
        }
    }
    Workload {
        name: set.meta.key.name.clone(),
        uid: set.meta.uid.clone(),
        template: set.template.clone(),
        observed: set.observed_generation >= set.generation
            && !set.update_revision.as_str().is_empty(),
        desired: set.update_revision.clone(),
        fallback: set.current_revision.clone(),
        management: set.management,
        strategy: set.strategy,
        max_unavailable: set.max_unavailable,
        min_ready: set.min_ready,
        note: set.note.clone(),
        slots,
        surplus,
    }
}

/// The writes of one decision to one set. Each is conditional on the set that the decision saw,
/// as changed by the writes before it.
pub struct Driver<'a> {
    mirror: &'a Mirror,
    set: Arc<SetRecord>,
}

impl<'a> Driver<'a> {
    pub fn new(mirror: &'a Mirror, set: Arc<SetRecord>) -> Self {
        Self { mirror, set }
    }

    pub async fn fence(
        &mut self,
        fencing: &Fencing,
        template: Option<&RevisionRecord>,
    ) -> Result<(), Error> {
        self.set = Arc::new(self.mirror.cluster.write_fence(&self.set, fencing, template).await?);
        self.mirror.cache.absorb(Object::Set(self.set.clone()));
        Ok(())
    }

    pub async fn evict(&self, pod: &PodRef, eviction: Eviction) -> Result<(), Error> {
        self.mirror.cluster.evict(&self.set.meta.key.pod(pod.slot), &pod.uid, eviction).await
    }
}
