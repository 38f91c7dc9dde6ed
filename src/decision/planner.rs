//! Turns a call into counters, and what to do to each.

use itertools::Itertools;

use super::{Ask, DecideError, Intent, Subject, UsageReport, by_value::per_value, rules};
use crate::{
    counters::{Counter, Extras, MAX_COUNTERS, Op, PoolTerms},
    directory::Client,
    limit::{Cooldowns, Kind, Millis, OnStoreFailure},
    policy::{
        Factor, PerValue, Rule, Scope,
        attribute::{ENDPOINT, PATH},
    },
    storage::Key,
    telemetry::DomainMetrics,
};

/// A call's counters, and at the same indexes the rules behind them.
#[derive(Default)]
pub struct Planned<'a> {
    pub counters: Vec<Counter>,
    pub rules: Vec<&'a Rule>,
}

impl<'a> Planned<'a> {
    fn with_capacity(counters: usize) -> Self {
        Self { counters: Vec::with_capacity(counters), rules: Vec::with_capacity(counters) }
    }

    /// Adds a look at the counter that the rule has under this key.
    pub fn look_at(&mut self, rule: &'a Rule, subject: &Subject<'_>, key: Key) {
        let client_key = subject.client.key(&subject.domain.name);
        if let Some(look) = Operation::look(1) {
            self.counters.push(counter(rule, subject, key, client_key, &look));
            self.rules.push(rule);
        }
    }

    /// Drops the limits that the end client is not to hear of.
    pub fn leave_out_hidden(&mut self) {
        let pairs = self.counters.drain(..).zip(self.rules.drain(..));
        (self.counters, self.rules) = pairs.filter(|(_, rule)| !rule.options.is_hidden()).unzip();
    }
}

/// What a call does under one rule.
struct Operation<'a> {
    op: Op,
    amount: u64,
    /// The lease or reservation that it belongs to.
    id: Option<&'a str>,
    /// It only looks, so a refusal starts no cooldown.
    only_looks: bool,
    /// The lease or reservation has been granted before.
    was_granted: bool,
    /// This is the report, if the call is one.
    report: Option<&'a UsageReport<'a>>,
}

impl<'a> Operation<'a> {
    fn new(op: Op, amount: u64, id: Option<&'a str>) -> Option<Self> {
        Some(Self { op, amount, id, only_looks: false, was_granted: false, report: None })
    }

    /// Asks whether the amount would fit, and takes nothing.
    fn look(amount: u64) -> Option<Self> {
        Some(Self { only_looks: true, ..Self::new(Op::Check, amount, None)? })
    }
}

/// Lists a call's counters. Those under the client's hash tag come first, as a plan wants them.
pub fn plan<'a>(
    subject: &Subject<'a>,
    intent: &Intent<'_>,
    metrics: &DomainMetrics,
) -> Result<Planned<'a>, DecideError> {
    let mut rules = match intent {
        Intent::Usage => rules::of_usage(subject),
        _ => rules::applying(subject),
    };
    let applying = rules.len();
    if let Intent::Report(UsageReport { release: Some(_), .. }) = intent {
        // A release need not repeat the endpoint and attributes that its lease was taken with.
        let is_new = |rule: &Rule| rules.iter().all(|(_, listed)| listed.number != rule.number);
        let others = rules::of_client(subject)
            .into_iter()
            .filter(|(_, rule)| rule.needs_lease() && is_new(rule));
        rules.extend(others.take(MAX_COUNTERS / 2).collect_vec());
    }

    let client_key = subject.client.key(&subject.domain.name);
    let (mut planned, mut pools) = (Planned::with_capacity(rules.len()), Planned::default());
    for (place, (_, rule)) in rules.into_iter().enumerate() {
        let operation =
            match intent {
                Intent::Ask(ask) => asked(rule, subject, ask),
                Intent::Report(report) => reported(rule, subject, report).map(|operation| {
                    Operation { was_granted: report.was_granted, report: Some(report), ..operation }
                }),
                // What other clients have used of a pool is not this one's usage.
                Intent::Usage => {
                    Operation::look(1).filter(|_| !rule.shared || !rule.options.per.is_empty())
                }
            };
        if rule.needs_lease()
            && !rule.unlimited
            && matches!(intent, Intent::Ask(Ask { hits: Some(1..), lease: None, .. }))
        {
            metrics.lease_missing(rule);
        }
        let operation = match operation {
            // Only a tenant can have credits, and no other client may leave a key that never ends.
            Some(it) if rule.limit.is_balance() && !matches!(subject.client, Client::Tenant(_)) => {
                Operation::look(1).filter(|_| it.op.asks())
            }
            operation => operation,
        };
        let Some(operation) = operation else { continue };

        let mut add = |key: Key, rule: &'a Rule, in_pool: bool| {
            if !rule.unlimited {
                let part = if in_pool { &mut pools } else { &mut planned };
                part.counters.push(counter(rule, subject, key, client_key, &operation));
                part.rules.push(rule);
            }
        };
        let has_per = each_key(rule, subject, client_key, |key, values| {
            add(key, rule.for_values(values), rule.shared);
        });
        if !has_per && !matches!(intent, Intent::Usage) {
            add(client_key, subject.rule_without_per(rule), false);
            // A release that names its endpoint owes no attributes to the limits of other ones.
            let is_owed = place < applying || !subject.has(PATH) && !subject.has(ENDPOINT);
            if is_owed && !rule.unlimited {
                metrics.per_missing(rule);
            }
        }
        if matches!(intent, Intent::Ask(_)) {
            metrics.applied(rule.number);
        }
        if planned.counters.len() + pools.counters.len() > MAX_COUNTERS
            && !matches!(intent, Intent::Usage)
        {
            return Err(DecideError::TooManyCounters);
        }
    }
    planned.counters.append(&mut pools.counters);
    planned.rules.append(&mut pools.rules);
    Ok(planned)
}

