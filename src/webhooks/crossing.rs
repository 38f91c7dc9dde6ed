//! Says which thresholds a counter has reached, and words the webhook for each.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::outbox::{Message, WebhookEvent};
use crate::{
    counters::{Cause, Counter, Fit, Reading},
    limit::{Kind, Limit, Millis},
    policy::KeyHash,
};

/// A window or a bucket notifies at most this often, however short its own period is.
const MIN_PERIOD: Millis = 60_000;
/// That a webhook was made is remembered for one more period, and at most this long, for the sake
/// of a replica that comes late with the same one.
const MAX_GRACE: Millis = 86_400_000;

/// A counter that a webhook may be due for.
pub struct Crossing {
    /// This only looks. Its amount is that of the call if the counter refused it.
    pub counter: Counter,
    /// These are percentages of the limit's size, in rising order.
    pub thresholds: Arc<[u16]>,
    pub owner: CounterOwner,
    /// Anyone can make more such counters, as by calling from another address.
    pub is_stranger: bool,
    pub evidence: Evidence,
}

/// How it is known where a counter stands.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// The store has given this reading.
    Read(Reading),
    /// The call's reading cannot be trusted, so the store is asked after this long.
    LookAfter(Duration),
}

/// Tells a receiver which counter a webhook is about.
#[derive(Serialize)]
pub struct CounterOwner {
    pub domain: Arc<str>,
    /// A shared counter has no client.
    pub client: Option<String>,
    pub tier: Option<String>,
    pub limit: Arc<str>,
    pub per: BTreeMap<String, String>,
    pub meter: Option<Arc<str>>,
}

/// Says whether a counter has refused a call that would have fitted if less were used.
pub fn is_refused_for_room(reading: &Reading) -> bool {
    matches!(reading.fit, Fit::After(_)) && matches!(reading.cause, Cause::Full | Cause::Outage)
}

/// The thresholds that a counter has reached, at one size and in one period.
#[derive(Clone, Copy, Hash)]
pub struct Reached {
    /// This has a bit for each threshold, by its place in the list.
    places: u32,
    size: u64,
    period_end: Millis,
}

impl Reached {
    /// Gives None if the counter has reached no threshold.
    pub fn new(thresholds: &[u16], limit: &Limit, reading: &Reading) -> Option<Self> {
        let (used, size) = (reading.used, limit.size());
        // Calls of one size are refused only once more than half is used, whatever that size is.
        // A refusal before then tells of a very large call, and not of a limit that is used up.
        let is_used_up = is_refused_for_room(reading) && used > size / 2;
        let is_reached = |percent: u16| {
            used > 0 && u128::from(used) * 100 >= u128::from(size) * u128::from(percent)
                || percent == 100 && is_used_up
        };
        let bits = (0..).zip(thresholds).map(|(place, &it)| u32::from(is_reached(it)) << place);
        let places = bits.sum();
        (places > 0).then(|| Self { places, size, period_end: period_end(limit, reading) })
    }
}

fn period_length(limit: &Limit) -> Millis {
    limit.rate.period.length().max(MIN_PERIOD)
}

/// A window or a bucket has no periods of its own, so it gets those of the clock, in UTC.
fn period_end(limit: &Limit, reading: &Reading) -> Millis {
    match limit.kind {
        Kind::Quota => reading.at + reading.full_in,
        _ => (reading.at + 1).next_multiple_of(period_length(limit)),
    }
}

fn timestamp(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at as i64).unwrap_or_default()
}

impl Crossing {
    /// Makes an event for each threshold that the counter is known to have reached.
    pub(super) fn events(&self) -> Vec<WebhookEvent> {
        let Evidence::Read(reading) = &self.evidence else { return Vec::new() };
        let Some(reached) = Reached::new(&self.thresholds, &self.counter.limit, reading) else {
            return Vec::new();
        };
        let thresholds = (0..).zip(&*self.thresholds);
        let thresholds = thresholds.filter(|(place, _)| reached.places >> place & 1 == 1);
        thresholds.map(|(_, &percent)| self.event(percent, reached, reading)).collect()
    }

    fn event(&self, percent: u16, reached: Reached, reading: &Reading) -> WebhookEvent {
        let (Counter { key, id, limit, .. }, Reached { size, period_end, .. }) =
            (&self.counter, reached);
        // The ID has nothing in it of the replica, of its Redis or of the moment of the crossing.
        let topic = format!("{} {} {percent} {period_end}", key.as_str(), hex::encode(id.0));
        let id = hex::encode(&KeyHash::of(format!("{topic} {size}").as_bytes()).0[..16]);
        let mut data = json!(self.owner);
        data["threshold"] = percent.into();
        data["used"] = reading.used.into();
        data["size"] = size.into();
        data["period_end"] = json!(timestamp(period_end));
        let body =
            json!({ "type": "limit.threshold", "timestamp": timestamp(reading.at), "data": data });
        WebhookEvent {
            topic,
            size,
            memory: period_end - reading.at + period_length(limit).min(MAX_GRACE),
            is_stranger: self.is_stranger,
            message: Message { id: format!("msg_{id}"), body: body.to_string() },
        }
    }
}
