//! Writes and reads the stream of one region's charges for one peer, in the first region's Redis.
//!
//! Stored format 1. `:to:PEER` is the stream. Each entry has one field, `1`, whose value is a list of
//! [`DetailedGroup`]s in the postcard encoding. The names of the other keys begin with the stream's.
//! `:bytes` counts what was appended since the peer last kept up, `:by:WRITER` has the number of a
//! replica's last batch, and `:start` has a [`StreamStart`] and the writing region's name. `:named`
//! exists while some replica names the peer.

use redis::{Value, pipe};

use crate::{
    counters::{
        StreamPosition,
        debts::{DebtGroup, DetailedGroup},
    },
    limit::Millis,
    storage::{Peer, Redis, Regions, StoreError, redis::AuxConnection},
};

const FORMAT: &str = "1";
/// A stream is removed this long after its region has stopped naming the peer.
const LIFETIME: Millis = 31 * 86_400_000;
/// If no replica has named the peer for this long, the stream may lack some charges.
const NAMED_LIFETIME: Millis = 30_000;
/// A batch whose reply was lost can be sent again for this long.
const RECEIPT_LIFETIME: Millis = 86_400_000;
/// A read waits this long for an entry, so that an idle peer is still heard.
const READ_WAIT: Millis = 200;

/// The entries of a stream as Redis gives them, each with its ID and its one field.
type RawEntries = Vec<(String, (String, Vec<u8>))>;

/// Says whether a stream tells its peer of all that its region has ever counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamStart {
    /// The region had no counters when it began to write the stream.
    Empty,
    /// The stream lacks some charges, so the peer must copy the region's counters.
    Late,
    /// The peer has had all that came before the stream. If it loses that, it must copy it.
    Joined,
}

impl StreamStart {
    fn stored(self, region: &str) -> String {
        let word = match self {
            Self::Empty => "empty",
            Self::Late => "late",
            Self::Joined => "joined",
        };
        format!("{word} {region}")
    }
}

/// How a stream stood when its writer came to renew it.
pub struct Renewal {
    pub was_started: bool,
    /// Some replica had lately named the peer.
    pub was_named: bool,
}

pub struct StreamEntry {
    pub id: StreamPosition,
    pub groups: Vec<DebtGroup>,
}

/// The entries of one read, and their size.
pub struct Page {
    pub entries: Vec<StreamEntry>,
    pub bytes: usize,
}

/// Entries that are appended together and once, however often they are sent.
pub struct NumberedEntries {
    pub number: u64,
    pub entries: Vec<Vec<u8>>,
}

pub fn encode(groups: Vec<DetailedGroup>) -> Vec<u8> {
    postcard::to_stdvec(&groups).expect("debts can be encoded")
}

fn decode((id, (format, bytes)): &(String, (String, Vec<u8>))) -> Option<StreamEntry> {
    let groups: Vec<DetailedGroup> =
        postcard::from_bytes(bytes).ok().filter(|_| format == FORMAT)?;
    Some(StreamEntry { id: parse_id(id)?, groups: groups.into_iter().map(Into::into).collect() })
}

fn parse_id(id: &str) -> Option<StreamPosition> {
    let (time, number) = id.split_once('-')?;
    time.parse().ok().zip(number.parse().ok())
}

/// One connection to a stream, from either of its ends.
pub struct Stream {
    connection: AuxConnection,
    key: String,
    from: String,
    to: String,
    /// A read has shown that the expected region writes the stream.
    is_checked: bool,
}

impl Stream {
    /// Opens the stream that this region writes for a peer.
    pub fn to_peer(own: &Redis, peer: &Peer) -> Self {
        Self::new(own, own.region().unwrap_or_default(), &peer.name)
    }

    /// Opens the stream that a peer writes for this region.
    pub fn from_peer(own: &Redis, peer: &Peer) -> Self {
        Self::new(&peer.redis, &peer.name, own.region().unwrap_or_default())
    }

    fn new(redis: &Redis, from: &str, to: &str) -> Self {
        let connection = Regions::connection(redis);
        let key = connection.key(&format!(":to:{to}"));
        Self { connection, key, from: from.into(), to: to.into(), is_checked: false }
    }

    fn key(&self, ending: &str) -> String {
        format!("{}:{ending}", self.key)
    }

    /// Keeps the stream from expiring, and notes that this replica names the peer.
    pub async fn renew(&mut self) -> Result<Renewal, StoreError> {
        let mut renew = pipe();
        for key in [self.key.clone(), self.key("bytes"), self.key("start")] {
            renew.pexpire(key, LIFETIME as i64).ignore();
        }
        renew.get(self.key("start")).get(self.key("named"));
        renew.cmd("SET").arg(self.key("named")).arg(1).arg("PX").arg(NAMED_LIFETIME).ignore();
        let (start, named): (Option<String>, Option<String>) = self.connection.ask(&renew).await?;
        Ok(Renewal { was_started: self.parse_start(start).is_ok(), was_named: named.is_some() })
    }

