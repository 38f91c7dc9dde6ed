//! Stores the history, in Redis or in the data folder.
//!
//! Batches and rows come in, and rows go out, piece by piece. `layout` says what lies where.

mod layout;
mod redis;
mod sqlite;

use std::path::Path;

use futures_util::future::try_join_all;
use itertools::Itertools;
use tokio::sync::{Mutex, MutexGuard};

pub use self::layout::{Partition, Piece, TenantShard};
use self::{layout::PartitionIndex, redis::RedisPartition, sqlite::SqlitePartition};
use super::{
    Day, UsageRow,
    day_record::DayRecord,
    outbox::NumberedBatch,
    packing::{in_background, pack, unpack, unpack_one},
};
use crate::{
    limit::Millis,
    storage::{Redis, StoreError},
};

/// Redis keeps a receipt for this long after its outbox has last asked for it.
pub const RECEIPT_LIFETIME: Millis = 60 * 86_400_000;
/// A transaction is given up after other replicas have come first this many times.
pub const MAX_CONFLICTS: usize = 20;
/// The name of the record that holds a [`PartitionIndex`].
const INDEX: &str = "index";

pub fn conflict() -> StoreError {
    StoreError::failed("other replicas keep changing the usage history; try again")
}

/// The history of all domains in one store.
pub struct UsageStore {
    partitions: Vec<Mutex<PartitionStore>>,
}

impl UsageStore {
    pub fn in_folder(folder: &Path) -> anyhow::Result<Self> {
        let partitions = SqlitePartition::open_all(folder)?.map(PartitionStore::Embedded);
        Ok(Self { partitions: partitions.map(Mutex::new).collect() })
    }

    /// Each partition has a connection of its own, which is opened when it is first needed.
    pub fn in_redis(redis: &Redis) -> Self {
        let open = |partition| PartitionStore::Redis(RedisPartition::new(redis, partition).into());
        Self { partitions: Partition::all().map(open).map(Mutex::new).collect() }
    }

    pub(super) async fn partition(&self, partition: Partition) -> MutexGuard<'_, PartitionStore> {
        self.partitions[partition.place()].lock().await
    }

    /// Lists in order the pieces that may have one tenant's rows, or with None all pieces.
    pub async fn pieces(&self, tenant: Option<&str>) -> Result<Vec<Piece>, StoreError> {
        let (mut pieces, mut reads) = (Vec::new(), Vec::new());
        for partition in Partition::all_of(tenant) {
            reads.push(async move { self.partition(partition).await.begin().await });
        }
        for (partition, index) in Partition::all_of(tenant).zip(try_join_all(reads).await?) {
            pieces.extend(index.domains.iter().flat_map(|(name, it)| it.pieces(name, partition)));
        }
        if let Some(shard) = tenant.map(TenantShard::of) {
            pieces.retain(|piece| piece.shard == shard);
        }
        pieces.sort_unstable();
        Ok(pieces)
    }

    /// Reads the rows of each of these pieces. What is still in the log is not among them.
    pub async fn read(&self, pieces: &[Piece]) -> Result<Vec<Vec<UsageRow>>, StoreError> {
        let mut reads = Vec::new();
        for pieces in pieces.chunk_by(|one, other| one.shard.partition() == other.shard.partition())
        {
            let names = pieces.iter().map(Piece::record_name).collect();
            let partition = pieces[0].shard.partition();
            reads.push(async move { self.partition(partition).await.read(names).await });
        }
        let records = try_join_all(reads).await?.concat();
        in_background(move || records.iter().map(|record| unpack(record)).collect()).await
    }

    /// Writes rows that were read from this store or another. Where the store has a row already,
    /// the one that has seen more calls stands, so to write the same rows again changes nothing.
    pub async fn write(
        &self,
        domain: &str,
        day: Day,
        rows: Vec<UsageRow>,
    ) -> Result<(), StoreError> {
        let pieces =
            rows.into_iter().into_group_map_by(|it| Piece::of(domain, day, &it.key.tenant));
        let partitions = pieces.into_iter().into_group_map_by(|(piece, _)| piece.shard.partition());
        for (partition, rows) in partitions {
            self.partition(partition).await.put_back(&rows).await?;
        }
        Ok(())
    }
}

/// What one transaction changes in a partition.
pub struct RecordChanges {
    pub index: PartitionIndex,
    /// These are written in order, each under its name. One with no bytes is removed.
    pub records: Vec<(String, Vec<u8>)>,
    /// This many of the oldest batches are taken off the log.
    pub folded_batches: usize,
}

