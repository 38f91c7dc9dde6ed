//! Reads a map of limits, each laid over the one of the same name beneath it.

use foldhash::HashSet;
use itertools::Itertools;

use super::{UNLIMITED, checked_name, kinds, options};
use crate::{
    limit::{CounterId, Kind, Limit, Rate},
    policy::{
        BLOCKED, CONFLICTING_IDENTITY, DENIED, Domain, Layer, Mistake, Options, Rule, lowercase,
        rate::parse_amount,
        yaml::{Entry, Node},
    },
};

const EXAMPLE: &str = "minute: 60/min";
const KEYS: [&str; 20] = [
    "rate",
    "quota",
    "pace",
    "concurrent",
    "burst",
    "queue",
    "lease",
    "endpoint",
    "match",
    "except",
    "per",
    "message",
    "cost",
    "meter",
    "cooldown",
    "fair",
    "weight",
    "shadow",
    "enforce_for",
    "on_store_failure",
];

/// Where a map of limits stands, which says what it may override.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Shared,
    Top,
    Tier,
    Tenant { tier: Option<usize> },
}

pub fn read(map: Option<Node<'_>>, level: Level, domain: &mut Domain) -> Layer {
    let mut seen = HashSet::default();
    let entries = map.into_iter().flat_map(|map| map.entries(EXAMPLE));
    let rules = entries.filter_map(|entry| {
        let name = checked_name(entry.key, EXAMPLE)?;
        let named_before = domain.limit_names.find(name).is_some();
        let number = domain.limit_names.add(name);
        let clash = if !seen.insert(number) {
            Some("is defined twice")
        } else if domain.shared.get(number).is_some() {
            Some("is also a shared limit, which nothing overrides")
        } else {
            [DENIED, BLOCKED, CONFLICTING_IDENTITY]
                .contains(&&*lowercase(name))
                .then_some("is a name that Weir uses itself")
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
        Some(rule)
    });
    Layer::new(rules.collect())
}

fn read_rule(
    entry: Entry<'_>,
    number: usize,
    named_before: bool,
    level: Level,
    domain: &Domain,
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
        if base.is_none() && !named_before && matches!(level, Level::Tenant { .. }) {
            let others = domain.limit_names.iter().filter(|&other| other != name);
            return value.reject(|| Mistake::unknown("limit", name, others));
        }
        return base.map(|base| Rule { unlimited: true, ..base.clone() });
    }

    let base_limit = base.map(|base| base.limit);
    let mut options = base.map(|base| base.options.clone()).unwrap_or_default();
    let (limit, sized) = if value.is_map() {
        let [rate, quota, pace, concurrent, burst, queue, lease, option_fields @ ..] =
            value.fields(EXAMPLE, KEYS);
        options::read(option_fields, &mut options, domain);
        let sizes = [rate, quota, pace, concurrent, burst, queue, lease];
        // A key that was misspelt has been reported, and is the real cause of a missing size.
        let is_unknown = |entry: Entry<'_>| !KEYS.contains(&&*lowercase(entry.name));
        if value.entries(EXAMPLE).any(is_unknown) {
            return None;
        }
        (kinds::read_long_form(value, sizes, base_limit)?, sizes.iter().any(Option::is_some))
    } else {
        (value.parse(EXAMPLE, |text| kinds::parse_short_form(text, base_limit))?, true)
    };

    let shared = level == Level::Shared;
    let counter =
        counter_of(name, &limit, &options, shared).map_or_else(|it| value.reject(|| it), Some)?;
    Some(Rule {
        name: domain.limit_names.get(number).clone(),
        number,
        limit,
        counter,
        shared,
        unlimited: !sized && base.is_some_and(|base| base.unlimited),
        options,
    })
}

/// Unless the limit and its options do not go together.
fn counter_of(
    name: &str,
    limit: &Limit,
    options: &Options,
    shared: bool,
) -> Result<CounterId, Mistake> {
    kinds::check_period(limit)?;
    options::check_mix(options, limit, shared)?;
    // A count of requests must not carry over as a count of tokens.
    let counted =
        [Some(&*lowercase(name)), options.meter.as_deref()].into_iter().flatten().join("\n");
    Ok(CounterId::new(&counted, limit))
}

impl Rule {
    /// Overridden in the short form, where a bare number keeps the period.
    pub fn resized(&self, size: &str) -> Result<Self, Mistake> {
        if size.trim().eq_ignore_ascii_case(UNLIMITED) {
            return Ok(Self { unlimited: true, ..self.clone() });
        }
        let limit = match parse_amount(size) {
            Ok(count) => kinds::parse_short_form(&short_form(self.limit, count), Some(self.limit))?,
            Err(_) => kinds::parse_short_form(size, Some(self.limit))?,
        };
        let counter = counter_of(&self.name, &limit, &self.options, self.shared)?;
        Ok(Self { limit, counter, unlimited: false, ..self.clone() })
    }

    pub fn short_form(&self) -> String {
        if self.unlimited {
            UNLIMITED.into()
        } else {
            short_form(self.limit, self.limit.rate.count)
        }
    }
}

fn short_form(Limit { kind, rate: Rate { period, .. } }: Limit, count: u64) -> String {
    if kind == Kind::Concurrent { count.to_string() } else { format!("{count}/{period}") }
}
