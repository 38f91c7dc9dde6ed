//! Reads access logs, and gives back their calls in the order of their times.

mod census;
mod fields;
mod json;
mod line;
mod source;
mod spool;
mod table;
mod text;
mod time;

use std::{borrow::Cow, env, path::PathBuf};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use self::{
    census::Census,
    fields::{ADDRESS, COST},
    source::{Block, Blocks},
    spool::{Records, Spool},
};
pub use self::{
    census::Sample,
    fields::{Choices, Fields},
    line::{Line, Parser, Unreadable},
    spool::Stamp,
};
use crate::{
    decision::{
        Amounts, Ask, Call, Intent,
        offline::{in_parallel, threads},
    },
    limit::Millis,
};

/// Enough to keep every thread busy for far longer than it takes to start one.
const CHUNK_CALLS: usize = 8192;
const CHUNK_BYTES: usize = 8 << 20;
/// A quoted cell of CSV may have line breaks in it.
const MAX_ROW_LINES: usize = 8;

/// One line of any format but CSV, by the usual names: its time, and the names and values that
/// it has. For other names and for CSV there is [`Parser`].
pub fn parse_line(line: &[u8]) -> Result<(Millis, Vec<(String, String)>), Unreadable> {
    let fields = Fields::new(Choices::default());
    let mut parser = Parser::new(&fields, None);
    let Line { time, values, .. } = parser.parse(line)?;
    let named = fields.names.iter().cloned().zip(values.iter().cloned()).skip(COST);
    Ok((time, named.filter(|(_, value)| !value.is_empty()).collect()))
}

pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time as i64).unwrap_or(Timestamp::MAX)
}

#[derive(Clone, Serialize)]
pub struct Summary {
    pub files: Vec<String>,
    pub from: Timestamp,
    pub to: Timestamp,
    pub unreadable: u64,
    pub first_unreadable: Vec<Sample>,
    /// Lines whose cost or meter is not a whole number.
    pub bad_amounts: u64,
}

pub struct Log {
    pub summary: Summary,
    pub calls: u64,
    pub first: Millis,
    pub last: Millis,
    fields: Fields,
    filled: Vec<u64>,
    spool: Spool,
    progress: ProgressBar,
}

/// Some calls in order, and at the same places where each is logged.
pub struct Chunk<'a> {
    pub calls: Vec<(Millis, Call<'a>)>,
    pub stamps: Vec<Stamp>,
}

impl Log {
    /// The path `-` is standard input.
    pub fn read(
        paths: &[PathBuf],
        choices: Choices,
        progress: ProgressBar,
    ) -> anyhow::Result<Self> {
        let (fields, spool) = (Fields::new(choices), Spool::default());
        let sizes = paths.iter().map(|path| path.metadata().ok().filter(|it| it.is_file()));
        let size: Option<u64> = sizes.map(|it| Some(it?.len())).sum();
        let template = match size {
            Some(_) => "reading    {bar:40} {bytes} of {total_bytes}, {eta} left",
            None => "reading    {spinner} {bytes}",
        };
        progress.set_style(ProgressStyle::with_template(template)?);
        progress.set_length(size.unwrap_or(u64::MAX));

        let blocks = Mutex::new(Blocks::new(paths, &fields, &progress));
        let take = || blocks.lock().take();
        let censuses = in_parallel(0..threads(), |_| {
            let mut census = Census::new(&fields, paths.len());
            while let Some(block) = take()? {
                spool.add(parse_block(&block, &fields, &mut census)).with_context(spool_failure)?;
            }
            anyhow::Ok(census)
        });
        drop(blocks);
        progress.finish_and_clear();
        let census =
            (censuses.into_iter()).fold_ok(Census::new(&fields, paths.len()), Census::merge)?;

        let files = paths.iter().map(|path| source::name(path)).collect_vec();
        check(&census, &fields, &files)?;
        let Census { calls, first, last, unreadable, bad_amounts, .. } = census;
        let summary = Summary {
            from: timestamp(first),
            to: timestamp(last),
            unreadable,
            first_unreadable: census.samples(None, &files),
            bad_amounts,
            files,
        };
        Ok(Self { summary, calls, first, last, fields, filled: census.filled, spool, progress })
    }

