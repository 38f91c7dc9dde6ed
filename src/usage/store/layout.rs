//! Says where a row is stored.
//!
//! Each tenant belongs to one of 256 shards, and each shard to one of 8 partitions. A partition has
//! a log of batches and some named records, all in one Cluster slot. One record has the rows of one
//! domain, day and shard.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{limit::Millis, policy::lowercase, storage::Key, usage::Day};

const SHARDS_PER_PARTITION: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantShard(u8);

impl TenantShard {
    pub fn of(tenant: &str) -> Self {
        Self(crc16::State::<crc16::XMODEM>::calculate(tenant.as_bytes()) as u8)
    }

    pub fn partition(self) -> Partition {
        Partition(self.0 / SHARDS_PER_PARTITION)
    }

    /// Gives the bit that stands for the shard among those of its partition.
    fn bit(self) -> u32 {
        1 << (self.0 % SHARDS_PER_PARTITION)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition(u8);

impl Partition {
    pub const COUNT: usize = 8;

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..Self::COUNT as u8).map(Self)
    }

    /// Gives the partition of one tenant, or with None all of them.
    pub fn all_of(tenant: Option<&str>) -> impl Iterator<Item = Self> + use<> {
        let own = tenant.map(|tenant| TenantShard::of(tenant).partition());
        Self::all().filter(move |&partition| own.is_none_or(|own| own == partition))
    }

    pub fn place(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }

    fn shards(self) -> impl Iterator<Item = TenantShard> {
        (0..SHARDS_PER_PARTITION)
            .map(move |place| TenantShard(self.0 * SHARDS_PER_PARTITION + place))
    }
}

/// The rows of one domain, shard and day, which are read and written together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Piece {
    /// The name is in lower case.
    pub domain: CompactString,
    pub(super) shard: TenantShard,
    pub day: Day,
}

impl Piece {
    /// Gives the piece that has a tenant's rows.
    pub fn of(domain: &str, day: Day, tenant: &str) -> Self {
        Self { domain: lowercase(domain).into(), shard: TenantShard::of(tenant), day }
    }

    pub(in crate::usage) fn record_name(&self) -> String {
        format!("{}:{}:{}", Key::new([&*self.domain]).tag(), self.day.0, self.shard.0)
    }
}

/// Lists the records of one partition. Every transaction writes it, so it also shows a conflict.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PartitionIndex {
    pub domains: BTreeMap<CompactString, StoredDays>,
    /// After this time, none of the open calls is needed any more.
    pub open_until: Option<Millis>,
}

/// The days of one domain that a partition has.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredDays {
    /// This is None until a replica whose policy has the domain has done a fold.
    pub kept_days: Option<u16>,
    /// Each day has a bit for each shard that has a record.
    pub days: BTreeMap<Day, u32>,
}

impl PartitionIndex {
    pub fn add(&mut self, Piece { domain, shard, day }: &Piece) {
        let stored = self.domains.entry(domain.clone()).or_default();
        *stored.days.entry(*day).or_default() |= shard.bit();
    }
}

impl StoredDays {
    /// Lists the pieces, oldest first.
    pub fn pieces(&self, domain: &str, partition: Partition) -> impl Iterator<Item = Piece> {
        self.days.iter().flat_map(move |(&day, &bits)| {
            let shards = partition.shards().filter(move |shard| bits & shard.bit() != 0);
            shards.map(move |shard| Piece { domain: domain.into(), shard, day })
        })
    }
}
