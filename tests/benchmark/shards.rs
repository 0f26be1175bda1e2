//! Two leaders that share a fleet by `--selector`: cleanly, and with selectors that overlap.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join;
use tokio::time::sleep;

use crate::{
    audit::Call,
    figures::{Figures, Target, number},
    fleet::{Contender, Fleet, Shape},
    stand::{SERVER, Stand},
};

const SHAPE: Shape = Shape::of(10, 10, 2);
const ACCOUNTS: [&str; 2] = ["first", "second"];
const REST: Duration = Duration::from_secs(2);

pub async fn measure(runs: u32) {
    let stand = Stand::start(|_, _| Duration::from_secs(1)).await;
    for account in ACCOUNTS {
        stand.add_account(account);
    }
    let founder = stand.serve(&stand.kubeconfig(SERVER), &[]).await;
    let sets = Fleet::create(&stand, Contender::StatefulSet, SHAPE).await;
    let slot_sets = Fleet::create(&stand, Contender::SlotSet, SHAPE).await;
    drop(founder);
    let mut releases = 1..;
    for (work, selectors) in
        [("two shards", ["shard=0", "shard=1"]), ("two that overlap", ["shard in (0,1)", "shard"])]
    {
        let (mut servers, mut figures) = (Vec::new(), Figures::default());
        for (account, selector) in ACCOUNTS.into_iter().zip(selectors) {
            servers.push(stand.serve(&stand.kubeconfig(account), &["--selector", selector]).await);
        }
        for release in releases.by_ref().take(runs as usize) {
            let mark = stand.mark();
            let (one, other) = join(sets.roll(release), slot_sets.roll(release)).await;
            let calls = ACCOUNTS.map(|account| mark.calls_since(account));
            let [first, second] = calls.each_ref().map(|calls| steered(calls));
            let all = calls.iter().flatten();
            let rest = stand.mark();
            sleep(REST).await;
            let later = ACCOUNTS.iter().flat_map(|account| rest.calls_since(account));
            for (figure, value) in [
                ("time, s", one.took.max(other.took).as_secs_f64()),
                ("Rollouts that both wrote to", number(first.intersection(&second).count())),
                ("calls per pod", number(all.clone().count()) / f64::from(2 * SHAPE.pods())),
                ("calls refused", number(all.filter(|call| is_clash(call)).count())),
                ("extra restarts", (one.extra_restarts + other.extra_restarts).into()),
                ("writes afterwards", number(later.filter(Call::is_write).count())),
            ] {
                figures.add(figure, value, Target::None);
            }
        }
        figures.print(work);
    }
}

fn steered(calls: &[Call]) -> BTreeSet<(&str, &str)> {
    let writes = calls.iter().filter(|call| call.is_write() && call.resource == "rollouts");
    writes.map(|call| (&*call.namespace, &*call.name)).collect()
}

/// A dry run of a pod also ends in a conflict, and that is its success.
fn is_clash(call: &Call) -> bool {
    call.is_write() && matches!(call.code, 409 | 422) && !call.is_dry_run
}
