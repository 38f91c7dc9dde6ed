//! Reads a map of limits, each laid over the one of the same name beneath it.

use std::sync::Arc;

use foldhash::HashSet;
use itertools::Itertools;

use super::{UNLIMITED, checked_name, kinds, options, renames, where_sizes};
use crate::{
    limit::{CounterId, Kind, Limit},
    policy::{
        BLOCKED, CONFLICTING_IDENTITY, DENIED, Domain, Layer, Mistake, NO_PRICE, Options, Rule,
        SizeSource, lowercase,
        yaml::{Entry, Node},
    },
};

const EXAMPLE: &str = "minute: 60/min";
const KEYS: [&str; 30] = [
    "rate",
    "quota",
    "pace",
    "concurrent",
    "balance",
    "burst",
    "queue",
    "lease",
    "endpoint",
    "match",
    "except",
    "per",
    "message",
    "headers",
    "cost",
    "meter",
    "soft",
    "count",
    "cooldown",
    "notify",
    "fair",
    "weight",
    "priority",
    "adapt",
    "scope",
    "shadow",
    "enforce_for",
    "on_store_failure",
    "where",
    "formerly",
];

/// Where a map of limits stands, which says what it may override.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Shared,
    Top,
    Tier,
    Tenant { tier: Option<usize> },
}

/// Reads the limits of one layer, and adds their names and meters to the domain's.
pub fn read(map: Option<Node<'_>>, level: Level, domain: &mut Domain) -> Layer {
    let mut seen = HashSet::default();
    let entries = map.into_iter().flat_map(|map| map.entries(EXAMPLE));
    let rules = entries.filter_map(|entry| {
        let name = checked_name(entry.key, EXAMPLE)?;
        let named_before = domain.limit_names.find(name).is_some();
        let number = domain.limit_names.add(name);
        let present = domain.limit_names.get(number);
        if lowercase(present) != lowercase(name) {
            return entry.key.reject(|| {
                Mistake::new(
                    format!("`{name}` is the former name of limit `{present}`"),
                    format!("write `{present}` here; a new limit needs a name of its own"),
                )
            });
        }
        let clash = if !seen.insert(number) {
            Some("is defined twice".into())
        } else if domain.shared.get(number).is_some() {
            let place = entry.key.place_of(["shared", name]);
            Some(format!("is also a shared limit{place}, which nothing overrides"))
        } else {
            let is_reserved = [DENIED, BLOCKED, CONFLICTING_IDENTITY].contains(&&*lowercase(name))
                || name.eq_ignore_ascii_case(NO_PRICE) && !domain.meters.is_empty();
            is_reserved.then(|| "is a name that Weir uses itself".into())
        };
        if let Some(clash) = clash {
            return entry.key.reject(|| {
                Mistake::new(format!("limit `{name}` {clash}"), "give it another name")
            });
        }
        let rule = read_rule(entry, number, named_before, level, domain)?;
        if let Some(meter) = &rule.options.meter {
            domain.meter_names.add(meter);
        }
        domain.has_thresholds |= !rule.options.notify.is_empty();
        Some(rule)
    });
    Layer::new(rules.collect())
}

/// Reads one limit. `named_before` says whether some other layer has a limit of this name.
fn read_rule(
    entry: Entry<'_>,
    number: usize,
    named_before: bool,
    level: Level,
    domain: &mut Domain,
) -> Option<Rule> {
    let Entry { name, value, .. } = entry;
    let of_tier = match level {
        Level::Tenant { tier: Some(tier) } => domain.tiers[tier].get(number),
        _ => None,
    };
    // While the top level and `shared` are read, there is nothing here yet.
    let base = of_tier.or(domain.limits.get(number));
    if value.is_word(UNLIMITED) {
        // A tenant keeps such a line when it moves to a tier without that limit.
        if base.is_none() && !named_before {
            check_unlimited(entry, level, domain);
        }
        return base.map(|base| base.switched_off());
    }

    let (base_limit, base_is_unlimited) = base.map(|base| (base.limit, base.unlimited)).unzip();
    let mut options = base.map(|base| base.options.clone()).unwrap_or_default();
    let mut own_sizes = None;
    let (limit, states_size) = if value.is_map() {
        let [fields @ .., sizes_by_value, formerly] = value.fields(EXAMPLE, KEYS);
        let [rate, quota, pace, concurrent, balance, burst, queue, lease, option_fields @ ..] =
            fields;
        own_sizes = sizes_by_value;
        let notation_beneath = options.notation.clone();
        options::read(option_fields, &mut options, domain);
        if let Some(balance) = balance {
            if value.entries(EXAMPLE).any(|entry| entry.name.eq_ignore_ascii_case("meter")) {
                balance.complain("a `balance` names its own meter", "remove `meter`");
            }
            options::read_balance(balance, &mut options, domain);
        }
        // A size in tokens says nothing of one in dollars.
        let base_limit = base_limit.filter(|_| options.notation == notation_beneath);
        if let Some(formerly) = formerly {
            renames::read(formerly, number, &mut domain.limit_names);
        }
        let sizes = [rate, quota, pace, concurrent, balance, burst, queue, lease];
        // A key that was misspelt has been reported, and is the real cause of a missing size.
        let is_unknown = |entry: Entry<'_>| !KEYS.contains(&&*lowercase(entry.name));
        if value.entries(EXAMPLE).any(is_unknown) {
            return None;
        }
        let limit = kinds::read_long_form(value, sizes, base_limit, &options)?;
        (limit, sizes.iter().any(Option::is_some))
    } else {
        (value.parse(EXAMPLE, |text| kinds::parse_short_form(text, base_limit, &options))?, true)
    };

    let shared = level == Level::Shared;
    value.check(check(&limit, &options, shared))?;
    let is_for_strangers = level == Level::Top
        || level == Level::Tier && domain.anonymous_tier == Some(domain.tiers.len());
    if is_for_strangers && options.network_size().is_some() {
        value.warn(
            format!("`{name}` counts each client alone, and an anonymous client is one address"),
            "to count all the addresses of a network together, move it under `shared`".into(),
        );
    }
    let mut rule = Rule {
        name: domain.limit_names.get(number).clone(),
        stored_name: lowercase(name).into(),
        counter: counter_id(&lowercase(name), &limit, &options),
        number,
        limit,
        shared,
        unlimited: !states_size && base_is_unlimited == Some(true),
        source: SizeSource::Policy,
        by_value: options.value_sizes.clone(),
        selector: None,
        options,
    };
    if let Some(own_sizes) = own_sizes {
        where_sizes::read(own_sizes, &mut rule, domain);
    } else if let Some(base) = base.filter(|_| rule.by_value.is_some()) {
        where_sizes::inherit(value, &mut rule, base, domain)?;
    }
    Some(rule)
}

