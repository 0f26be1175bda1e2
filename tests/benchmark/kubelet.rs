//! The stand-in kubelet: it makes each pod ready after its start time, and removes it after its stop
//! time. Unlike that of the tests, it never waits for rollgate.

use std::{collections::HashSet, sync::Arc, time::Duration};

use kube::Client;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::sleep};

use crate::{stand::request, watcher::Pod};

pub const STOP_TIME: Duration = Duration::from_millis(100);

/// Only the bring-up of a large fleet comes near this.
const CALLS_AT_ONCE: usize = 128;

/// Is given the release and the ordinal. Pods of release 0 start at once.
pub type StartTime = fn(u32, u32) -> Duration;

pub struct Kubelet {
    client: Client,
    start_time: StartTime,
    turns: Arc<Semaphore>,
    /// By UID, and whether it was the stop.
    begun: HashSet<(String, bool)>,
}

impl Kubelet {
    pub fn new(client: Client, start_time: StartTime) -> Self {
        let turns = Arc::new(Semaphore::new(CALLS_AT_ONCE));
        Self { client, start_time, turns, begun: HashSet::new() }
    }

    pub fn see(&mut self, pod: &Pod) {
        if pod.gone || !self.begun.insert((pod.uid.clone(), pod.terminating)) {
            return;
        }
        let path = format!("/api/v1/namespaces/{}/pods/{}-{}", pod.namespace, pod.set, pod.ordinal);
        let (wait, request) = if pod.terminating {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}});
            (STOP_TIME, request("DELETE", &path, &options))
        } else {
            let patch = json!({"metadata": {"uid": pod.uid}, "status": ready()});
            let wait = (pod.release > 0).then(|| (self.start_time)(pod.release, pod.ordinal));
            (wait.unwrap_or_default(), request("PATCH", &format!("{path}/status"), &patch))
        };
        let (client, turns) = (self.client.clone(), self.turns.clone());
        tokio::spawn(async move {
            sleep(wait).await;
            let _turn = turns.acquire().await;
            match client.request_text(request).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) => {}
                reply => drop(reply.unwrap()),
            }
        });
    }
}

fn ready() -> Value {
    let now = jiff::Timestamp::now();
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let container = json!({
        "name": "app", "image": "app", "imageID": "", "ready": true, "restartCount": 0,
        "state": {"running": {"startedAt": now}},
    });
    json!({"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": [container]})
}
