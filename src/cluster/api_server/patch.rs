//! The bodies of rollgate's writes.

use serde_json::{Value, json};

use super::{Error, LeaseRecord, RevisionRecord, RolloutRecord, SetRecord};
use crate::{
    cluster::Meta,
    engine::{Event, Fencing, Strategy, Timestamp},
    resources::ANNOTATION,
};

fn operations(list: Vec<Value>) -> Result<json_patch::Patch, Error> {
    serde_json::from_value(list.into()).map_err(|error| Error::Rejected(error.to_string()))
}

/// Sets one field, unless the object has changed at all.
pub fn conditional(meta: &Meta, path: &str, value: &Value) -> Result<json_patch::Patch, Error> {
    operations(vec![unchanged(meta), json!({"op": "add", "path": path, "value": value})])
}

fn unchanged(meta: &Meta) -> Value {
    json!({"op": "replace", "path": "/metadata/resourceVersion", "value": meta.version.to_string()})
}

/// Tests the generation and not the version, because Kubernetes writes a set's status all the time.
pub fn fence(
    set: &SetRecord,
    fencing: &Fencing,
    template: Option<&RevisionRecord>,
) -> Result<json_patch::Patch, Error> {
    let mut list = vec![
        json!({"op": "test", "path": "/metadata/uid", "value": set.meta.uid}),
        json!({"op": "test", "path": "/metadata/generation", "value": set.generation}),
    ];
    if (fencing.strategy, fencing.max_unavailable) != (set.strategy, set.max_unavailable) {
        let mut strategy = json!({"type": "OnDelete"});
        if let Strategy::Rolling { partition } = fencing.strategy {
            strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": partition}});
            if let Some(amount) = fencing.max_unavailable {
                strategy["rollingUpdate"]["maxUnavailable"] = amount.to_json();
            }
        }
        list.push(json!({"op": "add", "path": "/spec/updateStrategy", "value": strategy}));
    }
    if let Some(revision) = template {
        list.push(json!({"op": "replace", "path": "/spec/template", "value": revision.template}));
    }
    let path = format!("/metadata/annotations/{}", ANNOTATION.replace('/', "~1"));
    match &fencing.note {
        Some(note) => {
            if !set.has_annotations {
                // Adding the map would wipe out one that someone else has just added.
                list.extend([
                    unchanged(&set.meta),
                    json!({"op": "add", "path": "/metadata/annotations", "value": {}}),
                ]);
            }
            list.push(json!({"op": "add", "path": path, "value": json!(note).to_string()}));
        }
        None if set.note.is_some() => list.push(json!({"op": "remove", "path": path})),
        None => {}
    }
    operations(list)
}

pub fn lease(lease: &LeaseRecord) -> Value {
    let micro = |time: Timestamp| format!("{:.6}", jiff::Timestamp::from(time));
    let version =
        Some(lease.meta.version).filter(|version| *version > 0).map(|version| version.to_string());
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": lease.meta.key.name, "resourceVersion": version},
        "spec": {
            "holderIdentity": lease.holder,
            "leaseDurationSeconds": lease.duration.as_secs(),
            "leaseTransitions": lease.transitions,
            "acquireTime": micro(lease.acquired),
            "renewTime": micro(lease.renewed),
        },
    })
}

pub fn event(rollout: &RolloutRecord, event: &Event) -> Value {
    let (key, now) = (&rollout.meta.key, jiff::Timestamp::now());
    // Events list by name, so this keeps those of one second in order.
    let prefix = key.name.get(..200).unwrap_or(&key.name).trim_end_matches(['-', '.']);
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{prefix}.{:x}", now.as_nanosecond())},
        "involvedObject": {
            "apiVersion": "rollgate.dev/v1alpha1",
            "kind": "Rollout",
            "namespace": key.namespace,
            "name": key.name,
            "uid": rollout.meta.uid,
        },
        "type": format!("{:?}", event.severity),
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "rollgate"},
        "reportingComponent": "rollgate",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}