    /// Says how the stream has started. With `replaces`, that also holds if it has been said before.
    pub async fn set_start(
        &mut self,
        start: StreamStart,
        replaces: bool,
    ) -> Result<(), StoreError> {
        let mut set = pipe();
        set.cmd("SET").arg(self.key("start")).arg(start.stored(&self.from)).arg("PX").arg(LIFETIME);
        self.connection.ask(set.arg((!replaces).then_some("NX"))).await
    }

    /// Reads how the stream has started. This fails unless the expected region writes it.
    pub async fn start(&mut self) -> Result<StreamStart, StoreError> {
        let key = self.key("start");
        let (stored,): (Option<String>,) = self.connection.ask(pipe().get(key)).await?;
        self.parse_start(stored)
    }

    fn parse_start(&self, stored: Option<String>) -> Result<StreamStart, StoreError> {
        let Self { from, to, .. } = self;
        let Some(stored) = stored else {
            let cause = format!("no replica on its Redis has `--peer {to}=…`");
            return Err(StoreError::unavailable(cause));
        };
        let starts = [StreamStart::Empty, StreamStart::Late, StreamStart::Joined];
        starts.into_iter().find(|start| start.stored(from) == stored).ok_or_else(|| {
            let writer = stored.split(' ').next_back().unwrap_or_default();
            StoreError::unavailable(format_args!("its URL leads to the Redis of region {writer}"))
        })
    }

    /// Gives the time of the oldest entry, and what has been appended since the peer last kept up.
    pub async fn backlog(&mut self) -> Result<(Option<Millis>, u64), StoreError> {
        let mut read = pipe();
        read.cmd("XRANGE").arg(&self.key).arg(&["-", "+", "COUNT", "1"]).get(self.key("bytes"));
        let (oldest, bytes): (RawEntries, Option<u64>) = self.connection.ask(&read).await?;
        let oldest = oldest.first().and_then(|(id, _)| parse_id(id));
        Ok((oldest.map(|(time, _)| time), bytes.unwrap_or(0)))
    }

    /// Appends a writer's batch, unless an earlier try has. With `counts_afresh`, the count of bytes
    /// starts again from this batch.
    pub async fn append(
        &mut self,
        writer: &str,
        batch: &NumberedEntries,
        counts_afresh: bool,
    ) -> Result<(), StoreError> {
        let (receipt, bytes_key) = (self.key(&format!("by:{writer}")), self.key("bytes"));
        let mut begin = pipe();
        begin.cmd("WATCH").arg(&receipt).ignore().get(&receipt);
        let (last,): (Option<u64>,) = self.connection.ask(&begin).await?;
        if last >= Some(batch.number) {
            return self.connection.go_on(pipe().cmd("UNWATCH")).await;
        }
        let mut append = pipe();
        append.atomic().cmd("SET").arg(&receipt).arg(batch.number).arg("PX").arg(RECEIPT_LIFETIME);
        for entry in &batch.entries {
            append.cmd("XADD").arg(&self.key).arg("*").arg(FORMAT).arg(&entry[..]);
        }
        let bytes: usize = batch.entries.iter().map(Vec::len).sum();
        match counts_afresh {
            true => append.cmd("SET").arg(bytes_key).arg(bytes).arg("PX").arg(LIFETIME),
            false => append.cmd("INCRBY").arg(bytes_key).arg(bytes),
        };
        let done: Option<Vec<Value>> = self.connection.go_on(&append).await?;
        done.map(drop).ok_or_else(|| StoreError::failed("an earlier try has come first"))
    }

    /// Removes the entries up to `cursor`, and reads up to `count` of those after it. The first
    /// read checks who writes the stream, and neither removes nor waits, so that a replica which
    /// takes over hears the peer in one trip.
    pub async fn read(&mut self, cursor: StreamPosition, count: usize) -> Result<Page, StoreError> {
        let ((time, number), mut read) = (cursor, pipe());
        let first_kept = format!("{time}-{}", number + 1);
        match self.is_checked {
            true => read.cmd("XTRIM").arg(&self.key).arg("MINID").arg(first_kept),
            false => read.get(self.key("start")),
        };
        read.cmd("XREAD").arg("COUNT").arg(count);
        read.arg(self.is_checked.then_some(("BLOCK", READ_WAIT)));
        read.arg("STREAMS").arg(&self.key).arg(format!("{time}-{number}"));
        let (first_reply, streams): (_, Option<Vec<(String, RawEntries)>>) =
            self.connection.ask(&read).await?;
        if !self.is_checked {
            self.parse_start(first_reply)?;
            self.is_checked = true;
        }
        let raw = streams.and_then(|mut streams| streams.pop()).unwrap_or_default().1;
        let entries = raw.iter().map(decode).collect::<Option<_>>().ok_or_else(|| {
            StoreError::failed("its charges are in a format that this version does not know")
        })?;
        Ok(Page { entries, bytes: raw.iter().map(|(_, (_, bytes))| bytes.len()).sum() })
    }
}
