//! Has Redis decide a plan where it can, and decides the plan here where it cannot.

use std::sync::Arc;

use super::{OUTAGE_WAIT, count_uncertain, holds::Trust, share::is_denied};
use crate::{
    counters::{
        Action, Cause, Fit, Op, Outcome, Plan, RedisCounters,
        queue::{LateReply, Unanswered, Wait},
        redis::Router,
        retry_with_store_time,
    },
    storage::StoreError,
};

impl Router {
    /// Decides a plan that one node can carry out. Redis decides it alone while it is fully trusted
    /// with the plan's slots. Otherwise the projection has its say first, as [`Trust`] describes.
    pub async fn decide(&self, plan: &Arc<Plan>, wait: Wait) -> Result<Outcome, StoreError> {
        let fallback = self.counters.fallback();
        let trust = match &plan.action {
            // Redis has not heard of the charge.
            Action::GiveBack(charge) if charge.is_degraded() => Trust::Behind,
            _ => fallback.holds.trust_for(plan),
        };
        let mut projected = None;
        if trust != Trust::Full && !plan.counters.iter().any(is_denied) {
            let outcome = self.project(plan)?;
            if trust == Trust::Behind || !outcome.fits() {
                fallback.episode.note_call();
                fallback.owe(plan, &outcome);
                return Ok(outcome);
            }
            projected = Some(outcome);
        }

        let early_release = self.as_early_release(plan);
        let result = self.ask(early_release.as_ref().unwrap_or(plan), wait).await;
        // Weir's own full queue is no outage, so a call that asks is shed and not decided here.
        let is_shed = |it: &Unanswered| matches!(it.error, StoreError::Overloaded) && plan.asks();
        match result {
            Err(unanswered) if !is_shed(&unanswered) => {
                self.stand_in(plan, projected, unanswered, wait)
            }
            result => {
                let is_admitted = result.as_ref().is_ok_and(Outcome::fits);
                if let Some(charge) =
                    projected.filter(|_| !is_admitted && plan.action == Action::Apply)
                {
                    self.project(&plan.giving_back(charge))?;
                }
                result.map_err(|unanswered| unanswered.error)
            }
        }
    }

    /// Sends a plan to Redis, after putting back whatever Redis has lost of its keys.
    pub async fn ask(&self, plan: &Arc<Plan>, mut wait: Wait) -> Result<Outcome, Unanswered> {
        if self.redis().is_recovering() {
            Box::pin(self.put_back_for(plan, wait)).await?;
            wait = wait.rest();
        }
        retry_with_store_time(|time| self.run(plan, time, wait)).await
    }

    /// After an outage, a release can reach Redis before another replica has written back its
    /// lease. It must then leave a mark, so that the lease is not taken after all.
    fn as_early_release(&self, plan: &Plan) -> Option<Arc<Plan>> {
        let releases = plan.counters.iter().any(|counter| counter.op == Op::Release);
        (releases && self.counters.fallback().episode.is_recent()).then(|| {
            let mut plan = plan.clone();
            plan.counters
                .iter_mut()
                .flat_map(|it| &mut it.extras)
                .for_each(|it| it.may_be_early = true);
            Arc::new(plan)
        })
    }

    /// Carries out a plan in this process, on the projections of its keys.
    fn project(&self, plan: &Plan) -> Result<Outcome, StoreError> {
        let fallback = self.counters.fallback();
        let now = self.clock.manual_time().unwrap_or_else(|| fallback.now());
        fallback.copies.decide(plan, fallback.fleet(), now)
    }

    /// Decides a plan that Redis has not answered, unless it has been `projected` already.
    fn stand_in(
        &self,
        plan: &Arc<Plan>,
        projected: Option<Outcome>,
        Unanswered { error, late_reply }: Unanswered,
        wait: Wait,
    ) -> Result<Outcome, StoreError> {
        let fallback = self.counters.fallback();
        // Only a report gets here when Weir's own queue is full. It is owed, and begins no outage.
        if !matches!(error, StoreError::Overloaded) {
            fallback.episode.note_failure(&error, wait.length, fallback.fleet().replicas);
            if fallback.holds.trust_for(plan) == Trust::Full {
                fallback.copies.drop_outdated_projections(plan);
            }
            fallback.holds.hold_for(plan);
            fallback.has_work.notify_one();
        }
        let outcome = match projected {
            Some(outcome) => outcome,
            None if plan.counters.iter().any(is_denied) => self.deny(plan)?,
            None => self.project(plan)?,
        };
        let decided = Decided {
            counters: self.counters.clone(),
            plan: Arc::clone(plan),
            outcome: Some(outcome.clone()),
        };
        match late_reply {
            Some(reply) => drop(tokio::spawn(decided.settle_with(reply))),
            None => decided.settle(Err(error)),
        }
        Ok(outcome)
    }

    /// Refuses a plan that has a limit with `on_store_failure: deny`, and charges nothing.
    fn deny(&self, plan: &Plan) -> Result<Outcome, StoreError> {
        let mut outcome = self.project(&Plan { action: Action::Look, ..plan.clone() })?;
        for (reading, counter) in outcome.readings.iter_mut().zip(&plan.counters) {
            if is_denied(counter) && reading.fit <= Fit::After(OUTAGE_WAIT) {
                (reading.fit, reading.cause) = (Fit::After(OUTAGE_WAIT), Cause::Outage);
            }
        }
        Ok(outcome)
    }
}

/// A plan that was decided here, and that Redis may have decided too. If it is dropped before it is
/// settled, as when the replica stops, its fate stays unknown.
struct Decided {
    counters: RedisCounters,
    plan: Arc<Plan>,
    outcome: Option<Outcome>,
}

impl Decided {
    async fn settle_with(self, reply: LateReply) {
        self.settle(reply.received().await);
    }

    /// Owes Redis the difference between what it did and what the caller was told.
    fn settle(mut self, in_redis: Result<Outcome, StoreError>) {
        if in_redis.as_ref().is_err_and(StoreError::may_have_run) {
            return;
        }
        let (fallback, plan) = (self.counters.fallback(), &*self.plan);
        let Some(here) = self.outcome.take() else { return };
        match in_redis {
            Err(_) => fallback.owe(plan, &here),
            Ok(there) if there.fits() && !here.fits() => fallback.give_back(plan, there),
            Ok(there) if here.fits() && !there.fits() => {
                // Redis has carried out the unconditional counters, though it refused the call.
                let places = (0..plan.counters.len())
                    .filter(|&it| !plan.counters[it].extras().is_unconditional);
                fallback.owe_part(plan, &here, places);
            }
            Ok(_) => fallback.follow_up(plan, &here),
        }
    }
}

impl Drop for Decided {
    /// To charge too little once is better than to charge twice, so only what may be repeated is
    /// owed.
    fn drop(&mut self) {
        let Some(here) = self.outcome.take() else { return };
        let changes =
            |it: &crate::counters::Counter| it.op != Op::Check && (it.amount > 0 || !it.op.asks());
        if self.plan.action == Action::Look || !self.plan.counters.iter().any(changes) {
            return;
        }
        if !(here.fits() && self.counters.fallback().owe_again(&self.plan, &here)) {
            count_uncertain();
        }
    }
}
