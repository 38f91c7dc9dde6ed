//! Reads access logs, and gives back their calls in the order of their times.

mod block;
mod census;
mod fields;
mod json;
mod line;
mod source;
mod spool;
mod table;
mod text;
mod time;

use std::{borrow::Cow, env, panic, path::PathBuf, thread};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use self::{
    census::Census,
    fields::{ADDRESS, COST},
    source::Blocks,
    spool::{Merge, Spool},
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
        offline::{advance, threads},
    },
    limit::Millis,
};

/// Few enough to stay in a core's cache from their plans to their decisions.
const CHUNK_CALLS: usize = 1024;
const CHUNK_BYTES: usize = 8 << 20;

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

pub struct Turn<'a, 'm> {
    /// None after an error, which stops the other threads.
    _merge: MutexGuard<'a, Option<Merge<'m>>>,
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
        let censuses = on_threads(threads(), || {
            let mut census = Census::new(&fields, paths.len());
            while let Some(block) = take()? {
                spool
                    .add(block::parse(&block, &fields, &mut census))
                    .with_context(spool_failure)?;
            }
            anyhow::Ok(census)
        });
        drop(blocks);
        progress.finish_and_clear();
        let census =
            (censuses.into_iter()).fold_ok(Census::new(&fields, paths.len()), Census::merge)?;

        let files = paths.iter().map(|path| source::name(path)).collect_vec();
        census.check(&fields, &files)?;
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
        visit: impl FnMut(&Chunk<'_>) -> anyhow::Result<()> + Send,
    ) -> anyhow::Result<()> {
        let visit = Mutex::new(visit);
        self.in_turns(doing, |chunk, turn| (*advance(turn, &visit))(chunk))
    }

    /// The same on several threads. The next chunk starts when this one gives up its turn.
    pub fn in_turns(
        &self,
        doing: &'static str,
        visit: impl Fn(&Chunk<'_>, Turn<'_, '_>) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<()> {
        let template = "{msg:10} {bar:40} {human_pos} of {human_len} calls, {eta} left";
        self.progress.reset();
        self.progress.set_style(ProgressStyle::with_template(template)?);
        self.progress.set_message(doing);
        self.progress.set_length(self.calls);
        let merge = Mutex::new(Some(self.spool.merge()));
        let work = || loop {
            let mut turn = merge.lock();
            let taken = turn.as_mut().map(|merge| merge.take(CHUNK_CALLS, CHUNK_BYTES));
            let Some(records) = taken.transpose().with_context(spool_failure)?.flatten() else {
                return anyhow::Ok(());
            };
            let calls = records.iter().map(|(at, values)| ((at.time(), self.call(values)), at));
            let (calls, stamps) = calls.unzip();
            let chunk = Chunk { calls, stamps };
            visit(&chunk, Turn { _merge: turn })?;
            self.progress.inc(chunk.calls.len() as u64);
        };
        // With some to spare, since a thread mostly waits for the one ahead of it.
        let done = on_threads(threads() + 2, || work().inspect_err(|_| *merge.lock() = None));
        self.progress.finish_and_clear();
        done.into_iter().collect()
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
