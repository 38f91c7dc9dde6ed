//! What is remembered of a client's calls, so that its next one can be foretold: the tier that they
//! bring, and the calls that were refused.

use std::hash::{Hash, Hasher};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Amounts, Ask, Attributes, Call, Decision, Intent, Limiter, Subject, answer::Bar, planner,
};
use crate::{
    counters::{Cause, Fit},
    directory::{Client, parse_address},
    limit::Millis,
    policy::{
        Rule,
        attribute::{ENDPOINT, REMOTE_ADDRESS, TENANT, TIER},
    },
    storage::system_time,
    telemetry::DomainMetrics,
};

/// A refusal that keeps coming is sampled this often, and a tier that keeps coming this often.
const REFUSAL_EVERY: Millis = 1_000;
const TIER_EVERY: Millis = 60_000;
/// The most addresses, endpoints, meters and counters that a sample holds, of each.
const MAX_ITEMS: usize = 8;

/// A refused call, with as much as it takes to decide it again. It is kept in the store as JSON,
/// so it holds no API key, path or attribute of the caller's own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusedCall {
    /// The name of what refused it.
    pub by: String,
    pub(super) endpoints: Vec<String>,
    /// They are kept only where a block or the `deny` list refused it.
    pub(super) addresses: Vec<String>,
    hits: Option<u64>,
    meters: Vec<(String, u64)>,
    has_lease: bool,
    /// It is kept only where the call's turn would have come too late.
    pub(super) timeout: Option<Millis>,
    /// Its counters under the limits that depend on the attributes that are left out.
    pub(super) counters: Vec<MetCounter>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct MetCounter {
    pub limit: String,
    pub place: Place,
}

/// How to find a counter again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Place {
    /// The limit has no `per`.
    Usual,
    /// The name of a key beside the client's, which is a hash of the `per` values.
    Key(String),
    /// A shared counter for some `per` values. Nothing but time frees it for one client, so it is
    /// enough to keep the size that it had and when the call fits, or None for never.
    Pool { size: u64, fits_at: Option<Millis> },
}

/// Whether the client, its tier and the call's endpoints are not enough to tell which of this
/// rule's counters a call meets.
pub(super) fn depends_on_attributes(rule: &Rule) -> bool {
    let mut conditions = rule.options.matches.iter().chain(&*rule.options.excepts);
    !rule.options.per.is_empty()
        || conditions.any(|it| ![TENANT, TIER, ENDPOINT].contains(&&*it.attribute))
}

impl RefusedCall {
    /// One request that says nothing but who makes it.
    pub(super) fn plain() -> Self {
        Self { hits: Some(1), ..Self::default() }
    }

    /// One request to this endpoint that says nothing else.
    pub(super) fn to_endpoint(name: &str) -> Self {
        Self { endpoints: vec![name.into()], ..Self::plain() }
    }

    fn new(
        subject: &Subject<'_>,
        call: &Call<'_>,
        ask: &Ask<'_>,
        (decision, by): (&Decision<'_>, &str),
    ) -> Self {
        let is_barred = matches!(decision.bar, Some(Bar::Denied | Bar::Blocked(_)));
        let addresses = call.attributes.values(REMOTE_ADDRESS).filter_map(parse_address);
        let addresses = addresses.filter(|_| is_barred).map(|address| address.to_string());
        let meters = subject.domain.meter_names.iter();
        let meters = meters.filter_map(|meter| Some((meter.to_owned(), ask.meters.of(meter)?)));
        let is_late = decision.limits.iter().any(|state| state.reading.cause == Cause::Deadline);
        Self {
            by: by.into(),
            endpoints: subject.endpoint_names().take(MAX_ITEMS).map(Into::into).collect(),
            addresses: addresses.take(MAX_ITEMS).collect(),
            hits: ask.hits,
            meters: meters.take(MAX_ITEMS).collect(),
            has_lease: ask.lease.is_some(),
            timeout: call.timeout.filter(|_| is_late).map(|it| it.as_millis() as Millis),
            counters: met_counters(subject, &call.intent, decision),
        }
    }

    pub(super) fn attributes<'a>(&'a self, tier: Option<&'a str>) -> Attributes<'a> {
        let endpoints = self.endpoints.iter().map(|name| (ENDPOINT, &**name));
        let addresses = self.addresses.iter().map(|address| (REMOTE_ADDRESS, &**address));
        endpoints.chain(addresses).chain(tier.map(|tier| (TIER, tier))).collect()
    }

    pub(super) fn intent(&self) -> Intent<'_> {
        let meters = self.meters.iter().map(|(meter, amount)| (meter.into(), *amount));
        Intent::Ask(Ask {
            hits: self.hits,
            meters: Amounts(meters.collect()),
            // It stands for a new lease, so no caller may hold it.
            lease: self.has_lease.then(|| crate::id::random_id().into()),
            reservation: None,
        })
    }
}

