//! What a replica can find out about its Redis, and about the other replicas that use it.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use itertools::Itertools;
use redis::{InfoDict, pipe};

use super::AuxConnection;
use crate::storage::{Key, Redis, StoreError, clock::system_time};

/// A replica that has not renewed its report for this long is taken to have gone.
const REPORT_MILLIS: i64 = 5_000;
const LIST_MILLIS: i64 = 3_600_000;
const MAX_REPLICAS: isize = 1_000;
/// So many hash tags are tried to find one on each primary of a Cluster.
const TAGS_TRIED: usize = 4_096;
const PINGS: usize = 3;

/// One primary, as INFO describes it. Managed services forbid CONFIG.
#[derive(Clone, Debug, Default)]
pub struct NodeFacts {
    pub address: String,
    /// The median of a few round trips.
    pub round_trip: Duration,
    pub eviction_policy: String,
    pub has_memory_limit: bool,
    pub evicted_keys: u64,
    pub has_replica: bool,
    /// This is None where INFO does not tell.
    pub persistence: Option<Persistence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    AppendOnlyFile,
    /// Its last snapshot is this old.
    Snapshot(Duration),
    /// It has run this long, and has neither written nor loaded a snapshot.
    Nothing(Duration),
    /// Its last write to disk failed.
    Failing,
}

impl NodeFacts {
    fn new(address: &str, round_trip: Duration, info: &InfoDict) -> Self {
        let number = |name: &str| info.get::<u64>(name).unwrap_or(0);
        Self {
            address: address.into(),
            round_trip,
            eviction_policy: info.get("maxmemory_policy").unwrap_or_default(),
            has_memory_limit: number("maxmemory") > 0,
            evicted_keys: number("evicted_keys"),
            has_replica: number("connected_slaves") > 0,
            persistence: Persistence::new(info),
        }
    }
}

impl Persistence {
    fn new(info: &InfoDict) -> Option<Self> {
        let has_failed = |name: &str| info.get::<String>(name).is_some_and(|it| it != "ok");
        if info.get::<u8>("aof_enabled")? == 1 {
            let is_failing = has_failed("aof_last_write_status");
            return Some(if is_failing { Self::Failing } else { Self::AppendOnlyFile });
        }
        // Until its first snapshot, Redis gives the time of its start as that of the last one.
        let now = info.get::<u64>("server_time_usec").map_or_else(system_time, |it| it / 1000);
        let age = Duration::from_secs((now / 1000).saturating_sub(info.get("rdb_last_save_time")?));
        let has_snapshot =
            [("rdb_saves", 1), ("rdb_last_load_keys_loaded", 1), ("rdb_last_bgsave_time_sec", 0)]
                .iter()
                .any(|(name, least)| info.get::<i64>(name).is_some_and(|it| it >= *least));
        Some(match (has_failed("rdb_last_bgsave_status"), has_snapshot) {
            (true, _) => Self::Failing,
            (false, true) => Self::Snapshot(age),
            (false, false) => Self::Nothing(age),
        })
    }
}

/// Looks at Redis and the replicas for `weir doctor`. Each replica keeps a report in a key of its
/// own that soon expires, so no clock matters.
pub struct Inspector {
    redis: Redis,
    connection: AuxConnection,
    /// Names this replica in the list of all.
    id: String,
    /// Hash tags that lie on all of the primaries between them.
    tags: Vec<Key>,
    /// A connection to each primary, by the tag that leads to it.
    nodes: Vec<(Key, AuxConnection)>,
}

impl Inspector {
    pub fn new(redis: &Redis) -> Self {
        Self {
            redis: redis.clone(),
            connection: AuxConnection::new(redis, Key::new(["reports"])),
            id: crate::id::random_id(),
            tags: Vec::new(),
            nodes: Vec::new(),
        }
    }

    /// Replaces this replica's report. It must be renewed every second or two.
    pub async fn publish(&mut self, report: &str) -> Result<(), StoreError> {
        let (list, own) = (self.connection.key(""), self.connection.hashed_key([&*self.id]));
        let mut write = pipe();
        write.atomic().del(&own).zadd(&own, report, 0).pexpire(&own, REPORT_MILLIS);
        write.zadd(&list, &self.id, system_time()).zremrangebyrank(&list, 0, -MAX_REPLICAS - 1);
        self.connection.ask(write.pexpire(&list, LIST_MILLIS)).await
    }

    /// Returns the reports of all replicas that are running, this one included.
    pub async fn reports(&mut self) -> Result<Vec<String>, StoreError> {
        let (ids,): (Vec<String>,) =
            self.connection.ask(pipe().zrevrange(self.connection.key(""), 0, -1)).await?;
        let mut read = pipe();
        for id in &ids {
            read.zrevrange(self.connection.hashed_key([&**id]), 0, 0);
        }
        if read.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.connection.ask::<Vec<Vec<String>>>(&read).await?.concat())
    }

    pub async fn primaries(&mut self) -> Result<Vec<NodeFacts>, StoreError> {
        if self.tags.is_empty() {
            self.tags.extend((0..TAGS_TRIED).map(|it| Key::new(["primary", &it.to_string()])));
        }
        let owners = self.tags.iter().map(|tag| Ok((self.redis.owner(tag)?, *tag)));
        let owners: Vec<_> = owners.collect::<Result<_, StoreError>>()?;
        let owners = owners.into_iter().unique_by(|(node, _)| node.clone()).collect_vec();
        if !self.nodes.iter().map(|(tag, _)| tag).eq(owners.iter().map(|(_, tag)| tag)) {
            self.nodes = owners
                .iter()
                .map(|&(_, tag)| (tag, AuxConnection::new(&self.redis, tag)))
                .collect();
        }
        let nodes = self.nodes.iter_mut().zip(&owners);
        try_join_all(nodes.map(|((_, connection), (address, _))| inspect(connection, address)))
            .await
    }
}

async fn inspect(connection: &mut AuxConnection, address: &str) -> Result<NodeFacts, StoreError> {
    let (info,): (InfoDict,) = connection.ask(pipe().cmd("INFO")).await?;
    let mut round_trips = [Duration::ZERO; PINGS];
    for round_trip in &mut round_trips {
        let started = Instant::now();
        connection.ask::<()>(pipe().cmd("PING")).await?;
        *round_trip = started.elapsed();
    }
    round_trips.sort_unstable();
    Ok(NodeFacts::new(address, round_trips[PINGS / 2], &info))
}
