//! Chooses the one region that sends a webhook. Each region that sees a counter at a threshold makes
//! the same message, with the same ID.
//!
//! Before it sends one, a region writes its name under that ID in every region's Redis, in the order
//! of their names. It leaves the message to any region whose name it finds there first.

use jiff::Timestamp;
use redis::pipe;
use serde_json::Value;

use super::{Message, crossing::BALANCE_MEMORY};
use crate::{
    limit::Millis,
    storage::{Peer, Redis, Regions, StoreError, redis::AuxConnection},
};

/// Webhooks wait this long for a region that is cut off. After that, both sides may send one.
const PARTITION_WAIT: Millis = 300_000;
/// A claim outlasts its threshold's period by this long, for a region that comes late.
const GRACE: Millis = 86_400_000;

/// One replica's connections to the claims of all regions, in order. This region has no peer.
pub struct Claims {
    own: Redis,
    regions: Vec<(Option<Peer>, AuxConnection)>,
}

/// Says for how long another region may still make this message.
fn lifetime(message: &Message, now: Millis) -> Millis {
    let body: Value = serde_json::from_str(&message.body).unwrap_or_default();
    match body["data"]["period_end"].as_str().and_then(|end| end.parse::<Timestamp>().ok()) {
        Some(end) => (end.as_millisecond() as Millis).saturating_sub(now) + GRACE,
        None => BALANCE_MEMORY,
    }
}

impl Claims {
    /// Gives None if there is only one region.
    pub fn new(own: &Redis) -> Option<Self> {
        let Regions { name, peers } = own.regions()?;
        let connect = |peer: &Peer| (Some(peer.clone()), Regions::connection(&peer.redis));
        let mut regions: Vec<_> = peers.iter().map(connect).collect();
        let own_place = peers.partition_point(|peer| peer.name < *name);
        regions.insert(own_place, (None, Regions::connection(own)));
        Some(Self { own: own.clone(), regions })
    }

    /// Says whether a region has only just been cut off, and is waited for.
    pub fn must_wait(&self) -> bool {
        let now = self.own.time().now();
        let is_awaited =
            |peer: &Peer| peer.is_cut_off(now) && now < peer.heard_at() + PARTITION_WAIT;
        self.own.peers().iter().any(is_awaited)
    }

    /// Says of each message whether this region is to send it. It is safe to repeat.
    pub async fn claim(&mut self, messages: &[&Message]) -> Result<Vec<bool>, StoreError> {
        let (name, now) = (self.own.region().unwrap_or_default(), self.own.time().now());
        let mut are_own = vec![true; messages.len()];
        for (peer, connection) in &mut self.regions {
            let open: Vec<usize> = (0..messages.len()).filter(|&place| are_own[place]).collect();
            if open.is_empty() || peer.as_ref().is_some_and(|peer| !peer.is_heard(now)) {
                continue;
            }
            let mut claim = pipe();
            for message in open.iter().map(|&place| messages[place]) {
                let key = connection.key(&format!(":claim:{}", message.id));
                claim
                    .cmd("SET")
                    .arg(&key)
                    .arg(name)
                    .arg("NX")
                    .arg("PX")
                    .arg(lifetime(message, now));
                claim.ignore().get(key);
            }
            let senders: Vec<Option<String>> = connection.ask(&claim).await?;
            for (place, sender) in open.into_iter().zip(senders) {
                are_own[place] = sender.is_none_or(|sender| sender == name);
            }
        }
        Ok(are_own)
    }
}
