//! One domain's records in memory, where calls look them up.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
};

use dashmap::DashMap;
use foldhash::{HashMap, HashSet, fast::RandomState};
use parking_lot::Mutex;

use super::{Client, Record, overlay::Compiled};
use crate::policy::{Domain, KeyHash, lowercase};

/// Small enough that the growth of one stalls no call.
const SHARDS: usize = 256;

#[derive(Debug)]
pub struct Entry {
    /// A client as it is shown, or `tier:NAME`.
    pub subject: Arc<str>,
    /// Milliseconds since the epoch, or just above the version before.
    pub version: u64,
    pub record: Record,
    /// The scan since which the store is known to have it.
    pub(super) stored_since: AtomicU32,
    pub(super) compiled: Mutex<Option<Arc<Compiled>>>,
}

/// The tenant that has an API key, or had it last.
pub struct KeyOwner {
    /// The tenant as it is shown.
    pub subject: String,
    pub has_revoked: bool,
}

impl Entry {
    pub(super) fn new(subject: &str, version: u64, record: Record) -> Self {
        let (stored_since, compiled) = Default::default();
        Self { subject: subject.into(), version, record, stored_since, compiled }
    }

    fn all_keys(&self) -> impl Iterator<Item = &KeyHash> {
        self.record.keys.iter().chain(&self.record.revoked)
    }
}

/// It has one writer at a time.
pub struct TenantIndex {
    entries: DashMap<Arc<str>, Arc<Entry>, RandomState>,
    /// By the first bytes of a key's hash.
    keys: DashMap<u64, Arc<Entry>, RandomState>,
    with_blocks: AtomicUsize,
    writes: AtomicUsize,
    summary: Mutex<Summary>,
}

/// What would otherwise take a look at every entry.
#[derive(Default)]
struct Summary {
    tenants_by_tier: HashMap<Box<str>, usize>,
    /// Those that have exceptions, or nothing.
    unusual: HashSet<Box<str>>,
}

impl Default for TenantIndex {
    fn default() -> Self {
        Self {
            entries: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
            keys: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
            with_blocks: AtomicUsize::new(0),
            writes: AtomicUsize::new(0),
            summary: Mutex::default(),
        }
    }
}

impl TenantIndex {
    pub fn get(&self, subject: &str) -> Option<Arc<Entry>> {
        self.entries.get(subject).map(|entry| Arc::clone(&entry))
    }

    pub fn of_tenant(&self, name: &str) -> Option<Arc<Entry>> {
        self.get(&Client::Tenant(name).shown())
    }

    /// The entry that has this key, or has revoked it.
    pub fn with_key(&self, key: KeyHash) -> Option<Arc<Entry>> {
        let entry = self.keys.get(&key.start()).map(|entry| Arc::clone(&entry));
        entry.filter(|entry| entry.all_keys().any(|&other| other == key))
    }

    /// The owner of a key by the directory, or else by the policy.
    pub fn owner(&self, domain: &Domain, key: KeyHash) -> Option<KeyOwner> {
        if let Some(entry) = self.with_key(key) {
            let has_revoked = entry.record.revoked.contains(&key);
            return Some(KeyOwner { subject: entry.subject.to_string(), has_revoked });
        }
        let subject = Client::Tenant(&domain.keys.get(&key)?.tenant).to_string();
        Some(KeyOwner { subject, has_revoked: false })
    }

