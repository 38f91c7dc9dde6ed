//! Finds what would refuse a client's next call. Trial calls go through the planner and the script
//! as real ones do, and change nothing.

use std::{sync::Arc, time::Duration};

use compact_str::CompactString;
use itertools::Itertools;

use super::{
    Account, AccountLimit, CounterValues, DecideError, LimitState, Limiter, Subject,
    account::USAGE_TIMEOUT,
    answer::Bar,
    planner::{self, Planned},
    prepared::Prepared,
    pricing::Pricing,
    rules,
    sample::{CounterPlace, MetCounter, RefusedCall, depends_on_attributes},
    subject::Standing,
};
use crate::{
    counters::{Action, Cause, Plan, Reading},
    directory::{Block, Client, PinnedTenant, parse_address, tier_subject},
    limit::{Kind, Millis},
    policy::{CONFLICTING_IDENTITY, Layer, NO_PRICE, Options, Rule, Tenant, attribute::ENDPOINT},
    storage::system_time,
    telemetry::DomainMetrics,
};

/// What only a past call has met is history once that call is this old.
const RECENT: Millis = 60_000;
/// The most endpoints that are tried for what other clients have left of the shared limits.
const MAX_ENDPOINTS_TRIED: usize = 32;

/// Something that refuses all or some of a client's calls.
pub struct Obstacle {
    pub barrier: Barrier,
    /// It refuses even a plain request, with no endpoint and no other attribute.
    pub is_general: bool,
    /// Nothing shows that the client still makes the calls that it refuses. This is when it last
    /// refused one.
    pub last_met: Option<Millis>,
}

/// The calls that a barrier has been found to refuse.
#[derive(Clone, Copy)]
enum Refuses {
    /// A plain request, and so all calls.
    AllCalls,
    /// All the calls within its scope, such as those to one endpoint.
    SomeCalls,
    /// A call like the one that was refused at this time.
    CallAt(Millis),
}

/// The reason why a call would be refused.
pub enum Barrier {
    /// The `deny` list has the client, or else this address or endpoint of its calls.
    Denied { address: Option<String>, endpoint: Option<String> },
    /// The subject is the client, its tier, or an address or network that its calls come from.
    Blocked { subject: CompactString, block: Block },
    /// The client's calls name two tenants or keys.
    Conflict,
    /// No price matches some of the client's calls.
    NoPrice,
    /// A limit has no room for the call.
    Limit {
        rule: Box<Rule>,
        reading: Reading,
        /// The call asks this much of the limit.
        amount: u64,
        /// These are the `per` values of the counter, as far as they are known.
        values: CounterValues,
    },
}

impl Barrier {
    /// Gives what tells this barrier from others, so that a forecast lists each only once.
    fn identity(&self) -> (u8, String, Option<String>) {
        match self {
            Self::Denied { address, endpoint } => {
                (0, address.clone().unwrap_or_default(), endpoint.clone())
            }
            Self::Blocked { subject, block } => (1, subject.to_string(), block.endpoint.clone()),
            Self::Conflict => (2, String::new(), None),
            Self::Limit { rule, .. } => (3, rule.name.to_string(), None),
            Self::NoPrice => (4, String::new(), None),
        }
    }

    /// Whether the fault lies in the call alone, so that it says nothing of the client's next one.
    fn is_fault_of_call(&self) -> bool {
        match self {
            Self::Conflict | Self::NoPrice => true,
            Self::Limit { rule, reading, .. } => {
                LimitState { rule, reading: *reading }.is_too_small() && rule.limit.size() > 0
            }
            Self::Denied { .. } | Self::Blocked { .. } => false,
        }
    }

    fn of_limit(
        LimitState { rule, reading }: LimitState<'_>,
        amount: u64,
        values: CounterValues,
    ) -> Self {
        Self::Limit { rule: Box::new(rule.clone()), reading, amount, values }
    }
}

/// All that would refuse a client's calls now.
#[derive(Default)]
pub struct Forecast {
    /// The obstacles that refuse the most calls come first.
    pub obstacles: Vec<Obstacle>,
    /// This says why the store could not be asked. There may then be more obstacles.
    pub failure: Option<DecideError>,
}

