//! Holds each worker's crossings until they are put into the outbox. A call that repeats one
//! adds nothing.

use std::{
    hash::{BuildHasher, Hash},
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::{Crossing, Evidence, Reached, delivery::Fate};
use crate::per_worker::PerWorker;

/// A worker holds this many crossings. The last half is kept for tenants that are at a threshold.
const MAX_WAITING: usize = 10_000;
/// A worker remembers this many crossings that it has handed on. Then it forgets all.
const MAX_KNOWN: usize = 100_000;
/// It also forgets them this often, so that a webhook is made after all if the outbox had no room
/// for it, or Redis has lost it.
const FORGET_EVERY: Duration = Duration::from_secs(600);
/// This many crossings go to the store together.
const BATCH: usize = 200;

/// The crossings of all workers.
#[derive(Default)]
pub struct Crossings(PerWorker<Mutex<WorkerCrossings>>);

struct WorkerCrossings {
    /// Each crossing has the time from which it is due, and is found by a hash.
    waiting: HashMap<u64, (Instant, Box<Crossing>)>,
    /// These are the hashes of the crossings that came with a reading.
    known: HashSet<u64>,
    known_since: Instant,
}

impl WorkerCrossings {
    fn new() -> Mutex<Self> {
        let (waiting, known) = Default::default();
        Mutex::new(Self { waiting, known, known_since: Instant::now() })
    }
}

impl Crossings {
    /// Adds the crossing of the counter with this `name`, and calls `make` only if it is news.
    pub fn add(
        &self,
        name: impl Hash,
        reached: Option<Reached>,
        evidence: Evidence,
        is_stranger: bool,
        make: impl FnOnce() -> Option<Crossing>,
    ) {
        let own = &mut *self.0.own(WorkerCrossings::new).lock();
        let hash_with =
            |wait: Option<Duration>| own.known.hasher().hash_one((&name, reached, wait));
        let (hash, wait) = match evidence {
            Evidence::Read(_) => (hash_with(None), Duration::ZERO),
            // An estimate tells nothing new once the store has shown the same thresholds.
            Evidence::LookAfter(wait)
                if !wait.is_zero() && own.known.contains(&hash_with(None)) =>
            {
                return;
            }
            Evidence::LookAfter(wait) => (hash_with(Some(wait)), wait),
        };
        if own.known.contains(&hash) || own.waiting.contains_key(&hash) {
            return;
        }
        let is_urgent = reached.is_some() && !is_stranger;
        if own.waiting.len() >= if is_urgent { MAX_WAITING } else { MAX_WAITING / 2 } {
            if reached.is_some() {
                Fate::Dropped.count(1);
            }
            return;
        }
        if let Evidence::Read(_) = evidence {
            own.known.insert(hash);
        }
        own.waiting.extend(make().map(|crossing| (hash, (Instant::now() + wait, crossing.into()))));
    }

    /// Fills a batch with crossings that are due. Unless the store `can_look`, it takes only those
    /// that have a reading.
    pub(super) fn take_due(&self, can_look: bool, batch: &mut Vec<Crossing>) {
        let now = Instant::now();
        for worker in self.0.all() {
            let worker = &mut *worker.lock();
            if worker.known.len() >= MAX_KNOWN || now > worker.known_since + FORGET_EVERY {
                worker.known.clear();
                worker.known_since = now;
            }
            let due = worker.waiting.extract_if(|_, (due, crossing)| {
                *due <= now && (can_look || matches!(crossing.evidence, Evidence::Read(_)))
            });
            let room = BATCH.saturating_sub(batch.len());
            batch.extend(due.take(room).map(|(_, (_, crossing))| *crossing));
        }
    }
}
