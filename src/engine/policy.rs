//! What a Rollout's spec asks for, after validation.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Amount;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// Overrides the workload's own.
    pub max_unavailable: Option<Amount>,
    /// Overrides the workload's own.
    pub partition: Option<u32>,
    pub batching: Batching,
    pub steps: Vec<Step>,
    pub progress_deadline: Duration,
    pub on_failure: OnFailure,
    pub on_delete: OnDelete,
    pub autoscaler_pause: AutoscalerPause,
    /// Autoscalers that must acknowledge a pause before a pod goes down.
    pub subscribers: Vec<String>,
    pub ack_timeout: Duration,
    pub on_ack_timeout: OnAckTimeout,
    /// How long a stopped rollout keeps autoscalers paused.
    pub idle_release: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_unavailable: None,
            partition: None,
            batching: Batching::default(),
            steps: Vec::new(),
            progress_deadline: Duration::from_mins(10),
            on_failure: OnFailure::default(),
            on_delete: OnDelete::default(),
            autoscaler_pause: AutoscalerPause::default(),
            subscribers: Vec::new(),
            ack_timeout: Duration::from_secs(30),
            on_ack_timeout: OnAckTimeout::default(),
            idle_release: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Go on until this many slots are updated in all.
    Update(Amount),
    /// Wait this long, or until `Advance`.
    Pause(Option<Duration>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Batching {
    #[default]
    Batch,
    Sliding,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Abort,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnDelete {
    #[default]
    Manual,
    Automatic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AutoscalerPause {
    #[default]
    Both,
    ScaleDown,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnAckTimeout {
    #[default]
    Wait,
    Proceed,
}
