//! Finds out when Redis has lost data, and how much.
//!
//! At each check, a replica writes the time into a marker on each primary. After a restart or a
//! failover, the marker shows up to when the data has survived. Whatever the replica has read from
//! those slots since that time may be lost, and is put back.

use std::time::Duration;

use redis::{RedisResult, aio::MultiplexedConnection};
use serde::{Deserialize, Serialize};

use super::topology::Slots;
use crate::{
    limit::Millis,
    storage::{Key, key::CLUSTER_SLOTS},
};

/// A marker outlives any outage after which a replica would still put usage back.
const MARKER_LIFETIME: Duration = Duration::from_secs(7 * 86_400);
/// A marker is a sorted set with a member for each replica, and keeps the latest this many.
const MAX_REPLICAS: isize = 1_000;
/// An endpoint that hides several shards gets a marker in each of so many equal ranges of slots.
const HIDDEN_SHARDS: u16 = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Loss {
    pub slots: Vec<Slots>,
    /// What was sent to these slots after the check at this time may be lost.
    pub survived_until: Millis,
    /// The time of the check that found the loss.
    pub found_at: Millis,
    /// Names the loss to the script, which reconciles the copies that come under one number.
    pub number: u32,
    /// The server stayed in use, so some replies that came before `found_at` already lack the data.
    pub went_unnoticed: bool,
    /// When the new server started, if it is known to have started with no data.
    pub empty_at: Option<Millis>,
}

impl Loss {
    /// Says whether the loss may have taken what was sent to a slot after the check at this time.
    pub fn takes(&self, slot: u16, checked_at: Millis) -> bool {
        (self.survived_until..self.found_at).contains(&checked_at) && self.has_slot(slot)
    }

    pub fn has_slot(&self, slot: u16) -> bool {
        self.slots.iter().any(|slots| slots.contains(&slot))
    }
}

/// The markers that a replica keeps on one primary.
#[derive(Clone, Serialize, Deserialize)]
pub struct Markers {
    pub keys: Vec<Key>,
    pub slots: Vec<Slots>,
    pub run_id: Option<String>,
    /// The numbers of the servers that have lately had these slots, newest last.
    pub servers: Vec<u32>,
    /// The last time that the primary confirmed having written, or 0.
    pub written: Millis,
}

impl Markers {
    /// Chooses keys that lie in these slots. All replicas choose the same.
    pub fn new(slots: Vec<Slots>, hides_shards: bool) -> Self {
        let first_in = |is_wanted: &dyn Fn(u16) -> bool| {
            let mut keys = (0_u32..).map(|number| Key::new(["marker", &number.to_string()]));
            keys.find(|key| is_wanted(key.slot()))
        };
        let width = CLUSTER_SLOTS / HIDDEN_SHARDS;
        let keys = match hides_shards {
            true => {
                (0..HIDDEN_SHARDS).filter_map(|n| first_in(&|slot| slot / width == n)).collect()
            }
            false => Vec::from_iter(first_in(&|slot| slots.iter().any(|it| it.contains(&slot)))),
        };
        Self { keys, slots, run_id: None, servers: Vec::new(), written: 0 }
    }

    /// Reads the earliest time that this replica has in any of the markers. A missing one counts as
    /// 0.
    pub async fn read(
        &self,
        connection: &mut MultiplexedConnection,
        (prefix, replica): (&str, &str),
    ) -> RedisResult<Millis> {
        let mut read = redis::pipe();
        for key in &self.keys {
            // This is ZSCORE, by a command that Weir's Redis user has anyway.
            read.cmd("ZADD")
                .arg([prefix, key.as_str()].concat())
                .arg(&["XX", "INCR", "0", replica]);
        }
        let times: Vec<Option<f64>> = read.query_async(connection).await?;
        Ok(times.into_iter().map(|time| time.unwrap_or(0.0) as Millis).min().unwrap_or(0))
    }

    pub async fn write(
        &mut self,
        connection: &mut MultiplexedConnection,
        (prefix, replica): (&str, &str),
        time: Millis,
    ) -> RedisResult<()> {
        let mut write = redis::pipe();
        for key in self.keys.iter().map(|key| [prefix, key.as_str()].concat()) {
            write.zadd(&key, replica, time).pexpire(&key, MARKER_LIFETIME.as_millis() as i64);
            if self.written == 0 {
                write.zremrangebyrank(&key, 0, -MAX_REPLICAS - 1);
            }
        }
        write.exec_async(connection).await?;
        self.written = time;
        Ok(())
    }
}
