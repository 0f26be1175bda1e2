//! Logs, and the HTTP probes.

use std::{io::IsTerminal, sync::Arc};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use tracing_subscriber::EnvFilter;

use crate::cluster::Mirror;

/// Logs go to standard error. `RUST_LOG` overrides `default`.
pub fn init_logs(default: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
}

/// `/healthz` says that the process answers, and `/readyz` that it is following the cluster.
pub fn probes(mirror: Arc<Mirror>) -> Router {
    async fn ready(State(mirror): State<Arc<Mirror>>) -> (StatusCode, String) {
        match mirror.cache.trouble() {
            None => (StatusCode::OK, "ok\n".into()),
            Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, format!("{trouble}\n")),
        }
    }
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(mirror)
}
