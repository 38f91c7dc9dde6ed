//! Decides a call in envoyproxy/ratelimit's format, where each descriptor has a limit and a
//! status of its own.
//!
//! A `ShouldRateLimit` request comes in. Its descriptors are matched to rules, planned as counters
//! and charged in the store. The response that envoyproxy/ratelimit would give goes out.

mod answer;
mod descriptor;
mod planner;
mod quotas;
mod record;
mod status;
mod summary;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

pub use self::{answer::answer_unlimited, planner::calendar, status::OWN_LIMIT};
use self::{descriptor::Descriptor, status::Statuses};
use super::{DescriptorDomain, Statistics};
use crate::{
    counters::{Outcome, Plan},
    decision::Limiter,
    policy::Mistake,
    proto::envoy::{RateLimitRequest, RateLimitResponse},
    storage::StoreError,
    telemetry::DomainMetrics,
};

/// Why a call with descriptors got no decision.
#[derive(Debug, thiserror::Error)]
pub enum DescriptorError {
    #[error("a descriptor's own limit is not valid: {0}")]
    BadLimit(#[from] Mistake),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Decides the calls of one domain, and counts them in the metrics and statistics.
pub struct Decider<'a> {
    pub limiter: &'a Limiter,
    pub statistics: &'a Statistics,
    pub domain: &'a DescriptorDomain,
    pub metrics: &'a DomainMetrics,
}

impl Decider<'_> {
    pub async fn decide(
        &self,
        request: &RateLimitRequest,
        timeout: Option<Duration>,
    ) -> Result<RateLimitResponse, DescriptorError> {
        let answer = |descriptors: &[Descriptor<'_>], statuses: &Statuses<'_>| {
            answer::answer(request, descriptors, statuses, &self.domain.settings)
        };
        self.decide_and_word(request, timeout, answer).await
    }

    /// Decides a call, and has `word` say what became of it.
    async fn decide_and_word<T>(
        &self,
        request: &RateLimitRequest,
        timeout: Option<Duration>,
        word: impl FnOnce(&[Descriptor<'_>], &Statuses<'_>) -> T,
    ) -> Result<T, DescriptorError> {
        let descriptors = Descriptor::all_of(request);
        let started = Instant::now();
        let settings = &*self.domain.settings;
        let limits = planner::find_limits(self.domain, &descriptors);
        let mut statuses = Statuses::new(settings, &descriptors, limits);
        let counters = planner::plan(self.domain, &descriptors, &statuses)?;
        if !counters.is_empty() {
            let plan = Arc::new(Plan::applying(counters));
            let outcome = self.limiter.apply(self.metrics, &plan, timeout).await?;
            statuses.read(&plan.counters, &outcome, !outcome.fits());
            // The store knows no groups, and lets a call through if any one of its quotas has room.
            if outcome.fits() && !settings.shadow && statuses.quotas_are_exhausted() {
                let left = timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
                let outcome = self.give_back(&plan, outcome, left).await;
                statuses.read(&plan.counters, &outcome, true);
            }
        }
        self.record(&descriptors, &statuses);
        self.limiter.metrics.decision_seconds.record(started.elapsed());
        Ok(word(&descriptors, &statuses))
    }

    /// Undoes a plan that has passed, and returns its outcome with what is used afterwards.
    async fn give_back(
        &self,
        plan: &Plan,
        mut outcome: Outcome,
        timeout: Option<Duration>,
    ) -> Outcome {
        let undo = plan.giving_back(outcome.clone());
        // A failure must not turn the refusal into an error, which a gateway would let through.
        if let Ok(undone) = self.limiter.store.apply(Arc::new(undo), timeout).await {
            for (reading, after) in outcome.readings.iter_mut().zip(undone.readings) {
                reading.used = after.used;
            }
        }
        outcome
    }
}
