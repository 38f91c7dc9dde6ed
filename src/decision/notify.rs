//! Notices the calls that leave a counter at or above a threshold of its limit's `notify`, or
//! that empty a balance.

use std::{sync::Arc, time::Duration};

use super::{
    Call, Decision, Intent, LimitState, Limiter, Subject,
    evidence::{per_values, shown_values},
    planner,
};
use crate::{
    counters::{Counter, Op},
    directory::Client,
    policy::Rule,
    telemetry::DomainMetrics,
    webhooks::{CounterOwner, Crossing, Crossings, Evidence, Reached, is_refused_for_room},
};

/// An estimate that nobody has settled is believed after this long.
const SETTLEMENT_WAIT: Duration = Duration::from_secs(600);
/// A refused estimate is weighed again after this long, since the estimates of other calls may be
/// all that stood in its way.
const REFUSAL_WAIT: Duration = Duration::from_secs(60);

impl Limiter {
    /// Has the limiter hand the thresholds that calls reach to the webhooks.
    pub fn with_crossings(self, crossings: Option<Arc<Crossings>>) -> Self {
        Self { crossings, ..self }
    }

    /// Hands over each counter that a webhook may be due for. It goes by the level and not by the
    /// step that the call has made, so any later call makes up for a crossing that was missed.
    pub(super) fn notify(&self, subject: &Subject<'_>, call: &Call<'_>, decision: &Decision<'_>) {
        let is_wanted = subject.domain.sends_webhooks() && !call.dry_run;
        let Some(crossings) = self.crossings.as_ref().filter(|_| is_wanted) else { return };
        let intent = decision.intent(call);
        for (place, LimitState { rule, reading }) in decision.limits.iter().enumerate() {
            if rule.thresholds().is_empty() || reading.shadow {
                continue;
            }
            let reached = Reached::new(rule.thresholds(), &rule.limit, reading);
            let is_refused = is_refused_for_room(&rule.limit, reading);
            let evidence = match reached {
                // Other replicas may have admitted more, or less, than this one presumes.
                _ if reading.degraded => Evidence::LookAfter(Duration::ZERO),
                None => continue,
                Some(_) if is_provisional(rule, intent) => {
                    let wait = if is_refused { REFUSAL_WAIT } else { SETTLEMENT_WAIT };
                    let period = Duration::from_millis(rule.limit.rate.period.length());
                    Evidence::LookAfter(wait.min(period / 10))
                }
                Some(_) => Evidence::Read(*reading),
            };
            let values = per_values(subject, decision, place);
            let is_pool = rule.shared && values.len() == rule.options.per.len();
            let client = Some(subject.client).filter(|_| !is_pool);
            let is_stranger = !matches!(client, Some(Client::Tenant(_)))
                && (client.is_some() || !values.is_empty());
            let name =
                (&subject.domain.name, client, rule.counter, rule.limit.size(), values, is_refused);
            crossings.add(name, reached, evidence, is_stranger, || {
                let planned = planner::plan(subject, intent, &DomainMetrics::silent());
                let counter = planned.ok()?.counters.into_iter().nth(place)?;
                let amount = if is_refused { counter.amount } else { 1 };
                Some(Crossing {
                    counter: Counter { op: Op::Check, amount, extras: None, ..counter },
                    thresholds: rule.thresholds().into(),
                    notation: rule.options.notation.clone(),
                    is_outdated: self.watch_record(subject),
                    owner: CounterOwner {
                        domain: Arc::clone(&subject.domain.name),
                        client: client.map(|client| client.to_string()),
                        tier: client.and(decision.tier).map(Into::into),
                        limit: Arc::clone(&rule.name),
                        per: shown_values(subject, decision, place),
                        meter: rule.options.meter.clone(),
                    },
                    is_stranger,
                    evidence,
                })
            });
        }
    }

    /// Makes a test of whether the tenant's record has changed since now, as by a credit or an
    /// override.
    fn watch_record(&self, subject: &Subject<'_>) -> Box<dyn Fn() -> bool + Send + Sync> {
        let Client::Tenant(tenant) = subject.client else { return Box::new(|| false) };
        let (indexes, domain) = (Arc::clone(&self.indexes), Arc::clone(&subject.domain.name));
        let tenant = tenant.to_owned();
        let version = move || Some(indexes.of(&domain)?.of_tenant(&tenant)?.version);
        let first = version();
        Box::new(move || version() != first)
    }
}

/// Says whether what a call sees of a counter may rest on amounts that will be given back.
fn is_provisional(rule: &Rule, intent: &Intent<'_>) -> bool {
    let is_metered = rule.options.meter.is_some();
    match intent {
        Intent::Ask(ask) if is_metered => ask.reservation.is_some(),
        Intent::Ask(ask) => ask.lease.is_some() && rule.options.statuses.is_some(),
        // A gateway also reports the requests that were refused, which have spent nothing.
        Intent::Report(report) => is_metered && report.spent.0.iter().all(|&(_, spent)| spent == 0),
        Intent::Usage => false,
    }
}
