//! Lets workers run the script side by side, each on keys that no other is using.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::RandomState};
use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};

use crate::counters::{Plan, script::Job};

/// With so many, the batches of two workers seldom need the same lock unless they need the same
/// key.
const LOCKS: usize = 1 << 16;

/// Each lock stands for all the keys under some hash tags.
pub struct KeyLocks {
    locks: Box<[Mutex<()>]>,
    hasher: RandomState,
}

/// The locks that one batch holds, by their places.
pub type HeldLocks<'a> = HashMap<usize, MutexGuard<'a, ()>>;

impl KeyLocks {
    pub fn new() -> Self {
        Self { locks: (0..LOCKS).map(|_| Mutex::new(())).collect(), hasher: RandomState::default() }
    }

    /// Takes out of `waiting` the jobs whose keys it can lock, and returns them with the locks. It
    /// waits only for the keys of the first job, so that one always gets its turn.
    pub fn lock_some(&self, waiting: &mut Vec<Job>) -> (Vec<Job>, HeldLocks<'_>) {
        let mut held = HeldLocks::with_capacity_and_hasher(waiting.len(), self.hasher.clone());
        // These are taken in order, so that two workers cannot wait for each other.
        let first = waiting.first().into_iter().flat_map(|job| self.places(&job.plan));
        held.extend(first.sorted_unstable().dedup().map(|place| (place, self.locks[place].lock())));

        // A job must not overtake an earlier one of the same key.
        let mut busy = Vec::new();
        let mut try_lock = |place: usize| {
            let is_held = held.contains_key(&place)
                || !busy.contains(&place)
                    && self.locks[place].try_lock().map(|lock| held.insert(place, lock)).is_some();
            busy.extend(Some(place).filter(|_| !is_held));
            is_held
        };
        let jobs =
            waiting.extract_if(.., |job| self.places(&job.plan).all(&mut try_lock)).collect();
        (jobs, held)
    }

    /// Lists the locks that a plan needs. A counter's other keys lie under its own hash tag, and
    /// need none.
    fn places(&self, plan: &Plan) -> impl Iterator<Item = usize> {
        let tags = plan.counters.iter().map(|counter| counter.key.tag()).dedup();
        tags.map(|tag| self.hasher.hash_one(tag) as usize % LOCKS)
    }
}
