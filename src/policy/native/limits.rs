//! Reads a map of limits, each laid over the one of the same name beneath it.

use foldhash::HashSet;

use super::{UNLIMITED, checked_name, options};
use crate::{
    limit::{CounterId, Kind, Limit, MAX_AMOUNT, Period, Rate, Unit},
    policy::{
        CONFLICTING_IDENTITY, DENIED, Domain, Layer, Mistake, Options, Rule, lowercase,
        rate::{parse_amount, parse_rate},
        yaml::{Entry, Node},
    },
};

const EXAMPLE: &str = "minute: 60/min";
const PLANNED: [&str; 12] = [
    "pace",
    "queue",
    "concurrent",
    "lease",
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
            [DENIED, CONFLICTING_IDENTITY]
                .contains(&&*lowercase(name))
                .then_some("is a name that Weir uses itself")
        };
        if let Some(clash) = clash {
            return entry.key.reject(|| {
                Mistake::new(format!("limit `{name}` {clash}"), "give it another name")
            });
        }
        read_rule(entry, number, named_before, level, domain)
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
        read_long_form(value, base_limit, &mut options, domain)?
    } else {
        (resized(base_limit, value.parse(EXAMPLE, parse_rate)?), true)
    };
    check_period(&limit).map_or_else(|mistake| value.reject(|| mistake), Some)?;

    let shared = level == Level::Shared;
    Some(Rule {
        name: domain.limit_names.get(number).clone(),
        number,
        limit,
        counter: CounterId::new(&lowercase(name), &limit),
        shared,
        unlimited: !sized && base.is_some_and(|base| base.unlimited),
        options,
    })
}

/// The short form changes only the size: the kind stays, and a burst grows in proportion.
fn resized(base: Option<Limit>, rate: Rate) -> Limit {
    let kind = match base {
        None => Kind::SlidingWindow,
        Some(Limit { kind: Kind::TokenBucket { burst }, rate: old }) if old.count > 0 => {
            let times =
                |count: u64, period: Period| u128::from(count) * u128::from(period.length());
            let (new_speed, old_speed) =
                (times(rate.count, old.period), times(old.count, rate.period));
            let burst = u128::from(burst).saturating_mul(new_speed) / old_speed;
            Kind::TokenBucket { burst: burst.clamp(1, MAX_AMOUNT.into()) as u64 }
        }
        Some(Limit { kind: Kind::TokenBucket { .. }, .. }) => {
            Kind::TokenBucket { burst: rate.count.max(1) }
        }
        Some(other) => other.kind,
    };
    Limit { kind, rate }
}

/// Also returns whether the map gives a size of its own.
fn read_long_form(
    map: Node<'_>,
    base: Option<Limit>,
    options: &mut Options,
    domain: &Domain,
) -> Option<(Limit, bool)> {
    let known = ["rate", "burst", "quota", "endpoint", "match", "except", "per", "message"];
    let [rate, burst, quota, option_fields @ ..] = map.fields(EXAMPLE, known, &PLANNED);
    options::read(option_fields, options, domain);

    let refuse = |cause: &str, suggestion: &str| map.reject(|| Mistake::new(cause, suggestion));
    let mut limit = match (rate, quota, base) {
        (Some(_), Some(_), _) => {
            return refuse(
                "a limit has both `rate` and `quota`",
                "make them two limits, each with a name",
            );
        }
        (None, Some(quota), _) => {
            Limit { kind: Kind::Quota, rate: quota.parse("quota: 1000/day", parse_rate)? }
        }
        (Some(rate), None, _) => {
            let kind = base.map(|base| base.kind).filter(|&kind| kind != Kind::Quota);
            Limit {
                kind: kind.unwrap_or(Kind::SlidingWindow),
                rate: rate.parse("rate: 60/min", parse_rate)?,
            }
        }
        (None, None, Some(base)) => base,
        // A key that was misspelt or is not supported has been reported, and is the real cause.
        (None, None, None)
            if map.entries(EXAMPLE).any(|entry| !known.contains(&&*lowercase(entry.name))) =>
        {
            return None;
        }
        (None, None, None) => {
            return refuse(
                "this limit has no size, and overrides none",
                "add `rate: 60/min` or `quota: 1000/day`",
            );
        }
    };
    if let Some(burst) = burst {
        if limit.kind == Kind::Quota {
            return refuse(
                "a `quota` has no `burst`",
                "remove `burst`, or write `rate` for a token bucket",
            );
        }
        limit.kind = Kind::TokenBucket { burst: burst.parse("burst: 300", parse_burst)? };
    }
    Some((limit, rate.or(quota).or(burst).is_some()))
}

fn parse_burst(text: &str) -> Result<u64, Mistake> {
    match parse_amount(text)? {
        0 => Err(Mistake::new(
            "a burst of 0 would refuse every call",
            "`burst` is all that the bucket holds; write 1 or more, or leave it out",
        )),
        burst => Ok(burst),
    }
}

fn check_period(limit: &Limit) -> Result<(), Mistake> {
    let Rate { count, period } = limit.rate;
    match (limit.kind, period) {
        (Kind::Quota, _) if period.length() < Unit::Second.period().length() => Err(Mistake::new(
            "a quota's period is shorter than a second",
            "write `rate` in place of `quota`",
        )),
        (Kind::Quota, _) | (_, Period::Fixed(_)) => Ok(()),
        (_, Period::Months(months)) => Err(Mistake::new(
            "a rate needs a period of fixed length, and months and years differ",
            format!(
                "write `{{ quota: {count}/{period} }}` to follow the calendar, or `{count}/{}days`",
                months * 365 / 12
            ),
        )),
    }
}
