//! Stores one partition of the history in Redis, with all of its keys under one hash tag.
//!
//! After `:usage:`, the key `log` is a list with the newest batch first, `receipt:WRITER` has a
//! number, and `turn` shows that a replica has folded lately. Any other key is a record.
//! [`PartitionStore`](super::PartitionStore) says what each method does.

use itertools::Itertools;
use redis::{Pipeline, Value, pipe};

use super::{Partition, RECEIPT_LIFETIME};
use crate::{
    limit::Millis,
    storage::{CLUSTER_SLOTS, Key, Redis, StoreError, redis::AuxConnection},
    usage::outbox::NumberedBatch,
};

const LOG: &str = "log";

pub struct RedisPartition {
    connection: AuxConnection,
}

impl RedisPartition {
    /// Each partition lies in its own part of the slots, so that they spread over a Cluster.
    pub fn new(redis: &Redis, partition: Partition) -> Self {
        let width = usize::from(CLUSTER_SLOTS) / Partition::COUNT;
        let mut tags = (0_u32..).map(|number| Key::new(["usage", &number.to_string()]));
        let tag = tags.find(|tag| usize::from(tag.slot()) / width == partition.place());
        Self { connection: AuxConnection::new(redis, tag.expect("there are tags for all slots")) }
    }

    fn key(&self, name: &str) -> String {
        self.connection.key(&format!(":usage:{name}"))
    }

    fn receipt_key(&self, writer: &str) -> String {
        self.key(&format!("receipt:{writer}"))
    }

    pub async fn receipt(&mut self, writer: &str) -> Result<u64, StoreError> {
        let (key, mut begin) = (self.receipt_key(writer), pipe());
        begin.pexpire(&key, RECEIPT_LIFETIME as i64).ignore();
        let (receipt,): (Option<u64>,) = self.connection.ask(watch(&mut begin, &key)).await?;
        Ok(receipt.unwrap_or(0))
    }

    pub async fn append(
        &mut self,
        writer: &str,
        batches: &[NumberedBatch],
    ) -> Result<(), StoreError> {
        let last = batches.last().map_or(0, |batch| batch.number);
        let mut append = pipe();
        append.atomic().cmd("LPUSH").arg(self.key(LOG));
        for batch in batches {
            append.arg(&*batch.bytes);
        }
        append.cmd("SET").arg(self.receipt_key(writer)).arg(last).arg("PX").arg(RECEIPT_LIFETIME);
        let done: Option<Vec<Value>> = self.connection.go_on(&append).await?;
        done.map(drop).ok_or_else(|| StoreError::failed("an earlier try has come first"))
    }

    pub async fn take_turn(&mut self, length: Millis) -> Result<bool, StoreError> {
        let mut take = pipe();
        take.cmd("SET").arg(self.key("turn")).arg("").arg("NX").arg("PX").arg(length);
        let (taken,): (Option<String>,) = self.connection.ask(&take).await?;
        Ok(taken.is_some())
    }

    /// Reads a record. The next commit fails if another has written it since.
    pub async fn watch(&mut self, name: &str) -> Result<Vec<u8>, StoreError> {
        let key = self.key(name);
        let (record,): (Option<Vec<u8>>,) = self.connection.ask(watch(&mut pipe(), &key)).await?;
        Ok(record.unwrap_or_default())
    }

    pub async fn batches(&mut self, skip: usize, count: usize) -> Result<Vec<Vec<u8>>, StoreError> {
        let (newest, oldest) = (-((skip + count) as isize), -1 - skip as isize);
        let key = self.key(LOG);
        let (mut batches,): (Vec<Vec<u8>>,) =
            self.connection.go_on(pipe().lrange(key, newest, oldest)).await?;
        batches.reverse();
        Ok(batches)
    }

    fn reading(&self, names: &[String]) -> Pipeline {
        let mut read = pipe();
        read.cmd("MGET").arg(names.iter().map(|name| self.key(name)).collect_vec());
        read
    }

    pub async fn read(&mut self, names: &[String]) -> Result<Vec<Vec<u8>>, StoreError> {
        self.connection.ask(&self.reading(names)).await.map(records)
    }

    pub async fn read_on(&mut self, names: &[String]) -> Result<Vec<Vec<u8>>, StoreError> {
        self.connection.go_on(&self.reading(names)).await.map(records)
    }

    pub async fn commit(
        &mut self,
        records: &[(String, Vec<u8>)],
        folded_batches: usize,
    ) -> Result<bool, StoreError> {
        let mut commit = pipe();
        commit.atomic().ltrim(self.key(LOG), 0, -1 - folded_batches as isize);
        for (name, bytes) in records {
            match bytes.is_empty() {
                true => commit.del(self.key(name)),
                false => commit.set(self.key(name), &bytes[..]),
            };
        }
        let done: Option<Vec<Value>> = self.connection.go_on(&commit).await?;
        Ok(done.is_some())
    }
}

/// Adds the commands that read a key, and make it the only one that the connection watches.
fn watch<'a>(commands: &'a mut Pipeline, key: &str) -> &'a Pipeline {
    commands.cmd("UNWATCH").ignore().cmd("WATCH").arg(key).ignore().get(key)
}

fn records((found,): (Vec<Option<Vec<u8>>>,)) -> Vec<Vec<u8>> {
    found.into_iter().map(Option::unwrap_or_default).collect()
}
