//! One decision in the making, for targets that exist and whose revisions are known.

use std::time::Duration;

use super::{
    Action, Amount, Call, Decision, Event, Freshness, Management, OnDelete, Ordinal, Policy,
    Revision, Slot, State, TargetKind, Timestamp, View, Workload,
    admit::Hold,
    state::Blocked,
    step::unchanged,
    types::{Budget, count},
};

pub(super) struct Pass<'a> {
    pub view: &'a View,
    pub policy: &'a Policy,
    /// The target that this decision is about. The fields down to `protected` are its own.
    pub workload: &'a Workload,
    pub desired: &'a Revision,
    pub now: Timestamp,
    pub budget: u32,
    /// The gate below which no slot is updated.
    pub partition: u32,
    /// The workload has something to lose: one of its pods has been ready at some time.
    pub protected: bool,
    pub state: State,
    pub calls: Vec<Call>,
    pub events: Vec<Event>,
    /// How fresh the view must be for this decision to stand.
    needs: Freshness,
    wake: Option<Timestamp>,
}

impl View {
    /// Under `OrderedReady`, a pod that drains in its hook would block the others of its batch.
    pub(super) fn max_unavailable(&self, policy: &Policy) -> Option<Amount> {
        let is_serial = policy.before_stop.is_some()
            && self.workloads().any(|it| it.management == Management::OrderedReady);
        if is_serial { Some(Amount::Count(1)) } else { policy.max_unavailable }
    }
}

impl Workload {
    fn default_budget(&self) -> Option<Amount> {
        (self.kind() == TargetKind::SlotSet && self.management == Management::Parallel)
            .then_some(Amount::Percent(25))
    }
}

impl<'a> Pass<'a> {
    /// `None` until every target is there and its revision is known.
    pub fn new(view: &'a View, policy: &'a Policy, now: Timestamp) -> Option<Self> {
        let is_named =
            view.workloads().all(|workload| workload.desired_given(&view.state).is_some());
        Some(Self::on(view, policy, view.focus().filter(|_| is_named)?, (*view.state).clone(), now))
    }

    pub fn on(
        view: &'a View,
        policy: &'a Policy,
        workload: &'a Workload,
        state: State,
        now: Timestamp,
    ) -> Self {
        let max_unavailable = view
            .max_unavailable(policy)
            .or(workload.own_max_unavailable())
            .or(workload.default_budget());
        Self {
            view,
            policy,
            workload,
            desired: &workload.desired,
            now,
            budget: Budget::new(max_unavailable, workload.replicas()).get(),
            partition: policy.partition.unwrap_or(workload.own_partition()),
            protected: workload.ever_available(),
            state,
            calls: Vec::new(),
            events: Vec::new(),
            needs: Freshness::Cached,
            wake: None,
        }
    }

    pub fn run(mut self) -> (Decision, Freshness) {
        self.follow_target();
        self.settle_admissions();
        self.review_starting();
        self.choose_focus();
        self.pass_gates();
        let hold = self.admit();
        if let Hold::Trial(trial) = hold {
            let decision = Decision { actions: vec![Action::Try(trial)], ..unchanged(self.view) };
            return (decision, Freshness::Cached);
        }
        let hold = self.attend(hold);
        self.report(&hold);
        let mut actions = self.writes(&hold);
        if !self.view.has_finalizer {
            actions.insert(0, Action::AddFinalizer);
        }

        self.review_pause();

        for workload in self.view.workloads() {
            for at in workload.slots.iter().filter_map(|slot| workload.available_at(slot)) {
                self.wake_at(at);
            }
        }
        // The counts alone may follow a cache that is behind.
        let (old, new) = (&self.view.state, &self.state);
        let moved = (old.phase, old.step, &old.admitted, &old.notices, old.autoscalers)
            != (new.phase, new.step, &new.admitted, &new.notices, new.autoscalers);
        if moved || !actions.is_empty() || self.calls.iter().any(|call| call.question.is_some()) {
            self.need(Freshness::Followed);
        }
        let Self { state, calls, events, wake, needs, .. } = self;
        (Decision { state, patience: Duration::ZERO, actions, calls, events, wake }, needs)
    }

    pub fn need(&mut self, freshness: Freshness) {
        self.needs = self.needs.max(freshness);
    }

    pub fn wake_at(&mut self, at: Timestamp) {
        if at > self.now && self.wake.is_none_or(|wake| at < wake) {
            self.wake = Some(at);
        }
    }

    pub fn available(&self, slot: &Slot) -> bool {
        self.workload.is_available(slot, self.now)
    }

    /// Counts against the budget.
    pub fn is_down(&self, slot: &Slot) -> bool {
        !self.available(slot) || self.state.admission(slot.ordinal).is_some()
    }

    pub fn count(&self, test: impl Fn(&Slot) -> bool) -> u32 {
        count(self.workload.slots.iter().filter(|slot| test(slot)))
    }

    pub fn lowest_unavailable(&self) -> Option<Ordinal> {
        self.workload.slots.iter().find(|slot| !self.available(slot)).map(|slot| slot.ordinal)
    }

    /// Under `OrderedReady`, no slot above this one would get its pod back.
    pub fn ceiling(&self) -> Ordinal {
        self.lowest_unavailable().filter(|_| self.is_ordered()).unwrap_or(Ordinal::MAX)
    }

    pub fn is_ordered(&self) -> bool {
        self.workload.management == Management::OrderedReady
    }

    /// Nothing moves unless a person asks for it.
    pub fn is_manual(&self) -> bool {
        self.workload.is_on_delete()
            && self.policy.on_delete == OnDelete::Manual
            && !self.state.skip_steps
    }

    pub fn is_aborting(&self) -> bool {
        self.state.abort.is_some()
    }

    /// Raising the fence brings back a revision other than the desired one.
    pub fn can_abort(&self) -> bool {
        !self.workload.is_on_delete() && self.workload.fallback != *self.desired
    }

    /// The revision that the slots are being moved to.
    pub fn goal(&self) -> &'a Revision {
        if self.is_aborting() { &self.workload.fallback } else { self.desired }
    }

    /// The slot has the desired revision, or gets it with nothing more from rollgate.
    pub fn is_covered(&self, slot: &Slot) -> bool {
        if let Some(admission) = self.state.admission(slot.ordinal) {
            return admission.revision == *self.desired;
        }
        let returns_updated = || match self.workload.kind() {
            TargetKind::StatefulSet => !self.can_abort() || self.is_opened(slot),
            TargetKind::SlotSet => self.workload.returns_on(slot, self.protected) == self.desired,
        };
        slot.is_on(self.desired) || slot.standing().is_none() && returns_updated()
    }

    pub fn behind_partition(&self, slot: &Slot) -> bool {
        self.protected && self.workload.offset(slot.ordinal) < self.partition
    }

    /// The slot that the stored state is waiting for, if it is in this target.
    pub fn stored_block(&self) -> Option<Blocked> {
        self.state.blocked.filter(|_| self.view.state.is_about(self.workload))
    }

    pub fn is_overdue(&self, since: Timestamp) -> bool {
        self.now >= since + self.policy.progress_deadline
    }
}