/// An `unlimited` under a name that is new switches nothing off, so the name may be misspelt.
fn check_unlimited(Entry { name, value, .. }: Entry<'_>, level: Level, domain: &Domain) {
    if let Level::Tenant { .. } = level {
        let others = domain.limit_names.iter().filter(|&other| other != name);
        value.reject::<()>(|| Mistake::unknown("limit", name, others));
        return;
    }
    // A later tier may yet define the name, so only a likely slip is worth a warning.
    let is_near = |rule: &&Rule| strsim::damerau_levenshtein(name, &rule.name) <= 2;
    if let Some(near) = domain.limits.rules().iter().find(is_near) {
        value.warn(
            format!("there is no limit `{name}` for this tier to switch off"),
            format!("did you mean `{}`?", near.name),
        );
    }
}

/// Checks that the limit and its options go together.
fn check(limit: &Limit, options: &Options, shared: bool) -> Result<(), Mistake> {
    kinds::check_period(limit)?;
    options::check_mix(options, limit, shared)
}

/// Gives the ID of a rule's counter. The meter and its decimals are part of it, so that a count of
/// requests does not carry over as a count of tokens, nor one of millionths as one of cents.
fn counter_id(stored_name: &str, limit: &Limit, options: &Options) -> CounterId {
    let decimals = Some(options.notation.decimals).filter(|&it| it > 0).map(|it| it.to_string());
    let counted = [Some(stored_name), options.meter.as_deref(), decimals.as_deref()];
    CounterId::new(&counted.into_iter().flatten().join("\n"), limit)
}

/// Gives one rule for each balance, once all limits have their counters.
pub fn balances(domain: &Domain) -> Vec<Rule> {
    let rules = domain.rules().map(|(_, rule)| rule).filter(|rule| rule.limit.is_balance());
    rules.unique_by(|rule| rule.counter).cloned().collect()
}

/// Gives the rules of each renamed limit the counters of its first name. That waits until all are
/// read, because a `formerly` in one tier serves for the others too.
pub fn keep_counters(domain: &mut Domain) {
    let of_tenants = domain.tenants.values_mut().map(|tenant| &mut tenant.limits);
    let layers = [&mut domain.shared, &mut domain.limits].into_iter();
    for rule in
        layers.chain(&mut domain.tiers).chain(of_tenants).flat_map(|layer| layer.rules_mut())
    {
        if let Some(original) = domain.limit_names.original(rule.number) {
            where_sizes::change_all(rule, |rule| {
                rule.stored_name = Arc::clone(original);
                rule.counter = counter_id(original, &rule.limit, &rule.options);
            });
        }
    }
}

impl Rule {
    /// Gives this rule with another size, which is in the short form. A bare number keeps the
    /// period.
    pub fn resized(&self, size: &str) -> Result<Self, Mistake> {
        if size.trim().eq_ignore_ascii_case(UNLIMITED) {
            return Ok(self.switched_off());
        }
        let has_period = size.contains('/') || lowercase(size).contains(" per ");
        let size = match self.options.parse_amount(size) {
            Ok(count) => self.short_form_of(count),
            Err(mistake) if !has_period && !self.options.notation.is_plain() => {
                return Err(mistake);
            }
            Err(_) => size.into(),
        };
        let limit = kinds::parse_short_form(&size, Some(self.limit), &self.options)?;
        check(&limit, &self.options, self.shared)?;
        let counter = counter_id(&self.stored_name, &limit, &self.options);
        let by_value = self.options.value_sizes.clone();
        Ok(Self { limit, counter, unlimited: false, by_value, ..self.clone() })
    }

    /// Gives this rule as `unlimited` leaves it, with no size for any value.
    fn switched_off(&self) -> Self {
        Self { unlimited: true, by_value: None, ..self.clone() }
    }

    /// Writes the rule's size as `resized` reads it.
    pub fn short_form(&self) -> String {
        if self.unlimited { UNLIMITED.into() } else { self.short_form_of(self.limit.rate.count) }
    }

    /// Writes another count as this rule's size.
    pub fn short_form_of(&self, count: u64) -> String {
        match self.limit.kind {
            _ if self.limit.is_balance() => "what its credits give".into(),
            Kind::Concurrent => count.to_string(),
            _ => format!("{}/{}", self.show(count), self.limit.rate.period),
        }
    }
}
