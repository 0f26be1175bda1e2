//! The handlers of `RolloutService`. The CLI runs the same ones when it has no server.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::{
    access::Caller,
    convert,
    readings::Readings,
    request::{self, failed},
    streams::Stream,
};
use crate::{
    autoscalers::Signal,
    cluster::{Key, Kind, Mirror, Snapshot},
    engine::{Advance, Command},
    telemetry,
    v1::{self, advance_request::Mode, rollout_service_server::RolloutService},
};

#[derive(Clone)]
pub struct Service {
    pub(super) mirror: Arc<Mirror>,
    pub(super) stop: CancellationToken,
    pub(super) readings: Arc<Mutex<Readings>>,
}

pub(super) type Reply<T> = Result<Response<T>, Status>;

impl Service {
    pub fn new(mirror: Arc<Mirror>, stop: CancellationToken) -> Self {
        Self { mirror, stop, readings: Arc::default() }
    }

    /// Calls read live, so that one replica shows what was just done through another.
    pub(super) async fn read_live(&self, key: &Key) -> Result<Snapshot, Status> {
        self.check_watched(&key.namespace)?;
        let snapshot = self.mirror.read_live(key).await.map_err(failed)?;
        snapshot
            .inspect(|it| telemetry::call_concerns(&it.rollout))
            .ok_or_else(|| self.not_found(key))
    }

