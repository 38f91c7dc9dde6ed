//! Parses times as logs and exports spell them.

use jiff::{
    fmt::{rfc2822, strtime::BrokenDownTime, temporal::Pieces},
    tz::TimeZone,
};

use super::fields::LogOptions;
use crate::limit::Millis;

/// Times must lie between 1973 and 2286. Within that range, the size of a number tells its unit.
const SECONDS: std::ops::Range<f64> = 1e8..1e10;

/// A date in one of these formats is followed by one of `CLOCKS`. None is all digits and slashes
/// with the year last, since 01/02/2027 could be in January or in February.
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
    last_time: Option<Millis>,
}

impl<'a> TimeParser<'a> {
    pub fn new(options: &'a LogOptions) -> Self {
        Self { options, last_text: String::new(), last_time: None }
    }

    pub fn parse(&mut self, text: &str) -> Option<Millis> {
        if self.last_text != text {
            text.clone_into(&mut self.last_text);
            let millis = self.millis(text.trim_matches(['[', ']']));
            self.last_time = millis
                .filter(|&millis| SECONDS.contains(&(millis as f64 / 1e3)))
                .map(|millis| millis as Millis);
        }
        self.last_time
    }

    /// Tries the user's format if there is one, and otherwise each format that logs use.
    fn millis(&self, text: &str) -> Option<i64> {
        if let Some(format) = &self.options.time_format {
            return self.resolve(&BrokenDownTime::parse(format, text).ok()?);
        }
        if text.as_bytes().get(2) == Some(&b'/')
            && let Ok(common) = BrokenDownTime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text)
        {
            return self.resolve(&common);
        }
        since_epoch(text).or_else(|| self.iso(text)).or_else(|| self.date_and_clock(text)).or_else(
            || {
                let parser = rfc2822::DateTimeParser::new();
                Some(parser.parse_timestamp(text).ok()?.as_millisecond())
            },
        )
    }

    fn iso(&self, text: &str) -> Option<i64> {
        let pieces = Pieces::parse(text).ok()?;
        let mut time = BrokenDownTime::from(pieces.date().to_datetime(pieces.time()?));
        time.set_offset(pieces.to_numeric_offset());
        self.resolve(&time)
    }

    /// Parses one of `DATES`, one of `CLOCKS` and an optional offset.
    fn date_and_clock(&self, text: &str) -> Option<i64> {
        let start = |formats: &[&str], text: &str| {
            formats.iter().find_map(|format| BrokenDownTime::parse_prefix(format, text).ok())
        };
        let (date, length) = start(&DATES, text)?;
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
