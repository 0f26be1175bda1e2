//! The stand-in kubelet. A pod comes up unless its image starts with `bad` or a rule says otherwise.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use tokio::{sync::watch, time::sleep};

use super::backend::{Backend, Pod, Report};

const START_TIME: Duration = Duration::from_millis(30);

#[derive(Default)]
struct Rules {
    /// By slot and image.
    reports: BTreeMap<(u32, String), Report>,
    hanging: BTreeSet<u32>,
}

impl Rules {
    fn report(&self, pod: &Pod) -> Report {
        let usual = if pod.image.starts_with("bad") { Report::PullFailing } else { Report::Ready };
        self.reports.get(&(pod.slot, pod.image.clone())).copied().unwrap_or(usual)
    }
}

pub struct Kubelet {
    rules: watch::Sender<Rules>,
}

impl Kubelet {
    pub async fn start(backend: Arc<dyn Backend>) -> Self {
        let (rules, rules_seen) = watch::channel(Rules::default());
        let mut changes = backend.pods().await;
        tokio::spawn(async move {
            let mut pods: BTreeMap<String, watch::Sender<Pod>> = BTreeMap::new();
            while let Some(pod) = changes.next().await {
                if pod.gone {
                    pods.remove(&pod.uid);
                } else if let Some(known) = pods.get(&pod.uid) {
                    known.send_replace(pod);
                } else {
                    let (sender, receiver) = watch::channel(pod.clone());
                    pods.insert(pod.uid, sender);
                    tokio::spawn(tend(backend.clone(), receiver, rules_seen.clone()));
                }
            }
        });
        Self { rules }
    }

    /// From now on, a pod of this image in this slot is so.
    pub fn set(&self, slot: u32, image: &str, report: Report) {
        self.rules.send_modify(|rules| {
            rules.reports.insert((slot, image.into()), report);
        });
    }

    /// Whether a pod in this slot hangs when it is told to stop.
    pub fn hang(&self, slot: u32, hang: bool) {
        self.rules.send_modify(|rules| {
            if hang {
                rules.hanging.insert(slot)
            } else {
                rules.hanging.remove(&slot)
            };
        });
    }
}

async fn tend(
    backend: Arc<dyn Backend>,
    mut changes: watch::Receiver<Pod>,
    mut rules: watch::Receiver<Rules>,
) -> Option<()> {
    sleep(START_TIME).await;
    let mut reported = None;
    loop {
        let pod = changes.borrow_and_update().clone();
        if pod.terminating {
            sleep(backend.stop_time()).await;
            rules.wait_for(|rules| !rules.hanging.contains(&pod.slot)).await.ok()?;
            backend.finish(&pod).await;
            return None;
        }
        let report = rules.borrow_and_update().report(&pod);
        if reported.replace(report) != Some(report) {
            backend.report(&pod, report).await;
        }
        tokio::select! {
            changed = changes.changed() => changed.ok()?,
            changed = rules.changed() => changed.ok()?,
        }
    }
}