impl RecordChanges {
    pub fn new(index: PartitionIndex) -> Self {
        Self { index, records: Vec::new(), folded_batches: 0 }
    }

    /// Reads the record of each piece, and has `change` put each of the piece's rows into it.
    pub async fn change_rows(
        &mut self,
        store: &mut PartitionStore,
        rows: Vec<(Piece, Vec<UsageRow>)>,
        change: fn(&mut DayRecord, UsageRow),
    ) -> Result<(), StoreError> {
        if rows.is_empty() {
            return Ok(());
        }
        rows.iter().for_each(|(piece, _)| self.index.add(piece));
        let names = rows.iter().map(|(piece, _)| piece.record_name()).collect_vec();
        let stored = store.read_on(names.clone()).await?;
        let changed = stored.into_iter().zip(rows).map(move |(stored, (_, rows))| {
            let mut record = DayRecord::unpack(&stored)?;
            rows.into_iter().for_each(|row| change(&mut record, row));
            Ok(record.pack())
        });
        let changed: Vec<Vec<u8>> = in_background(move || changed.collect()).await?;
        self.records.extend(names.into_iter().zip(changed));
        Ok(())
    }
}

/// One partition's log and records. A record that is missing is read as no bytes.
pub enum PartitionStore {
    Embedded(SqlitePartition),
    Redis(Box<RedisPartition>),
}

impl PartitionStore {
    /// Gives the number of the last batch that has come from this outbox, or 0.
    pub async fn receipt(&mut self, writer: &str) -> Result<u64, StoreError> {
        match self {
            Self::Embedded(store) => store.receipt(writer).await,
            Self::Redis(store) => store.receipt(writer).await,
        }
    }

    /// Appends the batches that follow the receipt which was just read. If an earlier try gets
    /// through meanwhile, they still count once.
    pub async fn append(
        &mut self,
        writer: &str,
        batches: Vec<NumberedBatch>,
    ) -> Result<(), StoreError> {
        match self {
            Self::Embedded(store) => store.append(writer, batches).await,
            Self::Redis(store) => store.append(writer, &batches).await,
        }
    }

    /// Says whether this replica is the first to ask within this time.
    pub async fn take_turn(&mut self, length: Millis) -> Result<bool, StoreError> {
        match self {
            Self::Embedded(_) => Ok(true),
            Self::Redis(store) => store.take_turn(length).await,
        }
    }

    /// Begins a transaction, which need not be ended, and gives the index.
    pub async fn begin(&mut self) -> Result<PartitionIndex, StoreError> {
        unpack_one(&match self {
            Self::Embedded(store) => store.read(vec![INDEX.into()]).await?.concat(),
            Self::Redis(store) => store.watch(INDEX).await?,
        })
    }

    /// Reads a page of the log as part of a transaction, oldest first.
    pub async fn batches(&mut self, skip: usize, count: usize) -> Result<Vec<Vec<u8>>, StoreError> {
        match self {
            Self::Embedded(store) => store.batches(skip, count).await,
            Self::Redis(store) => store.batches(skip, count).await,
        }
    }

    async fn read(&mut self, names: Vec<String>) -> Result<Vec<Vec<u8>>, StoreError> {
        match self {
            Self::Embedded(store) => store.read(names).await,
            Self::Redis(store) => store.read(&names).await,
        }
    }

    /// Reads records as part of a transaction.
    pub async fn read_on(&mut self, names: Vec<String>) -> Result<Vec<Vec<u8>>, StoreError> {
        match self {
            Self::Embedded(store) => store.read(names).await,
            Self::Redis(store) => store.read_on(&names).await,
        }
    }

    /// Ends a transaction. Returns false, and changes nothing, if another has come first.
    pub async fn commit(&mut self, changes: RecordChanges) -> Result<bool, StoreError> {
        let RecordChanges { index, mut records, folded_batches } = changes;
        records.push((INDEX.into(), pack([index])));
        match self {
            Self::Embedded(store) => store.commit(records, folded_batches).await.map(|()| true),
            Self::Redis(store) => store.commit(&records, folded_batches).await,
        }
    }

    async fn put_back(&mut self, rows: &[(Piece, Vec<UsageRow>)]) -> Result<(), StoreError> {
        for _ in 0..MAX_CONFLICTS {
            let mut changes = RecordChanges::new(self.begin().await?);
            changes.change_rows(self, rows.to_vec(), DayRecord::put_back).await?;
            if self.commit(changes).await? {
                return Ok(());
            }
        }
        Err(conflict())
    }
}
