//! Parses a block of lines into the calls in it.

use std::mem;

use super::{
    fields::{Fields, STATUS},
    line::{Parser, Unreadable},
    source::LineBlock,
    spool::{Records, Stamp},
    stats::ReadStats,
};

/// A row of CSV may span this many lines, since a quoted cell may have line breaks in it.
const MAX_ROW_LINES: usize = 8;
/// Errors list the fields of one of this many lines at the start of a file.
const LISTED_LINES: u64 = 10;

/// Returns the block's calls, and counts its lines in `stats`.
pub fn parse(block: &LineBlock, fields: &Fields, stats: &mut ReadStats) -> Records {
    let mut parser = Parser::new(fields, block.header.as_deref());
    block.w3c_fields.iter().for_each(|directive| parser.reader.follow(directive));
    let mut records = Records::default();
    let mut rest = &*block.bytes;
    let mut number = block.first_line;
    while !rest.is_empty() {
        let (length, lines) = next_row(rest, &mut parser);
        let text;
        (text, rest) = rest.split_at(length);
        match parser.parse(text) {
            Ok(line) => {
                let stamp = Stamp::new(line.time, block.file, number);
                stats.count(stamp, &line);
                records.push(stamp, &line.values[STATUS..]);
            }
            Err(Unreadable::Directive) => {}
            // An empty row of CSV, or a bracket around a list of JSON, is not a damaged call.
            Err(_) if text.iter().all(|byte| b" \t\r\n,;|\"[]".contains(byte)) => {}
            Err(cause) => stats.reject(block.file, number, cause, text, parser.keys()),
        }
        if block.is_first && number < block.first_line + LISTED_LINES {
            let names = &mut stats.files[block.file].field_names;
            *names = mem::take(names).better(parser.reader.field_names(text, parser.keys()));
        }
        number += lines;
    }
    records
}

/// Returns the length of the next row, in bytes and in lines.
fn next_row(text: &[u8], parser: &mut Parser<'_>) -> (usize, u64) {
    let mut ends = memchr::memchr_iter(b'\n', text).map(|at| at + 1).chain([text.len()]).zip(1..);
    let first = ends.next().unwrap_or((text.len(), 1));
    let is_closed = |end: usize| memchr::memchr_iter(b'"', &text[..end]).count().is_multiple_of(2);
    let Some(rows) = parser.reader.csv.as_mut().filter(|_| !is_closed(first.0)) else {
        return first;
    };
    let closed = ends.take(MAX_ROW_LINES - 1).find(|&(end, _)| is_closed(end));
    closed.filter(|&(end, _)| rows.is_whole(&text[..end])).unwrap_or(first)
}
