//! Reads the options that say which calls a limit applies to, and how they are counted.

use std::{ops::RangeInclusive, sync::Arc};

use itertools::Itertools;

use super::{
    pools, refer,
    settings::{read_headers, read_on_store_failure, read_shadow},
};
use crate::{
    limit::{Cooldowns, Kind, Limit, MAX_AMOUNT, Period},
    policy::{
        Addresses, Condition, Domain, Factor, Mistake, Names, NetworkSize, Options, RequestPath,
        Statuses,
        addresses::parse_network,
        attribute::{ENDPOINT, METHOD, PATH, REMOTE_ADDRESS, REQUEST_ID, TIER, is_instruction},
        rate::{parse_amount, parse_duration},
        statuses::parse_range,
        yaml::{Entry, Node},
    },
};

const MAX_WEIGHT: u64 = 1_000_000;
const MAX_METER_BYTES: usize = 64;
const MAX_THRESHOLDS: usize = 10;
const MAX_PERCENT: u16 = 1_000;

/// Reads a limit's options over those that it overrides. An option that is not restated keeps what
/// `options` has, and one that is restated as empty is cleared.
pub fn read(fields: [Option<Node<'_>>; 20], options: &mut Options, domain: &Domain) {
    let [
        endpoints,
        matches,
        excepts,
        per,
        message,
        headers,
        costs,
        meter,
        soft,
        count,
        cooldown,
        notify,
        fair,
        weights,
        priority,
        adapt,
        scope,
        shadow,
        enforce_for,
        on_store_failure,
    ] = fields;
    if let Some(endpoints) = endpoints {
        let names = &domain.endpoints.names;
        let numbers = endpoints.items().filter_map(|item| refer(item, "endpoint", names));
        options.endpoints =
            numbers.unique().map(|number| (number, names.get(number).clone())).collect();
    }
    if let Some(matches) = matches {
        options.matches = read_conditions(matches, domain);
    }
    if let Some(excepts) = excepts {
        options.excepts = read_conditions(excepts, domain);
    }
    if let Some(per) = per {
        let names = per.items().filter_map(read_counted_attribute);
        options.per = names.map(Into::into).sorted().dedup().collect();
    }
    if let Some(message) = message {
        options.message = message.text("message: Upgrade to lift this limit.").map(Into::into);
    }
    if let Some(headers) = headers {
        options.headers = Some(read_headers(headers).into());
    }
    if let Some(costs) = costs {
        options.costs = read_factors(
            costs,
            "cost: { export: 10 }",
            "endpoint",
            &domain.endpoints.names,
            0..=MAX_AMOUNT,
        );
    }
    if let Some(weights) = weights {
        options.weights =
            read_factors(weights, "weight: { pro: 3 }", "tier", &domain.tier_names, 1..=MAX_WEIGHT);
    }
    if let Some(meter) = meter {
        set_meter(options, meter.parse("meter: tokens", parse_meter), domain);
    }
    options.soft = soft.and_then(Node::switch).unwrap_or(options.soft);
    if let Some(count) = count {
        options.statuses = read_statuses(count);
    }
    if let Some(cooldown) = cooldown {
        options.cooldowns = read_cooldowns(cooldown);
    }
    if let Some(notify) = notify {
        options.notify = read_thresholds(notify);
    }
    options.fair = fair.and_then(Node::switch).unwrap_or(options.fair);
    if let Some(priority) = priority {
        options.priority = pools::read_priority(priority, domain);
    }
    options.adapt = adapt.and_then(pools::read_adapt).or(options.adapt);
    options.scope = scope.and_then(pools::read_scope).or(options.scope);
    options.shadow = read_shadow(shadow, enforce_for, options.shadow.clone());
    options.on_store_failure =
        on_store_failure.and_then(read_on_store_failure).or(options.on_store_failure);
}

/// Reads the value of `balance`, which names what the balance is counted in.
pub fn read_balance(balance: Node<'_>, options: &mut Options, domain: &Domain) {
    let parse = |name: &str| match parse_meter(name) {
        Ok(meter) if meter.starts_with(char::is_alphabetic) => Ok(meter),
        _ => Err(Mistake::new(
            format!("`{name}` is not what a balance is counted in"),
            "name a meter or `requests`, like `balance: usd`; `weir credit` gives the amount",
        )),
    };
    let meter = balance.parse("balance: usd", parse).filter(|meter| &**meter != "requests");
    set_meter(options, meter, domain);
}

fn set_meter(options: &mut Options, meter: Option<Arc<str>>, domain: &Domain) {
    options.notation = domain.notation(meter.as_deref().unwrap_or_default()).clone();
    options.meter = meter;
}

/// Options that would mean nothing together are refused, so that none is silently ignored.
pub fn check_mix(options: &Options, limit: &Limit, shared: bool) -> Result<(), Mistake> {
    let (has_costs, has_meter) = (!options.costs.is_empty(), options.meter.is_some());
    let is_concurrent = limit.kind == Kind::Concurrent;
    let is_paced = matches!(limit.kind, Kind::Pace { .. });
    let has_cooldown = !options.cooldowns.is_empty();
    let mixes = [
        (
            options.soft && !matches!(limit.kind, Kind::SlidingWindow | Kind::Quota),
            "only a `quota`, a `balance` or a `rate` with no `burst` can be `soft`",
            "remove `soft`",
        ),
        (
            options.soft && (options.fair || has_cooldown),
            "a `soft` limit refuses nothing, so it has no `fair` or `cooldown`",
            "remove one of the two",
        ),
        (
            limit.is_balance() && (shared || !options.per.is_empty()),
            "a `balance` is one tenant's, so it cannot be `shared` or have `per`",
            "write a `quota` in its place",
        ),
        (
            limit.is_balance() && has_cooldown,
            "a `balance` waits for credit, so it has no `cooldown`",
            "remove `cooldown`",
        ),
        (
            has_costs && has_meter,
            "`cost` counts requests, and this limit has a `meter`",
            "remove one of the two",
        ),
        (
            is_concurrent && has_costs,
            "a lease takes one place, so `concurrent` has no `cost`",
            "remove `cost`",
        ),
        (
            is_concurrent && has_meter,
            "a lease takes one place, so `concurrent` has no `meter`",
            "remove `meter`",
        ),
        (
            options.statuses.is_some() && has_meter,
            "`count` picks requests, and this limit has a `meter`",
            "remove one of the two",
        ),
        (
            options.statuses.is_some() && (is_concurrent || is_paced),
            "only a `rate` or a `quota` can have `count`",
            "remove `count`",
        ),
        (
            !options.notify.is_empty() && limit.is_balance(),
            "a `balance` sends a webhook when it is empty, and has no size to take a part of",
            "remove `notify`",
        ),
        (
            !options.notify.is_empty() && (is_concurrent || is_paced),
            "only a `rate` or a `quota` can have `notify`",
            "remove `notify`, or in an override write `notify: []`",
        ),
        (
            options.fair && !shared,
            "only a `shared` limit can be `fair`",
            "move it under `shared`, or remove `fair`",
        ),
        (
            options.fair && (is_concurrent || is_paced),
            "only a `rate` or a `quota` can be `fair`",
            "remove `fair`",
        ),
        (
            !options.weights.is_empty() && !options.fair,
            "`weight` is for a fair pool",
            "add `fair: true`, or remove `weight`",
        ),
    ];
    let mut mixes = mixes.into_iter().chain(pools::mixes(options, limit, shared));
    if let Some((_, cause, suggestion)) = mixes.find(|(is_mixed, ..)| *is_mixed) {
        return Err(Mistake::new(cause, suggestion));
    }
    match options.costs.iter().find(|cost| cost.factor > limit.size() && limit.size() > 0) {
        Some(Factor { name, factor, .. }) => Err(Mistake::new(
            format!("a call to `{name}` costs {factor}, and can never fit in {}", limit.size()),
            "lower its `cost`, or make the limit larger",
        )),
        None => Ok(()),
    }
}

/// Reads a map from endpoints or tiers to numbers, as `cost` and `weight` have.
fn read_factors(
    map: Node<'_>,
    example: &str,
    what: &str,
    names: &Names,
    range: RangeInclusive<u64>,
) -> Arc<[Factor]> {
    let parse = |text| {
        Some(parse_amount(text)?).filter(|factor| range.contains(factor)).ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is out of range"),
                format!("write {} to {}", range.start(), range.end()),
            )
        })
    };
    let factors = map.entries(example).filter_map(|entry| {
        let number = refer(entry.key, what, names)?;
        Some(Factor {
            number,
            name: names.get(number).clone(),
            factor: entry.value.parse(example, parse)?,
        })
    });
    factors.sorted_by_key(|factor| factor.number).collect()
}

