//! Lets a status that only reports progress wait, so that a later write can carry it.

use std::time::Duration;

use tokio::time::Instant;

/// Since when the stored status has been behind, if it is.
#[derive(Debug, Default)]
pub struct Backlog(Option<Instant>);

impl Backlog {
    /// Returns when the status is due, unless that is now. It then stays due, should its write fail,
    /// until a call with no patience: for a status that is stored, or that cannot wait.
    pub fn defer(&mut self, patience: Duration) -> Option<Instant> {
        let now = Instant::now();
        self.0 = self.0.or(Some(now)).filter(|_| !patience.is_zero());
        self.0.map(|since| since + patience).filter(|due| *due > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_status_that_has_waited_is_not_put_off_again() {
        let (mut backlog, patience) = (Backlog::default(), Duration::from_secs(1));
        let due = backlog.defer(patience).unwrap();
        tokio::time::advance(patience / 2).await;
        assert_eq!(backlog.defer(patience), Some(due));
        tokio::time::sleep_until(due).await;
        assert_eq!([backlog.defer(patience), backlog.defer(patience)], [None, None]);
        assert_eq!(backlog.defer(Duration::ZERO), None);
        assert!(backlog.defer(patience).is_some());
    }
}