    /// Whether any call has this attribute.
    pub fn has(&self, attribute: &str) -> bool {
        (ADDRESS..self.fields.first_meter).any(|place| self.has_at(place, attribute))
    }

    pub fn has_meter(&self, meter: &str) -> bool {
        (self.fields.first_meter..self.filled.len()).any(|place| self.has_at(place, meter))
    }

    pub fn has_costs(&self) -> bool {
        self.filled[COST] > 0
    }

    fn has_at(&self, place: usize, name: &str) -> bool {
        self.filled[place] > 0 && self.fields.names[place] == name
    }

    /// Goes through all the calls. `doing` names that on the progress bar.
    pub fn each_chunk(
        &self,
        doing: &'static str,
        mut visit: impl FnMut(&Chunk<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let template = "{msg:10} {bar:40} {human_pos} of {human_len} calls, {eta} left";
        self.progress.reset();
        self.progress.set_style(ProgressStyle::with_template(template)?);
        self.progress.set_message(doing);
        self.progress.set_length(self.calls);
        let mut merge = self.spool.merge();
        while let Some(records) =
            merge.take(CHUNK_CALLS, CHUNK_BYTES).with_context(spool_failure)?
        {
            let calls = records.iter().map(|(at, values)| ((at.time(), self.call(values)), at));
            let (calls, stamps) = calls.unzip();
            let chunk = Chunk { calls, stamps };
            visit(&chunk)?;
            self.progress.inc(chunk.calls.len() as u64);
        }
        self.progress.finish_and_clear();
        Ok(())
    }

    fn call<'a>(&'a self, mut values: impl Iterator<Item = &'a str>) -> Call<'a> {
        let hits = values.next().and_then(|cost| cost.parse().ok()).or(Some(1));
        let (attributes, meters) = self.fields.names.split_at(self.fields.first_meter);
        let attributes =
            attributes[ADDRESS..].iter().map(String::as_str).zip(&mut values).collect();
        let meters = meters.iter().zip(values);
        let meters = meters.filter_map(|(name, it)| Some((Cow::from(name), it.parse().ok()?)));
        let ask = Ask { hits, meters: Amounts(meters.collect()), ..Ask::default() };
        // Whoever decides it has chosen the domain.
        Call::new("", attributes, Intent::Ask(ask))
    }
}

fn spool_failure() -> String {
    let folder = env::temp_dir();
    format!("cannot sort the calls in {}; set TMPDIR to a folder with room", folder.display())
}

fn parse_block(block: &Block, fields: &Fields, census: &mut Census) -> Records {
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
            Err(cause) => census.reject((block.file, number), cause, text, parser.key()),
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

fn check(census: &Census, fields: &Fields, files: &[String]) -> anyhow::Result<()> {
    if let Some((file, cause)) = census.useless_file() {
        let samples = census.samples(Some(file), files);
        let samples =
            samples.iter().map(|it| format!("  line {}: {}: {}", it.line, it.cause, it.text));
        let help = match cause {
            Unreadable::NoTime | Unreadable::NotAccess => {
                "give a log with one call on each line, as text, JSON or CSV with a header, plain \
                 or in gzip, or name the time's field with --time-field"
            }
            Unreadable::List => "put each call on a line of its own, as `jq -c '.[]'` does",
            Unreadable::BadTime => {
                "say how times are written, like --time-format '%d/%m/%Y %H:%M:%S' for the day \
                 first, or name another field with --time-field"
            }
            Unreadable::NoClient => {
                "name the client's field with --tenant-field, --key-field or --address-field"
            }
        };
        bail!("no line of {} can be read\n{}\n  help: {help}", files[file], samples.format("\n"));
    }
    if census.calls == 0 {
        bail!("there is no call in {}", files.join(" or "));
    }
    if let Some((place, field)) = fields.chosen.iter().find(|(place, _)| census.filled[*place] == 0)
    {
        let name = &fields.names[*place];
        bail!(
            "no line has a usable `{field}`, the field named for {name}; check it against the log"
        );
    }
    Ok(())
}
