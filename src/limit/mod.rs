//! Says what a limit promises: its kind, its rate and its calendar.
//!
//! These are plain values. The policy makes them from its text, and the counters enforce them.

mod adapt;
mod calendar;
mod notation;
mod period;
pub mod wait;

use sha2::{Digest, Sha256};

pub use self::{
    adapt::{Adapt, Millionths, WHOLE},
    calendar::Calendar,
    notation::Notation,
    period::{Period, Unit},
};

/// A number of milliseconds, which is either a length of time or a moment since the Unix epoch.
pub type Millis = u64;

/// The script counts in doubles, which hold every whole number up to this.
pub const MAX_AMOUNT: u64 = 1 << 53;

/// The one period of a balance ends at this moment, in the year 9000. It is stored, so it can never
/// change.
pub const FOREVER: Millis = 221_845_392_000_000;

/// Says whether a time or a wait is so far off that it stands for [`FOREVER`].
pub fn is_endless(time: Millis) -> bool {
    time > FOREVER / 2
}

/// A paced call whose turn is further off than this is refused.
pub const MAX_HOLD: Millis = 300_000;

/// An idempotency key is known for this long.
pub const RETRY_MEMORY: Millis = 600_000;
/// An estimate can be replaced for this long.
pub const RESERVATION_MEMORY: Millis = 3_600_000;
/// A report is remembered this long for a charge that has yet to reach the store.
pub const EARLY_REPORT_MEMORY: Millis = 600_000;

/// How long a client's first offence keeps it out, then its second, and so on. The last length
/// holds for all further ones. With none, an offence starts no cooldown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cooldowns([Millis; Self::MAX]);

impl Cooldowns {
    pub const MAX: usize = 6;

    pub fn new(periods: &[Period]) -> Self {
        Self(std::array::from_fn(|place| periods.get(place).map_or(0, |period| period.length())))
    }

    /// Gives the lengths, which are a single 0 if there are none.
    pub fn lengths(&self) -> &[Millis] {
        &self.0[..self.0.partition_point(|&length| length > 0).max(1)]
    }
}

/// A number of hits in a period, such as 60 a minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: u64,
    pub period: Period,
}

/// How a limit spreads its rate over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It allows no more than the count in any stretch of the period.
    SlidingWindow,
    /// It holds at most `burst`, and refills evenly at the rate.
    TokenBucket { burst: u64 },
    /// It starts afresh with each period of the clock or calendar.
    Quota,
    /// Calls leave evenly spaced at the rate, and up to `queue` hits wait their turn.
    Pace { queue: u64 },
    /// The rate's count is how many leases may be held at once, and its period how long one lasts.
    Concurrent,
}

impl Kind {
    /// Names the kind to the script and in counter ids, so it is part of the stored format.
    pub fn code(self) -> u8 {
        match self {
            Self::SlidingWindow => 1,
            Self::TokenBucket { .. } => 2,
            Self::Quota => 3,
            Self::Pace { .. } => 4,
            Self::Concurrent => 5,
        }
    }

    /// Makes the kind that has this code, for a limit of this size.
    pub fn from_code(code: u8, size: u64) -> Option<Self> {
        Some(match code {
            1 => Self::SlidingWindow,
            2 => Self::TokenBucket { burst: size },
            3 => Self::Quota,
            4 => Self::Pace { queue: size.saturating_sub(1) },
            5 => Self::Concurrent,
            _ => return None,
        })
    }
}

/// A rate, and the way in which it is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub kind: Kind,
    pub rate: Rate,
}

impl Limit {
    /// Makes a balance with this sum of credits. A balance is a quota whose period never ends.
    pub fn balance(credited: u64) -> Self {
        Self { kind: Kind::Quota, rate: Rate { count: credited, period: Period::Fixed(FOREVER) } }
    }

    pub fn is_balance(&self) -> bool {
        self.rate.period == Period::Fixed(FOREVER)
    }

    /// Says whether the limit starts afresh by the clock or the calendar.
    pub fn follows_calendar(&self) -> bool {
        self.kind == Kind::Quota && !self.is_balance()
    }

    /// Gives the most that can be used at once.
    pub fn size(&self) -> u64 {
        match self.kind {
            Kind::TokenBucket { burst } if self.rate.count > 0 => burst,
            Kind::Pace { queue } if self.rate.count > 0 => (queue + 1).min(MAX_AMOUNT),
            _ => self.rate.count,
        }
    }

    /// Gives the longest that the limit holds a call. Only a pace holds any.
    pub fn longest_hold(&self) -> Millis {
        let Kind::Pace { queue } = self.kind else { return 0 };
        let turns = u128::from(queue) * u128::from(self.rate.period.length());
        turns
            .checked_div(self.rate.count.into())
            .map_or(0, |hold| hold.min(MAX_HOLD.into()) as Millis)
    }
}

/// What becomes of a limit while the store is away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OnStoreFailure {
    /// Each replica enforces its share
    #[default]
    Local,
    /// It refuses nothing
    Allow,
    /// It refuses everything
    Deny,
}

/// Tells a counter from the others in its key. The limit's size is no part of it, so usage
/// survives a change of size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CounterId(pub(crate) [u8; 5]);

impl CounterId {
    pub fn new(name: &str, limit: &Limit) -> Self {
        let (in_months, length) = match limit.rate.period {
            // Leases that are held stay held when their length changes.
            _ if limit.kind == Kind::Concurrent => (0, 0),
            Period::Fixed(length) => (0, length),
            Period::Months(months) => (1, months),
        };
        let hasher = Sha256::new().chain_update([limit.kind.code(), in_months]);
        let hash: [u8; 32] =
            hasher.chain_update(length.to_le_bytes()).chain_update(name).finalize().into();
        let [a, b, c, d, e, ..] = hash;
        Self([a, b, c, d, e])
    }
}

impl Limit {
    /// Words the limit as part of a sentence. `meter` names what is counted, where that is not
    /// requests.
    pub fn describe(&self, meter: Option<&str>, notation: &Notation) -> String {
        let Rate { count, period } = self.rate;
        let amount = notation.show_with_meter(count, meter);
        match self.kind {
            _ if self.is_balance() => format!("a balance of {}", meter.unwrap_or("requests")),
            Kind::SlidingWindow => format!("{amount} in any {period}"),
            Kind::TokenBucket { burst } => {
                format!("{amount} per {period} with bursts to {}", notation.show(burst))
            }
            Kind::Quota => format!("a quota of {amount} per {period}"),
            Kind::Pace { queue } => {
                let queue = notation.show(queue);
                format!("{amount} per {period}, evenly spaced, with up to {queue} waiting")
            }
            Kind::Concurrent => format!("{amount} at once, on leases of {}", period.with_count()),
        }
    }
}
