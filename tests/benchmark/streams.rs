//! A thousand autoscalers, each on a connection of its own, that all follow one Rollout.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rollgate::v1::{
    WatchAutoscalerPauseRequest, rollout_service_client::RolloutServiceClient,
    watch_autoscaler_pause_response::Event,
};
use tokio::task::JoinSet;

use crate::{
    figures::{Figures, Target, number},
    fleet::{self, Contender, Fleet, Shape},
    stand::{SERVER, Stand},
};

const STREAMS: usize = 1000;

/// Each makes two changes: a pause and a release.
const ROLLOUTS: usize = 50;

/// When each stream heard of each epoch.
type Heard = Arc<Mutex<BTreeMap<u64, Vec<Instant>>>>;

pub async fn measure(runs: u32) {
    let stand = Stand::start(|_, _| Duration::ZERO).await;
    let founder = stand.serve(&stand.kubeconfig(SERVER), &[]).await;
    let fleet = Fleet::create(&stand, Contender::StatefulSet, Shape::of(1, 1, 1)).await;
    drop(founder);
    let (mut figures, mut releases) = (Figures::default(), 1..);
    for _ in 0..runs {
        let server = stand.serve(&stand.kubeconfig(SERVER), &[]).await;
        // What the first stream and the first rollout bring into memory is no stream's own cost.
        drop(listen(&server.address, &fleet.namespace, Heard::default()).await);
        fleet.roll(releases.next().unwrap()).await;
        let (before, heard, mut streams) =
            (server.memory("VmRSS"), Heard::default(), JoinSet::new());
        for _ in 0..STREAMS {
            streams.spawn(listen(&server.address, &fleet.namespace, heard.clone()).await);
        }
        for release in releases.by_ref().take(ROLLOUTS) {
            fleet.roll(release).await;
        }
        let spread = |times: &Vec<Instant>| {
            assert_eq!(times.len(), STREAMS, "some streams missed a change");
            *times.iter().max().unwrap() - *times.iter().min().unwrap()
        };
        let mut spreads: Vec<Duration> = heard.lock().values().map(spread).collect();
        assert_eq!(spreads.len(), 2 * ROLLOUTS);
        spreads.sort();
        let p99 = spreads[(spreads.len() * 99).div_ceil(100) - 1];
        figures.add("first to last, p99, ms", p99.as_secs_f64() * 1e3, Target::AtMost(50.0));
        let each = (server.memory("VmRSS") - before) / number(STREAMS);
        figures.add("RSS of each, KiB", each, Target::AtMost(32.0));
    }
    figures.print("1,000 pause streams");
}

/// Opens a stream and reads it up to the synced mark. The future that is returned reads the rest.
async fn listen(address: &str, namespace: &str, heard: Heard) -> impl Future<Output = ()> + use<> {
    let mut client = RolloutServiceClient::connect(address.to_owned()).await.unwrap();
    let request = WatchAutoscalerPauseRequest {
        namespace: namespace.into(),
        name: fleet::name(0),
        ..Default::default()
    };
    let mut stream = client.watch_autoscaler_pause(request).await.unwrap().into_inner();
    while !matches!(stream.message().await.unwrap().unwrap().event, Some(Event::Synced(_))) {}
    async move {
        while let Ok(Some(message)) = stream.message().await {
            if let Some(Event::Signal(signal)) = message.event {
                let now = Instant::now();
                heard.lock().entry(signal.epoch).or_default().push(now);
            }
        }
    }
}
