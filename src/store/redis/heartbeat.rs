//! How replicas count each other. Each raises a score of its own, and takes for alive those whose
//! scores rise, so no clock matters.

use std::{collections::HashMap, time::Duration};

use super::{Redis, Side};
use crate::store::{Key, StoreError};

const BEAT_EVERY: Duration = Duration::from_millis(500);
/// Counted in our own beats that reached Redis, so that an outage makes nobody seem gone.
const MAX_SILENT_BEATS: u32 = 10;
const KEY_LIFETIME_MILLIS: i64 = 3_600_000;
/// Replicas count each other by domain, since other services may use the same Redis.
const MAX_DOMAINS: usize = 8;

/// By key and name: its score, and for how many beats that has stood still.
type Others = HashMap<(String, String), (f64, u32)>;

impl Redis {
    /// Takes its leave once `stop` ends.
    pub async fn count_replicas(&self, domains: impl Fn() -> Vec<String>, stop: impl Future) {
        let (mut side, name) =
            (Side::new(self, Key::new(["replicas"])), crate::client::random_id());
        let keys = |side: &Side| {
            let mut domains = domains();
            domains.sort_unstable();
            domains.iter().take(MAX_DOMAINS).map(|it| side.hashed_key([&**it])).collect::<Vec<_>>()
        };
        let beat_on = async {
            let mut others = Others::new();
            loop {
                let keys = keys(&side);
                if let Ok(Some(replicas)) = beat(&mut side, &name, keys, &mut others).await {
                    self.fallback().set_replicas(replicas);
                }
                tokio::time::sleep(BEAT_EVERY).await;
            }
        };
        tokio::select! {
            _ = stop => {}
            () = beat_on => {}
        }
        let mut leave = redis::pipe();
        for key in keys(&side) {
            leave.zrem(key, &name);
        }
        let _ = tokio::time::timeout(BEAT_EVERY, side.ask::<()>(&leave)).await;
    }
}

/// The most replicas that any of the keys has.
async fn beat(
    side: &mut Side,
    name: &str,
    keys: Vec<String>,
    others: &mut Others,
) -> Result<Option<u64>, StoreError> {
    if keys.is_empty() {
        return Ok(None);
    }
    let mut commands = redis::pipe();
    for key in &keys {
        commands.cmd("ZADD").arg(key).arg("INCR").arg(1).arg(name).ignore();
        commands.pexpire(key, KEY_LIFETIME_MILLIS).ignore().zrevrange_withscores(key, 0, -1);
    }
    let lists: Vec<Vec<(String, f64)>> = side.ask(&commands).await?;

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
        side.ask::<()>(&removal).await?;
    }
    Ok(keys.iter().map(|key| others.keys().filter(|(of, _)| of == key).count() as u64).max())
}
