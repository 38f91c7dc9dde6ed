//! Reads the W3C extended format of IIS and CloudFront, in which a `#Fields:` line names the
//! columns of the lines below it.

use std::iter;

use smallvec::SmallVec;

use super::fields::{FieldTarget, Fields, LineValues};
use crate::directory::rows::plain;

const FIELDS: &str = "#Fields:";

/// Returns whether the line is a directive, like `#Version: 1.0`.
pub fn is_directive(line: &str) -> bool {
    let name = line.strip_prefix('#').and_then(|rest| rest.split_once(':'));
    name.is_some_and(|(name, _)| name.chars().all(|c| c.is_ascii_alphabetic() || c == '-'))
}

/// Returns the last `#Fields:` line among some whole lines.
pub fn last_fields_directive(bytes: &[u8]) -> Option<String> {
    let mut starts =
        memchr::memchr_iter(b'#', bytes).filter(|&at| bytes[at..].starts_with(FIELDS.as_bytes()));
    // A client can put the same word in a request, but not at the start of a line.
    let is_first_on_line = |&at: &usize| {
        let mut before = bytes[..at].iter().rev().take_while(|&&byte| byte != b'\n');
        before.all(|byte| " \t\u{feff}".as_bytes().contains(byte))
    };
    let line = bytes[starts.rfind(is_first_on_line)?..].split(|&it| it == b'\n').next()?;
    Some(String::from_utf8_lossy(line).into_owned())
}

/// A reader of the lines under one `#Fields:`.
pub struct W3cRows<'a> {
    pub names: Vec<String>,
    /// For each column, where its values go.
    columns: Vec<&'a [FieldTarget]>,
}

impl<'a> W3cRows<'a> {
    /// Returns `None` for any directive but `#Fields:`.
    pub fn new(directive: &str, fields: &'a Fields) -> Option<Self> {
        let names: Vec<_> =
            directive.strip_prefix(FIELDS)?.split_whitespace().map(String::from).collect();
        let columns = names.iter().map(|name| fields.targets(&plain(name)).unwrap_or_default());
        Some(Self { columns: columns.collect(), names })
    }

    /// Puts the line's wanted fields in `values`. Returns false if it does not fit the columns.
    pub fn read(&self, line: &str, values: &mut LineValues) -> bool {
        let has_tabs = line.contains('\t');
        let cells: SmallVec<[&str; 40]> =
            if has_tabs { line.split('\t').collect() } else { cells(line).collect() };
        // A space in a value, or a missing value, would shift the columns after it.
        let fits = has_tabs || cells.len() == self.columns.len();
        if fits {
            self.columns.iter().zip(cells).for_each(|(targets, cell)| values.offer(targets, cell));
        }
        fits
    }
}

/// Splits a line at the spaces that are not within quotes.
fn cells(mut rest: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        let text = Some(rest.trim_ascii_start()).filter(|text| !text.is_empty())?;
        let cell;
        (cell, rest) = match text.strip_prefix('"') {
            Some(text) => text.split_once("\" ").unwrap_or((text.trim_end_matches('"'), "")),
            None => text.split_once(' ').unwrap_or((text, "")),
        };
        Some(cell)
    })
}
