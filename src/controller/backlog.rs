//! Lets a status that only reports progress wait, so that a later write can carry it.

use std::time::Duration;

use tokio::time::Instant;

/// Since when the stored status has been behind, if it is.
#[derive(Debug, Default)]
pub struct Backlog(Option<Instant>);

impl Backlog {
    /// Returns when the status is due, unless that is now. With no patience it is always due.
    pub fn defer(&mut self, patience: Duration) -> Option<Instant> {
        let now = Instant::now();
        let since = self.0.take().unwrap_or(now);
        let due = Some(since + patience).filter(|due| *due > now);
        self.0 = due.map(|_| since);
        due
    }
}
