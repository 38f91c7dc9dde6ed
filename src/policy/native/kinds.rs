//! Reads a limit's kind and size, laid over those of the limit that it overrides.

use crate::{
    limit::{Kind, Limit, MAX_AMOUNT, Period, Rate, Unit},
    policy::{
        Mistake, Options,
        rate::{parse_amount, parse_duration, parse_rate},
        yaml::Node,
    },
};

const DEFAULT_LEASE: Period = Period::Fixed(600_000);

/// Reads a limit that is written like `60/min`. Over a `base`, it changes only the size: the kind
/// stays, and a burst grows in proportion.
pub fn parse_short_form(
    text: &str,
    base: Option<Limit>,
    options: &Options,
) -> Result<Limit, Mistake> {
    if base.is_some_and(|base| base.is_balance()) {
        let cause = "a balance is as large as its credits";
        return Err(Mistake::new(cause, "add to it with `weir credit`, or write `unlimited`"));
    }
    if let Some(Limit { kind: kind @ Kind::Concurrent, rate }) = base {
        return Ok(Limit { kind, rate: Rate { count: parse_amount(text)?, ..rate } });
    }
    let rate = parse_rate(text, options)?;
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
    Ok(Limit { kind, rate })
}

/// Reads a limit that is written as a map, from those of its `fields` that give its kind and size.
pub fn read_long_form(
    map: Node<'_>,
    fields: [Option<Node<'_>>; 8],
    base: Option<Limit>,
    options: &Options,
) -> Option<Limit> {
    let [rate, quota, pace, concurrent, balance, burst, queue, lease] = fields;
    let refuse = |cause: String, suggestion: &str| map.reject(|| Mistake::new(cause, suggestion));
    let kinds = [
        ("rate", rate),
        ("quota", quota),
        ("pace", pace),
        ("concurrent", concurrent),
        ("balance", balance),
    ];
    let stated: Vec<_> = kinds.into_iter().filter_map(|(key, size)| Some((key, size?))).collect();

    let mut limit = match (&stated[..], base) {
        ([], Some(base)) => base,
        ([], None) => {
            return refuse(
                "this limit has no size, and overrides none".into(),
                "add `rate: 60/min` or `quota: 1000/day`",
            );
        }
        ([("balance", _)], _) => Limit::balance(0),
        (&[(key, size)], _) => read_size(key, size, base, options)?,
        ([(one, _), (other, _), ..], _) => {
            return refuse(
                format!("a limit has both `{one}` and `{other}`"),
                "make them two limits, each with a name",
            );
        }
    };

    let key = key_of(&limit);
    for (option, value, owner) in
        [("burst", burst, "rate"), ("queue", queue, "pace"), ("lease", lease, "concurrent")]
    {
        if value.is_some() && key != owner {
            return refuse(
                format!("a `{key}` has no `{option}`"),
                &format!("remove `{option}`, which goes with `{owner}`"),
            );
        }
    }
    if let Some(burst) = burst {
        limit.kind = Kind::TokenBucket {
            burst: burst.parse("burst: 300", |text| parse_burst(text, options))?,
        };
    }
    if let Some(queue) = queue {
        limit.kind =
            Kind::Pace { queue: queue.parse("queue: 50", |text| options.parse_amount(text))? };
    }
    if let Some(lease) = lease {
        limit.rate.period = lease.parse("lease: 10min", parse_duration)?;
    }
    Some(limit)
}

/// Gives the key under which a limit of this kind states its size.
fn key_of(limit: &Limit) -> &'static str {
    match limit.kind {
        _ if limit.is_balance() => "balance",
        Kind::SlidingWindow | Kind::TokenBucket { .. } => "rate",
        Kind::Quota => "quota",
        Kind::Pace { .. } => "pace",
        Kind::Concurrent => "concurrent",
    }
}

/// Reads the size under this key. A base that is written with the same key lends its burst, queue
/// or lease.
fn read_size(key: &str, size: Node<'_>, base: Option<Limit>, options: &Options) -> Option<Limit> {
    let base = base.filter(|base| key_of(base) == key);
    if key == "concurrent" {
        let period = base.map_or(DEFAULT_LEASE, |base| base.rate.period);
        return Some(Limit {
            kind: Kind::Concurrent,
            rate: Rate { count: size.parse("concurrent: 5", parse_amount)?, period },
        });
    }
    let rate = size.parse(&format!("{key}: 60/min"), |text| parse_rate(text, options))?;
    let kind = base.map(|base| base.kind).unwrap_or(match key {
        "quota" => Kind::Quota,
        // By default, the queue holds as many hits as leave in a second.
        "pace" => {
            Kind::Pace { queue: (rate.count * 1000).div_ceil(rate.period.length()).min(MAX_AMOUNT) }
        }
        _ => Kind::SlidingWindow,
    });
    Some(Limit { kind, rate })
}

fn parse_burst(text: &str, options: &Options) -> Result<u64, Mistake> {
    match options.parse_amount(text)? {
        0 => Err(Mistake::new(
            "a burst of 0 would refuse every call",
            "`burst` is all that the bucket holds; write 1 or more, or leave it out",
        )),
        burst => Ok(burst),
    }
}

/// Checks that the limit's period suits its kind.
pub fn check_period(limit: &Limit) -> Result<(), Mistake> {
    let Rate { count, period } = limit.rate;
    let is_brief = period.length() < Unit::Second.period().length();
    match (limit.kind, period) {
        (Kind::Quota, _) if is_brief => Err(Mistake::new(
            "a quota's period is shorter than a second",
            "write `rate` in place of `quota`",
        )),
        (Kind::Concurrent, _) if is_brief => Err(Mistake::new(
            "a lease is shorter than a second",
            "make it long enough to be renewed, like `lease: 30s`",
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
