//! Reads access logs, and gives back their calls in the order of their times.
//!
//! Files or standard input come in, and `source` cuts them into blocks of lines. For each line,
//! `reader` takes off the `wrappers` and finds which of the `formats` it is in, and `line` makes a
//! call of its values. `spool` sorts the calls. A [`Log`] goes out, whose calls can be gone through
//! any number of times.

mod amount;
mod block;
mod csv_rows;
mod field_names;
mod fields;
mod format_string;
mod formats;
mod found;
mod json;
mod line;
mod ltsv;
mod mask;
mod pattern;
mod reader;
mod source;
mod spool;
mod stats;
mod text;
mod time;
mod w3c;
mod wrappers;

use std::{borrow::Cow, env, panic, path::PathBuf, sync::LazyLock, thread};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use self::{
    fields::{ADDRESS, COST, STATUS},
    source::BlockReader,
    spool::{Merge, Spool},
    stats::ReadStats,
};
pub use self::{
    fields::{Fields, LogOptions, RESPONSE_STATUS},
    format_string::ChosenFormat,
    found::FormatSummary,
    line::{Line, Parser, Unreadable},
    spool::Stamp,
    stats::UnreadableLine,
};
use crate::{
    decision::{
        Amounts, Ask, Call, Intent,
        offline::{advance, threads},
    },
    limit::Millis,
    policy::ResponseStatus,
};

/// A chunk is small enough to stay in a core's cache while it is planned and decided.
const CHUNK_CALLS: usize = 1024;
const CHUNK_BYTES: usize = 8 << 20;

/// Parses one line whose fields have the usual names, and returns its time and its named values.
/// Other names and CSV need a [`Parser`].
pub fn parse_line(line: &[u8]) -> Result<(Millis, Vec<(String, String)>), Unreadable> {
    static FIELDS: LazyLock<Fields> = LazyLock::new(|| Fields::new(LogOptions::default()));
    let mut parser = Parser::new(&FIELDS, None);
    let Line { time, values, .. } = parser.parse(line)?;
    let named = FIELDS.names.iter().cloned().zip(values.iter().cloned()).skip(COST);
    Ok((time, named.filter(|(_, value)| !value.is_empty()).collect()))
}

/// Converts milliseconds since the Unix epoch to a timestamp.
pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time as i64).unwrap_or(Timestamp::MAX)
}

/// What was read, as reports show it.
#[derive(Clone, Serialize)]
pub struct LogSummary {
    pub files: Vec<String>,
    pub formats: Vec<FormatSummary>,
    pub from: Timestamp,
    pub to: Timestamp,
    pub unreadable: u64,
    pub first_unreadable: Vec<UnreadableLine>,
    /// On this many lines, only the client and the time were understood.
    pub partly_read: u64,
    /// This many lines had a cost or a meter that is not a whole number.
    pub bad_amounts: u64,
}

/// The calls of some access logs, sorted by time.
pub struct Log {
    pub summary: LogSummary,
    pub calls: u64,
    /// The time of the first call.
    pub first: Millis,
    /// The time of the last call.
    pub last: Millis,
    fields: Fields,
    /// For each of the fields' names, how many calls have a value.
    filled: Vec<u64>,
    spool: Spool,
    progress: ProgressBar,
}

/// Some consecutive calls, each with its time. `stamps` says where each of them is logged.
pub struct Chunk<'a> {
    pub calls: Vec<(Millis, Call<'a>)>,
    pub stamps: Vec<Stamp>,
}

/// A guard that keeps other threads from taking the next chunk, so that chunks stay in order.
pub struct OrderGuard<'a, 'm> {
    /// The merge is `None` after an error, which stops the other threads.
    _merge: MutexGuard<'a, Option<Merge<'m>>>,
}

impl Log {
    /// Reads and sorts the logs. The path `-` is standard input.
    pub fn read(
        paths: &[PathBuf],
        options: LogOptions,
        progress: ProgressBar,
    ) -> anyhow::Result<Self> {
        let fields = Fields::new(options);
        let spool = Spool::default();
        let sizes =
            paths.iter().map(|path| path.metadata().ok().filter(|metadata| metadata.is_file()));
        let size: Option<u64> = sizes.map(|metadata| Some(metadata?.len())).sum();
        let template = match size {
            Some(_) => "reading    {bar:40} {bytes} of {total_bytes}, {eta} left",
            None => "reading    {spinner} {bytes}",
        };
        progress.set_style(ProgressStyle::with_template(template)?);
        progress.set_length(size.unwrap_or(u64::MAX));

        let blocks = Mutex::new(BlockReader::new(paths, &fields, &progress));
        let next_block = || blocks.lock().take();
        let stats_by_thread = on_threads(threads(), || {
            let mut stats = ReadStats::new(&fields, paths.len());
            while let Some(block) = next_block()? {
                spool.add(block::parse(&block, &fields, &mut stats)).with_context(spool_failure)?;
            }
            anyhow::Ok(stats)
        });
        drop(blocks);
        progress.finish_and_clear();
        let stats = (stats_by_thread.into_iter())
            .fold_ok(ReadStats::new(&fields, paths.len()), ReadStats::merge)?;

        let files = paths.iter().map(|path| source::name(path)).collect_vec();
        stats.check(&fields, &files)?;
        let ReadStats { calls, first, last, unreadable, bad_amounts, .. } = stats;
        let summary = LogSummary {
            from: timestamp(first),
            to: timestamp(last),
            unreadable,
            first_unreadable: stats.first_unreadable(None, &files),
            partly_read: stats.files.iter().map(|file| file.partial).sum(),
            bad_amounts,
            formats: stats.formats.summaries(&fields, &files),
            files,
        };
        Ok(Self { summary, calls, first, last, fields, filled: stats.filled, spool, progress })
    }

