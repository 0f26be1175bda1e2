//! The order in which a target's slots are replaced.

use std::sync::Arc;

use super::{Direction, Health, Order, Ordinal, Slot, TargetKind, pass::Pass};

/// Every pod of a set has its name in this label.
pub const SET_POD_LABEL: &str = "statefulset.kubernetes.io/pod-name";

/// And its ordinal in this one.
pub const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

/// A pod's labels, as `key=value` pairs between commas. Neither character can be in a label. The two
/// that follow from its slot are left out, so that the pods of a set can share one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Arc<str>);

impl Labels {
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let pairs: Vec<String> = pairs
            .into_iter()
            .filter(|(key, _)| ![SET_POD_LABEL, POD_INDEX_LABEL].contains(key))
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        Self(pairs.join(",").into())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
}

/// One term of a label selector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub key: String,
    /// `None` for any.
    pub values: Option<Vec<String>>,
    pub negated: bool,
}

impl Requirement {
    fn is_met(&self, found: Option<&str>) -> bool {
        let is_listed = |found: &str| {
            self.values.as_ref().is_none_or(|values| values.iter().any(|it| it == found))
        };
        found.is_some_and(is_listed) != self.negated
    }
}

impl Order {
    /// Sorts the slots of a batch.
    pub(super) fn key(&self, slot: Ordinal) -> Ordinal {
        if self.direction == Direction::Ascending { slot } else { !slot }
    }
}

impl<'a> Pass<'a> {
    /// Whether this slot goes before that one, within a batch.
    pub(super) fn precedes(&self, this: Ordinal, that: Ordinal) -> bool {
        self.policy.order.key(this) < self.policy.order.key(that)
    }

    /// Its pod is one that goes last. One that has crashed leads nothing, whatever its labels say.
    pub(super) fn is_last(&self, slot: &Slot) -> bool {
        let last = &self.policy.order.last;
        !last.is_empty()
            && slot.standing().is_some_and(|pod| {
                pod.health != Health::Down
                    && last.iter().all(|term| match &*term.key {
                        SET_POD_LABEL => term.is_met(Some(&self.workload.pod_name(slot.ordinal))),
                        POD_INDEX_LABEL => term.is_met(Some(&slot.ordinal.to_string())),
                        key => term.is_met(pod.labels.get(key)),
                    })
            })
    }

    pub(super) fn in_order(&self) -> impl Iterator<Item = &'a Slot> {
        let slots = &self.workload.slots;
        let ascending = self.policy.order.direction == Direction::Ascending;
        let directed = move || {
            (0..slots.len())
                .map(move |at| &slots[if ascending { at } else { slots.len() - 1 - at }])
        };
        directed()
            .filter(|slot| !self.is_last(slot))
            .chain(directed().filter(|slot| self.is_last(slot)))
    }

    /// Why this target cannot be rolled in the order that is asked for, if it cannot.
    pub(super) fn order_misfit(&self) -> Option<String> {
        let (order, workload) = (&self.policy.order, self.workload);
        let is_plain = order.last.is_empty() && order.direction == Direction::Descending;
        (!is_plain && workload.kind() == TargetKind::StatefulSet && !workload.is_on_delete()).then(|| {
            format!(
                "spec.order needs a SlotSet or the update strategy OnDelete, as the partition of StatefulSet {} can only open from the highest slot down. Give it OnDelete, and set spec.onDelete: Automatic",
                workload.name
            )
        })
    }
}
