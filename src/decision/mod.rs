//! Decides calls. Every protocol takes this one path, except that a domain in
//! envoyproxy/ratelimit's format is planned in `compat`, and uses only [`Limiter::apply`].
//!
//! A [`Call`] comes in with its domain. `subject` finds its client, tier and endpoints, `pricing`
//! what it costs, `rules` the limits that apply, and `planner` their counters. The store charges
//! those, and a [`Decision`] goes out, which can word its own headers and body.

mod account;
mod answer;
mod balances;
mod by_value;
mod call;
mod credential;
mod evidence;
mod explain;
mod flaws;
mod forecast;
pub mod headers;
mod inspect;
mod notify;
pub mod offline;
mod overload;
mod pacing;
mod planner;
mod pools;
mod prepared;
mod pricing;
mod revoked;
mod rules;
mod sample;
mod subject;
mod summary;
mod usage;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

pub use self::{
    account::{Account, AccountLimit},
    answer::{Decision, LimitState},
    balances::BalanceLeft,
    by_value::{CounterValues, ValueUsage},
    call::{Amounts, Ask, Attributes, Call, Intent, UsageReport},
    credential::possible_keys,
    explain::{AppliedLimit, Explanation, describe_current_period},
    forecast::{Barrier, Forecast, Obstacle},
    pools::PoolState,
    sample::RefusedCall,
    summary::{DecisionSummary, LimitUsage},
};
use self::{
    overload::Overload, pacing::WaitingRoom, planner::Planned, prepared::Prepared, subject::Subject,
};
use crate::{
    activity::{Verdict, near_percent},
    counters::{Action, Fit, MAX_COUNTERS, Outcome, Plan, Store},
    directory::TenantIndexes,
    limit::MAX_AMOUNT,
    policy::{Domain, Rule},
    storage::StoreError,
    telemetry::{CallMetrics, DomainMetrics, traces},
    usage::UsageBuffer,
    webhooks::Crossings,
};

/// Why a call got no decision.
#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    #[error("the tenant directory has not been read from the store yet")]
    NoDirectory,

    #[error(
        "the call would touch more than {MAX_COUNTERS} counters; send fewer values for its `per` attributes"
    )]
    TooManyCounters,
    #[error("an amount is above {MAX_AMOUNT}; was it negative?")]
    TooLarge,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Decides the calls of one worker, with that worker's own connections to the store.
pub struct Limiter {
    pub metrics: Arc<CallMetrics>,
    indexes: Arc<TenantIndexes>,
    pub store: Store,
    waiting_room: WaitingRoom,
    overload: Overload,
    crossings: Option<Arc<Crossings>>,
    holds_paced_calls: bool,
    usage: Option<Arc<UsageBuffer>>,
}

impl Limiter {
    pub fn new(indexes: Arc<TenantIndexes>, store: Store, metrics: Arc<CallMetrics>) -> Self {
        let (waiting_room, overload) = (WaitingRoom::new(), Overload::new(u32::MAX));
        Self {
            metrics,
            indexes,
            store,
            waiting_room,
            overload,
            crossings: None,
            usage: None,
            holds_paced_calls: true,
        }
    }

    /// Bounds the calls that wait for the store at once.
    pub fn with_max_in_flight(self, calls: u32) -> Self {
        Self { overload: Overload::new(calls), ..self }
    }

    /// Answers a paced call at once, with the delay that it would have had. That suits a clock which
    /// its owner moves.
    pub fn without_holding(self) -> Self {
        Self { holds_paced_calls: false, ..self }
    }

    /// Gives what is left of a call's timeout after it has `waited` for the worker. Returns None,
    /// and counts the call as shed, if it has waited too long to be worth deciding.
    pub fn time_left(&self, waited: Duration, timeout: Duration) -> Option<Duration> {
        if !self.overload.is_in_time(waited, timeout) {
            self.metrics.shed.count();
            return None;
        }
        Some(timeout - waited)
    }

