//! Times as logs and exports spell them.

use jiff::{
    fmt::{rfc2822, strtime::BrokenDownTime, temporal::Pieces},
    tz::TimeZone,
};

use super::Choices;
use crate::limit::Millis;

/// From 1973 to 2286. Within that, the size of a number tells its unit.
const SECONDS: std::ops::Range<f64> = 1e8..1e10;

/// Each may go on with one of `CLOCKS`. None has slashes before the year, as 01/02/2027 could be
/// in January or in February.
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

/// Remembers its last answer, since neighbouring lines mostly have one time.
pub struct Times<'a> {
    choices: &'a Choices,
    last: (String, Option<Millis>),
}

impl<'a> Times<'a> {
    pub fn new(choices: &'a Choices) -> Self {
        Self { choices, last: (String::new(), None) }
    }

    pub fn parse(&mut self, text: &str) -> Option<Millis> {
        if self.last.0 != text {
            text.clone_into(&mut self.last.0);
            let millis = self.millis(text.trim_matches(['[', ']']));
            self.last.1 =
                millis.filter(|&it| SECONDS.contains(&(it as f64 / 1e3))).map(|it| it as Millis);
        }
        self.last.1
    }

    fn millis(&self, text: &str) -> Option<i64> {
        if let Some(format) = &self.choices.time_format {
            return self.resolve(&BrokenDownTime::parse(format, text).ok()?);
        }
        if text.as_bytes().get(2) == Some(&b'/')
            && let Ok(common) = BrokenDownTime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text)
        {
            return self.resolve(&common);
        }
        since_epoch(text).or_else(|| self.iso(text)).or_else(|| self.spelled(text)).or_else(|| {
            let parser = rfc2822::DateTimeParser::new();
            Some(parser.parse_timestamp(text).ok()?.as_millisecond())
        })
    }

    fn iso(&self, text: &str) -> Option<i64> {
        let pieces = Pieces::parse(text).ok()?;
        let mut time = BrokenDownTime::from(pieces.date().to_datetime(pieces.time()?));
        time.set_offset(pieces.to_numeric_offset());
        self.resolve(&time)
    }

    fn spelled(&self, text: &str) -> Option<i64> {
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

    fn resolve(&self, time: &BrokenDownTime) -> Option<i64> {
        let moment = if time.offset().is_some() || time.timestamp().is_some() {
            time.to_timestamp()
        } else {
            let zone = self.choices.zone.clone().unwrap_or(TimeZone::UTC);
            zone.to_timestamp(time.to_datetime().ok()?)
        };
        Some(moment.ok()?.as_millisecond())
    }
}

/// In seconds, or in thousandths, millionths or billionths of one.
fn since_epoch(text: &str) -> Option<i64> {
    let number: f64 = text.parse().ok().or_else(|| {
        text.starts_with('1').then(|| text.replacen(',', ".", 1).parse().ok()).flatten()
    })?;
    let seconds = [1.0, 1e3, 1e6, 1e9].map(|unit| number / unit);
    let seconds = seconds.into_iter().find(|seconds| SECONDS.contains(seconds))?;
    // A double can fall a hair short of the millisecond that was written.
    Some((seconds * 1e6).round() as i64 / 1000)
}
