//! `rollgate serve`.

use std::{
    hash::{BuildHasher, Hasher, RandomState},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    Failure,
    args::{Auth, Globals, ServeArgs},
};
use crate::{
    clock::Clock,
    cluster::{Key, Mirror, Scope},
    controller::Candidate,
    grpc,
    replica::Replica,
    text::digest,
};

/// For each call to Kubernetes.
const DEADLINE: Duration = Duration::from_secs(8);

pub async fn run(globals: &Globals, args: ServeArgs) -> Result<(), Failure> {
    if globals.server.is_some() {
        return Err("--server is for clients. To choose where serve listens, use --listen."
            .to_owned()
            .into());
    }
    let Some(Auth::None) = args.auth else {
        return Err("rollgate cannot check its callers, so it must be told to do without: pass --auth none.".to_owned().into());
    };
    let grpc = listen_on_loopback(args.listen).await?;
    let http = match args.http_listen {
        Some(address) => Some(listen(address).await?),
        None => None,
    };

    let (api, context_namespace) = globals.connection.open(DEADLINE).await?;
    let selector = args.selector.filter(|selector| !selector.trim().is_empty());
    let lease_namespace =
        args.lease_namespace.or_else(|| globals.namespace.clone()).unwrap_or(context_namespace);
    let elsewhere = globals.namespace.as_deref().filter(|namespace| *namespace != lease_namespace);
    let lease_name =
        args.lease_name.unwrap_or_else(|| default_lease_name(elsewhere, selector.as_deref()));
    globals
        .namespace
        .iter()
        .chain([&lease_namespace])
        .try_for_each(|namespace| grpc::check_namespace(namespace))?;
    grpc::check_name(&lease_name)?;

    let scope = Scope {
        namespace: globals.namespace.as_deref().map(Into::into),
        name: None,
        selector: selector.map(Into::into),
    };
    let candidate = Candidate {
        lease: Key::new(&lease_namespace, &lease_name),
        identity: identity(),
        duration: args.lease_duration,
    };
    let (lease, identity) = (candidate.lease.clone(), candidate.identity.clone());
    let stop = stop_on_signal()?;
    let loading =
        Replica::load(Mirror::for_controller(Arc::new(api), scope, Clock::System), candidate);
    let Some(replica) = stop.run_until_cancelled(loading).await.transpose()? else { return Ok(()) };

    let address = |listener: &TcpListener| listener.local_addr().ok().map(tracing::field::display);
    info!(grpc = address(&grpc), http = http.as_ref().and_then(address), %lease, identity, "serving");
    replica.run(grpc, http, stop).await.map_err(|error| format!("The server failed: {error}."))?;
    info!("stopped");
    Ok(())
}

/// Shards that shared a lease by accident would leave all but one of them idle.
fn default_lease_name(namespace: Option<&str>, selector: Option<&str>) -> String {
    let namespace = namespace.map(|namespace| format!("-{namespace}")).unwrap_or_default();
    let selector = selector.map(|selector| format!("-{:.8}", digest(selector))).unwrap_or_default();
    format!("rollgate{namespace}{selector}")
}

/// A restarted process must not pass for the one before it.
fn identity() -> String {
    let random = RandomState::new().build_hasher().finish() >> 32;
    format!("{}_{random:08x}", gethostname::gethostname().to_string_lossy())
}

pub async fn listen_on_loopback(address: SocketAddr) -> Result<TcpListener, Failure> {
    if !address.ip().is_loopback() {
        let port = address.port();
        return Err(format!("With no authentication, anyone who could reach {address} could restart pods. Use --listen 127.0.0.1:{port}.").into());
    }
    listen(address).await
}

async fn listen(address: SocketAddr) -> Result<TcpListener, Failure> {
    Ok(TcpListener::bind(address)
        .await
        .map_err(|error| format!("Cannot listen on {address}: {error}."))?)
}

/// Cancelled by SIGTERM or Ctrl-C.
pub fn stop_on_signal() -> Result<CancellationToken, Failure> {
    #[cfg(unix)]
    let terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate());
    #[cfg(windows)]
    let terminate = tokio::signal::windows::ctrl_close();
    let mut terminate =
        terminate.map_err(|error| format!("Cannot listen for signals: {error}."))?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        drop(guard);
    });
    Ok(stop)
}
