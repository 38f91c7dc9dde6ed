//! Stores the directory in Redis, with all of its keys under one hash tag.
//!
//! `:records` is a hash of all records. `:head` names the last commit, and a new commit succeeds
//! only if its replica has seen that head. `:log` is a stream of the latest commits under their
//! names. Each begins with the name of the one before it, so that a gap or another history shows.

use redis::{InfoDict, Pipeline, Value, pipe};

use super::types::{
    Commit, INDEXED_AUDIT_ENTRIES, MAX_AUDIT_ENTRIES, RECORDS_PER_PAGE, RecordWrite, StoreUpdates,
    StoredAuditEntry,
};
use crate::storage::{Key, Redis, StoreError, redis::AuxConnection, system_time};

/// The log keeps commits for this long. A replica that is further behind reads all records.
const LOG_MILLIS: u64 = 60_000;
const COMMITS_PER_READ: usize = 8;
const REPLICA_WAIT_MILLIS: u64 = 2_000;
const SUBJECT_AUDIT_SECONDS: i64 = 400 * 86_400;
/// This stands for the head of a store that has no commit.
const NO_HEAD: &str = "0-0";

/// One replica's connection to the directory in Redis, and how far it has read.
pub struct RedisStore {
    pub(super) connection: AuxConnection,
    /// This names the last commit that was read. A name is milliseconds, a dash and a random
    /// number, which also makes it an ID in a stream.
    pub head: String,
    has_records: bool,
}

impl RedisStore {
    pub fn new(redis: &Redis) -> Self {
        let connection = AuxConnection::new(redis, Key::new(["directory"]));
        Self { connection, head: NO_HEAD.into(), has_records: false }
    }

    /// Reads the head, and whether there are records.
    async fn state(&mut self) -> Result<(String, bool), StoreError> {
        let [head, records] = [":head", ":records"].map(|name| self.connection.key(name));
        let (head, has_records): (Option<String>, bool) =
            self.connection.ask(pipe().get(head).exists(records)).await?;
        Ok((head.unwrap_or_else(|| NO_HEAD.into()), has_records))
    }

    pub async fn poll(&mut self) -> Result<StoreUpdates, StoreError> {
        let (head, has_records) = self.state().await?;
        let had_records = std::mem::replace(&mut self.has_records, has_records);
        if had_records && !has_records {
            return Ok(StoreUpdates::Unknown);
        }
        if head == self.head {
            return Ok(StoreUpdates::Nothing);
        }
        let mut read = pipe();
        read.cmd("XRANGE").arg(self.connection.key(":log")).arg(format!("({}", self.head)).arg("+");
        read.arg("COUNT").arg(COMMITS_PER_READ);
        let (commits,): (Vec<(String, Vec<RecordWrite>)>,) = self.connection.ask(&read).await?;

        let mut writes = Vec::new();
        for (name, fields) in commits {
            let mut fields = fields.into_iter();
            if fields.next().is_none_or(|(before, _)| before != self.head) {
                return Ok(StoreUpdates::Unknown);
            }
            writes.extend(fields);
            self.head = name;
        }
        Ok(if writes.is_empty() { StoreUpdates::Unknown } else { StoreUpdates::Writes(writes) })
    }

    pub async fn scan(
        &mut self,
        cursor: u64,
    ) -> Result<(Vec<RecordWrite>, Option<u64>), StoreError> {
        if cursor == 0 {
            (self.head, self.has_records) = self.state().await?;
            if !self.has_records {
                return Ok((Vec::new(), None));
            }
        }
        let mut scan = pipe();
        scan.cmd("HSCAN")
            .arg(self.connection.key(":records"))
            .arg(cursor)
            .arg("COUNT")
            .arg(RECORDS_PER_PAGE);
        // A cursor means nothing to another node.
        let ((next, records),): ((u64, Vec<RecordWrite>),) = self.connection.go_on(&scan).await?;
        Ok((records, Some(next).filter(|&next| next != 0)))
    }

    pub async fn commit(
        &mut self,
        writes: &[RecordWrite],
        audit: &[StoredAuditEntry],
    ) -> Result<Commit, StoreError> {
        let mut transaction = pipe();
        transaction.atomic();
        self.add_audit(&mut transaction, audit);
        if writes.is_empty() {
            return self.connection.ask(&transaction).await.map(|()| Commit::Done);
        }

        let mut begin = pipe();
        begin
            .cmd("WATCH")
            .arg(self.connection.key(":head"))
            .ignore()
            .get(self.connection.key(":head"))
            .cmd("INFO");
        let (head, info): (Option<String>, InfoDict) = self.connection.ask(&begin).await?;
        let policy = info.get::<String>("maxmemory_policy").unwrap_or_default();
        let may_evict = policy.starts_with("allkeys");
        if may_evict || head.as_deref().unwrap_or(NO_HEAD) != self.head {
            self.connection.go_on::<()>(pipe().cmd("UNWATCH")).await?;
            let refusal = format!(
                "Redis may evict the directory, since its maxmemory-policy is {policy}; set that to noeviction"
            );
            return if may_evict { Err(StoreError::failed(refusal)) } else { Ok(Commit::Outdated) };
        }

        let now =
            info.get::<u64>("server_time_usec").map_or_else(system_time, |micros| micros / 1000);
        let name = self.add_writes(&mut transaction, writes, now);
        let done: Option<Vec<Value>> =
            self.connection.go_on(&transaction).await.map_err(|error| {
                StoreError::failed(format_args!(
                    "{error}; the change may or may not have been made"
                ))
            })?;
        if done.is_none() {
            return Ok(Commit::Outdated);
        }
        self.head = name;

        Ok(if self.wait_for_replica(&info).await { Commit::Done } else { Commit::Unreplicated })
    }

