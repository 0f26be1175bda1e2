//! Rollouts beside the real HPA controller. The set starts with 3 replicas and a load of 3.

use futures::StreamExt;
use rollgate::v1::AutoscalerState::{Active, Paused};
use serde_json::{Value, json};

use crate::lab::{
    PATIENCE,
    autoscalers::{HOLD, HPAS, canary_with, content, hpa_manifest},
    backend::Report,
    eventually, holds,
    real::{OnCluster, ROLLOUTS, version},
    stage::{Stage, autoscalers_paused, canary},
};

scenarios! {
    real: [
        an_hpa_multiplies_the_canary_only_with_pause_none,
        an_hpa_is_paused_before_the_first_pod_goes,
        a_rise_in_load_is_followed_after_the_rollout,
        a_fall_in_load_is_followed_once_the_last_pod_is_available,
        pausing_scale_down_leaves_scale_up_free,
        a_behavior_of_its_own_is_the_same_afterwards,
        an_edit_made_meanwhile_is_kept,
        an_hpa_that_is_created_replaced_or_synced_is_paused_again,
        an_hpa_of_another_workload_is_left_alone,
        scaling_by_hand_happens_at_once_and_the_rollout_completes,
        it_stays_paused_through_a_failure_until_the_abort_is_done,
        one_that_is_pointed_elsewhere_is_released,
        deleting_the_set_releases_it,
        a_crash_once_it_is_paused_then_a_revert_releases_it,
        a_crash_once_it_is_paused_then_a_deletion_releases_it,
        a_hold_that_the_status_does_not_record_is_released,
        an_hpa_whose_rollout_vanished_is_released,
        a_release_on_request_lasts_until_the_next_pod,
        an_idle_rollout_releases_it_until_the_next_pod,
        it_can_be_released_while_a_disruption_budget_refuses,
    ],
}

const KIND: &str = "HorizontalPodAutoscaler";

struct Hpa {
    cluster: OnCluster,
    /// As its owner last wanted it, with the API server's defaults.
    original: Value,
}

impl Hpa {
    async fn create(stage: &Stage, behavior: Value) -> Self {
        let mut manifest = hpa_manifest("by-load");
        manifest["spec"]["behavior"] = behavior;
        let cluster = stage.cluster();
        Self { original: cluster.must("POST", HPAS, manifest).await, cluster }
    }

    async fn get(&self) -> Value {
        self.cluster.get(HPAS, "by-load").await
    }

    async fn write(&self, method: &str, body: Value) -> Value {
        self.cluster.must(method, &format!("{HPAS}/by-load"), body).await
    }

    async fn is_paused(&self) -> Value {
        eventually("the HPA to be paused", || async {
            let hpa = self.get().await;
            holds(is_paused(&hpa), &hpa).map(|()| hpa)
        })
        .await
    }

    async fn is_restored(&self) {
        let expected = content(&self.original);
        eventually(&format!("the HPA to be {expected}"), || async {
            let found = content(&self.get().await);
            holds(found == expected, found)
        })
        .await;
    }
}

fn is_paused(hpa: &Value) -> bool {
    let disabled = |way| hpa["spec"]["behavior"][way]["selectPolicy"] == "Disabled";
    disabled("scaleUp") && disabled("scaleDown") && hpa["metadata"]["annotations"][HOLD].is_string()
}

async fn adopt(stage: &mut Stage, fields: Value) {
    stage.set.replicas = 3;
    stage.set_load(3);
    stage.adopt(fields).await;
}

/// At the gate after a canary of `v2`, beside an HPA.
async fn park(stage: &mut Stage, fields: Value, behavior: Value) -> Hpa {
    adopt(stage, fields).await;
    let hpa = Hpa::create(stage, behavior).await;
    stage.lists(&[(KIND, "by-load", Active)]).await;
    stage.push("v2").await;
    stage.reaches("ManualGate").await;
    hpa
}

async fn finish(stage: &Stage) {
    stage.advance(None).await.unwrap();
    stage.completes_on("v2").await;
}

