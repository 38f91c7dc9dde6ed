//! The one path from a call to its decision, which every front end takes.

mod answer;
mod call;
mod client;
mod credential;
mod explain;
mod planner;
mod subject;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;

use self::subject::{Standing, Subject};
pub use self::{
    answer::{Binding, Decision, PROBLEM_JSON, header},
    call::{Ask, Attributes, Call},
    explain::Explanation,
};
use crate::{
    policy::Policy,
    store::{Action, MAX_COUNTERS, Plan, Store, StoreError},
    telemetry::{CallMetrics, DomainMetrics, Refusal},
};

#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    #[error(
        "the call would touch more than {MAX_COUNTERS} counters; send fewer values for its `per` attributes"
    )]
    TooManyCounters,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A policy with the metrics that are laid out for it.
pub struct InForce {
    pub policy: Policy,
    metrics: Vec<DomainMetrics>,
}

impl InForce {
    pub fn new(policy: Policy) -> Self {
        Self { metrics: policy.domains().iter().map(DomainMetrics::new).collect(), policy }
    }
}

/// One worker's way to decide.
pub struct Limiter {
    pub in_force: Arc<ArcSwap<InForce>>,
    pub store: Store,
    pub metrics: Arc<CallMetrics>,
}

impl Limiter {
    /// The decision borrows from `in_force`, so that a reload cannot change it halfway.
    pub async fn decide<'a>(
        &self,
        in_force: &'a InForce,
        call: &'a Call<'a>,
        patience: Option<Duration>,
    ) -> Result<Decision<'a>, DecideError> {
        let started = Instant::now();
        let Some(domain) = in_force.policy.domain(call.domain) else {
            self.metrics.unknown_domain(call.domain);
            return Ok(Decision::UnknownDomain);
        };
        let metrics = &in_force.metrics[domain.number];
        let subject = Subject::new(domain, &call.attributes);
        let decision = match (subject.standing(), call.ask) {
            (Standing::Counted, ask) => self.count(&subject, ask, patience, metrics).await?,
            (Standing::Denied, Ask::Hits(_)) => Decision::Denied(domain),
            (Standing::Conflicting, Ask::Hits(_)) => Decision::Conflicting(domain),
            _ => Decision::Unlimited,
        };

        let refused_by = decision.refused_by();
        metrics.decided(
            domain,
            subject.tier,
            subject.endpoints.first().copied(),
            refused_by.is_some(),
        );
        if let Some(limit) = refused_by {
            let (client, endpoint) = (subject.client.to_string(), subject.endpoint_names().next());
            tracing::debug!(domain = &*domain.name, client, endpoint, limit, "refused");
            self.metrics.refusals.count(Refusal::new(&domain.name, &client, endpoint, limit));
        }
        self.metrics.decision_seconds.record(started.elapsed());
        Ok(decision)
    }

    async fn count<'a>(
        &self,
        subject: &Subject<'a>,
        ask: Ask,
        patience: Option<Duration>,
        metrics: &DomainMetrics,
    ) -> Result<Decision<'a>, DecideError> {
        let (action, amount) = match ask {
            Ask::Hits(0) => (Action::Look, 1),
            Ask::Hits(hits) => (Action::Charge, hits),
            Ask::Refund(hits) => (Action::Refund, hits),
            Ask::Nothing => return Ok(Decision::Unlimited),
        };
        let targets = planner::targets(subject)?;
        if targets.is_empty() {
            return Ok(Decision::Unlimited);
        }
        for of_rule in targets.chunk_by(|one, other| one.rule.number == other.rule.number) {
            metrics.applied(subject.domain, of_rule[0].rule, of_rule[0].lacks_per);
        }

        let plan = Plan {
            action,
            counters: targets.iter().map(|target| target.counter(amount)).collect(),
        };
        let started = Instant::now();
        let outcome = self.store.apply(plan, patience).await;
        self.metrics.store_seconds.record(started.elapsed());
        let outcome = outcome.inspect_err(|error| self.metrics.store_failed(error))?;
        let binding = Binding::choose(&targets, &outcome);
        Ok(binding
            .map_or(Decision::Unlimited, |binding| Decision::Counted(subject.domain, binding)))
    }
}
