//! Keeps calls from trusting Redis with a slot until it has heard what was admitted without it.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    counters::{Plan, table::SeededMap},
    limit::Millis,
};

const SHARDS: usize = 16;
/// The longest that another replica takes to notice that Redis is back.
const RECONNECT_TIME: Duration = Duration::from_secs(2);

/// How far Redis can be trusted with a slot, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Full,
    /// This replica has written back, but others may not have. A call must also fit its share.
    Settling,
    /// This replica has yet to write back, and decides alone until it has.
    Behind,
}

struct Hold {
    began: Instant,
    /// Counts the calls that Redis has failed, so that a write-back can tell if one came meanwhile.
    failures: u64,
    is_written_back: bool,
    ends: Option<Instant>,
}

/// A slot that is held, as it was when a write-back began.
#[derive(Clone, Copy)]
pub struct HeldSlot {
    pub slot: u16,
    failures: u64,
}

#[derive(Default)]
pub struct Holds {
    shards: [Mutex<SeededMap<u16, Hold>>; SHARDS],
    /// How many slots are held, so that calls need no lock in good times.
    count: AtomicUsize,
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn trust_in(&self, slot: u16) -> Trust {
        match self.shard(slot).lock().get(&slot) {
            None => Trust::Full,
            Some(hold) if hold.is_written_back => Trust::Settling,
            Some(_) => Trust::Behind,
        }
    }

    /// Returns the least trust that any of the plan's slots deserves.
    pub fn trust_for(&self, plan: &Plan) -> Trust {
        if self.is_empty() {
            return Trust::Full;
        }
        slots_of(plan).map(|slot| self.trust_in(slot)).max().unwrap_or(Trust::Full)
    }

    /// Says whether some slot that is not written back has been held for this long.
    pub fn is_any_behind_for(&self, length: Millis) -> bool {
        let is_behind = |hold: &Hold| {
            !hold.is_written_back && hold.began.elapsed() > Duration::from_millis(length)
        };
        self.shards.iter().any(|shard| shard.lock().values().any(is_behind))
    }

    /// Holds the slots of a plan that Redis has failed.
    pub fn hold_for(&self, plan: &Plan) {
        slots_of(plan).for_each(|slot| self.hold(slot, Instant::now()));
    }

    /// Holds a slot. If it is not held yet, its outage counts as having begun at `began`.
    pub fn hold(&self, slot: u16, began: Instant) {
        let mut shard = self.shard(slot).lock();
        let hold = shard.entry(slot).or_insert_with(|| {
            self.count.fetch_add(1, Relaxed);
            Hold { began, failures: 0, is_written_back: false, ends: None }
        });
        (hold.failures, hold.is_written_back, hold.ends) = (hold.failures + 1, false, None);
    }

    /// Lets go of the slots that have settled, and lists those that still need a write-back.
    pub fn review(&self) -> Vec<HeldSlot> {
        let now = Instant::now();
        let of_shard = |shard: &Mutex<SeededMap<u16, Hold>>| {
            let mut shard = shard.lock();
            let settled = shard.extract_if(|_, hold| hold.ends.is_some_and(|ends| ends <= now));
            self.count.fetch_sub(settled.count(), Relaxed);
            let waiting = shard.iter().filter(|(_, hold)| hold.ends.is_none());
            waiting.map(|(&slot, hold)| HeldSlot { slot, failures: hold.failures }).collect_vec()
        };
        self.shards.iter().flat_map(of_shard).collect()
    }

    /// Notes that all that the slot owed has been written.
    pub fn written_back(&self, held: HeldSlot) {
        self.unless_failed_again(held, |hold| hold.is_written_back = true);
    }

    /// Ends the hold once the other replicas have had time to write back too. They take about as
    /// long as this one, `write_time`, and after a short lapse they have little to write.
    pub fn end_after_others(&self, held: HeldSlot, write_time: Duration, has_others: bool) {
        self.unless_failed_again(held, |hold| {
            let wait = hold.began.elapsed().min(RECONNECT_TIME + write_time);
            hold.ends = Some(Instant::now() + if has_others { wait } else { Duration::ZERO });
        });
    }

    fn unless_failed_again(&self, held: HeldSlot, change: impl FnOnce(&mut Hold)) {
        let mut shard = self.shard(held.slot).lock();
        shard.get_mut(&held.slot).filter(|hold| hold.failures == held.failures).map(change);
    }

    fn shard(&self, slot: u16) -> &Mutex<SeededMap<u16, Hold>> {
        &self.shards[usize::from(slot) % SHARDS]
    }
}

fn slots_of(plan: &Plan) -> impl Iterator<Item = u16> {
    plan.counters.iter().map(|counter| &counter.key).dedup().map(|key| key.slot())
}
