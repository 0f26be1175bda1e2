//! Releases autoscalers whose Rollout has vanished.

use tracing::info;

use super::election::Term;
use crate::{
    autoscalers,
    cluster::{Error, Key, Kind, Mirror, Scope},
    engine::AutoscalerPause,
};

/// For a Rollout that is not in the cache.
pub async fn release(mirror: &Mirror, term: &Term<'_>, rollout: &Key) -> Result<(), Error> {
    let held = mirror.cache.held_by(rollout);
    // With no selector: it may be alive and well in another shard.
    if held.is_empty()
        || !mirror.cluster.list(Kind::Rollout, &Scope::of(rollout)).await?.objects.is_empty()
    {
        return Ok(());
    }
    for scaler in held {
        term.check()?;
        mirror
            .write_scaler(
                &scaler,
                &autoscalers::held(&scaler, &rollout.name, AutoscalerPause::None),
            )
            .await?;
        info!(kind = ?scaler.kind, name = %scaler.meta.key, "released an autoscaler whose Rollout is gone");
    }
    Ok(())
}