async fn an_hpa_multiplies_the_canary_only_with_pause_none(stage: &mut Stage) {
    let hpa = park(stage, canary_with(json!({"pause": "None"})), Value::Null).await;
    stage.follows_load(5).await;
    stage.pods_are("v1 v1 v2 v2 v2").await;
    hpa.is_restored().await;
    finish(stage).await;

    stage.apply(canary()).await;
    stage.push("v3").await;
    stage.reaches("ManualGate").await;
    stage.ignores_load(8).await;
    stage.pods_are("v2 v2 v2 v2 v3").await;
}

async fn an_hpa_is_paused_before_the_first_pod_goes(stage: &mut Stage) {
    let changes = stage.cluster().watch(HPAS).await;
    park(stage, canary(), Value::Null).await;
    stage.lists(&[(KIND, "by-load", Paused)]).await;
    let mut pauses = changes.filter(|(hpa, _)| std::future::ready(is_paused(hpa)));
    let (paused, _) = tokio::time::timeout(PATIENCE, pauses.next()).await.unwrap().unwrap();
    // One etcd numbers the changes to both.
    assert!(version(&paused) < stage.seen().takedowns[0].version);
    let hold = paused["metadata"]["annotations"][HOLD].as_str().unwrap();
    assert!(hold.contains("web"), "the holder is not named in {hold}");
    stage.event("AutoscalersPaused").await;
}

async fn a_rise_in_load_is_followed_after_the_rollout(stage: &mut Stage) {
    let hpa = park(stage, canary(), Value::Null).await;
    stage.ignores_load(5).await;
    finish(stage).await;
    stage.is_scaled_to(5).await;
    stage.pods_are("v2 v2 v2 v2 v2").await;
    hpa.is_restored().await;
    stage.lists(&[(KIND, "by-load", Active)]).await;
    assert_eq!(stage.seen().restarts(), [2, 1, 0]);
    stage.event("AutoscalersReleased").await;
}

async fn a_fall_in_load_is_followed_once_the_last_pod_is_available(stage: &mut Stage) {
    let hpa = park(stage, canary(), Value::Null).await;
    stage.ignores_load(2).await;
    stage.kubelet.set(0, "v2", Report::Starting);
    stage.advance(None).await.unwrap();
    stage.pods_are("v2! v2 v2").await;
    stage.ignores_load(2).await;
    stage.expect_slots(2);
    stage.heal(0);
    stage.is_scaled_to(2).await;
    hpa.is_restored().await;
}

async fn pausing_scale_down_leaves_scale_up_free(stage: &mut Stage) {
    let hpa = park(stage, canary_with(json!({"pause": "ScaleDown"})), Value::Null).await;
    stage.ignores_load(1).await;
    stage.follows_load(4).await;
    stage.reaches("ManualGate").await;
    finish(stage).await;
    hpa.is_restored().await;
    stage.follows_load(2).await;
}

async fn a_behavior_of_its_own_is_the_same_afterwards(stage: &mut Stage) {
    let behavior = json!({
        "scaleUp": {"selectPolicy": "Min", "policies": [{"type": "Pods", "value": 2, "periodSeconds": 30}]},
        "scaleDown": {"selectPolicy": "Disabled", "stabilizationWindowSeconds": 120},
    });
    let hpa = park(stage, canary(), behavior).await;
    hpa.is_paused().await;
    finish(stage).await;
    hpa.is_restored().await;
}

async fn an_edit_made_meanwhile_is_kept(stage: &mut Stage) {
    let mut hpa = park(stage, canary(), Value::Null).await;
    hpa.is_paused().await;
    let edit = json!({
        "metadata": {"annotations": {"team": "data"}},
        "spec": {"maxReplicas": 8, "behavior": {
            "scaleUp": {"stabilizationWindowSeconds": 45},
            "scaleDown": {"selectPolicy": "Min"},
        }},
    });
    // What the edit would have made of an HPA that was never paused.
    let mut unpaused = hpa_manifest("unpaused");
    json_patch::merge(&mut unpaused, &edit);
    hpa.original = hpa.cluster.must("POST", &format!("{HPAS}?dryRun=All"), unpaused).await;

    hpa.write("PATCH", edit).await;
    hpa.is_paused().await;
    finish(stage).await;
    hpa.is_restored().await;
}

