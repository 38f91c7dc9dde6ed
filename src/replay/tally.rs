//! Adds up decisions, in memory that grows with the clients and the policy.

use std::{cell::LazyCell, ptr, sync::Arc};

use foldhash::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::{counts::CallCounts, demand::Demand, log::Log, timeline::Timeline};
use crate::{
    activity::Verdict,
    counters::Fit,
    decision::{Call, Intent, offline::Decided},
    directory::{Client, TenantIndex},
    limit::Millis,
    policy::{CONFLICTING_IDENTITY, DENIED, Domain, NO_PRICE, Origin, Rule, attribute::API_KEY},
};

/// The totals of one rule, or of a cause of refusals that is no rule, such as the deny list.
pub struct LimitTally<'a> {
    pub name: &'a str,
    pub rule: Option<(Origin<'a>, &'a Rule)>,
    /// The calls that it applied to, and the refusals that named it as their cause.
    pub counts: CallCounts,
}

/// The totals of one client.
#[derive(Default)]
pub struct ClientTally {
    /// The tier of the client's last call.
    pub tier: Option<usize>,
    pub counts: CallCounts,
    /// The times of its first and last refusal.
    pub refused: Option<(Millis, Millis)>,
    pub newly_limited: u64,
    pub newly_allowed: u64,
    pub limits: SmallVec<[Demand; 2]>,
}

impl ClientTally {
    /// Returns what the client has asked of the limit that has this index.
    fn demand(&mut self, limit: usize) -> &mut Demand {
        let index =
            self.limits.iter().position(|demand| demand.limit == limit).unwrap_or_else(|| {
                self.limits.push(Demand::of(limit));
                self.limits.len() - 1
            });
        &mut self.limits[index]
    }
}

/// The totals of a replay, overall and by client, limit, endpoint, tier and time.
pub struct ReplayTally<'a> {
    pub domain: &'a Domain,
    pub tenants: Option<Arc<TenantIndex>>,
    pub counts: CallCounts,
    /// This many calls were held by a pace.
    pub delayed: u64,
    pub longest_delay: Millis,
    /// This many calls had a key that the policy does not know.
    pub unknown_keys: u64,
    pub is_comparison: bool,
    pub clients: HashMap<Box<str>, ClientTally>,
    pub limits: Vec<LimitTally<'a>>,
    /// Endpoints and tiers go by their numbers, and the last entry is for the calls that have none.
    pub endpoints: Vec<CallCounts>,
    pub tiers: Vec<CallCounts>,
    pub timeline: Timeline,
    /// Each rule's index in `limits`, by its address in memory. Its name would not do, since an
    /// override has the name of what it overrides.
    index_by_rule: HashMap<usize, usize>,
    /// The indexes by name, for the directory's overrides and for causes that are no rule.
    index_by_name: HashMap<Box<str>, usize>,
}

impl<'a> ReplayTally<'a> {
    pub fn new(
        domain: &'a Domain,
        tenants: Option<Arc<TenantIndex>>,
        log: &Log,
        is_comparison: bool,
    ) -> Self {
        let rules = domain
            .rules()
            .flat_map(|(origin, rule)| rule.with_value_rules().map(move |rule| (origin, rule)));
        // Rules that inherit a `where` share its sizes, which are listed where they are written.
        let rules = rules.unique_by(|&(_, rule)| ptr::from_ref(rule).addr());
        let mut rules: Vec<_> = rules.filter(|(_, rule)| !rule.unlimited).collect();
        rules.sort_by_key(|(origin, _)| *origin);
        let index_by_rule =
            rules.iter().enumerate().map(|(index, &(_, rule))| (ptr::from_ref(rule).addr(), index));
        let others = domain.limit_names.iter().chain([DENIED, CONFLICTING_IDENTITY, NO_PRICE]);
        let others: Vec<&str> = others.collect();
        let index_by_name = others.iter().map(|&name| name.into()).zip(rules.len()..);
        let limits = rules.iter().map(|&(origin, rule)| (&*rule.name, Some((origin, rule))));
        let limits = limits.chain(others.iter().map(|&name| (name, None)));
        Self {
            domain,
            tenants,
            counts: CallCounts::default(),
            delayed: 0,
            longest_delay: 0,
            unknown_keys: 0,
            is_comparison,
            clients: HashMap::default(),
            limits: limits
                .map(|(name, rule)| LimitTally { name, rule, counts: CallCounts::default() })
                .collect(),
            endpoints: vec![CallCounts::default(); domain.endpoints.names.iter().len() + 1],
            tiers: vec![CallCounts::default(); domain.tiers.len() + 1],
            timeline: Timeline::new(log.first, log.last),
            index_by_rule: index_by_rule.collect(),
            index_by_name: index_by_name.collect(),
        }
    }

