//! The steps: how many slots may be updated so far, and when the next step begins.

use super::{Step, pass::Pass};

impl<'a> Pass<'a> {
    /// The steps that apply to this rollout.
    pub(super) fn steps(&self) -> &'a [Step] {
        if self.state.skip_steps || self.is_manual() { &[] } else { &self.policy.steps }
    }

    pub(super) fn current_step(&self) -> Option<Step> {
        self.steps().get((self.state.step as usize).checked_sub(1)?).copied()
    }

    /// How many slots may be updated in all at the current step.
    pub(super) fn quota(&self) -> u32 {
        if self.current_step().is_none() {
            return self.workload.replicas();
        }
        self.totals(&self.steps()[..self.state.step as usize]).max().unwrap_or(0)
    }

    pub(super) fn totals(&self, steps: &[Step]) -> impl Iterator<Item = u32> {
        steps.iter().filter_map(|step| match step {
            Step::Update(amount) => Some(amount.of(self.workload.replicas())),
            Step::Pause(_) => None,
        })
    }

    /// The slots that the steps so far ask for are updated and available.
    pub(super) fn quota_holds(&self) -> bool {
        self.state.admitted.is_empty()
            && self.count(|slot| slot.is_on(self.desired) && self.available(slot)) >= self.quota()
    }

    pub(super) fn pass_gates(&mut self) {
        if !self.state.is_open() || self.is_aborting() {
            return;
        }
        if (!self.protected || self.workload.slots.is_empty()) && !self.is_manual() {
            self.state.skip_steps = true;
        }
        while let Some(step) = self.current_step() {
            if !self.quota_holds() {
                return;
            }
            if let Step::Pause(duration) = step {
                let since = *self.state.gate_since.get_or_insert(self.now);
                let Some(until) = duration.map(|duration| since + duration) else { return };
                self.wake_at(until);
                if self.now < until || self.state.pause.is_some() {
                    return;
                }
            }
            self.state.next_step();
        }
    }
}