/// One for each limit, those that refuse first.
fn met_counters(
    subject: &Subject<'_>,
    intent: &Intent<'_>,
    decision: &Decision<'_>,
) -> Vec<MetCounter> {
    if !decision.limits.iter().any(|state| depends_on_attributes(state.rule)) {
        return Vec::new();
    }
    let planned = planner::plan(subject, intent, &DomainMetrics::silent()).unwrap_or_default();
    let own_key = subject.client.key(&subject.domain.name);
    let met = decision.limits.iter().zip(planned.counters);
    let met = met.filter(|(state, _)| depends_on_attributes(state.rule));
    let met = met.sorted_by_key(|(state, _)| !state.reading.refuses());
    let met = met.unique_by(|(state, _)| state.rule.number).filter_map(|(state, counter)| {
        let (rule, reading) = (state.rule, state.reading);
        let place = match (rule.options.per.is_empty(), rule.shared && counter.key != own_key) {
            (true, _) => Place::Usual,
            (false, false) => Place::Key(counter.key.as_str().into()),
            (false, true) if reading.fit == Fit::Now => return None,
            (false, true) => {
                // Rounded, so that the refusals of a flood make one sample.
                let fits_at = state.wait().map(|wait| (system_time() + wait).next_multiple_of(100));
                Place::Pool { size: rule.limit.size(), fits_at }
            }
        };
        Some(MetCounter { limit: rule.name.to_string(), place })
    });
    met.take(MAX_ITEMS).collect()
}

/// Hashes what tells one refusal's sample from another's, without making the sample.
struct Shape<'a>(&'a Subject<'a>, &'a Call<'a>, &'a Decision<'a>);

impl Hash for Shape<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self(subject, call, decision) = self;
        (subject.domain.number, subject.client, &subject.endpoints).hash(hasher);
        decision.refused_by().hash(hasher);
        if let Intent::Ask(ask) = &call.intent {
            (ask.hits, &ask.meters.0, ask.lease.is_some()).hash(hasher);
        }
        if decision.bar.is_some() {
            call.attributes.values(REMOTE_ADDRESS).for_each(|address| address.hash(hasher));
        }
        for rule in decision.limits.iter().map(|state| state.rule) {
            rule.number.hash(hasher);
            rule.options.per.iter().for_each(|name| subject.counted_values(name).hash(hasher));
        }
    }
}

impl Limiter {
    /// Takes a sample of a call that has been decided, if it tells something new.
    pub fn sample(&self, subject: &Subject<'_>, call: &Call<'_>, decision: &Decision<'_>) {
        let (Subject { domain, client, .. }, activity) = (subject, &self.metrics.activity);
        let json = |sample: serde_json::Result<String>| sample.expect("a sample can be JSON");
        if let Client::Tenant(name) = client {
            let tier = call.attributes.values(TIER).find_map(|tier| domain.tier_names.find(tier));
            let topic = (domain.number, name);
            // That a call brings no tier is news only after one that did, or when it is refused,
            // since an override may follow. Other calls are spared the cost.
            let is_refused = || !domain.tiers.is_empty() && decision.refused_by().is_some();
            if (tier.is_some() || activity.tiers.knows(topic) || is_refused())
                && activity.tiers.is_due(topic, tier, TIER_EVERY)
            {
                let tier = json(serde_json::to_string(&tier.map(|it| domain.tier_names.get(it))));
                activity.tiers.add(&domain.name, client.to_string(), tier);
            }
        }
        if let (Some(by), Intent::Ask(ask)) = (decision.refused_by(), &call.intent)
            && activity.refusals.is_due(Shape(subject, call, decision), (), REFUSAL_EVERY)
        {
            let sample = RefusedCall::new(subject, call, ask, (decision, by));
            let sample = json(serde_json::to_string(&sample));
            activity.refusals.add(&domain.name, client.to_string(), sample);
        }
    }
}
