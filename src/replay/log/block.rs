//! A block of lines, as the calls in it.

use super::{Fields, Parser, Stamp, census::Census, fields::COST, source::Block, spool::Records};

/// A quoted cell of CSV may have line breaks in it.
const MAX_ROW_LINES: usize = 8;

pub fn parse(block: &Block, fields: &Fields, census: &mut Census) -> Records {
    let mut parser = Parser::new(fields, block.header.as_deref());
    let (mut records, mut rest, mut number) = (Records::default(), &*block.bytes, block.first_line);
    while !rest.is_empty() {
        let (length, lines) = next_row(rest, &mut parser);
        let text;
        (text, rest) = rest.split_at(length);
        match parser.parse(text) {
            Ok(line) => {
                census.count(block.file, &line);
                records.push(Stamp::new(line.time, block.file, number), &line.values[COST..]);
            }
            // An empty row of a table, or a bracket around a list of JSON.
            Err(_) if text.iter().all(|byte| b" \t\r\n,;|\"[]".contains(byte)) => {}
            Err(cause) => census.reject((block.file, number), cause, text, parser.keys()),
        }
        number += lines;
    }
    records
}

/// Its length in bytes and in lines.
fn next_row(text: &[u8], parser: &mut Parser<'_>) -> (usize, u64) {
    let mut ends = memchr::memchr_iter(b'\n', text).map(|at| at + 1).chain([text.len()]).zip(1..);
    let first = ends.next().unwrap_or((text.len(), 1));
    let is_closed = |end: usize| memchr::memchr_iter(b'"', &text[..end]).count().is_multiple_of(2);
    let Some(rows) = parser.rows.as_mut().filter(|_| !is_closed(first.0)) else { return first };
    let closed = ends.take(MAX_ROW_LINES - 1).find(|&(end, _)| is_closed(end));
    closed.filter(|&(end, _)| rows.is_whole(&text[..end])).unwrap_or(first)
}
