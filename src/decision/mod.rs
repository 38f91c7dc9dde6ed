//! The one path from a call to its decision, which every front end takes.

mod account;
mod answer;
mod call;
mod credential;
pub mod descriptors;
mod explain;
mod flaws;
mod forecast;
pub mod headers;
mod inspect;
pub mod offline;
mod overload;
mod planner;
mod prepared;
mod rules;
mod sample;
mod subject;
mod turn;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::time::Instant;

pub use self::{
    account::{Account, AccountLimit},
    answer::{Decision, LimitState},
    call::{Amounts, Ask, Attributes, Call, Intent, Report},
    credential::possible_keys,
    explain::Explanation,
    forecast::{Barrier, Forecast, Obstacle},
    sample::RefusedCall,
};
use self::{
    overload::Overload, planner::Planned, prepared::Prepared, subject::Subject, turn::WaitingRoom,
};
use crate::{
    activity::{Verdict, near_percent},
    counters::{Action, Fit, MAX_COUNTERS, Outcome, Plan, Store},
    directory::TenantIndexes,
    limit::MAX_AMOUNT,
    policy::{Policy, Rule},
    storage::StoreError,
    telemetry::{CallMetrics, DomainMetrics, traces},
};

#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    #[error("no policy has this domain")]
    UnknownDomain,
    #[error("no rate limit configuration loaded")]
    NoPolicy,
    #[error("the tenant directory has not been read from the store yet")]
    NoDirectory,
    #[error("this domain is in envoyproxy/ratelimit's format, which only ShouldRateLimit can ask")]
    NeedsDescriptors,
    #[error("a descriptor's own limit is not valid: {0}")]
    BadLimit(String),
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
#[derive(Default)]
pub struct ActivePolicy {
    pub policy: Policy,
    /// False until the first policy has come.
    pub is_loaded: bool,
    metrics: Vec<DomainMetrics>,
}

impl ActivePolicy {
    pub fn new(policy: Policy) -> Self {
        let metrics = policy.domains().iter().map(DomainMetrics::new).collect();
        Self { policy, is_loaded: true, metrics }
    }

    /// Only Weir's own format has them.
    pub fn has_tenants(&self) -> bool {
        self.policy.domains().iter().any(|domain| domain.descriptors.is_none())
    }
}

/// One worker's way to decide.
pub struct Limiter {
    pub active: Arc<ArcSwap<ActivePolicy>>,
    pub metrics: Arc<CallMetrics>,
    indexes: Arc<TenantIndexes>,
    store: Store,
    waiting_room: WaitingRoom,
    overload: Overload,
}

impl Limiter {
    pub fn new(
        active: Arc<ArcSwap<ActivePolicy>>,
        indexes: Arc<TenantIndexes>,
        store: Store,
        metrics: Arc<CallMetrics>,
    ) -> Self {
        let (waiting_room, overload) = (WaitingRoom::new(), Overload::new(u32::MAX));
        Self { active, metrics, indexes, store, waiting_room, overload }
    }

    /// Bounds the calls that wait for the store at once.
    pub fn with_max_in_flight(self, calls: u32) -> Self {
        Self { overload: Overload::new(calls), ..self }
    }

    /// Notes how long a call has waited for this worker, of the `patience` that it had.
    pub fn note_wait(&self, waited: Duration, timeout: Duration) {
        self.overload.note_wait(waited, timeout);
    }