async fn an_hpa_that_is_created_replaced_or_synced_is_paused_again(stage: &mut Stage) {
    adopt(stage, canary()).await;
    stage.push("v2").await;
    stage.reaches("ManualGate").await;
    let hpa = Hpa::create(stage, Value::Null).await;
    hpa.is_paused().await;

    hpa.write("DELETE", Value::Null).await;
    let mut hpa = Hpa::create(stage, Value::Null).await;
    hpa.is_paused().await;

    assert!(!is_paused(&hpa.write("PUT", hpa_manifest("by-load")).await));
    hpa.is_paused().await;

    let mut from_git = hpa_manifest("by-load");
    from_git["spec"]["behavior"] =
        json!({"scaleUp": {"selectPolicy": "Min"}, "scaleDown": {"selectPolicy": "Max"}});
    let path = format!("{HPAS}/by-load?fieldManager=git&force=true");
    hpa.original["spec"] = hpa.cluster.must("APPLY", &path, from_git).await["spec"].take();
    hpa.is_paused().await;
    stage.ignores_load(5).await;
    finish(stage).await;
    hpa.is_restored().await;
}

async fn an_hpa_of_another_workload_is_left_alone(stage: &mut Stage) {
    let (cluster, mut others) = (stage.cluster(), Vec::new());
    for (name, kind, target) in [("a", "StatefulSet", "db"), ("b", "Deployment", "web")] {
        let mut manifest = hpa_manifest(name);
        manifest["spec"]["scaleTargetRef"] =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": target});
        others.push((name, cluster.must("POST", HPAS, manifest).await));
    }
    park(stage, canary(), Value::Null).await.is_paused().await;
    for (name, before) in others {
        assert_eq!(cluster.get(HPAS, name).await["spec"], before["spec"]);
    }
}

async fn scaling_by_hand_happens_at_once_and_the_rollout_completes(stage: &mut Stage) {
    let hpa = park(stage, canary(), Value::Null).await;
    stage.cluster().kubectl(&["scale", "statefulset/web", "--replicas=4"]).await.succeeds();
    stage.is_scaled_to(4).await;
    stage.ignores_load(3).await;
    stage.set_load(4);
    stage.reaches("ManualGate").await;
    finish(stage).await;
    hpa.is_restored().await;
}

async fn it_stays_paused_through_a_failure_until_the_abort_is_done(stage: &mut Stage) {
    adopt(stage, json!({"progressDeadline": "1s"})).await;
    let hpa = Hpa::create(stage, Value::Null).await;
    stage.push("bad").await;
    stage.pods_are("v1 v1 bad!").await;
    stage.reaches("DeadlineExceeded").await;
    stage.ignores_load(5).await;
    stage.cli(&["abort", "web"]).await.succeeds();
    hpa.is_restored().await;
    stage.is_scaled_to(5).await;
    stage.pods_are("v1 v1 v1 v1 v1").await;
}

async fn one_that_is_pointed_elsewhere_is_released(stage: &mut Stage) {
    let mut hpa = park(stage, canary(), Value::Null).await;
    hpa.is_paused().await;
    hpa.original["spec"]["scaleTargetRef"]["name"] = "db".into();
    hpa.write("PATCH", json!({"spec": {"scaleTargetRef": {"name": "db"}}})).await;
    hpa.is_restored().await;
    stage.lists(&[]).await;
}

async fn deleting_the_set_releases_it(stage: &mut Stage) {
    let hpa = park(stage, canary(), Value::Null).await;
    hpa.is_paused().await;
    stage.expect_slots(0);
    stage.backend.delete_set().await;
    hpa.is_restored().await;
}

