//! Adds up decisions, in memory that grows with the clients and the policy.

use std::{cell::LazyCell, ops::AddAssign, ptr, sync::Arc};

use foldhash::HashMap;
use serde::Serialize;
use smallvec::SmallVec;

use super::{Candidate, demand::Demand, log::Log, timeline::Timeline};
use crate::{
    activity::Verdict,
    counters::Op,
    decision::{Call, Intent, offline::Decided},
    directory::{Client, TenantIndex},
    limit::Millis,
    policy::{CONFLICTING_IDENTITY, DENIED, Domain, Origin, Rule, attribute::API_KEY},
};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub requests: u64,
    pub limited: u64,
    /// Let through, but a limit in shadow would have refused them.
    pub shadow: u64,
}

impl Counts {
    pub fn refusals(&self) -> u64 {
        self.limited + self.shadow
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.limited += other.limited;
        self.shadow += other.shadow;
    }
}

/// A rule where it is written, or a cause of refusals that is no rule.
pub struct LimitTally<'a> {
    pub name: &'a str,
    pub rule: Option<(Origin<'a>, &'a Rule)>,
    /// The calls that it applied to, and those of them whose refusal it spoke for.
    pub counts: Counts,
}

#[derive(Default)]
pub struct ClientTally {
    /// That of its last call.
    pub tier: Option<usize>,
    pub counts: Counts,
    /// The times of its first and last refusal.
    pub refused: Option<(Millis, Millis)>,
    pub newly_limited: u64,
    pub newly_allowed: u64,
    pub limits: SmallVec<[Demand; 2]>,
}

impl ClientTally {
    fn demand(&mut self, limit: usize) -> &mut Demand {
        let place = self.limits.iter().position(|it| it.limit == limit).unwrap_or_else(|| {
            self.limits.push(Demand::of(limit));
            self.limits.len() - 1
        });
        &mut self.limits[place]
    }
}

pub struct Tally<'a> {
    pub domain: &'a Domain,
    index: Option<Arc<TenantIndex>>,
    pub counts: Counts,
    /// Held for their turn under a pace.
    pub delayed: u64,
    pub longest_delay: Millis,
    /// Calls whose key the policy does not know.
    pub unknown_keys: u64,
    pub is_comparison: bool,
    pub clients: HashMap<Box<str>, ClientTally>,
    pub limits: Vec<LimitTally<'a>>,
    /// By number, and last for none.
    pub endpoints: Vec<Counts>,
    pub tiers: Vec<Counts>,
    pub timeline: Timeline,
    /// By the rule's address, since an override has the name of what it overrides.
    places: HashMap<usize, usize>,
    /// By name, for the overrides of the tenant directory, and for causes that are no rule.
    other_places: HashMap<Box<str>, usize>,
}

impl<'a> Tally<'a> {
    pub fn new(policy: &Candidate<'a>, log: &Log, is_comparison: bool) -> Self {
        let domain = policy.domain;
        let mut rules: Vec<_> = domain.rules().filter(|(_, rule)| !rule.unlimited).collect();
        rules.sort_by_key(|(origin, _)| *origin);
        let places =
            rules.iter().enumerate().map(|(place, it)| (ptr::from_ref(it.1).addr(), place));
        let others = domain.limit_names.iter().chain([DENIED, CONFLICTING_IDENTITY]);
        let others: Vec<&str> = others.collect();
        let other_places = others.iter().map(|&name| name.into()).zip(rules.len()..);
        let limits = rules.iter().map(|&(origin, rule)| (&*rule.name, Some((origin, rule))));
        let limits = limits.chain(others.iter().map(|&name| (name, None)));
        Self {
            domain,
            index: policy.index.clone(),
            counts: Counts::default(),
            delayed: 0,
            longest_delay: 0,
            unknown_keys: 0,
            is_comparison,
            clients: HashMap::default(),
            limits: limits
                .map(|(name, rule)| LimitTally { name, rule, counts: Counts::default() })
                .collect(),
            endpoints: vec![Counts::default(); domain.endpoints.names.iter().len() + 1],
            tiers: vec![Counts::default(); domain.tiers.len() + 1],
            timeline: Timeline::new(log.first, log.last),
            places: places.collect(),
            other_places: other_places.collect(),
        }
    }

    /// `was_refused` is what the older policy did.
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
        let counts = Counts {
            requests: 1,
            limited: is_refused.into(),
            shadow: matches!(verdict, Verdict::Shadow).into(),
        };
        self.counts += counts;
        *self.timeline.at(at) += counts;
        for (list, number) in
            [(&mut self.endpoints, identity.endpoint), (&mut self.tiers, identity.tier)]
        {
            let none = list.len() - 1;
            list[number.unwrap_or(none)] += counts;
        }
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

        let mut place_of_cause = None;
        // Planning a call again is slow, so it is left to those that need more than their amounts.
        let counters = LazyCell::new(|| call.counters(self.domain, self.index.clone()));
        for (number, state) in decision.limits.iter().enumerate() {
            let place = self.places.get(&ptr::from_ref(state.rule).addr());
            let Some(&place) = place.or_else(|| self.other_places.get(&*state.rule.name)) else {
                continue;
            };
            self.limits[place].counts.requests += 1;
            if let (Rule { shared: false, limit, options, .. }, Intent::Ask(ask)) =
                (state.rule, &call.intent)
            {
                let key = (!options.per.is_empty()).then(|| counters[number].key);
                let amount = match &options.meter {
                    Some(meter) => ask.meters.of(meter),
                    None if options.costs.is_empty() => ask.hits,
                    None => {
                        Some(&counters[number]).filter(|it| it.op == Op::Take).map(|it| it.amount)
                    }
                };
                let period_end = || counters[number].calendar.around(limit.rate.period, at).end;
                client.demand(place).add((limit, key), (at, amount.unwrap_or(0)), period_end);
            }
            if cause == Some(&state.rule.name) {
                place_of_cause = Some(place);
            }
        }
        let Some(cause) = cause else { return };
        client.refused = Some((client.refused.map_or(at, |(first, _)| first), at));
        let requests = u64::from(place_of_cause.is_none());
        if let Some(place) = place_of_cause.or_else(|| self.other_places.get(cause).copied()) {
            self.limits[place].counts += Counts { requests, ..counts };
            client.demand(place).refusals += 1;
        }
    }
}
