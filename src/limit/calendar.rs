//! Where a quota's periods begin and end.

use std::{fmt, ops::Range};

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Weekday},
    tz::{Offset, TimeZone},
};

use super::{FOREVER, Millis, Period, Unit};

/// The time zone and the first days by which quotas start afresh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calendar {
    pub zone: TimeZone,
    /// The day on which a month's quota starts afresh. A shorter month has its last day instead.
    pub cycle_day: i8,
    pub week_start: Weekday,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { zone: TimeZone::UTC, cycle_day: 1, week_start: Weekday::Monday }
    }
}

impl Calendar {
    /// Gives the start and the end of the period that holds `moment`.
    pub fn around(&self, period: Period, moment: Millis) -> Range<Millis> {
        // Dates end soon after the year 9000.
        let moment = moment.min(FOREVER) as i64;
        let offset = self.zone.to_offset(timestamp(moment));
        let utc_offset = i64::from(offset.seconds()) * 1000;
        let range = match period {
            Period::Fixed(FOREVER) => return 0..FOREVER,
            Period::Fixed(length) => {
                let in_weeks = length.is_multiple_of(Unit::Week.period().length());
                // The epoch fell on a Thursday.
                let days = if in_weeks { Weekday::Thursday.since(self.week_start) } else { 0 };
                let (length, shift) = (length as i64, i64::from(days) * 86_400_000);
                let number = (moment + utc_offset + shift).div_euclid(length);
                let wall_clock_start = |number: i64| number * length - shift;
                // The hour that comes twice when clocks go back is two periods, not a long one.
                if length <= Unit::Hour.period().length() as i64 || self.zone == TimeZone::UTC {
                    wall_clock_start(number) - utc_offset..wall_clock_start(number + 1) - utc_offset
                } else {
                    self.find(moment, number, |number| {
                        Offset::UTC.to_datetime(timestamp(wall_clock_start(number)))
                    })
                }
            }
            Period::Months(months) => {
                // Months are numbered from January of the year 0, so that quarters and years begin
                // where people expect.
                let (date, months) = (offset.to_datetime(timestamp(moment)), months as i64);
                let number = (i64::from(date.year()) * 12 + i64::from(date.month()) - 1) / months;
                let day = if months % 12 == 0 { 1 } else { self.cycle_day };
                self.find(moment, number, |number| day_of_month(number * months, day))
            }
        };
        range.start.max(0) as Millis..range.end as Millis
    }

    /// Writes the moment as this calendar's clocks show it, to the second.
    pub fn show(&self, moment: Millis) -> String {
        let zoned = timestamp(moment as i64).to_zoned_datetime(self.zone.clone());
        zoned.strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    }

    /// Finds the period that holds `moment`, from a guess at its number. The guess can be a little
    /// off, before the cycle day or when the clocks change. `start` gives the wall-clock time at
    /// which a numbered period begins.
    fn find(&self, moment: i64, mut guess: i64, start: impl Fn(i64) -> DateTime) -> Range<i64> {
        let start = |number| {
            self.zone.to_timestamp(start(number)).unwrap_or(Timestamp::MAX).as_millisecond()
        };
        let mut range = start(guess)..start(guess + 1);
        while moment < range.start {
            guess -= 1;
            range = start(guess)..range.start;
        }
        while range.end <= moment {
            guess += 1;
            range = range.end..start(guess + 1);
        }
        range
    }
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// Gives the start of this day, or of the last one, in a month that is numbered from the year 0.
fn day_of_month(month: i64, day: i8) -> DateTime {
    let (year, month) = ((month / 12) as i16, (month % 12 + 1) as i8);
    let date = Date::new(year, month, 1)
        .and_then(|first| Date::new(year, month, day.min(first.days_in_month())));
    date.unwrap_or(Date::MAX).into()
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} time", self.zone.iana_name().unwrap_or("UTC"))?;
        if self.cycle_day > 1 {
            write!(f, ", with months from day {}", self.cycle_day)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(utc: &str) -> Millis {
        format!("{utc}Z").parse::<Timestamp>().unwrap().as_millisecond() as Millis
    }

    fn calendar(zone: &str, cycle_day: i8) -> Calendar {
        Calendar { zone: TimeZone::get(zone).unwrap(), cycle_day, ..Calendar::default() }
    }

    #[test]
    fn periods_follow_the_local_calendar() {
        let [hour, day, week, month, year] =
            [Unit::Hour, Unit::Day, Unit::Week, Unit::Month, Unit::Year].map(Unit::period);
        for (zone, cycle_day, period, start, end) in [
            ("UTC", 1, Unit::Minute.period().times(15), "2028-02-29T13:45", "2028-02-29T14:00"),
            ("UTC", 1, week, "2028-02-28T00:00", "2028-03-06T00:00"),
            ("UTC", 1, month, "2028-02-01T00:00", "2028-03-01T00:00"),
            ("UTC", 1, month.times(3), "2028-01-01T00:00", "2028-04-01T00:00"),
            ("UTC", 15, month, "2027-12-15T00:00", "2028-01-15T00:00"),
            ("UTC", 31, month, "2028-01-31T00:00", "2028-02-29T00:00"),
            ("UTC", 31, month, "2028-02-29T00:00", "2028-03-31T00:00"),
            ("Asia/Tokyo", 15, year, "2027-12-31T15:00", "2028-12-31T15:00"),
            ("Asia/Kolkata", 1, hour, "2027-06-01T10:30", "2027-06-01T11:30"),
            // Days of 23 and 25 hours, and each of the two hours after one o'clock.
            ("America/New_York", 1, day, "2027-03-14T05:00", "2027-03-15T04:00"),
            ("America/New_York", 1, day, "2027-11-07T04:00", "2027-11-08T05:00"),
            ("America/New_York", 1, hour, "2027-11-07T05:00", "2027-11-07T06:00"),
            ("America/New_York", 1, hour, "2027-11-07T06:00", "2027-11-07T07:00"),
            ("Europe/Berlin", 1, week, "2027-03-21T23:00", "2027-03-28T22:00"),
            // A day that has no midnight.
            ("America/Santiago", 1, day, "2027-09-05T04:00", "2027-09-06T03:00"),
        ] {
            for moment in [at(start), at(start).midpoint(at(end)), at(end) - 1] {
                assert_eq!(
                    calendar(zone, cycle_day).around(period, moment),
                    at(start)..at(end),
                    "{zone} {start}"
                );
            }
        }
    }

    #[test]
    fn every_moment_of_a_year_is_in_its_period() {
        let minutes = |count| Unit::Minute.period().times(count);
        for zone in
            ["America/New_York", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll"]
        {
            let calendar = calendar(zone, 31);
            for period in [
                minutes(45),
                minutes(61),
                minutes(90),
                minutes(360),
                Unit::Day.period(),
                Period::Months(1),
            ] {
                for moment in (at("2027-01-01T00:00")..at("2028-01-01T00:00")).step_by(23 * 60_000)
                {
                    assert!(
                        calendar.around(period, moment).contains(&moment),
                        "{zone} {period} {moment}"
                    );
                }
            }
        }
    }
}