/// Kills rollgate once it has paused the HPA. A silent subscriber keeps it from getting further.
async fn crash_after_pausing(stage: &mut Stage) -> Hpa {
    adopt(stage, json!({"autoscaling": {"subscribers": ["silent"]}})).await;
    let hpa = Hpa::create(stage, Value::Null).await;
    stage.push("v2").await;
    hpa.is_paused().await;
    stage.replicas.clear();
    hpa
}

async fn a_crash_once_it_is_paused_then_a_revert_releases_it(stage: &mut Stage) {
    let hpa = crash_after_pausing(stage).await;
    stage.push("v1").await;
    stage.start_replica().await;
    hpa.is_restored().await;
    stage.follows_load(4).await;
    stage.pods_are("v1 v1 v1 v1").await;
}

async fn a_crash_once_it_is_paused_then_a_deletion_releases_it(stage: &mut Stage) {
    let hpa = crash_after_pausing(stage).await;
    stage.backend.delete_rollout("web").await;
    stage.start_replica().await;
    stage.rollout_is_gone().await;
    // Uninstalling must be safe as soon as the last Rollout has gone.
    stage.replicas.clear();
    hpa.is_restored().await;
}

async fn a_hold_that_the_status_does_not_record_is_released(stage: &mut Stage) {
    let hpa = park(stage, canary(), Value::Null).await;
    let held = hpa.is_paused().await;
    finish(stage).await;
    hpa.is_restored().await;
    stage.replicas.clear();

    let late_write =
        json!({"metadata": {"annotations": held["metadata"]["annotations"]}, "spec": held["spec"]});
    assert!(is_paused(&hpa.write("PATCH", late_write).await));
    assert_eq!(stage.backend.stored("web").await.unwrap().0["autoscalers"]["paused"], false);
    stage.start_replica().await;
    hpa.is_restored().await;
}

async fn an_hpa_whose_rollout_vanished_is_released(stage: &mut Stage) {
    let hpa = park(stage, canary(), Value::Null).await;
    stage.replicas.clear();
    let strip = json!({"metadata": {"finalizers": null}});
    stage.cluster().must("PATCH", &format!("{ROLLOUTS}/web"), strip).await;
    stage.backend.delete_rollout("web").await;
    stage.rollout_is_gone().await;
    hpa.is_paused().await;
    stage.start_replica().await;
    hpa.is_restored().await;
}

/// The HPA of a released rollout scales, and is paused again before the gate lets a pod go.
async fn scales_and_is_paused_again(stage: &Stage, hpa: &Hpa) {
    hpa.is_restored().await;
    stage.lists(&[(KIND, "by-load", Active)]).await;
    stage.follows_load(4).await;
    assert!(!autoscalers_paused(&stage.reaches("ManualGate").await));

    let changes = hpa.cluster.watch(HPAS).await;
    finish(stage).await;
    let mut pauses = changes.filter(|(hpa, _)| std::future::ready(is_paused(hpa)));
    let (paused, _) = tokio::time::timeout(PATIENCE, pauses.next()).await.unwrap().unwrap();
    assert!(version(&paused) < stage.seen().takedowns[1].version);
    hpa.is_restored().await;
}

async fn a_release_on_request_lasts_until_the_next_pod(stage: &mut Stage) {
    let hpa = park(stage, canary(), Value::Null).await;
    hpa.is_paused().await;
    stage.cli_direct(&["release-autoscalers", "web"]).await.succeeds();
    scales_and_is_paused_again(stage, &hpa).await;
}

async fn an_idle_rollout_releases_it_until_the_next_pod(stage: &mut Stage) {
    let hpa = park(stage, canary_with(json!({"idleRelease": "1s"})), Value::Null).await;
    scales_and_is_paused_again(stage, &hpa).await;
}

async fn it_can_be_released_while_a_disruption_budget_refuses(stage: &mut Stage) {
    let hpa = park(stage, canary(), Value::Null).await;
    stage.backend.put_budget("quorum", Some(0)).await;
    stage.advance(None).await.unwrap();
    stage.reaches("EvictionRefused").await;
    hpa.is_paused().await;
    stage.cli(&["release-autoscalers", "web"]).await.succeeds();
    hpa.is_restored().await;
}