    pub(super) fn check_watched(&self, namespace: &str) -> Result<(), Status> {
        match self.mirror.scope.namespace.as_deref() {
            Some(own) if own != namespace => Err(Status::not_found(format!(
                "This server watches namespace {own} only, not {namespace}."
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn not_found(&self, Key { namespace, name }: &Key) -> Status {
        let selector = self.mirror.scope.selector.as_ref();
        let matching = selector
            .map(|selector| format!(" that matches this server's selector, {selector}"))
            .unwrap_or_default();
        Status::not_found(format!(
            "There is no Rollout {name} in namespace {namespace}{matching}. To see those that exist, run: rollgate list -A"
        ))
    }

    pub(super) fn describe(&self, snapshot: &Snapshot) -> v1::Rollout {
        telemetry::call_concerns(&snapshot.rollout);
        convert::rollout(snapshot, self.mirror.clock.now())
    }
}

#[tonic::async_trait]
impl RolloutService for Service {
    type WatchStatusStream = Stream<v1::WatchStatusResponse>;
    type WatchAutoscalerPauseStream = Stream<v1::WatchAutoscalerPauseResponse>;

    async fn plan(&self, request: Request<v1::PlanRequest>) -> Reply<v1::PlanResponse> {
        self.foresee(request.into_inner()).await.map(Response::new)
    }

    async fn advance(&self, request: Request<v1::AdvanceRequest>) -> Reply<v1::AdvanceResponse> {
        let request = request.into_inner();
        let how = match request.mode {
            Some(Mode::All(true)) => Advance::All,
            Some(Mode::Retry(true)) => Advance::Retry,
            Some(Mode::Slot(ordinal)) => {
                Advance::Slot(ordinal, Some(request.target).filter(|name| !name.is_empty()))
            }
            None | Some(Mode::All(false) | Mode::Retry(false)) => Advance::Gate,
        };
        let command = Command::Advance(how, request::guard(&request.revision, request.step)?);
        let key = request::key(&request.namespace, &request.name)?;
        let (snapshot, advanced) = self.command(&key, &command, &request::by(&request.by)?).await?;
        Ok(Response::new(v1::AdvanceResponse { rollout: Some(self.describe(&snapshot)), advanced }))
    }

    async fn pause(&self, request: Request<v1::PauseRequest>) -> Reply<v1::PauseResponse> {
        let (caller, request) = (Caller::of(&request), request.into_inner());
        let command =
            Command::Pause { reason: request::reason(&request.reason)?, all: request.all };
        if request::is_for_all(request.all, &request.name, &request.selector)? {
            let results = self
                .command_all(
                    &caller,
                    (&request.namespace, &request.selector),
                    &command,
                    &request::by(&request.by)?,
                )
                .await?;
            return Ok(Response::new(v1::PauseResponse { results, ..Default::default() }));
        }
        let key = request::key(&request.namespace, &request.name)?;
        let (snapshot, changed) = self.command(&key, &command, &request::by(&request.by)?).await?;
        let in_flight = convert::in_flight(&snapshot.rollout);
        Ok(Response::new(v1::PauseResponse {
            rollout: Some(self.describe(&snapshot)),
            in_flight,
            changed,
            results: Vec::new(),
        }))
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> Reply<v1::ResumeResponse> {
        let (caller, request) = (Caller::of(&request), request.into_inner());
        let command = Command::Resume { all: request.all };
        if request::is_for_all(request.all, &request.name, &request.selector)? {
            let results = self
                .command_all(
                    &caller,
                    (&request.namespace, &request.selector),
                    &command,
                    &request::by(&request.by)?,
                )
                .await?;
            return Ok(Response::new(v1::ResumeResponse { results, ..Default::default() }));
        }
        let key = request::key(&request.namespace, &request.name)?;
        let (snapshot, changed) = self.command(&key, &command, &request::by(&request.by)?).await?;
        Ok(Response::new(v1::ResumeResponse {
            rollout: Some(self.describe(&snapshot)),
            changed,
            results: Vec::new(),
        }))
    }

    async fn abort(&self, request: Request<v1::AbortRequest>) -> Reply<v1::AbortResponse> {
        let request = request.into_inner();
        let key = request::key(&request.namespace, &request.name)?;
        let command = Command::Abort {
            reason: request::reason(&request.reason)?,
            guard: request::guard(&request.revision, None)?,
        };
        let (snapshot, changed) = self.command(&key, &command, &request::by(&request.by)?).await?;
        Ok(Response::new(v1::AbortResponse { rollout: Some(self.describe(&snapshot)), changed }))
    }

    async fn undo(&self, request: Request<v1::UndoRequest>) -> Reply<v1::UndoResponse> {
        let request = request.into_inner();
        let key = request::key(&request.namespace, &request.name)?;
        let (to, guard) =
            (request::revision(&request.to_revision)?, request::guard(&request.revision, None)?);
        let (snapshot, revision) =
            self.write_back(&key, to.as_ref(), &guard, &request::by(&request.by)?).await?;
        Ok(Response::new(v1::UndoResponse {
            rollout: Some(self.describe(&snapshot)),
            revision: revision.to_string(),
        }))
    }

    async fn status(&self, request: Request<v1::StatusRequest>) -> Reply<v1::StatusResponse> {
        let request = request.into_inner();
        let key = request::key(&request.namespace, &request.name)?;
        let rollout = self.read_status(&key).await?;
        Ok(Response::new(v1::StatusResponse { rollout: Some(rollout) }))
    }

    async fn watch_status(
        &self,
        request: Request<v1::WatchStatusRequest>,
    ) -> Reply<Self::WatchStatusStream> {
        let request = request.into_inner();
        self.status_stream(request::key(&request.namespace, &request.name)?)
            .await
            .map(Response::new)
    }

    async fn list(&self, request: Request<v1::ListRequest>) -> Reply<v1::ListResponse> {
        let scope = request::scope(&request.get_ref().namespace, "")?;
        if let Some(namespace) = &scope.namespace {
            self.check_watched(namespace)?;
        }
        let cache = &self.mirror.cache;
        self.mirror.read(Kind::Rollout, &scope).await.map_err(failed)?;
        let kinds: BTreeSet<_> = cache
            .rollouts(&scope)
            .iter()
            .flat_map(|rollout| &rollout.targets)
            .map(|(kind, _)| *kind)
            .collect();
        for kind in kinds {
            self.mirror.read(Kind::of(kind), &scope).await.map_err(failed)?;
        }
        let snapshots = cache
            .rollouts(&scope)
            .into_iter()
            .filter_map(|rollout| cache.snapshot(&rollout.meta.key));
        let rollouts =
            snapshots.map(|snapshot| convert::listed(&snapshot, self.mirror.clock.now())).collect();
        Ok(Response::new(v1::ListResponse { rollouts }))
    }

    async fn watch_autoscaler_pause(
        &self,
        request: Request<v1::WatchAutoscalerPauseRequest>,
    ) -> Reply<Self::WatchAutoscalerPauseStream> {
        let request = request.into_inner();
        let scope = request::scope(&request.namespace, &request.name)?;
        let target = request.target.as_ref().map(request::target).transpose()?;
        self.pause_stream(&scope, target).await.map(Response::new)
    }

    async fn acknowledge_pause(
        &self,
        request: Request<v1::AcknowledgePauseRequest>,
    ) -> Reply<v1::AcknowledgePauseResponse> {
        let by = request::signature(Caller::of(&request).name().unwrap_or_default());
        let v1::AcknowledgePauseRequest { namespace, name, subscriber, epoch } =
            request.into_inner();
        let key = request::key(&namespace, &name)?;
        if subscriber.is_empty() || epoch == 0 {
            return Err(Status::invalid_argument(
                "The subscriber and the signal's epoch are required.",
            ));
        }
        let (snapshot, _) = self
            .command(&key, &Command::Acknowledge { subscriber: subscriber.clone(), epoch }, &by)
            .await?;
        let state = &snapshot.rollout.status.state;
        let counted = epoch == state.autoscalers.epoch
            && state
                .acknowledged
                .iter()
                .any(|ack| ack.subscriber == subscriber && ack.epoch == epoch);
        let signal = Some(convert::signal(&Signal::of(&snapshot.rollout)));
        Ok(Response::new(v1::AcknowledgePauseResponse { counted, signal }))
    }

    async fn release_autoscalers(
        &self,
        request: Request<v1::ReleaseAutoscalersRequest>,
    ) -> Reply<v1::ReleaseAutoscalersResponse> {
        let request = request.into_inner();
        let key = request::key(&request.namespace, &request.name)?;
        let (snapshot, changed) =
            self.command(&key, &Command::ReleaseAutoscalers, &request::by(&request.by)?).await?;
        Ok(Response::new(v1::ReleaseAutoscalersResponse {
            rollout: Some(self.describe(&snapshot)),
            changed,
        }))
    }
}
