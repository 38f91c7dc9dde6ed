//! Lengths of time as users write them.

use std::fmt;

use super::Millis;

const DAY: Millis = 86_400_000;

/// A unit of time that a policy may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    const LONGEST_FIRST: [Self; 8] = [
        Self::Year,
        Self::Month,
        Self::Week,
        Self::Day,
        Self::Hour,
        Self::Minute,
        Self::Second,
        Self::Millisecond,
    ];

    pub fn period(self) -> Period {
        match self {
            Self::Millisecond => Period::Fixed(1),
            Self::Second => Period::Fixed(1_000),
            Self::Minute => Period::Fixed(60_000),
            Self::Hour => Period::Fixed(3_600_000),
            Self::Day => Period::Fixed(DAY),
            Self::Week => Period::Fixed(7 * DAY),
            Self::Month => Period::Months(1),
            Self::Year => Period::Months(12),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Millisecond => "millisecond",
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }
}

/// A length of time above zero. `60s` and `1min` are the same period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Fixed(Millis),
    /// A number of calendar months, which differ in length. Only a quota has them.
    Months(u64),
}

impl Period {
    /// The longest period is ten years.
    pub const MAX_LENGTH: Millis = 3_720 * DAY;

    pub fn times(self, factor: u64) -> Self {
        match self {
            Self::Fixed(length) => Self::Fixed(length.saturating_mul(factor)),
            Self::Months(months) => Self::Months(months.saturating_mul(factor)),
        }
    }

    /// Gives the longest that the period can last.
    pub fn length(self) -> Millis {
        match self {
            Self::Fixed(length) => length,
            Self::Months(months) => months.saturating_mul(31 * DAY),
        }
    }

    /// Gives the period as a count of the longest unit that divides it.
    pub fn in_units(self) -> (u64, Unit) {
        Unit::LONGEST_FIRST
            .into_iter()
            .find_map(|unit| match (self, unit.period()) {
                (Self::Fixed(all), Self::Fixed(one)) | (Self::Months(all), Self::Months(one)) => {
                    all.is_multiple_of(one).then(|| (all / one, unit))
                }
                _ => None,
            })
            .expect("a millisecond or a month divides every period")
    }

    /// Writes `1 minute`, where `Display` writes `minute`.
    pub fn with_count(self) -> String {
        format!("{}{self}", if self.in_units().0 == 1 { "1 " } else { "" })
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.in_units() {
            (1, unit) => f.write_str(unit.name()),
            (count, unit) => write!(f, "{count} {}s", unit.name()),
        }
    }
}
