//! Parses times as logs and exports spell them.

use jiff::{
    fmt::{rfc2822, strtime::BrokenDownTime, temporal::Pieces},
    tz::TimeZone,
};

use super::{fields::LogOptions, line::Unreadable};
use crate::limit::Millis;

/// Times must lie between 1973 and 2286. Within that range, the size of a number tells its unit.
const SECONDS: std::ops::Range<f64> = 1e8..1e10;

/// A date in one of these formats is followed by one of `CLOCKS`. Dates like 13/02/2027 are
/// read apart from these, since 01/02/2027 could be in January or in February.
const DATES: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%b/%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// A parser that remembers its last result, since neighbouring lines mostly have the same time.
pub struct TimeParser<'a> {
    options: &'a LogOptions,
    last_text: String,
    last_time: Result<Millis, Unreadable>,
}

impl<'a> TimeParser<'a> {
    pub fn new(options: &'a LogOptions) -> Self {
        Self { options, last_text: String::new(), last_time: Err(Unreadable::BadTime) }
    }

    pub fn parse(&mut self, text: &str) -> Result<Millis, Unreadable> {
        if self.last_text != text {
            text.clone_into(&mut self.last_text);
            let text = text.trim_matches(['[', ']']);
            self.last_time = match self.millis(text).and_then(within_range) {
                Some(time) => Ok(time),
                None if self.options.time_format.is_some() => Err(Unreadable::BadTime),
                None => self.day_or_month_first(text),
            };
        }
        self.last_time
    }

    /// Parses a date like 13/02/2027 and its clock, if it can be read in only one way.
    fn day_or_month_first(&self, text: &str) -> Result<Millis, Unreadable> {
        let read = |date| self.date_and_clock(&[date], text).and_then(within_range);
        match ["%d/%m/%Y", "%m/%d/%Y"].map(read) {
            [Some(one), Some(other)] if one != other => Err(Unreadable::UnclearDate),
            [one, other] => one.or(other).ok_or(Unreadable::BadTime),
        }
    }

    /// Tries the user's format if there is one, and otherwise each format that logs use.
    fn millis(&self, text: &str) -> Option<i64> {
        if let Some(format) = &self.options.time_format {
            return self.resolve(&BrokenDownTime::parse(format, text).ok()?);
        }
        if text.as_bytes().get(2) == Some(&b'/') {
            // HAProxy writes the common format's time with no offset.
            let format =
                if text.contains(' ') { "%d/%b/%Y:%H:%M:%S%.f %z" } else { "%d/%b/%Y:%H:%M:%S%.f" };
            if let Ok(common) = BrokenDownTime::parse(format, text) {
                return self.resolve(&common);
            }
        }
        let rfc2822 = || rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
        since_epoch(text)
            .or_else(|| self.iso(text))
            .or_else(|| self.date_and_clock(&DATES, text))
            .or_else(|| Some(rfc2822()?.as_millisecond()))
    }

    fn iso(&self, text: &str) -> Option<i64> {
        let pieces = Pieces::parse(text).ok()?;
        let mut time = BrokenDownTime::from(pieces.date().to_datetime(pieces.time()?));
        time.set_offset(pieces.to_numeric_offset());
        self.resolve(&time)
    }

    /// Parses one of `dates`, one of `CLOCKS` and an optional offset.
    fn date_and_clock(&self, dates: &[&str], text: &str) -> Option<i64> {
        let start = |formats: &[&str], text: &str| {
            formats.iter().find_map(|format| BrokenDownTime::parse_prefix(format, text).ok())
        };
        let (date, length) = start(dates, text)?;
        let rest = text.get(length..)?.trim_start_matches([' ', ':', ',', '@', 'T']);
        let (clock, length) = start(&CLOCKS, rest)?;
        let offset = match rest.get(length..)?.trim().trim_end_matches(" UTC") {
            "" => None,
            "Z" | "UTC" | "GMT" => Some(jiff::tz::Offset::UTC),
            offset => BrokenDownTime::parse("%z", offset.replace(':', "")).ok()?.offset(),
        };
        let mut time =
            BrokenDownTime::from(date.to_date().ok()?.to_datetime(clock.to_time().ok()?));
        time.set_offset(offset);
        self.resolve(&time)
    }

    /// Converts a time to milliseconds. One without an offset is in the zone that the user chose.
    fn resolve(&self, time: &BrokenDownTime) -> Option<i64> {
        let moment = if time.offset().is_some() || time.timestamp().is_some() {
            time.to_timestamp()
        } else {
            let zone = self.options.zone.clone().unwrap_or(TimeZone::UTC);
            zone.to_timestamp(time.to_datetime().ok()?)
        };
        Some(moment.ok()?.as_millisecond())
    }
}

fn within_range(millis: i64) -> Option<Millis> {
    SECONDS.contains(&(millis as f64 / 1e3)).then_some(millis as Millis)
}

/// Parses a Unix time in seconds, milliseconds, microseconds or nanoseconds.
fn since_epoch(text: &str) -> Option<i64> {
    let number: f64 = text.parse().ok().or_else(|| {
        text.starts_with('1').then(|| text.replacen(',', ".", 1).parse().ok()).flatten()
    })?;
    let seconds = [1.0, 1e3, 1e6, 1e9].map(|unit| number / unit);
    let seconds = seconds.into_iter().find(|seconds| SECONDS.contains(seconds))?;
    // A double can fall a hair short of the millisecond that was written.
    Some((seconds * 1e6).round() as i64 / 1000)
}
