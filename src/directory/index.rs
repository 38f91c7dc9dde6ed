//! Holds the records in memory, where calls look them up by subject or by API key.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use dashmap::{DashMap, Entry};
use foldhash::{HashMap, HashSet, fast::RandomState};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{CallTiers, Client, DirectoryRecord, Draft, IndexEntry, POOLS, blocks::BlockedSizes};
use crate::per_worker::PerWorker;
use crate::policy::{Domain, KeyHash, lowercase};

/// With this many shards, each is small enough that its growth stalls no call.
const SHARDS: usize = 256;

/// The tenant that has an API key, or had it last.
pub struct KeyOwner {
    /// This is the tenant as it is shown.
    pub subject: String,
    pub has_revoked: bool,
}

/// The records of one domain. It has any number of readers, and one writer at a time.
pub struct TenantIndex {
    entries: DashMap<BySubject, (), RandomState>,
    /// This finds an entry by the first bytes of a key's hash.
    keys: DashMap<u64, Arc<IndexEntry>, RandomState>,
    /// This counts the entries that have a block.
    with_blocks: AtomicUsize,
    has_resized_pools: AtomicBool,
    pub(super) blocked_sizes: BlockedSizes,
    writes: AtomicUsize,
    summary: Mutex<IndexSummary>,
}

/// An entry as the key of a map, which spares the map a copy of its subject.
struct BySubject(Arc<IndexEntry>);

impl Borrow<str> for BySubject {
    fn borrow(&self) -> &str {
        &self.0.subject
    }
}

impl Hash for BySubject {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.subject.as_str().hash(hasher);
    }
}

impl PartialEq for BySubject {
    fn eq(&self, other: &Self) -> bool {
        self.0.subject == other.0.subject
    }
}

impl Eq for BySubject {}

/// Keeps up to date what would otherwise take a look at every entry.
#[derive(Default)]
struct IndexSummary {
    tenants_by_tier: HashMap<Box<str>, usize>,
    /// These subjects have exceptions, or a record that only marks a removal.
    exceptions_and_removals: HashSet<Box<str>>,
}

impl Default for TenantIndex {
    fn default() -> Self {
        Self {
            entries: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
            keys: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
            with_blocks: AtomicUsize::new(0),
            has_resized_pools: AtomicBool::new(false),
            blocked_sizes: BlockedSizes::default(),
            writes: AtomicUsize::new(0),
            summary: Mutex::default(),
        }
    }
}

impl TenantIndex {
    pub fn get(&self, subject: &str) -> Option<Arc<IndexEntry>> {
        self.entries.get(subject).map(|entry| Arc::clone(&entry.key().0))
    }

    /// Gives the subject's record without the exceptions that have ended, or else an empty one.
    pub fn current_record(&self, subject: &str) -> DirectoryRecord {
        self.get(subject).map(|entry| entry.record.as_of(Timestamp::now())).unwrap_or_default()
    }

    /// Says whether the policy or the directory lists a tenant of this name.
    pub fn is_listed(&self, domain: &Domain, tenant: &str) -> bool {
        domain.tenants.contains_key(tenant)
            || self.of_tenant(tenant).is_some_and(|entry| entry.record.listed)
    }

    pub fn of_tenant(&self, name: &str) -> Option<Arc<IndexEntry>> {
        self.get(&Client::Tenant(name).shown())
    }

    /// Finds the entry that has this key, or has revoked it.
    pub fn with_key(&self, key: KeyHash) -> Option<Arc<IndexEntry>> {
        let entry = self.keys.get(&key.start()).map(|entry| Arc::clone(&entry));
        entry.filter(|entry| entry.all_keys().any(|&other| other == key))
    }

    /// Finds the owner of a key in the directory, or else in the policy.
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

