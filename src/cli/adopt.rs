//! `rollgate adopt` and `rollgate release`. Both act on Kubernetes, with the caller's own rights.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::timeout;
use tonic::Status;

use super::{
    Failure,
    args::{AdoptArgs, Globals},
    output, session,
};
use crate::{
    autoscalers,
    cluster::{ApiServer, Error, Interest, Key, Kind, Mirror, Scope, SetRecord},
    engine::{self, AutoscalerPause, Reason, Strategy},
    grpc,
    resources::TARGET_KIND,
    workloads::statefulset::{self, Driver},
};

/// How long a running controller is given to do its part.
const PATIENCE: Duration = Duration::from_secs(5);

/// One namespace of the cluster, followed by watches.
struct Namespace {
    api: Arc<ApiServer>,
    mirror: Arc<Mirror>,
    key: Key,
}

impl Namespace {
    async fn open(globals: &Globals, verb: &str, name: &str) -> Result<Self, Failure> {
        if globals.server.is_some() {
            return Err(format!(
                "{verb} acts on Kubernetes with your own rights, so it takes no --server."
            )
            .into());
        }
        let (api, namespace) = session::kubernetes(globals).await?;
        grpc::check_name(name)?;
        let scope = Scope { namespace: Some(namespace.as_str().into()), ..Scope::default() };
        let mirror = Arc::new(Mirror::for_client(api.clone(), scope));
        tokio::spawn(mirror.load(&[Kind::Rollout, Kind::StatefulSet]).await?);
        Ok(Self { api, mirror, key: Key::new(&namespace, name) })
    }

    /// Returns whether it came true in time.
    async fn wait_until(&self, is_done: impl Fn() -> bool) -> bool {
        let changes = self.mirror.cache.subscribe(Scope::default(), Interest::Everything);
        let waiting = async {
            while !is_done() {
                changes.next().await;
            }
        };
        timeout(PATIENCE, waiting).await.is_ok()
    }

    fn report(&self, globals: &Globals, done: bool, message: &str) -> Result<(), Failure> {
        let reply = json!({"namespace": self.key.namespace, "name": self.key.name, "done": done, "message": message});
        output::reply(globals.output, &reply, |_| message.into())
    }
}

pub async fn adopt(globals: &Globals, args: &AdoptArgs) -> Result<(), Failure> {
    let here = Namespace::open(globals, "adopt", &args.workload).await?;
    let (cache, key) = (&here.mirror.cache, &here.key);
    let Key { namespace, name } = key;
    if cache.set(key).is_none() {
        return Err(Status::not_found(format!(
            "There is no StatefulSet {name} in namespace {namespace}. Check the name, or pass -n."
        ))
        .into());
    }
    if let Some(rollout) =
        cache.rollouts(&Scope::default()).iter().find(|rollout| rollout.target == *key)
    {
        let rollout_name = &rollout.meta.key.name;
        let budget = rollout.policy.as_ref().ok().and_then(|policy| policy.max_unavailable);
        let message = format!("StatefulSet {name} is already adopted, by Rollout {rollout_name}.");
        if rollout.deleting {
            return Err(Status::failed_precondition(format!(
                "Rollout {rollout_name} is still being deleted. Try again once it has gone."
            ))
            .into());
        }
        if args.max_unavailable.is_some() && args.max_unavailable != budget {
            return Err(Status::already_exists(format!("{message} To change its budget, run: kubectl edit rollouts.rollgate.dev {rollout_name}")).into());
        }
        return here.report(globals, true, &message);
    }

    let mut spec = json!({"targets": [{"kind": TARGET_KIND, "name": name}]});
    if let Some(amount) = args.max_unavailable {
        spec["maxUnavailable"] = amount.to_json();
    }
    match here.api.create_rollout(key, spec).await {
        Err(Error::Conflict) => {
            return Err(Status::already_exists(format!("A Rollout named {name} already exists, for another workload. Write a Rollout with another name.")).into());
        }
        result => result?,
    }
    let is_fenced = || {
        let noted = cache
            .set(key)
            .is_some_and(|set| set.note.as_ref().is_some_and(|note| note.rollout == *name));
        noted && cache.rollout(key).is_some_and(|rollout| rollout.status.state.target_uid.is_some())
    };
    if here.wait_until(is_fenced).await {
        return here.report(globals, true, &format!("Adopted StatefulSet {name}. From now on, rollgate rolls out each change to its template.\nkubectl rollout status and helm --wait no longer wait for its pods. Use: rollgate status {name} --wait"));
    }
    let message = format!(
        "Created Rollout {name}, but no controller has taken it up. Until rollgate serve runs, Kubernetes still rolls {name} by itself."
    );
    here.report(globals, false, &message)
}

pub async fn release(globals: &Globals, name: &str, force: bool) -> Result<(), Failure> {
    let here = Namespace::open(globals, "release", name).await?;
    let (mirror, key) = (&here.mirror, &here.key);
    let is_ours =
        |set: &Arc<SetRecord>| set.note.as_ref().is_some_and(|note| note.rollout == key.name);
    let rollout = mirror.cache.rollout(key);
    let fenced: Vec<Key> =
        mirror.cache.sets().into_iter().filter(is_ours).map(|set| set.meta.key.clone()).collect();
    if rollout.is_none() && fenced.is_empty() {
        let namespace = &key.namespace;
        return Err(Status::not_found(format!("There is no Rollout {name} in namespace {namespace}, and no StatefulSet that one has left fenced.")).into());
    }

    if let Some(rollout) = rollout {
        let state = &rollout.status.state;
        let is_bad = state.abort.is_some()
            || state.is_open()
                && (state.reason == Reason::DeadlineExceeded || state.pause.is_some());
        if is_bad && !force {
            let phase = state.phase;
            return Err(Status::failed_precondition(format!("{name} is {phase:?}, and once released Kubernetes would roll that template out. First run: rollgate undo {name}. Or pass --force.")).into());
        }
        here.api.delete_rollout(&rollout).await?;
        let is_let_go = || {
            mirror
                .cache
                .rollout(key)
                .is_none_or(|rollout| rollout.deleting && !rollout.has_finalizer())
        };
        // A controller that is running must be done first, or it would put the fence back.
        if !here.wait_until(is_let_go).await
            && let Some(rollout) = mirror.cache.rollout(key)
        {
            for scaler in
                mirror.read_live(key).await?.iter().flat_map(|_| mirror.cache.held_by(key))
            {
                mirror
                    .write_scaler(
                        &scaler,
                        &autoscalers::held(&scaler, &key.name, AutoscalerPause::None),
                    )
                    .await?;
            }
            mirror.cluster.write_finalizers(&rollout, rollout.other_finalizers()).await?;
        }
    }

    let mut message = format!("Released {name}.");
    for set in fenced {
        mirror.read(Kind::StatefulSet, &Scope::of(&set)).await?;
        let Some(set) = mirror.cache.set(&set).filter(is_ours) else { continue };
        let fencing = engine::released(&statefulset::workload(
            &SetRecord { replicas: 0, ..(*set).clone() },
            &[],
            &BTreeSet::new(),
        ));
        Driver::new(mirror, set.clone()).fence(&fencing, None).await?;
        if fencing.strategy != Strategy::OnDelete && set.current_revision != set.update_revision {
            message = format!(
                "{message} Kubernetes now updates the rest of StatefulSet {} by itself.",
                set.meta.key.name
            );
        }
    }
    here.report(globals, true, &message)
}