    /// Returns whether any call has this attribute.
    pub fn has(&self, attribute: &str) -> bool {
        (ADDRESS..self.fields.first_meter).any(|index| self.has_at(index, attribute))
    }

    pub fn has_meter(&self, meter: &str) -> bool {
        (self.fields.first_meter..self.filled.len()).any(|index| self.has_at(index, meter))
    }

    pub fn has_costs(&self) -> bool {
        self.filled[COST] > 0
    }

    pub fn calls_without_status(&self) -> u64 {
        self.calls - self.filled[STATUS]
    }

    fn has_at(&self, index: usize, name: &str) -> bool {
        self.filled[index] > 0 && self.fields.names[index] == name
    }

    /// Visits all the calls, one chunk at a time. `label` names the work on the progress bar.
    pub fn each_chunk(
        &self,
        label: &'static str,
        visit: impl FnMut(&Chunk<'_>) -> anyhow::Result<()> + Send,
    ) -> anyhow::Result<()> {
        let visit = Mutex::new(visit);
        self.each_chunk_in_parallel(label, |chunk, guard| (*advance(guard, &visit))(chunk))
    }

    /// Visits all the calls on several threads. The next chunk starts when `visit` drops its guard.
    pub fn each_chunk_in_parallel(
        &self,
        label: &'static str,
        visit: impl Fn(&Chunk<'_>, OrderGuard<'_, '_>) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<()> {
        let template = "{msg:10} {bar:40} {human_pos} of {human_len} calls, {eta} left";
        self.progress.reset();
        self.progress.set_style(ProgressStyle::with_template(template)?);
        self.progress.set_message(label);
        self.progress.set_length(self.calls);
        let merge = Mutex::new(Some(self.spool.merge()));
        let work = || loop {
            let mut locked = merge.lock();
            let taken = locked.as_mut().map(|merge| merge.take(CHUNK_CALLS, CHUNK_BYTES));
            let Some(records) = taken.transpose().with_context(spool_failure)?.flatten() else {
                return anyhow::Ok(());
            };
            let calls =
                records.iter().map(|(stamp, values)| ((stamp.time(), self.call(values)), stamp));
            let (calls, stamps) = calls.unzip();
            let chunk = Chunk { calls, stamps };
            visit(&chunk, OrderGuard { _merge: locked })?;
            self.progress.inc(chunk.calls.len() as u64);
        };
        // There are more threads than cores, since each mostly waits for the one ahead of it.
        let done = on_threads(threads() + 2, || work().inspect_err(|_| *merge.lock() = None));
        self.progress.finish_and_clear();
        done.into_iter().collect()
    }

    /// Makes a call of the values that the spool kept: the status, the cost, the attributes and
    /// then the meters.
    fn call<'a>(&'a self, mut values: impl Iterator<Item = &'a str>) -> Call<'a> {
        let status = values.next().and_then(ResponseStatus::parse);
        let hits = values.next().and_then(|cost| cost.parse().ok()).or(Some(1));
        let (attributes, meters) = self.fields.names.split_at(self.fields.first_meter);
        let attributes =
            attributes[ADDRESS..].iter().map(String::as_str).zip(&mut values).collect();
        let meters = meters.iter().zip(values);
        let meters =
            meters.filter_map(|(name, amount)| Some((Cow::from(name), amount.parse().ok()?)));
        let ask = Ask { hits, meters: Amounts(meters.collect()), status, ..Ask::default() };
        // The domain is left empty, since the code that decides the call has chosen one.
        Call::new("", attributes, Intent::Ask(ask))
    }
}

/// Runs the same work on this many threads, and returns the result of each.
fn on_threads<Done: Send>(count: usize, work: impl Fn() -> Done + Sync) -> Vec<Done> {
    thread::scope(|scope| {
        let threads = (0..count).map(|_| scope.spawn(&work)).collect_vec();
        let done = threads.into_iter().map(|thread| thread.join());
        done.map(|done| done.unwrap_or_else(|panic| panic::resume_unwind(panic))).collect()
    })
}

fn spool_failure() -> String {
    let folder = env::temp_dir();
    format!("cannot sort the calls in {}; set TMPDIR to a folder with room", folder.display())
}
