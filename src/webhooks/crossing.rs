//! Says which thresholds a counter has reached, and words the webhook for each.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::outbox::{Message, WebhookEvent};
use crate::{
    counters::{Cause, Counter, Fit, Reading},
    limit::{FOREVER, Kind, Limit, Millis, Notation},
    policy::KeyHash,
};

/// A window or a bucket notifies at most this often, however short its own period is.
const MIN_PERIOD: Millis = 60_000;
/// That a webhook was made is remembered for one more period, and at most this long, for the sake
/// of a replica that comes late with the same one.
const MAX_GRACE: Millis = 86_400_000;
/// A balance has no period, so that it was empty is remembered for this long.
pub(super) const BALANCE_MEMORY: Millis = 400 * 86_400_000;

/// A counter that a webhook may be due for.
pub struct Crossing {
    /// This only looks. Its amount is that of the call if the counter refused it.
    pub counter: Counter,
    /// These are percentages of the limit's size, in rising order.
    pub thresholds: Box<[u16]>,
    pub notation: Notation,
    pub owner: CounterOwner,
    /// Anyone can make more such counters, as by calling from another address.
    pub is_stranger: bool,
    pub evidence: Evidence,
    /// This says whether the limit's size may have changed, so that a new reading would mislead.
    pub is_outdated: Box<dyn Fn() -> bool + Send + Sync>,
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

/// Says whether a counter has refused a call that would have fitted if more were left.
pub fn is_refused_for_room(limit: &Limit, reading: &Reading) -> bool {
    let could_fit = match reading.fit {
        Fit::Now => false,
        Fit::After(_) => true,
        Fit::Never => limit.is_balance(),
    };
    could_fit && matches!(reading.cause, Cause::Full | Cause::Outage)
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
        let is_used_up = is_refused_for_room(limit, reading) && used > size / 2;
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
        _ if limit.is_balance() => FOREVER,
        Kind::Quota => reading.at + reading.full_in,
        _ => (reading.at + 1).next_multiple_of(period_length(limit)),
    }
}

fn timestamp(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at as i64).unwrap_or_default()
}

impl Crossing {
    /// Makes an event for each threshold that the counter is known to have reached. `region` is this
    /// one's name, if there are several.
    pub(super) fn events(&self, region: Option<&str>) -> Vec<WebhookEvent> {
        let Evidence::Read(reading) = &self.evidence else { return Vec::new() };
        let Some(reached) = Reached::new(&self.thresholds, &self.counter.limit, reading) else {
            return Vec::new();
        };
        let thresholds = (0..).zip(&*self.thresholds);
        let thresholds = thresholds.filter(|(place, _)| reached.places >> place & 1 == 1);
        let region = region.filter(|_| !self.counter.is_global);
        thresholds.map(|(_, &percent)| self.event(percent, reached, reading, region)).collect()
    }

    /// A `region` is given where each has a counter of its own.
    fn event(
        &self,
        percent: u16,
        reached: Reached,
        reading: &Reading,
        region: Option<&str>,
    ) -> WebhookEvent {
        let (Counter { key, id, limit, .. }, Reached { size, period_end, .. }) =
            (&self.counter, reached);
        let mut data = json!(self.owner);
        let (kind, period, memory) = if limit.is_balance() {
            let left = size as i64 - reading.used as i64;
            data["left"] = left.into();
            data["left_text"] = self.notation.show_signed(left).into();
            // Each sum of credits is a period of its own, also one that a correction has lowered.
            ("balance.empty", size, BALANCE_MEMORY)
        } else {
            data["threshold"] = percent.into();
            for (name, amount) in [("used", reading.used), ("size", size)] {
                data[name] = amount.into();
                data[format!("{name}_text")] = self.notation.show(amount).into();
            }
            data["period_end"] = json!(timestamp(period_end));
            let memory = period_end - reading.at + period_length(limit).min(MAX_GRACE);
            ("limit.threshold", period_end, memory)
        };
        // The ID has nothing in it of the replica, of its Redis or of the moment of the crossing.
        let mut topic = format!("{} {} {percent} {period}", key.as_str(), hex::encode(id.0));
        if let Some(region) = region {
            (data["region"], topic) = (region.into(), format!("{topic} {region}"));
        }
        let id = hex::encode(&KeyHash::of(format!("{topic} {size}").as_bytes()).0[..16]);
        let body = json!({ "type": kind, "timestamp": timestamp(reading.at), "data": data });
        let message = Message { id: format!("msg_{id}"), body: body.to_string() };
        WebhookEvent { topic, size, memory, is_stranger: self.is_stranger, message }
    }
}