    pub fn has_blocks(&self) -> bool {
        self.with_blocks.load(Relaxed) > 0
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// A number that rises with each change.
    pub fn writes(&self) -> usize {
        self.writes.load(Relaxed)
    }

    /// In no order.
    pub fn entries(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        self.entries
            .iter()
            .filter(|entry| is_wanted(entry))
            .map(|entry| Arc::clone(&entry))
            .collect()
    }

    /// Those with overrides or blocks, and those that only mark a removal.
    pub fn unusual(&self) -> Vec<Arc<Entry>> {
        self.summary.lock().unusual.iter().filter_map(|subject| self.get(subject)).collect()
    }

    pub fn tenants_by_tier(&self) -> HashMap<Box<str>, usize> {
        self.summary.lock().tenants_by_tier.clone()
    }

    /// With no entry, removes the subject's. A call meanwhile finds the old one or the new one.
    pub(super) fn put(&self, subject: &str, new: Option<Arc<Entry>>) {
        let old = match &new {
            Some(new) => self.entries.insert(Arc::clone(&new.subject), Arc::clone(new)),
            None => self.entries.remove(subject).map(|(_, old)| old),
        };
        for (new, key) in new.iter().flat_map(|new| new.all_keys().map(move |key| (new, key))) {
            // Two can have one key only after a store has lost a write.
            let mut holder = self.keys.entry(key.start()).or_insert_with(|| Arc::clone(new));
            if holder.version <= new.version {
                *holder = Arc::clone(new);
            }
        }
        for (old, key) in old.iter().flat_map(|old| old.all_keys().map(move |key| (old, key))) {
            self.keys.remove_if(&key.start(), |_, holder| Arc::ptr_eq(holder, old));
        }

        let has_blocks = |entry: &Option<Arc<Entry>>| {
            entry.as_ref().is_some_and(|it| !it.record.blocks.is_empty())
        };
        self.with_blocks.fetch_add(has_blocks(&new).into(), Relaxed);
        self.with_blocks.fetch_sub(has_blocks(&old).into(), Relaxed);
        self.summary.lock().replace(
            subject,
            old.as_ref().map(|it| &it.record),
            new.as_ref().map(|it| &it.record),
        );
        self.writes.fetch_add(1, Relaxed);
    }
}

impl Summary {
    fn replace(&mut self, subject: &str, old: Option<&Record>, new: Option<&Record>) {
        if let Some(tier) = new.and_then(|new| new.tier.clone()) {
            *self.tenants_by_tier.entry(tier).or_default() += 1;
        }
        if let Some(tier) = old.and_then(|old| old.tier.as_deref())
            && let Some(count) = self.tenants_by_tier.get_mut(tier)
        {
            *count -= 1;
            self.tenants_by_tier.retain(|_, count| *count > 0);
        }
        if new.is_some_and(|it| !it.overrides.is_empty() || !it.blocks.is_empty() || it.is_empty())
        {
            self.unusual.insert(subject.into());
        } else {
            self.unusual.remove(subject);
        }
    }
}

/// The books of all domains.
#[derive(Default)]
pub struct TenantIndexes {
    /// By the domain's name in lower case.
    pub(super) by_domain: DashMap<Box<str>, Arc<TenantIndex>, RandomState>,
    /// Until the store has been read, a paying tenant would look anonymous.
    pub(super) is_loading: AtomicBool,
}

impl TenantIndexes {
    /// None if the domain has no record.
    pub fn of(&self, domain: &str) -> Option<Arc<TenantIndex>> {
        self.by_domain.get(&*lowercase(domain)).map(|index| Arc::clone(&index))
    }

    /// The entries of a domain, without those that only mark a removal.
    pub fn live_entries(&self, domain: &str) -> Vec<Arc<Entry>> {
        self.of(domain).map(|index| index.entries(|it| !it.record.is_empty())).unwrap_or_default()
    }

    /// Whether any of another directory's live entries in this domain has an entry here.
    pub fn knows_any_of(&self, other: &Self, domain: &str) -> bool {
        let Some(ours) = self.of(domain) else { return false };
        other.live_entries(domain).iter().any(|entry| ours.get(&entry.subject).is_some())
    }

    /// A number that rises with each change in any domain.
    pub fn writes(&self) -> usize {
        self.by_domain.iter().map(|index| index.writes()).sum()
    }

    /// Whether no domain has any entry.
    pub fn is_empty(&self) -> bool {
        self.by_domain.iter().all(|index| index.size() == 0)
    }

    pub fn is_loading(&self) -> bool {
        self.is_loading.load(Relaxed)
    }
}
