//! Counts the replicas that share Redis. Each raises a score of its own, and takes for alive those
//! whose scores rise, so no clock matters.

use std::{collections::HashMap, time::Duration};

use super::RedisCounters;
use crate::{
    counters::fallback::Fleet,
    storage::{Key, StoreError, redis::AuxConnection},
};

const BEAT_EVERY: Duration = Duration::from_millis(500);
/// A replica that is silent for so many beats has gone. Only our own beats that reached Redis
/// count, so that an outage makes nobody seem gone.
const MAX_SILENT_BEATS: u32 = 10;
/// A replica that is silent for so many beats may be deciding without Redis.
const SUSPECT_AFTER_BEATS: u32 = 2;
const KEY_LIFETIME_MILLIS: i64 = 3_600_000;
/// Replicas count each other by domain, since other services may use the same Redis.
const MAX_DOMAINS: usize = 8;

/// This has, for each key and replica, the replica's score and for how many beats that has stood
/// still.
type Others = HashMap<(String, String), (f64, u32)>;

impl RedisCounters {
    /// Keeps the count of replicas up to date. Once `stop` ends, it takes this replica off the
    /// list.
    pub async fn count_replicas(&self, domains: impl Fn() -> Vec<String>, stop: impl Future) {
        let mut connection = AuxConnection::new(self.redis(), Key::new(["replicas"]));
        let name = &*self.redis().replica_name();
        let keys = |connection: &AuxConnection| {
            let mut domains = domains();
            domains.sort_unstable();
            domains
                .iter()
                .take(MAX_DOMAINS)
                .map(|it| connection.hashed_key([&**it]))
                .collect::<Vec<_>>()
        };
        let beat_on = async {
            let mut others = Others::new();
            loop {
                let keys = keys(&connection);
                if let Ok(Some(fleet)) = beat(&mut connection, name, keys, &mut others).await {
                    self.set_fleet(fleet);
                    if others.values().any(|&(_, silent)| silent >= SUSPECT_AFTER_BEATS) {
                        self.fallback().episode.note_absent_replica();
                    }
                }
                tokio::time::sleep(BEAT_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            _ = stop => {}
            () = beat_on => {}
        }
        let mut leave = redis::pipe();
        for key in keys(&connection) {
            leave.zrem(key, name);
        }
        let _ = tokio::time::timeout(BEAT_EVERY, connection.ask::<()>(&leave)).await;
    }
}

/// Returns the fleet of the domain that has the most replicas.
async fn beat(
    connection: &mut AuxConnection,
    name: &str,
    keys: Vec<String>,
    others: &mut Others,
) -> Result<Option<Fleet>, StoreError> {
    if keys.is_empty() {
        return Ok(None);
    }
    let mut commands = redis::pipe();
    for key in &keys {
        commands.cmd("ZADD").arg(key).arg("INCR").arg(1).arg(name).ignore();
        commands.pexpire(key, KEY_LIFETIME_MILLIS).ignore().zrevrange_withscores(key, 0, -1);
    }
    let lists: Vec<Vec<(String, f64)>> = connection.ask(&commands).await?;

    others.values_mut().for_each(|(_, silent)| *silent += 1);
    for (key, list) in keys.iter().zip(lists) {
        for (name, score) in list {
            let known = others.entry((key.clone(), name)).or_insert((score, 0));
            if known.0 != score {
                *known = (score, 0);
            }
        }
    }
    let mut removal = redis::pipe();
    for ((key, name), _) in others.extract_if(|_, (_, silent)| *silent > MAX_SILENT_BEATS) {
        removal.zrem(key, name);
    }
    if !removal.is_empty() {
        connection.ask::<()>(&removal).await?;
    }
    let fleets = keys.iter().map(|key| {
        let names = || others.keys().filter(move |(of, _)| of == key).map(|(_, name)| &**name);
        let place = names().filter(|&other| other < name).count() as u32;
        Fleet { replicas: names().count().max(1) as u32, place }
    });
    Ok(fleets.max_by_key(|fleet| fleet.replicas))
}
