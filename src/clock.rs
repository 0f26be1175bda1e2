//! The time of day, real or virtual.

use tokio::time::Instant;

use crate::engine::Timestamp;

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Runs with tokio's clock, which a simulation can pause and skip ahead.
    #[cfg_attr(
        not(feature = "unstable-internals"),
        expect(dead_code, reason = "for the simulation")
    )]
    Virtual {
        origin: Timestamp,
        started: Instant,
    },
}

impl Clock {
    pub fn now(self) -> Timestamp {
        match self {
            Self::System => jiff::Timestamp::now().into(),
            Self::Virtual { origin, started } => origin + started.elapsed(),
        }
    }

    /// The instant at which this clock will show `time`.
    pub fn instant(self, time: Timestamp) -> Instant {
        // A later time is looked at again when this one comes.
        const HORIZON: std::time::Duration = std::time::Duration::from_hours(24);
        Instant::now() + time.since(self.now()).min(HORIZON)
    }
}

/// How long to wait after `failures` failures in a row.
pub fn backoff(failures: u32) -> std::time::Duration {
    std::time::Duration::from_millis((50 << failures.min(8)).min(10_000))
}
