//! Sheds calls locally while Weir refuses most of them, so that a flood costs neither side much.
//!
//! About twice as many calls go to Weir as it allows, and all of them go while the latest one
//! passed. So little room goes unused, and a recovery shows at once.
//!
//! Calls are of one kind if their attributes and amounts are equal. Each kind has a history of its
//! own, so that one tenant's refusals shed none of another's calls.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::{call::Call, proto::Decision};

const SENT_PER_ALLOWED: f64 = 2.0;
/// This many recent calls are sent whatever their answers, so that a few refusals shed nothing.
const MIN_SENT: f64 = 10.0;
/// A call's weight in a history halves in this time.
const HALF_LIFE: Duration = Duration::from_secs(2);
/// When there are this many kinds of call, all histories start afresh.
const MAX_KINDS: usize = 10_000;

/// The recent calls of one kind, as counts that decay.
struct History {
    offered: f64,
    allowed: f64,
    latest_passed: bool,
    /// The retry time of the latest answer, if that was a refusal.
    retry_at: Option<Instant>,
    updated_at: Instant,
}

impl History {
    /// Returns the factor by which the counts have shrunk since they were updated.
    fn decay(&self, now: Instant) -> f64 {
        0.5_f64.powf((now - self.updated_at).div_duration_f64(HALF_LIFE))
    }

    fn add(&mut self, passed: bool, now: Instant) {
        let decay = self.decay(now);
        self.offered = self.offered * decay + 1.0;
        self.allowed = self.allowed * decay + f64::from(passed);
        self.latest_passed = passed;
        self.updated_at = now;
    }

    fn should_send(&self, now: Instant) -> bool {
        let decay = self.decay(now);
        self.latest_passed
            || fastrand::f64() * self.offered * decay
                < SENT_PER_ALLOWED * self.allowed * decay + MIN_SENT
    }
}

/// The histories of a client and its clones, by the hash of each kind of call.
#[derive(Default)]
pub struct Throttle {
    histories: Mutex<HashMap<u64, History>>,
    hasher: RandomState,
}

impl Throttle {
    /// Returns a refusal if the call should not be sent to Weir.
    pub fn shed(&self, call: &Call, now: Instant) -> Option<Box<Decision>> {
        let (kind, mut histories) = self.kind_and_histories(call);
        let history = histories.get_mut(&kind).filter(|history| !history.should_send(now))?;
        history.add(false, now);
        Some(refusal(history.retry_at.map(|at| at - now)).into())
    }

    /// Adds Weir's decision on a call to the history of its kind.
    pub fn record(&self, call: &Call, decision: &Decision, now: Instant) {
        let (kind, mut histories) = self.kind_and_histories(call);
        if histories.len() >= MAX_KINDS {
            histories.clear();
        }
        let first = History {
            offered: 0.0,
            allowed: 0.0,
            latest_passed: true,
            retry_at: None,
            updated_at: now,
        };
        let history = histories.entry(kind).or_insert(first);
        history.add(decision.allowed, now);
        history.retry_at =
            decision.retry_after_ms.and_then(|wait| now.checked_add(Duration::from_millis(wait)));
    }

    fn kind_and_histories(&self, call: &Call) -> (u64, MutexGuard<'_, HashMap<u64, History>>) {
        let kind = self.hasher.hash_one((&call.attributes, call.hits, &call.meters));
        (kind, self.histories.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Makes the decision for a call that is shed, in the shape of Weir's own refusals.
fn refusal(wait: Option<Duration>) -> Decision {
    let retry_after_ms = wait.map(|wait| wait.as_millis() as u64 + 1);
    let header =
        retry_after_ms.map(|wait| ("Retry-After".to_owned(), wait.div_ceil(1000).to_string()));
    const LIMIT: &str = "adaptive-throttling";
    const DETAIL: &str = "Most calls like this one are being refused. Slow down.";
    Decision {
        refused_by: LIMIT.to_owned(),
        retry_after_ms,
        headers: header.into_iter().collect(),
        detail: DETAIL.to_owned(),
        problem: format!(
            r#"{{"title":"Too Many Requests","status":429,"detail":"{DETAIL}","limit":"{LIMIT}"}}"#
        ),
        ..Decision::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers 1,000 calls in a second to a Weir that allows `room` of them. Returns how many were
    /// sent and how many passed.
    fn one_second(throttle: &Throttle, now: &mut Instant, call: &Call, room: u32) -> (u32, u32) {
        let (mut sent, mut passed) = (0, 0);
        for _ in 0..1000 {
            *now += Duration::from_millis(1);
            if throttle.shed(call, *now).is_none() {
                throttle.record(
                    call,
                    &Decision { allowed: passed < room, ..Decision::default() },
                    *now,
                );
                (sent, passed) = (sent + 1, room.min(passed + 1));
            }
        }
        (sent, passed)
    }

    #[test]
    fn a_flood_is_shed_without_wasting_room_and_recovers() {
        fastrand::seed(1);
        let (throttle, mut now) = (Throttle::default(), Instant::now());
        let (flood, other) = (Call::new().tenant("flood"), Call::new().tenant("other"));
        for second in 0..20 {
            let (sent, passed) = one_second(&throttle, &mut now, &flood, 100);
            assert!(
                passed == 100 && (second < 3 || sent < 350),
                "second {second}: {sent} sent, {passed} passed"
            );
        }
        assert!((0..100).all(|_| throttle.shed(&other, now).is_none()));
        let recovery: Vec<_> =
            (0..10).map(|_| one_second(&throttle, &mut now, &flood, 1000)).collect();
        assert_eq!(recovery.last(), Some(&(1000, 1000)));
    }

    #[test]
    fn nothing_is_shed_while_most_calls_pass() {
        let (throttle, mut now) = (Throttle::default(), Instant::now());
        assert!((0..10).all(|_| one_second(&throttle, &mut now, &Call::new(), 700) == (1000, 700)));
    }
}
