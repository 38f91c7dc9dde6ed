//! What a limit promises. The policy writes these, and the store enforces them.

mod period;

use std::fmt;

use sha2::{Digest, Sha256};

pub use self::period::{Period, Unit};

/// Milliseconds: since the Unix epoch for a moment, or a length of time.
pub type Millis = u64;

/// The script counts in doubles, which hold every whole number up to this.
pub const MAX_AMOUNT: u64 = 1 << 53;

/// So many hits in so long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: u64,
    pub period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Never more than the count in any stretch of the period.
    SlidingWindow,
    /// Holds at most `burst`, and refills evenly at the rate.
    TokenBucket { burst: u64 },
    /// Starts afresh with each period of the UTC clock or calendar.
    Quota,
}

impl Kind {
    /// Names the kind to the script and in counter ids, so it is part of the stored format.
    pub fn code(self) -> u8 {
        match self {
            Self::SlidingWindow => 1,
            Self::TokenBucket { .. } => 2,
            Self::Quota => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub kind: Kind,
    pub rate: Rate,
}

impl Limit {
    /// The most that can be used at once.
    pub fn size(&self) -> u64 {
        match self.kind {
            Kind::TokenBucket { burst } if self.rate.count > 0 => burst,
            _ => self.rate.count,
        }
    }
}

/// Tells a counter from the others in its key. The limit's size is no part of it, so usage
/// survives a change of size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterId(pub(crate) [u8; 5]);

impl CounterId {
    pub fn new(name: &str, limit: &Limit) -> Self {
        let (in_months, length) = match limit.rate.period {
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

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rate { count, period } = self.rate;
        match self.kind {
            Kind::SlidingWindow => write!(f, "{count} in any {period}"),
            Kind::TokenBucket { burst } => write!(f, "{count} per {period} with bursts to {burst}"),
            Kind::Quota => write!(f, "{count} per {period} of the UTC calendar"),
        }
    }
}
