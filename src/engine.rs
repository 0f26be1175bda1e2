//! The pure decisions of a rollout: no I/O, no clock, no async and no Kubernetes types.
//!
//! [`step`] decides what happens next, [`command`] applies what a person asked for, and [`plan`]
//! runs `step` forward on a world in which every pod comes up. [`upkeep`] does for a `SlotSet` what
//! Kubernetes does for a `StatefulSet`.

mod admit;
mod calls;
mod check;
mod command;
mod decision;
mod evict;
mod fence;
mod gates;
mod handshake;
mod hooks;
mod ledger;
mod order;
mod pass;
mod patience;
mod plan;
mod policy;
mod report;
mod roster;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod trial;
mod types;
mod undo;
mod upkeep;
mod view;
mod wording;
mod zones;

pub use calls::{Answer, Call, HookCall, Moment, Question, Reply};
pub use check::Check;
pub use command::{Accepted, Advance, Command, Guard, Refused, command};
pub use decision::{Action, Decision, Event, Fencing, PodRef};
pub use fence::{HOLD, released};
pub use handshake::{Autoscaler, AutoscalerState};
pub use order::{Labels, POD_INDEX_LABEL, Requirement, SET_POD_LABEL};
pub use patience::PROGRESS_PATIENCE;
pub use plan::{GateKind, Plan, Shape, plan, preview};
pub use policy::{
    AutoscalerPause, Batching, Direction, Hook, Method, OnAckTimeout, OnDelete, OnFailure, Order,
    Policy, Port, Step,
};
pub use roster::{Obstacle, Roster};
pub use state::{Admission, Autoscalers, Intervention, Outcome, Phase, Reason, State};
pub use step::{step, summary};
pub use trial::{Rejection, Trial, Verdict};
pub use types::{Amount, Budget, Ordinal, Revision, TargetKind, Timestamp, Uid};
pub use undo::undo;
pub use upkeep::{Steward, Upkeep, upkeep};
pub use view::{
    Feedback, Freshness, Health, Management, Note, Pod, Refusal, Scaler, ScalerKind, Slot,
    Strategy, Target, View, Workload,
};