    pub async fn log_once<T>(
        &mut self,
        entry: StoredAuditEntry,
        find_same: &(impl Fn(&str) -> Option<T> + Sync),
    ) -> Result<Option<T>, StoreError> {
        let key = self.audit_key(&entry.domain, Some(&entry.subject));
        let (mut read, mut write) = (pipe(), pipe());
        read.cmd("WATCH").arg(&key).ignore().lrange(&key, 0, -1);
        self.add_audit(write.atomic(), &[entry]);
        // A round fails only if another replica has added an entry, most likely the same one.
        loop {
            let (latest,): (Vec<String>,) = self.connection.ask(&read).await?;
            if let Some(same) = latest.iter().rev().find_map(|text| find_same(text)) {
                self.connection.go_on::<()>(pipe().cmd("UNWATCH")).await?;
                return Ok(Some(same));
            }
            if self.connection.go_on::<Option<Vec<Value>>>(&write).await?.is_some() {
                return Ok(None);
            }
        }
    }

    pub async fn is_replicated(&mut self) -> Result<bool, StoreError> {
        // WAIT waits for this connection's last write, and so for all before it.
        let mut write = pipe();
        write
            .cmd("SET")
            .arg(self.connection.key(":mark"))
            .arg("")
            .arg("PX")
            .arg(1)
            .ignore()
            .cmd("INFO");
        let (info,) = self.connection.ask(&write).await?;
        Ok(self.wait_for_replica(&info).await)
    }

    /// Says whether a replica of Redis has this connection's writes, or there is none to wait for.
    async fn wait_for_replica(&mut self, info: &InfoDict) -> bool {
        // A replica of Redis that is still copying the data could not answer in time.
        let mut replicas = (0..info.get("connected_slaves").unwrap_or(0_u32))
            .filter_map(|number| info.get::<String>(&format!("slave{number}")));
        if !replicas.any(|replica| replica.contains("state=online")) {
            return true;
        }
        let waited =
            self.connection.go_on(pipe().cmd("WAIT").arg(1).arg(REPLICA_WAIT_MILLIS)).await;
        matches!(waited, Ok((1_u32..,)))
    }

    /// Adds the writes to a transaction, and returns the commit's name.
    fn add_writes(&self, transaction: &mut Pipeline, writes: &[RecordWrite], now: u64) -> String {
        let before: u64 = self.head.split('-').next().and_then(|it| it.parse().ok()).unwrap_or(0);
        let millis = now.max(before + 1);
        let name = format!("{millis}-{}", fastrand::u64(..));
        let [head, records, log] =
            [":head", ":records", ":log"].map(|name| self.connection.key(name));
        let (deleted, put): (Vec<_>, Vec<_>) =
            writes.iter().partition(|(_, value)| value.is_empty());
        if !put.is_empty() {
            transaction.cmd("HSET").arg(&records).arg(put);
        }
        for (name, _) in deleted {
            transaction.hdel(&records, name);
        }
        transaction.cmd("XADD").arg(&log).arg("MINID").arg(millis.saturating_sub(LOG_MILLIS));
        transaction.arg(&name).arg(&self.head).arg("").arg(writes);
        transaction.pexpire(&log, LOG_MILLIS as i64).set(head, &name);
        name
    }

    fn audit_key(&self, domain: &str, subject: Option<&str>) -> String {
        self.connection.hashed_key(["notes", domain].into_iter().chain(subject))
    }

    fn add_audit(&self, transaction: &mut Pipeline, audit: &[StoredAuditEntry]) {
        for StoredAuditEntry { domain, subject, text } in audit {
            let all = self.audit_key(domain, None);
            let own = self.audit_key(domain, Some(subject));
            transaction.lpush(&all, text).ltrim(&all, 0, MAX_AUDIT_ENTRIES as isize - 1);
            transaction.lpush(&own, text).ltrim(&own, 0, INDEXED_AUDIT_ENTRIES as isize - 1);
            transaction.expire(&own, SUBJECT_AUDIT_SECONDS);
        }
    }

    pub async fn replace_audit(
        &mut self,
        domain: &str,
        newest: &[StoredAuditEntry],
        new: &[StoredAuditEntry],
    ) -> Result<Commit, StoreError> {
        let (all, count) = (self.audit_key(domain, None), newest.len() as isize);
        let (mut read, mut write) = (pipe(), pipe());
        read.cmd("WATCH").arg(&all).ignore().lrange(&all, 0, count - 1);
        let (found,): (Vec<String>,) = self.connection.ask(&read).await?;
        if !found.iter().eq(newest.iter().map(|entry| &entry.text)) {
            self.connection.go_on::<()>(pipe().cmd("UNWATCH")).await?;
            return Ok(Commit::Outdated);
        }
        write.atomic().ltrim(&all, count, -1);
        for entry in newest {
            write.ltrim(self.audit_key(domain, Some(&entry.subject)), 1, -1);
        }
        self.add_audit(&mut write, new);
        let done: Option<Vec<Value>> = self.connection.go_on(&write).await?;
        Ok(if done.is_some() { Commit::Done } else { Commit::Outdated })
    }

    pub async fn read_audit(
        &mut self,
        domain: &str,
        subject: Option<&str>,
        skip: u32,
        count: u32,
    ) -> Result<Vec<String>, StoreError> {
        let key = self.audit_key(domain, subject);
        let first = skip as isize;
        let (entries,) =
            self.connection.ask(pipe().lrange(key, first, first + count as isize - 1)).await?;
        Ok(entries)
    }
}