    /// Returns when the call may go on, which for a paced one is at its turn. The decision borrows
    /// from `in_force`, so that a reload cannot change it halfway.
    pub async fn decide<'a>(
        &self,
        active: &'a ActivePolicy,
        call: &'a Call<'a>,
    ) -> Result<Decision<'a>, DecideError> {
        let started = Instant::now();
        if !active.is_loaded {
            return Err(DecideError::NoPolicy);
        }
        let Some(domain) = active.policy.domain(call.domain) else {
            self.metrics.unknown_domain.count(call.domain);
            return Err(DecideError::UnknownDomain);
        };
        if domain.descriptors.is_some() {
            return Err(DecideError::NeedsDescriptors);
        }
        if self.indexes.is_loading() {
            return Err(DecideError::NoDirectory);
        }
        for (meter, _) in
            call.intent.meters().filter(|(meter, _)| domain.meter_names.find(meter).is_none())
        {
            self.metrics.unknown_meter.count(meter);
        }
        let metrics = &active.metrics[domain.number];
        let subject = Subject::new(
            domain,
            &call.attributes,
            None,
            self.indexes.of(&domain.name).map(|index| (index, &call.held)),
        );
        let Prepared { mut decision, mut planned, shadowed_by } =
            Prepared::new(&subject, &call.intent, metrics)?;
        let _seat = self.waiting_room.admit(&mut planned.counters, call.timeout);
        if matches!(call.intent, Intent::Usage) {
            let scopes = planned.rules.iter().map(|rule| rules::describe_scope(&subject, rule));
            decision.scopes = scopes.collect();
            decision.limits = look(&self.store, planned, call.timeout).await?;
            return Ok(decision);
        }
        let Planned { counters, rules } = planned;
        let mut took = None;
        if !counters.is_empty() {
            let action = if call.dry_run { Action::Look } else { Action::Apply };
            let plan =
                Arc::new(Plan { action, counters, idempotency_key: call.idempotency_key.clone() });
            let mut outcome = self.apply(metrics, &plan, call.timeout).await?;
            decision.delay = if outcome.fits() { outcome.delay() } else { 0 };
            if decision.delay > 0 && !call.dry_run {
                took = Some(started.elapsed());
                let deadline = call.timeout.and_then(|timeout| started.checked_add(timeout));
                let held = Box::pin(turn::hold(&self.store, plan, outcome, deadline)).await;
                outcome = held.inspect_err(|error| self.metrics.store_failed(error))?;
            }
            decision.limits.extend(states(&rules, &outcome));
        }
        match &call.intent {
            Intent::Ask(_) if !call.dry_run => {
                self.record(&subject, &decision, shadowed_by, metrics);
                self.sample(&subject, call, &decision);
                self.count_flaws(&subject, &call.intent, &decision, metrics);
            }
            Intent::Report(report) if !report.spent.0.is_empty() => {
                let is_spent = |state: &&LimitState<'_>| {
                    let meter = state.rule.options.meter.as_deref();
                    meter.and_then(|meter| report.spent.of(meter)).is_some()
                };
                self.record_near(&subject, decision.limits.iter().filter(is_spent), metrics);
            }
            _ => {}
        }
        self.metrics.decision_seconds.record(took.unwrap_or_else(|| started.elapsed()));
        Ok(decision)
    }

    async fn apply(
        &self,
        metrics: &DomainMetrics,
        plan: &Arc<Plan>,
        timeout: Option<Duration>,
    ) -> Result<Outcome, StoreError> {
        let started = Instant::now();
        let outcome = match self.overload.admit(plan, started) {
            Some(_place) => {
                let outcome = self.store.decide(plan, timeout).await;
                self.metrics.store_seconds.record(started.elapsed());
                if matches!(outcome, Err(StoreError::Overloaded)) {
                    self.overload.note_shed();
                }
                outcome
            }
            None => Err(StoreError::Overloaded),
        };
        match &outcome {
            Err(StoreError::Overloaded) => {
                let refusal = self.store.known_refusal(plan);
                if refusal.is_none() {
                    self.metrics.shed.count();
                }
                return refusal.ok_or(StoreError::Overloaded);
            }
            Ok(outcome) if outcome.is_degraded() => self.metrics.degraded(metrics),
            Ok(_) => {}
            Err(error) => self.metrics.store_failed(error),
        }
        outcome
    }

    fn record(
        &self,
        subject: &Subject<'_>,
        decision: &Decision<'_>,
        shadowed_by: Option<&str>,
        metrics: &DomainMetrics,
    ) {
        let domain = subject.domain;
        let (verdict, limit) =
            match (decision.refused_by(), shadowed_by.or_else(|| decision.shadowed_by())) {
                (Some(limit), _) => (Verdict::Limited, Some(limit)),
                (None, Some(limit)) => (Verdict::Shadow, Some(limit)),
                (None, None) => (Verdict::Allowed, None),
            };
        metrics.decided(
            &self.metrics,
            domain,
            subject.tier,
            subject.endpoints.first().copied(),
            verdict,
        );
        traces::describe(&domain.name, verdict, limit);
        if let Some(limit) = limit {
            let endpoint = subject.endpoint_names().next();
            self.metrics.refused(verdict, metrics, &subject.client.shown(), endpoint, limit);
        }
        // A client that is refused is on a list already.
        if !matches!(verdict, Verdict::Limited) {
            self.record_near(subject, decision.limits.iter(), metrics);
        }
    }

    /// Notes each of the client's own limits among these that is nearly used up.
    fn record_near<'a>(
        &self,
        subject: &Subject<'_>,
        states: impl Iterator<Item = &'a LimitState<'a>>,
        metrics: &DomainMetrics,
    ) {
        for LimitState { rule, reading } in states {
            if let Some(percent) = near_percent(reading.used, rule.limit.size())
                .filter(|_| !rule.shared && reading.fit == Fit::Now)
            {
                self.metrics.near(metrics, &subject.client.shown(), &rule.name, percent);
            }
        }
    }
}

async fn look<'a>(
    store: &Store,
    Planned { counters, rules }: Planned<'a>,
    timeout: Option<Duration>,
) -> Result<Vec<LimitState<'a>>, StoreError> {
    let mut limits = Vec::new();
    for (counters, rules) in counters.chunks(MAX_COUNTERS).zip(rules.chunks(MAX_COUNTERS)) {
        let plan =
            Plan { action: Action::Look, counters: counters.to_vec(), idempotency_key: None };
        limits.extend(states(rules, &store.apply(Arc::new(plan), timeout).await?));
    }
    Ok(limits)
}

fn states<'a>(rules: &[&'a Rule], outcome: &Outcome) -> impl Iterator<Item = LimitState<'a>> {
    rules.iter().zip(&outcome.readings).map(|(&rule, &reading)| LimitState { rule, reading })
}
