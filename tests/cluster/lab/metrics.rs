//! An external metric, `load`, for the real HPA controller. Each namespace has a value of its own.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, LazyLock},
};

use axum::{
    Router, extract::Path, http::header::CONTENT_TYPE, response::IntoResponse, routing::get,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer},
    server::TlsStream,
};

use super::{eventually, holds};

pub const API: &str = "/apis/external.metrics.k8s.io/v1beta1";
const VERSION: &str = "external.metrics.k8s.io/v1beta1";

#[derive(Default)]
struct Load {
    value: u32,
    /// Since the value was set.
    reads: u32,
}

static LOADS: Mutex<BTreeMap<String, Load>> = Mutex::new(BTreeMap::new());

/// The server has a thread of its own and never stops: an API that is registered but does not
/// answer would break discovery for every test.
static PORT: LazyLock<u16> = LazyLock::new(|| {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(|| serve(listener));
    port
});

pub fn set_load(namespace: &str, value: u32) {
    LOADS.lock().insert(namespace.into(), Load { value, reads: 0 });
}

/// Waits until an HPA has had every chance to act on the load. It reads once in each round, and by
/// the fourth read a whole round has passed outside its stabilisation window.
pub async fn weighed(namespace: &str) {
    LOADS.lock().get_mut(namespace).expect("no load is set").reads = 0;
    eventually("the HPA to read the load", || async {
        let reads = LOADS.lock()[namespace].reads;
        holds(reads >= 4, reads)
    })
    .await;
}

/// The objects that send an API server here for external metrics.
pub fn registration() -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": "default", "name": "metrics"},
            "spec": {"type": "ExternalName", "externalName": "localhost"},
        },
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1beta1.external.metrics.k8s.io"},
            "spec": {
                "group": "external.metrics.k8s.io",
                "version": "v1beta1",
                "service": {"namespace": "default", "name": "metrics", "port": *PORT},
                "insecureSkipTLSVerify": true,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
            },
        },
    ]})
}

#[tokio::main(flavor = "current_thread")]
async fn serve(listener: std::net::TcpListener) {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "ring is the provider that kube brings in")]
    let provider = Arc::new(ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    let listener =
        Https { tcp: TcpListener::from_std(listener).unwrap(), tls: Arc::new(config).into() };
    let routes = Router::new().route(API, get(async || reply(&resources()))).route(
        &format!("{API}/namespaces/{{namespace}}/load"),
        get(async |Path(namespace)| reply(&read(namespace))),
    );
    axum::serve(listener, routes).await.unwrap();
}

fn resources() -> Value {
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION, "resources": [
        {"name": "load", "singularName": "", "namespaced": true, "kind": "ExternalMetricValueList", "verbs": ["get"]},
    ]})
}

fn read(namespace: String) -> Value {
    let mut loads = LOADS.lock();
    let load = loads.entry(namespace).or_default();
    load.reads += 1;
    json!({"apiVersion": VERSION, "kind": "ExternalMetricValueList", "metadata": {}, "items": [
        {"metricName": "load", "timestamp": jiff::Timestamp::now(), "value": load.value.to_string()},
    ]})
}

fn reply(body: &Value) -> impl IntoResponse + use<> {
    ([(CONTENT_TYPE, "application/json")], body.to_string())
}

struct Https {
    tcp: TcpListener,
    tls: TlsAcceptor,
}

impl axum::serve::Listener for Https {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.tcp).await;
            if let Ok(stream) = self.tls.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