/// Looks at the shared limits that have one counter for all clients, which `plan` leaves out of a
/// client's usage.
pub fn plan_pools<'a>(subject: &Subject<'a>) -> Planned<'a> {
    let client_key = subject.client.key(&subject.domain.name);
    let mut planned = Planned::default();
    for (_, rule) in rules::of_usage(subject) {
        if rule.shared && rule.options.per.is_empty() {
            each_key(rule, subject, client_key, |key, _| planned.look_at(rule, subject, key));
        }
    }
    planned
}

/// Says what a call that asks does under this rule. It gives None if the rule has no part in it.
fn asked<'a>(rule: &Rule, subject: &Subject<'_>, ask: &'a Ask<'_>) -> Option<Operation<'a>> {
    if rule.limit.kind == Kind::Concurrent {
        let take = Operation::new(Op::Take, 1, Some(ask.lease.as_deref()?))?;
        // A lease with no hits is a renewal.
        return Some(Operation { was_granted: ask.hits.is_none(), ..take });
    }
    match (rule.options.meter.as_deref().map(|meter| ask.meters.of(meter)), ask.hits) {
        (Some(Some(amount @ 1..)), _) => {
            Operation::new(Op::Take, amount, ask.reservation.as_deref())
        }
        // A request is also refused while one of its meters is used up.
        (Some(_), Some(1..)) => Operation::new(Op::Check, 1, None),
        (Some(Some(0)), _) | (Some(None), Some(0)) => Operation::look(1),
        (_, None) => None,
        (None, Some(hits)) => match (hits, cost(rule, subject)) {
            (_, 0) => None,
            (0, cost) => Operation::look(cost),
            // To take the hit and give it back at once is to take nothing.
            (hits, cost)
                if rule.options.statuses.as_ref().is_some_and(|it| !it.count(ask.status)) =>
            {
                Operation::new(Op::Check, hits.saturating_mul(cost), None)
            }
            (hits, cost) => {
                // The hit is taken at once, so that requests in flight cannot pass the limit.
                let lease = ask.lease.as_deref().filter(|_| rule.needs_lease());
                Operation::new(Op::Take, hits.saturating_mul(cost), lease)
            }
        },
    }
}

/// Says what a report does under this rule. It gives None if the rule has no part in it.
fn reported<'a>(
    rule: &Rule,
    subject: &Subject<'_>,
    report: &'a UsageReport<'_>,
) -> Option<Operation<'a>> {
    // A refund has no part here, since the hit that it took off could be another request's failure.
    if let Some(statuses) = &rule.options.statuses {
        let op = if statuses.count(report.status) { Op::Keep } else { Op::Release };
        return Operation::new(op, 0, Some(report.release.as_deref()?));
    }
    let refund = |amount: u64| match rule.limit.kind {
        // A turn that has passed cannot be taken back.
        Kind::Pace { .. } => None,
        _ => Operation::new(Op::Refund, amount, None).filter(|_| amount > 0),
    };
    match (rule.limit.kind, rule.options.meter.as_deref()) {
        (Kind::Concurrent, _) => Operation::new(Op::Release, 0, Some(report.release.as_deref()?)),
        // The receipt tells the pool that it had admitted the request.
        _ if rule.options.adapt.is_some() && report.release.is_some() => {
            Operation::new(Op::Keep, 0, report.release.as_deref())
        }
        (_, None) => refund(report.refunded_hits.saturating_mul(cost(rule, subject))),
        (_, Some(meter)) => match report.spent.of(meter) {
            Some(spent) => Operation::new(Op::Record, spent, report.reservation.as_deref()),
            None => refund(report.refunded.of(meter)?),
        },
    }
}

/// Gives what one request counts for under this rule, which is the highest cost of its endpoints.
fn cost(rule: &Rule, subject: &Subject<'_>) -> u64 {
    let costs = &rule.options.costs;
    let cost_of = |endpoint: usize| {
        let index = costs.binary_search_by_key(&endpoint, |cost| cost.number).ok()?;
        Some(costs[index].factor)
    };
    match subject.endpoints.iter().copied().filter_map(cost_of).max() {
        // A call is free only if the app is sure to take it for the free endpoint.
        Some(0) if !subject.is_certainly_at(|endpoint| cost_of(endpoint).is_some()) => 1,
        highest => highest.unwrap_or(1),
    }
}

