//! Holds samples of single calls in bounded memory, until they are written to the store. From them,
//! the console works out what a client's next call would get.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::{HashMap, fast::RandomState};
use parking_lot::Mutex;

use crate::{limit::Millis, storage::system_time};

/// Between two writes to the store, this many clients can get samples of one kind.
const MAX_CLIENTS: usize = 200;
/// This many of a client's latest samples are kept and read.
pub const SAMPLES_PER_CLIENT: usize = 8;
/// This many slots remember what has been sampled. Together they take 256 KiB.
const SLOTS: usize = 32_768;

/// What a sample tells of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SampleKind {
    /// The sample describes a call that was refused.
    Refusal,
    /// The sample names the tier that a tenant's call has brought.
    Tier,
}

/// What was noted of one call.
pub(super) struct Sample {
    pub domain: Arc<str>,
    pub client: String,
    /// This is JSON.
    pub text: String,
    pub at: Millis,
}

/// The samples of each domain and client with their times, oldest first.
type SamplesByClient = HashMap<(Arc<str>, String), VecDeque<(String, Millis)>>;

/// The samples of one kind. A call that repeats one takes no lock and writes nothing.
#[derive(Default)]
pub struct Samples {
    /// Each slot holds a part of the hash of a topic, and a part of the hash of its last sample.
    slots: OnceLock<Box<[AtomicU64]>>,
    hasher: RandomState,
    is_full: AtomicBool,
    waiting: Mutex<SamplesByClient>,
}

impl Samples {
    /// Gives a topic's slot, and the part of the topic's hash that the slot would hold.
    fn slot_of<'a>(&self, slots: &'a [AtomicU64], topic: impl Hash) -> (&'a AtomicU64, u64) {
        let hash = self.hasher.hash_one(topic);
        (&slots[hash as usize % SLOTS], hash >> 32)
    }

    /// Says whether a sample on this topic has been taken, as far as its slot still tells.
    pub fn knows(&self, topic: impl Hash) -> bool {
        self.slots.get().is_some_and(|slots| {
            let (slot, mark) = self.slot_of(slots, topic);
            slot.load(Relaxed) >> 32 == mark
        })
    }

    /// Says whether to take a sample on this topic. That is so if there is room, and the last
    /// sample had other `content` or lies in an earlier `period`.
    pub fn is_due(&self, topic: impl Hash, content: impl Hash, period: Millis) -> bool {
        if self.is_full.load(Relaxed) {
            return false;
        }
        let slots = self.slots.get_or_init(|| (0..SLOTS).map(|_| AtomicU64::new(0)).collect());
        let (slot, mark) = self.slot_of(slots, topic);
        let value = mark << 32 | self.hasher.hash_one((content, system_time() / period)) >> 32;
        slot.load(Relaxed) != value && slot.swap(value, Relaxed) != value
    }

    pub fn add(&self, domain: &Arc<str>, client: String, text: String) {
        let mut waiting = self.waiting.lock();
        let samples = waiting.entry((Arc::clone(domain), client)).or_default();
        if samples.len() == SAMPLES_PER_CLIENT {
            samples.pop_front();
        }
        // Two samples of one millisecond keep their order.
        let at = samples.back().map_or(0, |(_, last)| last + 1).max(system_time());
        samples.push_back((text, at));
        if waiting.len() >= MAX_CLIENTS {
            self.is_full.store(true, Relaxed);
        }
    }

    pub(super) fn take(&self) -> Vec<Sample> {
        let waiting = std::mem::take(&mut *self.waiting.lock());
        self.is_full.store(false, Relaxed);
        let of_client = |((domain, client), samples): ((Arc<str>, String), VecDeque<_>)| {
            samples.into_iter().map(move |(text, at)| Sample {
                domain: Arc::clone(&domain),
                client: client.clone(),
                text,
                at,
            })
        };
        waiting.into_iter().flat_map(of_client).collect()
    }
}
