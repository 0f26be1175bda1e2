//! Everything that one decision may depend on.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Admission, Amount, Answer, AutoscalerPause, Labels, Ordinal, Policy, Revision, Roster, State,
    TargetKind, Timestamp, Uid, Verdict, types::count,
};

#[derive(Clone, Debug)]
pub struct View {
    pub namespace: Arc<str>,
    /// The Rollout's name.
    pub name: Arc<str>,
    /// The spec, or why it cannot be used.
    pub policy: Result<Arc<Policy>, String>,
    /// The stored status; the default if there is none.
    pub state: Arc<State>,
    pub deleting: bool,
    pub has_finalizer: bool,
    /// It is a `SlotSet`'s default Rollout, and the user has made another.
    pub giving_way: bool,
    /// In the order in which they are rolled.
    pub targets: Vec<Target>,
    pub scalers: Vec<Scaler>,
    pub feedback: Feedback,
}

impl View {
    /// Lays what the stored state knows over the workloads. Every view is given this once.
    pub fn informed(mut self) -> Self {
        let state = self.state.clone();
        for workload in self.workloads_mut().filter(|it| !it.observed && it.is_known_to(&state)) {
            workload.desired = state.revision_of(workload).unwrap_or_default().into();
        }
        self.discount_starting();
        self
    }
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every target is found")]
pub enum Target {
    Found(Workload),
    Missing {
        kind: TargetKind,
        name: Arc<str>,
    },
    /// An older Rollout has the same target.
    Taken {
        kind: TargetKind,
        name: Arc<str>,
        by: Arc<str>,
    },
    /// A `SlotSet`'s default Rollout has it, and is about to give way.
    Promised {
        name: Arc<str>,
    },
    TooLarge {
        name: Arc<str>,
        limit: u32,
    },
}

impl Target {
    pub fn workload(&self) -> Option<&Workload> {
        match self {
            Self::Found(workload) => Some(workload),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    /// Where it is among the Rollout's targets.
    pub place: usize,
    pub name: Arc<str>,
    pub uid: Uid,
    /// A digest of the pod template.
    pub template: Arc<str>,
    /// Whether the workload's status describes its latest spec.
    pub observed: bool,
    pub desired: Revision,
    /// What a lost pod below the fence comes back on, and what a `SlotSet` gives a new slot.
    pub fallback: Revision,
    pub management: Management,
    pub strategy: Strategy,
    pub max_unavailable: Option<Amount>,
    pub min_ready: Duration,
    pub note: Option<Note>,
    /// A `SlotSet` has this, and neither a fence nor a note.
    pub roster: Option<Roster>,
    /// Lowest first, with no gaps.
    pub slots: Vec<Slot>,
    /// Pods outside the slots, which a scale-down has yet to remove. Lowest first.
    pub surplus: Vec<Slot>,
    /// Slots whose pods are shown as unready only because they have yet to pass `afterStart`.
    pub catching_up: BTreeSet<Ordinal>,
}

impl Workload {
    pub fn kind(&self) -> TargetKind {
        if self.roster.is_some() { TargetKind::SlotSet } else { TargetKind::StatefulSet }
    }

    pub fn replicas(&self) -> u32 {
        count(&self.slots)
    }

    /// A slot's place from `ordinals.start`, which is what a partition counts in.
    pub fn offset(&self, ordinal: Ordinal) -> u32 {
        ordinal.saturating_sub(self.slots.first().map_or(0, |first| first.ordinal))
    }

    pub fn slot(&self, ordinal: Ordinal) -> Option<&Slot> {
        self.slots.get(self.offset(ordinal) as usize).filter(|slot| slot.ordinal == ordinal)
    }

    /// The slot of an admission, while the admitted pod has not been told to go.
    pub(super) fn unevicted(&self, admission: &Admission) -> Option<&Slot> {
        let is_admitted =
            |slot: &&Slot| slot.standing().is_some() && slot.uid() == admission.pod_uid.as_ref();
        self.slot(admission.slot).filter(is_admitted)
    }

    /// The slot of an admission has its new pod, available. The stored state may not say so yet.
    pub(super) fn is_back(&self, admission: &Admission, now: Timestamp) -> bool {
        self.slot(admission.slot).is_some_and(|slot| {
            slot.uid() != admission.pod_uid.as_ref()
                && slot.is_on(&admission.revision)
                && self.is_available(slot, now)
        })
    }

    pub fn pod_name(&self, ordinal: Ordinal) -> String {
        format!("{}-{ordinal}", self.name)
    }

    /// When a slot is, or will be, available if nothing changes.
    pub fn available_at(&self, slot: &Slot) -> Option<Timestamp> {
        match slot.pod.as_ref()?.health {
            // Without a wait, a clock that has stepped back cannot matter.
            Health::Ready { .. } if self.min_ready.is_zero() => Some(Timestamp::default()),
            Health::Ready { since } => Some(since + self.min_ready),
            _ => None,
        }
    }

    pub fn is_available(&self, slot: &Slot, now: Timestamp) -> bool {
        self.available_at(slot).is_some_and(|at| at <= now)
    }

    /// `OnDelete` by the owner's choice, not for the length of a repair.
    pub fn is_on_delete(&self) -> bool {
        self.strategy == Strategy::OnDelete
            && !self.note.as_ref().is_some_and(|note| note.repairing)
    }

    /// The desired revision, unless the template is one that Kubernetes has not yet named.
    pub fn desired_given(&self, state: &State) -> Option<&Revision> {
        (self.observed || self.is_known_to(state)).then_some(&self.desired)
    }

    /// Whether `state` is about this workload and this template.
    pub fn is_known_to(&self, state: &State) -> bool {
        state.has_adopted(self)
            && state.template.as_ref().is_some_and(|all| *self.part_of(all) == *self.template)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Management {
    #[default]
    #[serde(alias = "")]
    OrderedReady,
    Parallel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Rolling { partition: u32 },
    OnDelete,
}

/// What rollgate keeps in an annotation on the workload, written together with the fence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Note {
    pub rollout: Arc<str>,
    /// The last value that rollgate wrote to `partition`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<u32>,
    /// The revision that the fence was lowered for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The owner's own partition.
    pub partition: u32,
    pub ever_available: bool,
    /// The strategy is `OnDelete` only until one slot is repaired.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repairing: bool,
    /// The owner's own `maxUnavailable`, which `OnDelete` has no room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<Amount>,
}

#[derive(Clone, Debug)]
pub struct Slot {
    pub ordinal: Ordinal,
    pub pod: Option<Pod>,
}

impl Slot {
    /// The pod, unless it is gone or on its way out.
    pub fn standing(&self) -> Option<&Pod> {
        self.pod.as_ref().filter(|pod| pod.health != Health::Terminating)
    }

    pub fn uid(&self) -> Option<&Uid> {
        self.pod.as_ref().map(|pod| &pod.uid)
    }

    pub fn is_on(&self, revision: &Revision) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.revision == *revision)
    }

    pub fn is_ready(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| matches!(pod.health, Health::Ready { .. }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub uid: Uid,
    pub revision: Revision,
    pub health: Health,
    /// The pod's own account of its trouble, such as `ImagePullBackOff`.
    pub cause: Option<Arc<str>>,
    /// Deleting it removes it at once: it is unscheduled, finished, or has no grace period.
    pub vanishes: bool,
    /// It is not ready, but its conditions show that it once was.
    pub was_ready: bool,
    /// It has failed or run to its end, and will never run again.
    pub finished: bool,
    pub labels: Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ready {
        since: Timestamp,
    },
    /// Running but not ready: it may be a quorum's last member, or replaying its log.
    Unready,
    /// Crashing, or not started.
    Down,
    Terminating,
}

/// An autoscaler that is paused by writing to its object.
#[derive(Clone, Debug)]
pub struct Scaler {
    pub kind: ScalerKind,
    pub name: Arc<str>,
    /// It scales the target.
    pub applies: bool,
    /// It applies, and is not one that KEDA manages.
    pub writable: bool,
    /// It bears this Rollout's hold.
    pub ours: bool,
    /// The pauses for which it needs no write.
    pub settled: Vec<AutoscalerPause>,
    /// The pauses that are in effect.
    pub stopped: Vec<AutoscalerPause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScalerKind {
    HorizontalPodAutoscaler,
    ScaledObject,
}

/// How this process's last reads and writes for the Rollout ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Feedback {
    pub freshness: Freshness,
    pub refusal: Option<Refusal>,
    /// The answer to the last trial.
    pub verdict: Option<Verdict>,
    /// The last answer to each call, by its key.
    pub answers: BTreeMap<Arc<str>, Answer>,
    /// The sources of metrics that this process has. `None` if it takes no measurements.
    pub sources: Option<Arc<[Arc<str>]>>,
    /// A call that failed, in the API server's words.
    pub failure: Option<String>,
    /// Someone keeps overwriting the fence; it is not put back before this time.
    pub reclaim_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    /// From watches alone since a takeover or a stop, so possibly older than the status.
    #[default]
    Cached,
    /// Read from the API server since then, and kept up by watches.
    Followed,
    /// Read from the API server just now.
    Live,
}

/// An eviction that a disruption budget turned down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub pod: Uid,
    pub cause: String,
    /// No dry run before this time.
    pub retry_at: Timestamp,
}
