//! The statuses of responses, by which a limit with `count` tells which requests count.

use std::{fmt, ops::RangeInclusive, sync::Arc};

use itertools::Itertools;

use super::Mistake;

/// nginx and Kong report this where the client has left before the response.
const CLIENT_LEFT: u32 = 499;

/// The HTTP status that a request was answered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseStatus(u32);

impl ResponseStatus {
    /// Gives None for a number that says nothing of the app's answer, such as 0.
    pub fn new(number: u32) -> Option<Self> {
        ((100..=999).contains(&number) && number != CLIENT_LEFT).then_some(Self(number))
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::new(text.trim().parse().ok()?)
    }

    /// Says whether the backend has failed, or has said that it is overloaded.
    pub fn is_error(self) -> bool {
        self.0 >= 500 || self.0 == 429
    }
}

/// The statuses that count under one limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Statuses(Arc<[RangeInclusive<u32>]>);

impl Statuses {
    pub(super) fn new(ranges: impl Iterator<Item = RangeInclusive<u32>>) -> Self {
        Self(ranges.sorted_by_key(|range| *range.start()).dedup().collect())
    }

    /// Says whether a request keeps its hit. It does if its status is not known.
    pub fn count(&self, status: Option<ResponseStatus>) -> bool {
        status.is_none_or(|status| self.0.iter().any(|range| range.contains(&status.0)))
    }
}

/// Reads a status like `401`, a class like `5xx` or a range like `500-504`.
pub(super) fn parse_range(text: &str) -> Result<RangeInclusive<u32>, Mistake> {
    let (first, last) = match text.to_ascii_lowercase().strip_suffix("xx") {
        Some(class) => (format!("{class}00"), format!("{class}99")),
        None => {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            (first.to_owned(), last.to_owned())
        }
    };
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 100..), Ok(last @ ..=599)) if first <= last => Ok(first..=last),
        _ => Err(Mistake::new(
            format!("`{text}` is not an HTTP status"),
            "list each apart, from 100 to 599, like `[401, 403]`, `5xx` or `500-504`",
        )),
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.0.iter().map(|range| match range.clone().into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) if first % 100 == 0 && last == first + 99 => format!("{}xx", first / 100),
            (first, last) => format!("{first}-{last}"),
        });
        write!(f, "{}", ranges.format(" or "))
    }
}