fn read_cooldowns(list: Node<'_>) -> Arc<[Period]> {
    if list.is_word("0") || list.is_word("0s") {
        return Arc::default();
    }
    if list.items().len() > Cooldowns::MAX {
        let cause = format!("a cooldown may have at most {} lengths", Cooldowns::MAX);
        list.complain(cause, "remove some; the last holds for all further offences");
    }
    list.items().filter_map(|item| item.parse("cooldown: [1min, 1hour]", parse_duration)).collect()
}

fn read_thresholds(list: Node<'_>) -> Arc<[u16]> {
    if list.items().len() > MAX_THRESHOLDS {
        let cause = format!("`notify` may have at most {MAX_THRESHOLDS} thresholds");
        list.complain(cause, "remove some");
    }
    let parse = |text: &str| {
        let percent = text.strip_suffix('%').and_then(|number| number.trim_end().parse().ok());
        percent.filter(|percent| (1..=MAX_PERCENT).contains(percent)).ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a threshold"),
                format!("write whole percentages from 1% to {MAX_PERCENT}%, like `[80%, 100%]`"),
            )
        })
    };
    let thresholds = list.items().filter_map(|item| item.parse("notify: [80%, 100%]", parse));
    thresholds.sorted().dedup().collect()
}

/// Reads the value of `count`. It gives None if that is empty, and so every request counts.
fn read_statuses(count: Node<'_>) -> Option<Statuses> {
    const EXAMPLE: &str = "count: { status: [401, 403] }";
    let [statuses] = count.fields(EXAMPLE, ["status"]);
    let statuses = statuses?;
    if statuses.items().len() == 0 {
        statuses.complain("`status` is empty", format!("write it like `{EXAMPLE}`"));
    }
    Some(Statuses::new(statuses.items().filter_map(|item| item.parse(EXAMPLE, parse_range))))
}

