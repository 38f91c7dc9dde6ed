//! Chooses among several URLs that are neither a Cluster nor Sentinels, such as a primary and its
//! replicas.
//!
//! More than one may call itself a primary, as when the old primary comes back after a failover.
//! So a server is stamped with the time when Weir begins to use it, and all replicas follow the
//! latest stamp.

use std::{cmp::Reverse, time::Duration};

use redis::{RedisResult, aio::MultiplexedConnection};
use tokio::time::Instant;

use super::dial::Address;
use crate::{limit::Millis, storage::Key};

/// A server with older data is used only after the one in use has been gone this long.
const STALE_SERVER_WAIT: Duration = Duration::from_secs(5);
const STAMP_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// A server that says that it is a primary.
pub struct Candidate {
    pub address: Address,
    connection: MultiplexedConnection,
    run_id: String,
    /// The time of its latest stamp, or 0.
    stamped_at: Millis,
    /// The stamp was made on this server, and has not come by replication or from a file.
    is_own_stamp: bool,
}

fn stamp_key(prefix: &str) -> String {
    [prefix, Key::new(["primary"]).as_str()].concat()
}

impl Candidate {
    pub async fn read(
        address: Address,
        mut connection: MultiplexedConnection,
        run_id: String,
        prefix: &str,
    ) -> Self {
        let mut read = redis::cmd("ZREVRANGE");
        read.arg(stamp_key(prefix)).arg(&["0", "0", "WITHSCORES"]);
        let stamps: RedisResult<Vec<(String, f64)>> = read.query_async(&mut connection).await;
        let (stamped_on, time) = stamps.ok().and_then(|mut it| it.pop()).unwrap_or_default();
        let is_own_stamp = time > 0.0 && stamped_on == run_id;
        Self { address, connection, run_id, stamped_at: time as Millis, is_own_stamp }
    }
}

/// The server that this replica uses.
#[derive(Default)]
pub struct Choice {
    address: Option<Address>,
    stamped_at: Millis,
    missing_since: Option<Instant>,
}

impl Choice {
    /// Chooses among the candidates, which come in the order of their URLs. Returns None if only
    /// stale ones are there so far.
    pub async fn choose(
        &mut self,
        mut candidates: Vec<Candidate>,
        prefix: &str,
        now: Millis,
    ) -> Option<Address> {
        let is_in_use = |it: &Candidate| Some(&it.address) == self.address.as_ref();
        candidates.sort_by_key(|it| Reverse((it.stamped_at, it.is_own_stamp, is_in_use(it))));
        let is_current = |it: &Candidate| it.stamped_at >= self.stamped_at;
        let place =
            candidates.iter().position(is_current).or(candidates.iter().position(is_in_use));
        if place.is_none()
            && self.missing_since.get_or_insert_with(Instant::now).elapsed() < STALE_SERVER_WAIT
        {
            return None;
        }
        let chosen = candidates.get_mut(place.unwrap_or(0))?;

        let (key, mut commands) = (stamp_key(prefix), redis::pipe());
        let mut stamped_at = chosen.stamped_at;
        if !chosen.is_own_stamp || stamped_at < self.stamped_at {
            stamped_at = now.max(stamped_at.max(self.stamped_at) + 1);
            commands.zadd(&key, &chosen.run_id, stamped_at).zremrangebyrank(&key, 0, -2);
        }
        commands.pexpire(&key, STAMP_LIFETIME.as_millis() as i64);
        let is_stamped = commands.exec_async(&mut chosen.connection).await.is_ok();
        *self = Self {
            address: Some(chosen.address.clone()),
            stamped_at: if is_stamped { stamped_at } else { self.stamped_at },
            missing_since: None,
        };
        self.address.clone()
    }
}
