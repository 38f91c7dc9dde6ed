//! Keeps which formats the logs were found to be in, with one line of each as it was understood.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    fields::{ADDRESS, Fields, KEY, METHOD, SECOND_KEY, STATUS, TENANT, TIER},
    line::Line,
    mask,
    spool::Stamp,
    timestamp,
    wrappers::Wrappers,
};

/// A format that was found, and its first line, as reports show them.
#[derive(Clone, Serialize)]
pub struct FormatSummary {
    pub format: &'static str,
    /// What was taken off the lines, from the outside in.
    pub wrappers: Wrappers,
    pub calls: u64,
    pub file: String,
    pub line: u64,
    pub time: Timestamp,
    /// What was read from the line, with anything that could be a key masked.
    pub values: Map<String, Value>,
}

/// The calls of one format within the same wrappers.
struct FormatCount {
    format: &'static str,
    wrappers: Wrappers,
    calls: u64,
    first: Stamp,
    first_values: Vec<String>,
}

/// The formats of the lines that have been read so far.
#[derive(Default)]
pub struct FoundFormats(Vec<FormatCount>);

impl FoundFormats {
    /// Counts a line. Lines must come in the order of their files and numbers.
    pub fn count(&mut self, stamp: Stamp, line: &Line<'_>) {
        match self.find(line.format, &line.wrappers) {
            Some(count) => count.calls += 1,
            None => self.0.push(FormatCount {
                format: line.format,
                wrappers: line.wrappers.clone(),
                calls: 1,
                first: stamp,
                first_values: line.values.to_vec(),
            }),
        }
    }

    pub fn merge(&mut self, other: Self) {
        let place = |count: &FormatCount| (count.first.file(), count.first.line());
        for other in other.0 {
            match self.find(other.format, &other.wrappers) {
                Some(own) if place(own) < place(&other) => own.calls += other.calls,
                Some(own) => *own = FormatCount { calls: own.calls + other.calls, ..other },
                None => self.0.push(other),
            }
        }
    }

    fn find(&mut self, format: &str, wrappers: &Wrappers) -> Option<&mut FormatCount> {
        self.0.iter_mut().find(|count| count.format == format && count.wrappers == *wrappers)
    }

    /// Returns the formats, the one with the most calls first.
    pub fn summaries(&self, fields: &Fields, files: &[String]) -> Vec<FormatSummary> {
        let counts = self.0.iter().sorted_by_key(|count| (Reverse(count.calls), count.first));
        let summaries = counts.map(|count| FormatSummary {
            format: count.format,
            wrappers: count.wrappers.clone(),
            calls: count.calls,
            file: files[count.first.file()].clone(),
            line: count.first.line(),
            time: timestamp(count.first.time()),
            values: shown_values(&count.first_values, fields),
        });
        summaries.collect()
    }
}

/// Returns the values that a call has, by name: its attributes and meters, then its status and cost.
fn shown_values(values: &[String], fields: &Fields) -> Map<String, Value> {
    let keys = [KEY, SECOND_KEY].map(|index| &*values[index]);
    let indexes = (ADDRESS..values.len()).chain(STATUS..ADDRESS);
    let shown = indexes.filter(|&index| !values[index].is_empty()).map(|index| {
        let value = &values[index];
        let text = match index {
            KEY | SECOND_KEY => mask::MASK.to_owned(),
            ADDRESS | TENANT | TIER | METHOD | STATUS => mask::shortened(value),
            _ if fields.amounts().contains(&index) => value.clone(),
            _ => mask::excerpt(value.as_bytes(), keys),
        };
        let name = if index == STATUS { "response_status" } else { &fields.names[index] };
        (name.to_owned(), text.into())
    });
    shown.collect()
}
