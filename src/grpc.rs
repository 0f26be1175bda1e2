//! The gRPC server: `RolloutService`, health and reflection.

mod commands;
mod convert;
mod request;
mod service;
mod streams;

use std::{sync::Arc, time::Duration};

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Server, server::TcpIncoming};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::BoxError;
use tower_http::trace::TraceLayer;

pub use request::{check_name, check_namespace, failed};
pub use service::Service;

use crate::{
    cluster::{Interest, Mirror, Scope},
    v1::rollout_service_server::{RolloutServiceServer, SERVICE_NAME},
};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Finds clients that have gone without a word, so that their streams are freed.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Serves until `stop`, which also ends every open stream.
pub async fn serve(
    listener: TcpListener,
    mirror: Arc<Mirror>,
    stop: CancellationToken,
) -> Result<(), BoxError> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .layer(TraceLayer::new_for_grpc().on_failure(()))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(RolloutServiceServer::new(Service::new(mirror.clone(), stop.clone())))
        .serve_with_incoming_shutdown(
            TcpIncoming::from(listener).with_nodelay(Some(true)),
            stop.cancelled(),
        );
    tokio::select! {
        biased;
        () = report_health(&reporter, &mirror) => Ok(()),
        result = server => Ok(result?),
    }
}

/// A replica is serving while it is following the cluster.
async fn report_health(reporter: &HealthReporter, mirror: &Mirror) {
    let changes = mirror.cache.subscribe(Scope::default(), Interest::Rollouts);
    let mut reported = None;
    loop {
        let status = if mirror.cache.trouble().is_none() {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        };
        if reported.replace(status) != Some(status) {
            reporter.set_service_status("", status).await;
            reporter.set_service_status(SERVICE_NAME, status).await;
        }
        changes.next().await;
    }
}
