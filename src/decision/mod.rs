//! The one path from a call to its decision, which every front end takes.

mod answer;
mod call;
mod client;
mod credential;
mod explain;
mod planner;
mod rules;
mod subject;
mod turn;

use std::{sync::Arc, time::Instant};

use arc_swap::ArcSwap;

use self::{
    answer::Bar,
    planner::Planned,
    subject::{Standing, Subject},
    turn::WaitingRoom,
};
pub use self::{
    answer::{Decision, LimitState, header},
    call::{Amounts, Ask, Attributes, Call, Intent, Report},
    client::Client,
    explain::Explanation,
};
use crate::{
    limit::MAX_AMOUNT,
    policy::{CONFLICTING_IDENTITY, Policy, Rule},
    store::{Action, MAX_COUNTERS, Outcome, Plan, Store, StoreError},
    telemetry::{CallMetrics, DomainMetrics, Refusal, Verdict},
};

#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    #[error("no policy has this domain")]
    UnknownDomain,
    #[error(
        "the call would touch more than {MAX_COUNTERS} counters; send fewer values for its `per` attributes"
    )]
    TooManyCounters,
    #[error("an amount is above {MAX_AMOUNT}; was it negative?")]
    TooLarge,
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
    pub metrics: Arc<CallMetrics>,
    store: Store,
    waiting_room: WaitingRoom,
}

impl Limiter {
    pub fn new(in_force: Arc<ArcSwap<InForce>>, store: Store, metrics: Arc<CallMetrics>) -> Self {
        Self { in_force, metrics, store, waiting_room: WaitingRoom::new() }
    }

    /// Returns when the call may go on, which for a paced one is at its turn. The decision borrows
    /// from `in_force`, so that a reload cannot change it halfway.
    pub async fn decide<'a>(
        &self,
        in_force: &'a InForce,
        call: &'a Call<'a>,
    ) -> Result<Decision<'a>, DecideError> {
        let started = Instant::now();
        let Some(domain) = in_force.policy.domain(call.domain) else {
            self.metrics.unknown_domain.count(call.domain);
            return Err(DecideError::UnknownDomain);
        };
        for (meter, _) in
            call.intent.meters().filter(|(meter, _)| domain.meter_names.find(meter).is_none())
        {
            self.metrics.unknown_meter.count(meter);
        }
        let metrics = &in_force.metrics[domain.number];
        let subject = Subject::new(domain, &call.attributes);
        let mut decision = Decision {
            domain,
            client: subject.client,
            tier: subject.tier_name(),
            bar: None,
            limits: Vec::new(),
            delay: 0,
        };

        let asks = matches!(call.intent, Intent::Ask(_));
        let mut shadowed_by = None;
        let mut planned = Planned::default();
        match subject.standing() {
            Standing::Denied if asks => decision.bar = Some(Bar::Denied),
            Standing::Conflicting if asks && subject.is_in_shadow(None) => {
                shadowed_by = Some(CONFLICTING_IDENTITY)
            }
            Standing::Conflicting if asks => decision.bar = Some(Bar::Conflicting),
            Standing::Conflicting | Standing::Exempt => {}
            // A client that has just been denied still reports what it used and held.
            Standing::Counted | Standing::Denied => {
                planned = planner::plan(&subject, &call.intent, metrics)?
            }
        }
        let Planned { mut counters, rules } = planned;
        let _seat = self.waiting_room.admit(&mut counters, call.patience);

        if matches!(call.intent, Intent::Usage) {
            for (counters, rules) in counters.chunks(MAX_COUNTERS).zip(rules.chunks(MAX_COUNTERS)) {
                let plan = Arc::new(Plan {
                    action: Action::Look,
                    counters: counters.to_vec(),
                    once: None,
                });
                decision.limits.extend(states(rules, &self.apply(&plan, call).await?));
            }
            return Ok(decision);
        }
        let mut took = None;
        if !counters.is_empty() {
            let action = if call.dry_run { Action::Look } else { Action::Apply };
            let plan = Arc::new(Plan { action, counters, once: call.once.clone() });
            let mut outcome = self.apply(&plan, call).await?;
            decision.delay = if outcome.fits() { outcome.delay() } else { 0 };
            if decision.delay > 0 && !call.dry_run {
                took = Some(started.elapsed());
                let held = Box::pin(turn::hold(&self.store, plan, outcome)).await;
                outcome = held.inspect_err(|error| self.metrics.store_failed(error))?;
            }
            decision.limits.extend(states(&rules, &outcome));
        }
        if asks && !call.dry_run {
            self.record(&subject, &decision, shadowed_by, metrics);
        }
        self.metrics.decision_seconds.record(took.unwrap_or_else(|| started.elapsed()));
        Ok(decision)
    }

    async fn apply(&self, plan: &Arc<Plan>, call: &Call<'_>) -> Result<Outcome, StoreError> {
        let started = Instant::now();
        let outcome = self.store.apply(Arc::clone(plan), call.patience).await;
        self.metrics.store_seconds.record(started.elapsed());
        outcome.inspect_err(|error| self.metrics.store_failed(error))
    }

    fn record(
        &self,
        subject: &Subject<'_>,
        decision: &Decision<'_>,
        shadowed_by: Option<&str>,
        metrics: &DomainMetrics,
    ) {
        let domain = subject.domain;
        let (verdict, refusal) =
            match (decision.refused_by(), shadowed_by.or_else(|| decision.shadowed_by())) {
                (Some(limit), _) => {
                    (Verdict::Limited, Some((&self.metrics.refusals, limit, "refused")))
                }
                (None, Some(limit)) => (
                    Verdict::Shadow,
                    Some((&self.metrics.shadow_refusals, limit, "would be refused")),
                ),
                (None, None) => (Verdict::Allowed, None),
            };
        metrics.decided(domain, subject.tier, subject.endpoints.first().copied(), verdict);
        if let Some((refusals, limit, event)) = refusal {
            let (client, endpoint) = (subject.client.to_string(), subject.endpoint_names().next());
            tracing::debug!(domain = &*domain.name, client, endpoint, limit, "{event}");
            refusals.count(Refusal::new(&domain.name, &client, endpoint, limit));
        }
    }
}

fn states<'a>(rules: &[&'a Rule], outcome: &Outcome) -> impl Iterator<Item = LimitState<'a>> {
    rules.iter().zip(&outcome.readings).map(|(&rule, &reading)| LimitState { rule, reading })
}
