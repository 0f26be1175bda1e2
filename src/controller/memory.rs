//! What the leader remembers of one Rollout between reconciles. Losing it is always safe.

use std::{collections::BTreeSet, time::Duration};

use super::{backlog::Backlog, calls::Calls};
use crate::{
    cluster::{Error, Snapshot},
    engine::{Feedback, Refusal, Timestamp, Uid},
    telemetry::Stops,
};

/// The fence is put back at once this many times in a row, and then ever more slowly.
const PROMPT_RECLAIMS: u32 = 3;
const LONGEST_RECLAIM_DELAY: Duration = Duration::from_mins(1);

/// A failure that may pass is reported in the status once it has come this often in a row.
const QUIET_FAILURES: u32 = 3;

/// The wait after an eviction is refused although its dry run had passed.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Memory {
    pub feedback: Feedback,
    /// Pods that were evicted, for as long as the cache still has them.
    pub evicted: BTreeSet<Uid>,
    pub calls: Calls,
    pub backlog: Backlog,
    pub failures: u32,
    pub stops: Stops,
    last_refused: Option<Uid>,
    reclaims: u32,
}

impl Memory {
    pub fn forget_gone_pods(&mut self, snapshot: &Snapshot) {
        let is_there = |uid: &Uid| {
            snapshot.targets.iter().flat_map(|it| &it.pods).any(|(_, pod)| pod.uid == *uid)
        };
        self.evicted.retain(is_there);
        self.feedback.refusal.take_if(|refusal| !is_there(&refusal.pod));
    }

    pub fn eviction_refused(&mut self, pod: &Uid, cause: String, now: Timestamp) {
        let again = self.last_refused.replace(pod.clone()).as_ref() == Some(pod);
        let retry_at = if again { now + REFUSAL_DELAY } else { now };
        self.feedback.refusal = Some(Refusal { pod: pod.clone(), cause, retry_at });
    }

    /// Returns whether the refusal is news.
    pub fn probe_refused(&mut self, pod: &Uid, cause: String) -> bool {
        let known =
            self.feedback.refusal.as_ref().is_some_and(|old| old.pod == *pod && old.cause == cause);
        if !known {
            self.feedback.refusal =
                Some(Refusal { pod: pod.clone(), cause, retry_at: Timestamp::default() });
        }
        !known
    }

    pub fn fence_reclaimed(&mut self, now: Timestamp) {
        let quiet = self.feedback.reclaim_at.is_none_or(|at| now.since(at) > LONGEST_RECLAIM_DELAY);
        self.reclaims = if quiet { 1 } else { self.reclaims + 1 };
        let doublings = self.reclaims.checked_sub(PROMPT_RECLAIMS + 1);
        let delay = doublings
            .map_or(Duration::ZERO, |doublings| Duration::from_secs(1 << doublings.min(6)));
        self.feedback.reclaim_at = Some(now + delay.min(LONGEST_RECLAIM_DELAY));
    }

    pub fn failed(&mut self, error: &Error) {
        self.failures += 1;
        match error {
            Error::Conflict | Error::Expired => {}
            // The words may differ each time, and each new wording would be a write to the status.
            Error::Unavailable(cause) => {
                if self.failures >= QUIET_FAILURES {
                    self.feedback.failure.get_or_insert_with(|| cause.clone());
                }
            }
            lasting => self.feedback.failure = Some(lasting.to_string()),
        }
    }

    pub fn succeeded(&mut self) {
        (self.failures, self.feedback.failure) = (0, None);
    }
}