/// Reads a meter's name, which must be fit to be part of a header's name.
pub fn parse_meter(name: &str) -> Result<Arc<str>, Mistake> {
    if name.len() > MAX_METER_BYTES
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    {
        let suggestion =
            format!("use up to {MAX_METER_BYTES} letters, digits, - and _, like `input-tokens`");
        return Err(Mistake::new(format!("`{name}` cannot name a meter"), suggestion));
    }
    Ok(name.to_ascii_lowercase().into())
}

/// Reads one name under `per`, which may also be a size of network.
fn read_counted_attribute(node: Node<'_>) -> Option<String> {
    const EXAMPLE: &str = "per: [user]";
    match network_prefixes(node.text(EXAMPLE)?) {
        Some(prefixes) => node.check(NetworkSize::parse(prefixes)).map(NetworkSize::name),
        None => read_attribute(node, EXAMPLE),
    }
}

/// Gives what follows `remote_address/`, if the name begins with that.
fn network_prefixes(name: &str) -> Option<&str> {
    let (start, prefixes) = name.split_once('/')?;
    start.trim_end().eq_ignore_ascii_case(REMOTE_ADDRESS).then_some(prefixes)
}

pub fn read_attribute(node: Node<'_>, example: &str) -> Option<String> {
    let name = node.parse(example, parse_attribute)?;
    if name.contains(char::is_whitespace) {
        node.warn(
            format!("`{name}` is taken as the name of one attribute"),
            "if it is several, write them like `[user, project]`".into(),
        );
    }
    Some(name)
}

/// A name that no call would bring is refused, since its limit would not hold as it is written.
fn parse_attribute(name: &str) -> Result<String, Mistake> {
    let lower = name.to_ascii_lowercase();
    let (cause, suggestion) = if is_instruction(name) {
        (
            "tells Weir what a call does, so it cannot tell calls apart",
            "send your attribute under another name",
        )
    } else if lower == REQUEST_ID {
        (
            "names one request in the list of refusals, and a client may choose it",
            "send or capture your attribute under another name",
        )
    } else if network_prefixes(name).is_some() {
        ("is a size of network, which only `per` takes", "write `remote_address: 192.0.2.0/24`")
    } else if name.contains([',', '*']) {
        ("is not the name of one attribute", "write each name in full, like `[user, project]`")
    } else {
        return Ok(lower);
    };
    Err(Mistake::new(format!("`{name}` {cause}"), suggestion))
}

fn read_conditions(map: Node<'_>, domain: &Domain) -> Arc<[Condition]> {
    map.entries("match: { tier: free }").map(|entry| read_condition(entry, domain)).collect()
}

pub fn read_condition(entry: Entry<'_>, domain: &Domain) -> Condition {
    let attribute = read_attribute(entry.key, entry.name).unwrap_or_default();
    if entry.value.items().len() == 0 {
        entry.key.complain(
            format!("`{}` has no value to match", entry.name),
            "give it one, or \"*\" for any",
        );
    }
    let mut networks = Vec::new();
    let mut values = Vec::new();
    for item in entry.value.items() {
        let Some(value) = item.text("tier: [free, pro]") else { continue };
        match &*attribute {
            PATH if value.contains(['?', '#', '{']) => item.complain(
                format!("path `{value}` has a query or a `{{name}}`, which `match` does not take"),
                "use `*`, or define an endpoint",
            ),
            PATH if value.starts_with('/') => {
                values.push(RequestPath::new(value).to_string().into());
                continue;
            }
            _ if value.contains('*') => {}
            TIER => drop(refer(item, "tier", &domain.tier_names)),
            ENDPOINT => drop(refer(item, "endpoint", &domain.endpoints.names)),
            REMOTE_ADDRESS => networks.extend(item.parse(value, parse_network)),
            PATH => item.complain(
                format!("path `{value}` does not start with /"),
                format!("write `/{value}`"),
            ),
            METHOD if value.contains([',', '|', ' ']) => item.complain(
                format!("`{value}` is not one method"),
                "list each apart, like `[GET, POST]`",
            ),
            METHOD if value.eq_ignore_ascii_case("GET") => values.push("HEAD".into()),
            _ => {}
        }
        values.push(value.into());
    }
    Condition::new(attribute.into(), values, Addresses::new(networks))
}