    pub fn has_resized_pools(&self) -> bool {
        self.has_resized_pools.load(Relaxed)
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// Gives a number that rises with each change.
    pub fn writes(&self) -> usize {
        self.writes.load(Relaxed)
    }

    /// Lists the wanted entries, in no order.
    pub fn entries(&self, is_wanted: impl Fn(&IndexEntry) -> bool) -> Vec<Arc<IndexEntry>> {
        self.entries
            .iter()
            .filter(|entry| is_wanted(&entry.key().0))
            .map(|entry| Arc::clone(&entry.key().0))
            .collect()
    }

    /// Lists the entries with overrides or blocks, and those that only mark a removal.
    pub fn exceptions_and_removals(&self) -> Vec<Arc<IndexEntry>> {
        self.summary
            .lock()
            .exceptions_and_removals
            .iter()
            .filter_map(|subject| self.get(subject))
            .collect()
    }

    pub fn tenants_by_tier(&self) -> HashMap<Box<str>, usize> {
        self.summary.lock().tenants_by_tier.clone()
    }

    /// Makes all of `edit`'s changes or none, in an index that no store lies behind.
    pub fn edit_in_memory<Error>(
        &self,
        domain: &Domain,
        edit: impl FnOnce(&mut Draft<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let no_calls = CallTiers::default();
        let mut draft = Draft::new(domain, self, &no_calls);
        edit(&mut draft)?;
        for (subject, record) in draft.records {
            let version = self.writes() as u64;
            self.put(&subject, Some(Arc::new(IndexEntry::new(&subject, version, record))));
        }
        Ok(())
    }

    /// Replaces the subject's entry, or with None removes it. A call that is decided meanwhile
    /// finds either the old entry or the new one.
    pub(super) fn put(&self, subject: &str, new: Option<Arc<IndexEntry>>) {
        let old = match &new {
            Some(new) => match self.entries.entry(BySubject(Arc::clone(new))) {
                Entry::Occupied(place) => Some(place.replace_entry(())),
                Entry::Vacant(place) => {
                    place.insert(());
                    None
                }
            },
            None => self.entries.remove(subject),
        };
        let old = old.map(|(BySubject(old), ())| old);
        if let Some(new) = &new {
            for key in new.all_keys() {
                // Two entries can have the same key only after a store has lost a write.
                let mut holder = self.keys.entry(key.start()).or_insert_with(|| Arc::clone(new));
                if holder.version <= new.version {
                    *holder = Arc::clone(new);
                }
            }
        }
        if let Some(old) = &old {
            for key in old.all_keys() {
                self.keys.remove_if(&key.start(), |_, holder| Arc::ptr_eq(holder, old));
            }
        }

        let [old, new] = [&old, &new].map(|entry| entry.as_ref().map(|entry| &entry.record));
        let has_blocks = |record: &DirectoryRecord| !record.blocks.is_empty();
        if new.is_some_and(has_blocks) {
            self.blocked_sizes.note(subject);
        }
        self.with_blocks.fetch_add(new.is_some_and(has_blocks).into(), Relaxed);
        self.with_blocks.fetch_sub(old.is_some_and(has_blocks).into(), Relaxed);
        if subject == POOLS {
            self.has_resized_pools.store(new.is_some_and(|it| !it.overrides.is_empty()), Relaxed);
        }
        self.summary.lock().replace(subject, old, new);
        self.writes.fetch_add(1, Relaxed);
    }
}

impl IndexSummary {
    fn replace(
        &mut self,
        subject: &str,
        old: Option<&DirectoryRecord>,
        new: Option<&DirectoryRecord>,
    ) {
        if let Some(tier) = new.and_then(|new| new.tier.as_deref()) {
            *self.tenants_by_tier.entry(tier.into()).or_default() += 1;
        }
        if let Some(tier) = old.and_then(|old| old.tier.as_deref())
            && let Some(count) = self.tenants_by_tier.get_mut(tier)
        {
            *count -= 1;
            self.tenants_by_tier.retain(|_, count| *count > 0);
        }
        if new.is_some_and(|it| !it.overrides.is_empty() || !it.blocks.is_empty() || it.is_empty())
        {
            self.exceptions_and_removals.insert(subject.into());
        } else {
            self.exceptions_and_removals.remove(subject);
        }
    }
}

/// Keeps an index alive for a call. The outer `Arc` is one worker's own, so that busy workers do not
/// all write to one reference count.
#[derive(Clone)]
#[allow(clippy::redundant_allocation, reason = "the outer reference count is the point")]
pub struct IndexHandle(Arc<Arc<TenantIndex>>);

impl From<Arc<TenantIndex>> for IndexHandle {
    fn from(index: Arc<TenantIndex>) -> Self {
        Self(Arc::new(index))
    }
}

impl Deref for IndexHandle {
    type Target = TenantIndex;

    fn deref(&self) -> &TenantIndex {
        &self.0
    }
}

/// One domain's index, and each worker's handle on it.
#[derive(Clone, Default)]
struct DomainIndex {
    index: Arc<TenantIndex>,
    handles: Arc<PerWorker<IndexHandle>>,
}

/// The indexes of all domains.
#[derive(Default)]
pub struct TenantIndexes {
    /// The key is the domain's name in lower case. Every call reads this, and takes no lock.
    by_domain: ArcSwap<HashMap<Box<str>, DomainIndex>>,
    /// No call is decided until the store has been read, since a paying tenant would look
    /// anonymous.
    pub(super) is_loading: AtomicBool,
}

impl TenantIndexes {
    /// Gives the domain's index, or None if the domain has no record.
    pub fn of(&self, domain: &str) -> Option<Arc<TenantIndex>> {
        self.by_domain.load().get(&*lowercase(domain)).map(|it| Arc::clone(&it.index))
    }

    /// Does as [`Self::of`] does, for a call.
    pub fn handle(&self, domain: &str) -> Option<IndexHandle> {
        let by_domain = self.by_domain.load();
        let DomainIndex { index, handles } = by_domain.get(&*lowercase(domain))?;
        Some(handles.own(|| Arc::clone(index).into()).clone())
    }

    /// Gives the index of a domain, whose name is in lower case, and makes it if there is none.
    pub fn of_or_new(&self, domain: &str) -> Arc<TenantIndex> {
        // There is one writer at a time, so no other can add a domain meanwhile.
        self.of(domain).unwrap_or_else(|| {
            let (new, mut all) = (DomainIndex::default(), HashMap::clone(&self.by_domain.load()));
            all.insert(domain.into(), new.clone());
            self.by_domain.store(Arc::new(all));
            new.index
        })
    }

    pub(super) fn clear(&self) {
        self.by_domain.store(Arc::default());
    }

    /// Lists the entries of a domain, without those that only mark a removal.
    pub fn live_entries(&self, domain: &str) -> Vec<Arc<IndexEntry>> {
        self.of(domain).map(|index| index.entries(|it| !it.record.is_empty())).unwrap_or_default()
    }

    /// Says whether any of another directory's live entries in this domain has an entry here.
    pub fn knows_any_of(&self, other: &Self, domain: &str) -> bool {
        let Some(ours) = self.of(domain) else { return false };
        other.live_entries(domain).iter().any(|entry| ours.get(&entry.subject).is_some())
    }

    /// Gives a number that rises with each change in any domain.
    pub fn writes(&self) -> usize {
        self.by_domain.load().values().map(|it| it.index.writes()).sum()
    }

    /// Lists each domain's name, in lower case, with its index.
    pub fn all(&self) -> Vec<(Box<str>, Arc<TenantIndex>)> {
        self.by_domain
            .load()
            .iter()
            .map(|(name, it)| (name.clone(), Arc::clone(&it.index)))
            .collect()
    }

    /// Says whether a tenant of any domain has credits.
    pub fn has_credits(&self) -> bool {
        let has_credits =
            |index: &TenantIndex| index.entries.iter().any(|it| it.key().0.record.has_credits());
        self.all().iter().any(|(_, index)| has_credits(index))
    }

    /// Says whether no domain has any entry.
    pub fn is_empty(&self) -> bool {
        self.by_domain.load().values().all(|it| it.index.size() == 0)
    }

    pub fn is_loading(&self) -> bool {
        self.is_loading.load(Relaxed)
    }
}
