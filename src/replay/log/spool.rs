//! Sorts calls by time, with a merge sort through a temporary file.
//!
//! So lines may come in any order, the calls from a pipe can be gone through twice, and memory does
//! not grow with the log.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
};

use itertools::Itertools;
use parking_lot::Mutex;
use tempfile::SpooledTempFile;

use crate::limit::Millis;

/// A spool up to this size stays in memory.
const IN_MEMORY_BYTES: usize = 8 << 20;
/// Each run that is being merged has a buffer of this size.
const BUFFER_BYTES: usize = 16 << 10;

/// When a call was made, and in which file and line it is logged. Calls are sorted in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u128);

impl Stamp {
    pub fn new(time: Millis, file: usize, line: u64) -> Self {
        Self(u128::from(time) << 80 | (file as u128) << 48 | u128::from(line))
    }

    pub fn time(self) -> Millis {
        (self.0 >> 80) as Millis
    }

    pub fn file(self) -> usize {
        (self.0 >> 48) as u32 as usize
    }

    pub fn line(self) -> u64 {
        self.0 as u64 & ((1 << 48) - 1)
    }
}

/// Some calls, each stored as its values with line breaks between them.
#[derive(Default)]
pub struct Records {
    text: String,
    /// Each call's stamp, and where its values lie in `text`.
    entries: Vec<(Stamp, Range<usize>)>,
}

impl Records {
    pub fn push(&mut self, stamp: Stamp, values: &[String]) {
        let start = self.text.len();
        for value in values {
            self.text.push_str(value);
            self.text.push('\n');
        }
        self.entries.push((stamp, start..start + self.text[start..].trim_end_matches('\n').len()));
    }

    /// Returns each call's stamp and values. Empty values at the end are left out.
    pub fn iter(&self) -> impl Iterator<Item = (Stamp, impl Iterator<Item = &str>)> {
        let values = |range: &Range<usize>| self.text[range.clone()].split(['\n']);
        self.entries.iter().map(move |(stamp, range)| (*stamp, values(range)))
    }
}

/// Sorted runs of calls in one file. Each call is its stamp, the length of its text, and the text.
pub struct Spool {
    file: Mutex<SpooledTempFile>,
    /// Each run's first stamp, and where the run lies in the file.
    runs: Mutex<Vec<(Stamp, Range<u64>)>>,
}

impl Default for Spool {
    fn default() -> Self {
        Self { file: SpooledTempFile::new(IN_MEMORY_BYTES).into(), runs: Mutex::default() }
    }
}

impl Spool {
    /// Sorts the calls, and appends them as a run.
    pub fn add(&self, Records { text, mut entries }: Records) -> io::Result<()> {
        entries.sort_by_key(|(stamp, _)| *stamp);
        let Some(&(first, _)) = entries.first() else { return Ok(()) };
        let mut bytes = Vec::with_capacity(text.len() + 20 * entries.len());
        for (stamp, range) in entries {
            bytes.extend(stamp.0.to_le_bytes());
            bytes.extend((range.len() as u32).to_le_bytes());
            bytes.extend(text[range].as_bytes());
        }
        let mut file = self.file.lock();
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(&bytes)?;
        self.runs.lock().push((first, start..start + bytes.len() as u64));
        Ok(())
    }

    /// Starts a pass through all the calls in order.
    pub fn merge(&self) -> Merge<'_> {
        let (heads, readers) = (self.runs.lock().iter().enumerate())
            .map(|(number, (first, range))| {
                let run = SortedRun { file: &self.file, rest: range.clone() };
                (Reverse((*first, number)), RunReader::Waiting(run))
            })
            .multiunzip();
        Merge { heads, readers }
    }
}

/// The part of one run that has not been read yet.
#[derive(Clone)]
struct SortedRun<'a> {
    file: &'a Mutex<SpooledTempFile>,
    rest: Range<u64>,
}

impl Read for SortedRun<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.rest.start))?;
        let count = Read::take(&mut *file, self.rest.end - self.rest.start).read(buffer)?;
        self.rest.start += count as u64;
        Ok(count)
    }
}

/// The state of a run in a merge. It has a buffer only from its first call to its last.
enum RunReader<'a> {
    Waiting(SortedRun<'a>),
    /// The reader stands just past the stamp of the run's next call.
    Open(BufReader<SortedRun<'a>>),
    Done,
}

/// A pass through the calls of all runs, in order.
pub struct Merge<'a> {
    /// The stamp of each run's next call, with the run's index in `readers`.
    heads: BinaryHeap<Reverse<(Stamp, usize)>>,
    readers: Vec<RunReader<'a>>,
}

impl Merge<'_> {
    /// Returns the next calls, up to this many or just over this many bytes, or `None` at the end.
    pub fn take(&mut self, calls: usize, bytes: usize) -> io::Result<Option<Records>> {
        let mut text = Vec::new();
        let mut entries = Vec::with_capacity(calls);
        while entries.len() < calls
            && text.len() < bytes
            && let Some(mut head) = self.heads.peek_mut()
        {
            let Reverse((stamp, number)) = *head;
            let reader = &mut self.readers[number];
            if let RunReader::Waiting(run) = reader {
                let mut open = BufReader::with_capacity(BUFFER_BYTES, run.clone());
                // The first stamp is skipped, since the heap already has it.
                read::<16>(&mut open)?;
                *reader = RunReader::Open(open);
            }
            let RunReader::Open(open) = reader else {
                unreachable!("a run that is done has no head")
            };
            let start = text.len();
            text.resize(start + u32::from_le_bytes(read(open)?) as usize, 0);
            open.read_exact(&mut text[start..])?;
            entries.push((stamp, start..text.len()));
            if open.fill_buf()?.is_empty() {
                *reader = RunReader::Done;
                PeekMut::pop(head);
            } else {
                head.0.0 = Stamp(u128::from_le_bytes(read(open)?));
            }
        }
        let text = String::from_utf8(text).map_err(io::Error::other)?;
        Ok((!entries.is_empty()).then_some(Records { text, entries }))
    }
}

fn read<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}