    /// Decides a call, and counts it in `metrics`, which are the domain's. It returns when the call
    /// may go on, which for a paced one is at its turn.
    pub async fn decide<'a>(
        &self,
        domain: &'a Domain,
        metrics: &DomainMetrics,
        call: &'a Call<'a>,
    ) -> Result<Decision<'a>, DecideError> {
        let started = Instant::now();

        if self.indexes.is_loading() {
            return Err(DecideError::NoDirectory);
        }
        for (meter, _) in call.intent.meters() {
            if domain.meter_names.find(meter).is_none() {
                self.metrics.unknown_meter.count(meter);
            }
        }

        let directory = self.indexes.handle(&domain.name).map(|index| (index, &call.pinned));
        let mut subject = Subject::new(domain, &call.attributes, None, directory);
        if matches!(call.intent, Intent::Report(_))
            && subject.has_key_of_nobody()
            && let Some(owner) = Box::pin(self.as_last_owner(domain, call)).await
        {
            subject = owner;
        }
        let Prepared { mut decision, mut planned } =
            Prepared::new(&subject, &call.intent, metrics)?;
        let _permit = self.waiting_room.admit(&mut planned.counters, call.timeout);
        if matches!(call.intent, Intent::Usage) {
            planned.leave_out_hidden();
            let scopes = planned.rules.iter().map(|rule| rules::describe_scope(&subject, rule));
            decision.scopes = scopes.collect();
            decision.limits = look(&self.store, planned, call.timeout).await?;
            return Ok(decision);
        }
        let Planned { counters, rules } = planned;
        // The time for which a paced call is held does not count as time spent deciding.
        let mut took = None;
        if !counters.is_empty() {
            let action = if call.dry_run { Action::Look } else { Action::Apply };
            let plan = Arc::new(Plan::new(action, counters, call.idempotency_key.clone()));
            let mut outcome = self.apply(metrics, &plan, call.timeout).await?;
            if !call.dry_run {
                self.note_values(&subject, &rules, &plan, &outcome);
            }
            decision.delay = if outcome.fits() { outcome.delay() } else { 0 };
            if decision.delay > 0 && !call.dry_run && self.holds_paced_calls {
                took = Some(started.elapsed());
                let deadline = call.timeout.and_then(|timeout| started.checked_add(timeout));
                let held = Box::pin(pacing::hold(&self.store, plan, outcome, deadline)).await;
                outcome = held.inspect_err(|error| self.metrics.store_failed(error))?;
            }
            decision.limits.extend(states(&rules, &outcome));
        }
        self.notify(&subject, call, &decision);
        self.add_to_history(&subject, call, &decision);
        match decision.intent(call) {
            Intent::Ask(_) if !call.dry_run => {
                self.record(&subject, &decision, metrics);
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

    /// Has the store carry out a plan, unless this worker is overloaded, and counts how that went.
    pub async fn apply(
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

    /// Counts a decision in the metrics, the activity and the trace.
    fn record(&self, subject: &Subject<'_>, decision: &Decision<'_>, metrics: &DomainMetrics) {
        let (verdict, limit) = decision.verdict();
        let endpoint = subject.endpoints.first().copied();
        metrics.decided(&self.metrics.activity, subject.tier, endpoint, verdict);
        traces::describe(&subject.domain.name, verdict, limit);
        if let Some(limit) = limit {
            let endpoint = subject.endpoint_names().next();
            let client = decision.listed_as(limit).shown();
            self.metrics.refused(verdict, metrics, &client, endpoint, limit);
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

/// Reads the counters and changes none. There may be more of them than one plan holds.
async fn look<'a>(
    store: &Store,
    Planned { counters, rules }: Planned<'a>,
    timeout: Option<Duration>,
) -> Result<Vec<LimitState<'a>>, StoreError> {
    let mut limits = Vec::new();
    for (counters, rules) in counters.chunks(MAX_COUNTERS).zip(rules.chunks(MAX_COUNTERS)) {
        let plan = Plan::new(Action::Look, counters.to_vec(), None);
        limits.extend(states(rules, &store.apply(Arc::new(plan), timeout).await?));
    }
    Ok(limits)
}

/// Pairs each rule with the reading of its counter.
fn states<'a>(rules: &[&'a Rule], outcome: &Outcome) -> impl Iterator<Item = LimitState<'a>> {
    rules.iter().zip(&outcome.readings).map(|(&rule, &reading)| LimitState::new(rule, reading))
}