    /// Adds one call. In a comparison, `was_refused` says what the older policy did with it.
    pub fn add(
        &mut self,
        at: Millis,
        call: &Call<'_>,
        decided: &Decided<'_>,
        was_refused: Option<bool>,
    ) {
        let Decided { identity, decision, .. } = decided;
        let (verdict, cause) = decision.verdict();
        let is_refused = matches!(verdict, Verdict::Limited);
        let counts = CallCounts {
            requests: 1,
            limited: is_refused.into(),
            shadow: matches!(verdict, Verdict::Shadow).into(),
        };
        self.counts += counts;
        *self.timeline.at(at) += counts;
        let no_endpoint = self.endpoints.len() - 1;
        self.endpoints[identity.endpoint.unwrap_or(no_endpoint)] += counts;
        self.tiers[identity.tier.unwrap_or(self.domain.tiers.len())] += counts;
        self.delayed += u64::from(decision.delay > 0);
        self.longest_delay = self.longest_delay.max(decision.delay);
        let is_unnamed = matches!(identity.client, Client::Address(_) | Client::Anonymous);
        self.unknown_keys +=
            u64::from(is_unnamed && call.attributes.values(API_KEY).next().is_some());

        let name = identity.client.shown();
        let client = match self.clients.get_mut(&*name) {
            Some(client) => client,
            None => self.clients.entry(name.into()).or_default(),
        };
        client.tier = identity.tier;
        client.counts += counts;
        client.newly_limited += u64::from(is_refused && was_refused == Some(false));
        client.newly_allowed += u64::from(!is_refused && was_refused == Some(true));

        let mut index_of_cause = None;
        // Planning a call again is slow, so only limits with `per`, costs or a quota do it.
        let counters = LazyCell::new(|| call.counters(self.domain, self.tenants.clone()));
        for (number, state) in decision.limits.iter().enumerate() {
            let index = self.index_by_rule.get(&ptr::from_ref(state.rule).addr());
            let Some(&index) = index.or_else(|| self.index_by_name.get(&*state.rule.name)) else {
                continue;
            };
            self.limits[index].counts.requests += 1;
            if let (Rule { shared: false, limit, options, .. }, Intent::Ask(ask)) =
                (state.rule, decision.intent(call))
            {
                let key = (!options.per.is_empty()).then(|| counters[number].key);
                let amount = match &options.meter {
                    Some(meter) => ask.meters.of(meter),
                    None if options.costs.is_empty() => ask.hits,
                    None if ask.hits == Some(0) => None,
                    None => Some(counters[number].amount),
                };
                let period_end = || counters[number].calendar.around(limit.rate.period, at).end;
                let stays = options.statuses.as_ref().is_none_or(|it| it.count(ask.status));
                client.demand(index).add(limit, key, at, amount.unwrap_or(0), stays, period_end);
            }
            if cause == Some(&state.rule.name) && state.reading.fit != Fit::Now {
                index_of_cause = Some(index);
            }
        }
        let Some(cause) = cause else { return };
        client.refused = Some((client.refused.map_or(at, |(first, _)| first), at));
        // A cause that is not among the call's limits has not counted the call yet.
        let requests = u64::from(index_of_cause.is_none());
        if let Some(index) = index_of_cause.or_else(|| self.index_by_name.get(cause).copied()) {
            self.limits[index].counts += CallCounts { requests, ..counts };
            client.demand(index).refusals += 1;
        }
    }
}
