//! A merge sort of calls by time, through a temporary file. So lines may come in any order, a
//! pipe can be gone through twice, and memory does not grow with the log.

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

/// Up to this size, no file is made.
const IN_MEMORY_BYTES: usize = 8 << 20;
/// For each run whose times overlap the one being read.
const BUFFER_BYTES: usize = 16 << 10;

/// When a call was made and where it is logged, which orders calls of one moment.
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

/// Some calls, each as its values with line breaks between them.
#[derive(Default)]
pub struct Records {
    text: String,
    places: Vec<(Stamp, Range<usize>)>,
}

impl Records {
    pub fn push(&mut self, stamp: Stamp, values: &[String]) {
        let start = self.text.len();
        for value in values {
            self.text.push_str(value);
            self.text.push('\n');
        }
        self.places.push((stamp, start..start + self.text[start..].trim_end_matches('\n').len()));
    }

    /// Values that are empty at the end are left out.
    pub fn iter(&self) -> impl Iterator<Item = (Stamp, impl Iterator<Item = &str>)> {
        let values = |place: &Range<usize>| self.text[place.clone()].split(['\n']);
        self.places.iter().map(move |(stamp, place)| (*stamp, values(place)))
    }
}

pub struct Spool {
    file: Mutex<SpooledTempFile>,
    /// Each is in order: its first stamp, and its place in the file.
    runs: Mutex<Vec<(Stamp, Range<u64>)>>,
}

impl Default for Spool {
    fn default() -> Self {
        Self { file: SpooledTempFile::new(IN_MEMORY_BYTES).into(), runs: Mutex::default() }
    }
}

impl Spool {
    pub fn add(&self, Records { text, mut places }: Records) -> io::Result<()> {
        places.sort_by_key(|(stamp, _)| *stamp);
        let Some(&(first, _)) = places.first() else { return Ok(()) };
        let mut bytes = Vec::with_capacity(text.len() + 20 * places.len());
        for (stamp, place) in places {
            bytes.extend(stamp.0.to_le_bytes());
            bytes.extend((place.len() as u32).to_le_bytes());
            bytes.extend(text[place].as_bytes());
        }
        let mut file = self.file.lock();
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(&bytes)?;
        self.runs.lock().push((first, start..start + bytes.len() as u64));
        Ok(())
    }

    pub fn merge(&self) -> Merge<'_> {
        let (heads, readers) = (self.runs.lock().iter().enumerate())
            .map(|(number, (first, place))| {
                let run = Run { file: &self.file, rest: place.clone() };
                (Reverse((*first, number)), Reader::Waiting(run))
            })
            .multiunzip();
        Merge { heads, readers }
    }
}

#[derive(Clone)]
struct Run<'a> {
    file: &'a Mutex<SpooledTempFile>,
    rest: Range<u64>,
}

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.rest.start))?;
        let count = Read::take(&mut *file, self.rest.end - self.rest.start).read(buffer)?;
        self.rest.start += count as u64;
        Ok(count)
    }
}

/// A run has a buffer only from its first call to its last.
enum Reader<'a> {
    Waiting(Run<'a>),
    /// Just past the stamp of its next call.
    Open(BufReader<Run<'a>>),
    Done,
}

pub struct Merge<'a> {
    heads: BinaryHeap<Reverse<(Stamp, usize)>>,
    readers: Vec<Reader<'a>>,
}

impl Merge<'_> {
    /// The next calls in order: at most so many, or just over so many bytes. None at the end.
    pub fn take(&mut self, calls: usize, bytes: usize) -> io::Result<Option<Records>> {
        let (mut text, mut places) = (Vec::new(), Vec::with_capacity(calls));
        while places.len() < calls
            && text.len() < bytes
            && let Some(mut head) = self.heads.peek_mut()
        {
            let Reverse((stamp, number)) = *head;
            let reader = &mut self.readers[number];
            if let Reader::Waiting(run) = reader {
                let mut open = BufReader::with_capacity(BUFFER_BYTES, run.clone());
                read::<16>(&mut open)?;
                *reader = Reader::Open(open);
            }
            let Reader::Open(open) = reader else { unreachable!("a run that is done has no head") };
            let start = text.len();
            text.resize(start + u32::from_le_bytes(read(open)?) as usize, 0);
            open.read_exact(&mut text[start..])?;
            places.push((stamp, start..text.len()));
            if open.fill_buf()?.is_empty() {
                *reader = Reader::Done;
                PeekMut::pop(head);
            } else {
                head.0.0 = Stamp(u128::from_le_bytes(read(open)?));
            }
        }
        let text = String::from_utf8(text).map_err(io::Error::other)?;
        Ok((!places.is_empty()).then_some(Records { text, places }))
    }
}

fn read<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}