impl Forecast {
    fn add(&mut self, refuses: Refuses, found: Result<Vec<Barrier>, DecideError>) {
        let barriers = found.unwrap_or_else(|error| {
            self.failure = Some(error);
            Vec::new()
        });
        for barrier in barriers {
            let last_met = match refuses {
                Refuses::CallAt(at)
                    if barrier.is_fault_of_call() || at + RECENT < system_time() =>
                {
                    Some(at)
                }
                _ => None,
            };
            let is_general = matches!(refuses, Refuses::AllCalls);
            let new = Obstacle { barrier, is_general, last_met };
            let identity = new.barrier.identity();
            match self.obstacles.iter_mut().find(|known| known.barrier.identity() == identity) {
                Some(known) if known.last_met.is_some() && last_met.is_none() => *known = new,
                Some(_) => {}
                None => self.obstacles.push(new),
            }
        }
    }
}

impl Account<'_> {
    /// Tries a plain request and the calls that were lately refused, and adds the blocks of single
    /// endpoints and those of its `limits` that are used up.
    pub async fn forecast(
        &self,
        limiter: &Limiter,
        limits: &[AccountLimit<'_>],
        refused: &[(RefusedCall, Millis)],
    ) -> Forecast {
        let mut forecast = Forecast::default();
        forecast.add(Refuses::AllCalls, self.try_call(limiter, &RefusedCall::plain(), None).await);
        for (call, at) in refused {
            if forecast.failure.is_none() {
                let as_met = self.limits_as_met(call);
                let found = self.try_call(limiter, call, Some(&as_met)).await;
                forecast.add(Refuses::CallAt(*at), found);
            }
        }
        let states = limits.iter().filter(|_| !self.is_exempt()).flat_map(|limit| {
            // A value's rate is full too often to tell of, and a pool's may be full of others' use.
            let is_own_quota = !limit.rule.shared && limit.rule.limit.kind == Kind::Quota;
            let own_values = limit.by_value.iter().filter(move |_| is_own_quota);
            let by_value = own_values.filter_map(|it| Some((it.state?, Some(&it.values))));
            limit.state.map(|state| (state, None)).into_iter().chain(by_value)
        });
        // A limit of 0 on one endpoint is not reported until it has refused a call.
        let used_up = states.filter(|(LimitState { reading, .. }, _)| {
            reading.refuses() && (reading.used > 0 || reading.cause == Cause::Cooldown)
        });
        let used_up = used_up.map(|(state, values)| {
            Barrier::of_limit(state, 1, values.cloned().unwrap_or_default())
        });
        forecast.add(Refuses::SomeCalls, Ok(used_up.collect()));
        for endpoint in self.endpoints_to_try(limits) {
            if forecast.failure.is_none() {
                let found = self.try_call(limiter, &RefusedCall::to_endpoint(endpoint), None).await;
                let is_used_pool = |barrier: &Barrier| match barrier {
                    Barrier::Limit { rule, reading, .. } => rule.shared && reading.used > 0,
                    _ => false,
                };
                let pools = found.map(|found| found.into_iter().filter(is_used_pool).collect());
                forecast.add(Refuses::SomeCalls, pools);
            }
        }

        let Subject { domain, client, .. } = self.subject;
        let tier = self.tier().filter(|_| !self.is_exempt());
        let endpoints = domain.endpoints.names.iter().collect_vec();
        let blocks = blocks(limiter, &domain.name, client, &[], tier, &endpoints);
        // The `allow` list spares an endpoint the blocks of a tier.
        let is_spared = |barrier: &Barrier| {
            let Barrier::Blocked { subject, block } = barrier else { return false };
            let endpoint =
                block.endpoint.as_ref().and_then(|name| domain.endpoints.names.find(name));
            endpoint.is_some_and(|number| domain.allow.endpoints.contains(&number))
                && tier.is_some_and(|tier| **subject == tier_subject(tier))
        };
        let blocks = blocks.into_iter().filter(|it| !is_spared(it));
        forecast.add(Refuses::SomeCalls, Ok(blocks.collect()));
        forecast.obstacles.sort_by_key(|obstacle| obstacle.last_met.is_some());
        forecast
    }

    /// Lists the endpoints on which a shared limit has a cost or a counter of its own. Other
    /// clients may have left too little there, which the limit's usage does not show.
    fn endpoints_to_try<'a>(&'a self, limits: &[AccountLimit<'a>]) -> Vec<&'a str> {
        let all = &self.subject.domain.endpoints.names;
        let mut names = Vec::new();
        for limit in limits.iter().filter(|limit| limit.rule.shared) {
            let Options { costs, per, endpoints, .. } = &limit.rule.options;
            names.extend(costs.iter().map(|cost| &*cost.name));
            if per.iter().any(|name| &**name == ENDPOINT) {
                names.extend(endpoints.iter().map(|(_, name)| &**name));
                names.extend(all.iter().filter(|_| endpoints.is_empty()));
            }
        }
        names.into_iter().unique().take(MAX_ENDPOINTS_TRIED).collect()
    }

    /// Finds what would refuse this call now, with the longest wait first. A `stand_in` takes the
    /// place of the client's own settings.
    async fn try_call(
        &self,
        limiter: &Limiter,
        call: &RefusedCall,
        stand_in: Option<&Tenant>,
    ) -> Result<Vec<Barrier>, DecideError> {
        let Subject { domain, client, .. } = self.subject;
        // A sample lacks the attributes that these two go by.
        let of_attributes = match &*call.by {
            CONFLICTING_IDENTITY => Some(Barrier::Conflict),
            NO_PRICE if !domain.meters.is_empty() => Some(Barrier::NoPrice),
            _ => None,
        };
        if let Some(barrier) = of_attributes {
            let is_enforced = !self.subject.is_in_shadow(None);
            return Ok(is_enforced.then_some(barrier).into_iter().collect());
        }
        let attributes = call.attributes(self.tier());
        let pinned = PinnedTenant::default();
        let directory = limiter.indexes.handle(&domain.name).map(|index| (index, &pinned));
        let mut subject = Subject::new(domain, &attributes, Some(client), directory);
        subject.tenant = stand_in.or(subject.tenant);

        let (pricing, metrics) = (Pricing::default(), DomainMetrics::silent());
        let Prepared { decision, planned: Planned { mut counters, rules }, .. } =
            Prepared::with_pricing(&subject, &call.intent(), pricing, &metrics)?;
        match decision.bar {
            Some(Bar::Denied) => return Ok(vec![self.denial(call)]),
            Some(_) => {
                let by_policy = Subject::new(domain, &attributes, Some(client), None).standing();
                let tier = subject.tier_name().filter(|_| !matches!(by_policy, Standing::Exempt));
                let endpoints = subject.endpoint_names().collect_vec();
                let addresses = &call.addresses;
                return Ok(blocks(limiter, &domain.name, client, addresses, tier, &endpoints));
            }
            None if matches!(subject.standing(), Standing::Exempt) => return Ok(Vec::new()),
            None => {}
        }

        let own_key = client.key(&domain.name);
        for (counter, rule) in counters.iter_mut().zip(&rules) {
            let key = match call.counter_under(rule).map(|met| &met.place) {
                Some(CounterPlace::Key(name)) => own_key.sibling(name),
                Some(&CounterPlace::Pool(key)) => Some(key),
                Some(CounterPlace::Usual) | None => None,
            };
            if let Some(key) = key {
                planner::move_counter(counter, rule, key, own_key);
            }
        }
        let timeout = call.timeout.map(Duration::from_millis);
        drop(limiter.waiting_room.admit(&mut counters, timeout));
        let amounts = counters.iter().map(|counter| counter.amount).collect_vec();
        let mut readings = Vec::new();
        if !counters.is_empty() {
            let plan = Arc::new(Plan::new(Action::Look, counters, None));
            readings = limiter.store.exact().apply(plan, Some(USAGE_TIMEOUT)).await?.readings;
        }

        let own_rules = rules::of_client(&self.subject);
        let as_written = |rule: &Rule| own_rules.iter().find(|(_, own)| own.number == rule.number);
        let states =
            rules.iter().zip(readings).zip(amounts).filter_map(|((rule, reading), amount)| {
                let values =
                    call.counter_under(rule).map(|met| met.values.clone()).unwrap_or_default();
                let rule = match stand_in {
                    Some(_) => values.rule_under(as_written(rule)?.1, domain),
                    None => rule,
                };
                Some((LimitState::new(rule, reading), amount, values))
            });
        let refusing = states.filter(|(state, ..)| state.reading.refuses());
        let refusing = refusing.sorted_by_key(|(state, ..)| std::cmp::Reverse(state.reading.fit));
        Ok(refusing
            .map(|(state, amount, values)| Barrier::of_limit(state, amount, values))
            .collect())
    }

    /// Makes a tenant whose own limits stand in for the attributes that the sample leaves out. A
    /// limit that depends on those applies outright if the call met it, and otherwise not at all.
    fn limits_as_met(&self, call: &RefusedCall) -> Tenant {
        let subject = &self.subject;
        let stand_ins = rules::of_client(subject).into_iter().map(|(_, rule)| rule);
        let stand_ins = stand_ins.filter(|rule| depends_on_attributes(rule)).map(|rule| {
            let (matches, excepts, per) = Default::default();
            let met = call.counter_under(rule);
            let place = met.map(|met| &met.place);
            let rule = met.map_or(rule, |met| met.values.rule_under(rule, subject.domain));
            Rule {
                unlimited: rule.unlimited || met.is_none(),
                by_value: None,
                // A shared limit counts a call that lacks its `per` under the client's own key.
                shared: rule.shared && !matches!(place, Some(CounterPlace::Key(_))),
                options: Options { matches, excepts, per, ..rule.options.clone() },
                ..rule.clone()
            }
        });
        let own = subject.tenant.into_iter().flat_map(|tenant| tenant.limits.rules()).cloned();
        Tenant {
            name: CompactString::default(),
            tier: subject.tier,
            calendar: self.calendar().clone(),
            shadow: subject.tenant.and_then(|tenant| tenant.shadow),
            limits: Layer::new(stand_ins.chain(own).unique_by(|rule| rule.number).collect()),
        }
    }

    /// Finds which entry of the `deny` list refuses this call.
    fn denial(&self, call: &RefusedCall) -> Barrier {
        let domain = self.subject.domain;
        if matches!(self.subject.standing(), Standing::Denied) {
            return Barrier::Denied { address: None, endpoint: None };
        }
        let address = call.addresses.iter().find(|text| {
            parse_address(text).is_some_and(|address| domain.deny.addresses.contains(address))
        });
        let endpoint = call.endpoints.iter().find(|name| {
            let number = domain.endpoints.names.find(name);
            number.is_some_and(|number| domain.deny.endpoints.contains(&number))
        });
        Barrier::Denied {
            endpoint: endpoint.filter(|_| address.is_none()).cloned(),
            address: address.cloned(),
        }
    }
}

/// Finds the blocks on this client, these addresses and this tier that cover any of these
/// endpoints. The block that lasts longest comes first.
fn blocks(
    limiter: &Limiter,
    domain: &str,
    client: Client<'_>,
    addresses: &[String],
    tier: Option<&str>,
    endpoints: &[&str],
) -> Vec<Barrier> {
    let Some(index) = limiter.indexes.of(domain) else { return Vec::new() };
    let addresses = addresses.iter().filter_map(|text| parse_address(text)).collect_vec();
    let entries = index.blocking(client, &addresses, tier).collect_vec();
    let blocks = entries
        .iter()
        .flat_map(|entry| entry.record.blocks.iter().map(move |block| (entry, block)));
    blocks
        .filter(|(_, block)| block.covers(endpoints.iter().copied()))
        .sorted_by_key(|(_, block)| std::cmp::Reverse(block.end()))
        .map(|(entry, block)| Barrier::Blocked {
            subject: entry.subject.clone(),
            block: block.clone(),
        })
        .collect()
}

impl RefusedCall {
    /// Gives the counter that this call met under the rule, if the sample has that.
    fn counter_under(&self, rule: &Rule) -> Option<&MetCounter> {
        self.counters.iter().find(|met| *met.limit == *rule.name)
    }
}
