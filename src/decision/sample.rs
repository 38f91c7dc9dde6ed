//! Takes samples of a client's calls, from which `forecast` tells what would refuse its next one.
//! A sample is either the tier that the calls bring, or a call that was refused.

use std::hash::{Hash, Hasher};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Amounts, Ask, Attributes, Call, CounterValues, Decision, Intent, Limiter, Subject, answer::Bar,
    planner,
};
use crate::{
    counters::Cause,
    directory::{Client, parse_address},
    limit::Millis,
    policy::{
        Rule,
        attribute::{ENDPOINT, REMOTE_ADDRESS, TENANT, TIER},
    },
    storage::Key,
    telemetry::DomainMetrics,
};

/// A refusal that keeps coming is sampled this often.
const REFUSAL_EVERY: Millis = 1_000;
/// A tier that keeps coming is sampled this often.
const TIER_EVERY: Millis = 60_000;
/// A sample holds at most this many addresses, and as many endpoints, meters and counters.
const MAX_ITEMS: usize = 8;

/// A refused call, with as much as it takes to decide it again. It is kept in the store as JSON,
/// so it holds no secret, and of the caller's own attributes only the values under `per`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusedCall {
    /// This names what refused the call.
    pub by: String,
    pub(super) endpoints: Vec<String>,
    /// The addresses are kept only if a block or the `deny` list refused the call.
    pub(super) addresses: Vec<String>,
    hits: Option<u64>,
    /// What the call costs is among these, since its price is not known without its attributes.
    meters: Vec<(String, u64)>,
    has_lease: bool,
    /// The timeout is kept only if a paced limit would have delayed the call beyond it.
    pub(super) timeout: Option<Millis>,
    /// These are the call's counters under the limits that depend on attributes that are left out.
    pub(super) counters: Vec<MetCounter>,
}

/// A counter that a refused call has met, with the name of its limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct MetCounter {
    pub limit: String,
    pub place: CounterPlace,
    /// Its size depends on these. They are left out for a pool that has one size for all values.
    #[serde(default)]
    pub values: CounterValues,
}

/// Says how to find a counter again without the call's attributes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum CounterPlace {
    /// The limit has no `per`.
    Usual,
    /// The counter has a key beside the client's. This is its name, a hash of the `per` values.
    Key(String),
    /// The counter is shared, and has this key, which is a hash of its `per` values.
    Pool(Key),
}

/// Says whether it takes more than the client, its tier and the call's endpoints to tell which of
/// this rule's counters a call meets.
pub(super) fn depends_on_attributes(rule: &Rule) -> bool {
    let mut conditions = rule.options.matches.iter().chain(&*rule.options.excepts);
    !rule.options.per.is_empty()
        || conditions.any(|condition| ![TENANT, TIER, ENDPOINT].contains(&&*condition.attribute))
}

impl RefusedCall {
    /// Makes a call for one hit, with no endpoint and no other attribute.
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
        decision: &Decision<'_>,
        refused_by: &str,
    ) -> Self {
        let is_barred = matches!(decision.bar, Some(Bar::Denied | Bar::Blocked(_)));
        let addresses = call.attributes.values(REMOTE_ADDRESS).filter_map(parse_address);
        let addresses = addresses.filter(|_| is_barred).map(|address| address.to_string());
        let meters = subject.domain.meter_names.iter();
        let meters = meters.filter_map(|meter| Some((meter.to_owned(), ask.meters.of(meter)?)));
        let is_late = decision.limits.iter().any(|state| state.reading.cause == Cause::Deadline);
        Self {
            by: refused_by.into(),
            endpoints: subject.endpoint_names().take(MAX_ITEMS).map(Into::into).collect(),
            addresses: addresses.take(MAX_ITEMS).collect(),
            hits: ask.hits,
            meters: meters.take(MAX_ITEMS).collect(),
            has_lease: ask.lease.is_some(),
            timeout: call.timeout.filter(|_| is_late).map(|timeout| timeout.as_millis() as Millis),
            counters: met_counters(subject, decision.intent(call), decision),
        }
    }

    /// Gives the attributes with which the call is tried again.
    pub(super) fn attributes<'a>(&'a self, tier: Option<&'a str>) -> Attributes<'a> {
        let endpoints = self.endpoints.iter().map(|name| (ENDPOINT, &**name));
        let addresses = self.addresses.iter().map(|address| (REMOTE_ADDRESS, &**address));
        endpoints.chain(addresses).chain(tier.map(|tier| (TIER, tier))).collect()
    }

    /// Gives what the call asks for when it is tried again.
    pub(super) fn intent(&self) -> Intent<'_> {
        let meters = self.meters.iter().map(|(meter, amount)| (meter.into(), *amount));
        Intent::Ask(Ask {
            hits: self.hits,
            meters: Amounts(meters.collect()),
            // It stands for a new lease, so no caller may hold it.
            lease: self.has_lease.then(|| crate::id::random_id().into()),
            ..Ask::default()
        })
    }
}

/// Gives one counter for each limit that depends on attributes. Those that refuse come first.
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
    let met = met.unique_by(|(state, _)| state.rule.number).map(|(state, counter)| {
        let rule = state.rule;
        let place = if rule.options.per.is_empty() {
            CounterPlace::Usual
        } else if !rule.shared || counter.key == own_key {
            CounterPlace::Key(counter.key.as_str().into())
        } else {
            CounterPlace::Pool(counter.key)
        };
        let values = (!rule.shared || rule.selector.is_some() || rule.by_value.is_some())
            .then(|| CounterValues::of_counter(rule, subject, counter.key));
        MetCounter { limit: rule.name.to_string(), place, values: values.unwrap_or_default() }
    });
    met.take(MAX_ITEMS).collect()
}

/// Hashes what tells one refusal's sample from another's, without making the sample.
struct RefusalShape<'a>(&'a Subject<'a>, &'a Call<'a>, &'a Decision<'a>);

impl Hash for RefusalShape<'_> {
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
    /// Takes a sample of a call that has been decided, if it tells something new. A refused call is
    /// also listed for `weir refusals`.
    pub fn sample(&self, subject: &Subject<'_>, call: &Call<'_>, decision: &Decision<'_>) {
        let Subject { domain, client, .. } = subject;
        let activity = &self.metrics.activity;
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
                let tier = tier.map(|number| domain.tier_names.get(number));
                let tier = json(serde_json::to_string(&tier));
                activity.tiers.add(&domain.name, client.to_string(), tier);
            }
        }
        let (Some(by), Intent::Ask(ask)) = (decision.refused_by(), decision.intent(call)) else {
            return;
        };
        let network = Some(decision.listed_as(by)).filter(|it| matches!(it, Client::Network(_)));
        let clients = network.into_iter().chain([*client]);
        clients.clone().for_each(|client| self.list_refusal(client, by, subject, decision));
        if activity.refusals.is_due(RefusalShape(subject, call, decision), (), REFUSAL_EVERY) {
            let sample = RefusedCall::new(subject, call, ask, decision, by);
            let sample = json(serde_json::to_string(&sample));
            for client in clients {
                activity.refusals.add(&domain.name, client.to_string(), sample.clone());
            }
        }
    }
}