/// Hands the key and the `per` values of each of the rule's counters to `found`. If the call lacks
/// an attribute of the rule's `per`, it hands over none and returns false.
pub fn each_key(
    rule: &Rule,
    subject: &Subject<'_>,
    client_key: Key,
    mut found: impl FnMut(Key, &[PerValue<'_>]),
) -> bool {
    let per = &rule.options.per;
    if per.is_empty() {
        found(key_of(rule, subject, client_key, &[]), &[]);
        return true;
    }
    let values = per.iter().map(|name| subject.counted_values(name)).collect_vec();
    for combination in values.iter().multi_cartesian_product().take(MAX_COUNTERS + 1) {
        let pairs = per.iter().zip(combination);
        let values = pairs.map(|(name, text)| per_value(subject, name, text)).collect_vec();
        found(key_of(rule, subject, client_key, &values), &values);
    }
    !values.iter().any(Vec::is_empty)
}

/// Gives the key of the rule's counter for these values, which are in the order of its `per`.
pub fn key_of(rule: &Rule, subject: &Subject<'_>, client_key: Key, values: &[PerValue<'_>]) -> Key {
    let parts = values.iter().flat_map(|value| [value.attribute, value.text]);
    match (rule.shared, values) {
        (false, []) => client_key,
        (false, _) => client_key.beside(parts),
        (true, _) => {
            Key::new([&subject.domain.name, "shared", &rule.stored_name].into_iter().chain(parts))
        }
    }
}

/// Makes a key that goes with a counter's. No `per` attribute is named "", so it is no counter's.
fn companion_key(key: Key, purpose: &str, name: &str) -> Key {
    key.beside(["", purpose, key.as_str(), name])
}

fn receipt_key(key: Key, id: &str) -> Key {
    companion_key(key, "note", id)
}

/// Gives the key of a client's cooldown and fair share under the counter that has this `key`.
fn key_of_client_under(rule: &Rule, key: Key, client_key: Key) -> Key {
    if rule.shared { companion_key(key, "client", client_key.as_str()) } else { key }
}

/// Moves a counter to another key. Its lease becomes one that no caller holds.
pub fn move_counter(counter: &mut Counter, rule: &Rule, key: Key, client_key: Key) {
    counter.key = key;
    if let Some(extras) = &mut counter.extras {
        extras.receipt_key = extras.receipt_key.map(|_| receipt_key(key, ""));
        extras.client_key = extras.client_key.map(|_| key_of_client_under(rule, key, client_key));
    }
}

/// Gives None unless the rule is a pool that has priorities, or adapts.
fn pool_terms(
    rule: &Rule,
    subject: &Subject<'_>,
    report: Option<&UsageReport<'_>>,
) -> Option<PoolTerms> {
    let (listed, adapt) = (&rule.options.priority, rule.options.adapt);
    (!listed.is_empty() || adapt.is_some()).then(|| PoolTerms {
        class: listed.iter().take_while(|class| !subject.certainly_meets(class)).count() as u8,
        classes: listed.len() as u8 + 1,
        adapt,
        duration: report.and_then(|report| report.duration),
        is_error: report.and_then(|report| report.status).map(|status| status.is_error()),
    })
}

fn counter(
    rule: &Rule,
    subject: &Subject<'_>,
    key: Key,
    client_key: Key,
    operation: &Operation<'_>,
) -> Counter {
    let Rule { limit, options, .. } = rule;
    let of_tier = |weight: &&Factor| Some(weight.number) == subject.tier;
    let weight = || options.weights.iter().find(of_tier).map_or(1, |weight| weight.factor);
    let keeps_client_apart = !options.cooldowns.is_empty() || options.fair;
    let extras = Extras {
        shadow: subject.is_in_shadow(Some(rule)),
        is_soft: options.soft,
        receipt_key: operation.id.map(|id| receipt_key(key, id)),
        client_key: keeps_client_apart.then(|| key_of_client_under(rule, key, client_key)),
        cooldowns: (!options.cooldowns.is_empty())
            .then(|| Cooldowns::new(if operation.only_looks { &[] } else { &options.cooldowns })),
        // The waiting room lowers this to what the caller's deadline allows.
        max_delay: if matches!(limit.kind, Kind::Pace { .. }) { Millis::MAX } else { 0 },
        weight: if options.fair { weight() } else { 0 },
        pool: pool_terms(rule, subject, operation.report),
        was_granted: operation.was_granted && operation.id.is_some(),
        ..Extras::default()
    };
    let is_quota = limit.follows_calendar();
    let on_failure = options.on_store_failure.or(subject.domain.on_store_failure);
    let on_failure = if options.soft { Some(OnStoreFailure::Allow) } else { on_failure };
    Counter {
        key,
        id: rule.counter,
        limit: *limit,
        calendar: if is_quota { subject.calendar(rule).clone() } else { Default::default() },
        op: operation.op,
        amount: operation.amount,
        on_failure: on_failure.unwrap_or_default(),
        is_global: rule.scope() == Scope::Global,
        extras: (extras != Extras::default()).then(|| Box::new(extras)),
        parts: Default::default(),
    }
}
