//! Lengths of time as users write them, and where they begin and end on the UTC calendar.

use std::{fmt, ops::Range};

use jiff::{Timestamp, civil::Date, tz::Offset};

use super::Millis;

const DAY: Millis = 86_400_000;
/// The epoch fell on a Thursday, and weeks begin on Monday.
const EPOCH_AFTER_MONDAY: Millis = 3 * DAY;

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

/// A length above zero. `60s` and `1min` are the same period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Fixed(Millis),
    /// Real months, which differ in length. Only a quota has them.
    Months(u64),
}

impl Period {
    /// Ten years.
    pub const MAX_LENGTH: Millis = 3_720 * DAY;

    pub fn times(self, factor: u64) -> Self {
        match self {
            Self::Fixed(length) => Self::Fixed(length.saturating_mul(factor)),
            Self::Months(months) => Self::Months(months.saturating_mul(factor)),
        }
    }

    /// The longest that it can last.
    pub fn length(self) -> Millis {
        match self {
            Self::Fixed(length) => length,
            Self::Months(months) => months.saturating_mul(31 * DAY),
        }
    }

    /// As a count of the longest unit that divides it.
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

    /// The period of the UTC calendar that holds `moment`.
    pub fn around(self, moment: Millis) -> Range<Millis> {
        match self {
            Self::Fixed(length) => {
                let in_weeks = length.is_multiple_of(7 * DAY);
                let shift = if in_weeks { EPOCH_AFTER_MONDAY } else { 0 };
                let end = moment + length - (moment + shift) % length;
                end.saturating_sub(length)..end
            }
            Self::Months(months) => {
                let month = month_number(moment);
                let first = month - month % months;
                month_start(first)..month_start(first + months)
            }
        }
    }
}

/// Counts from January of year 0, so that quarters and years begin where people expect.
fn month_number(moment: Millis) -> u64 {
    let moment = Timestamp::from_millisecond(moment as i64).unwrap_or(Timestamp::MAX);
    let date = Offset::UTC.to_datetime(moment);
    date.year() as u64 * 12 + date.month() as u64 - 1
}

fn month_start(number: u64) -> Millis {
    Date::new((number / 12) as i16, (number % 12 + 1) as i8, 1)
        .and_then(|date| Offset::UTC.to_timestamp(date.into()))
        .unwrap_or(Timestamp::MAX)
        .as_millisecond()
        .max(0) as Millis
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.in_units() {
            (1, unit) => f.write_str(unit.name()),
            (count, unit) => write!(f, "{count} {}s", unit.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Millis {
        let moment: Timestamp = format!("{text}Z").parse().unwrap();
        moment.as_millisecond() as Millis
    }

    #[test]
    fn periods_follow_the_utc_calendar() {
        let leap_day = at("2028-02-29T13:47:05");
        for (period, start, end) in [
            (Unit::Minute.period().times(15), "2028-02-29T13:45", "2028-02-29T14:00"),
            (Unit::Day.period(), "2028-02-29T00:00", "2028-03-01T00:00"),
            (Unit::Week.period(), "2028-02-28T00:00", "2028-03-06T00:00"),
            (Unit::Month.period(), "2028-02-01T00:00", "2028-03-01T00:00"),
            (Unit::Month.period().times(3), "2028-01-01T00:00", "2028-04-01T00:00"),
            (Unit::Year.period(), "2028-01-01T00:00", "2029-01-01T00:00"),
        ] {
            assert_eq!(period.around(leap_day), at(start)..at(end), "{period}");
            assert_eq!(period.around(at(start)).start, at(start), "{period}");
            assert_eq!(period.around(at(end) - 1).end, at(end), "{period}");
        }
    }
}
