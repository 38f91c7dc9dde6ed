//! Keeps what a replica has yet to tell Redis after an outage, or another region, by Cluster slot and
//! in bounded room.
//!
//! Plain charges add up, so they take room by client and not by call. Whatever has a receipt or an
//! idempotency key, or gives something back, keeps its order in a queue.

mod debt;
mod spec;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicIsize, Ordering::Relaxed},
    },
};

use itertools::Itertools;
use parking_lot::Mutex;
use thin_vec::ThinVec;

pub use self::{
    debt::{Debt, DebtGroup, DebtKind, DetailedGroup},
    spec::{Spec, Specs, refills},
};
use crate::{
    counters::{MAX_COUNTERS, table::SeededMap},
    limit::Millis,
    storage::Key,
    telemetry::logs::Throttle,
};

const SHARDS: usize = 16;
/// This is room for the charges of some 250,000 clients that keep three limits each busy.
const DEFAULT_SUM_BYTES: usize = 128 << 20;
/// This is room for some 60,000 calls. Past it, calls are summed like plain charges.
const MAX_QUEUE_BYTES: isize = 48 << 20;
/// A sum counts half as much again, for the spare room in its list.
const SUM_BYTES: isize = 3 * size_of::<Sum>() as isize / 2;
const KEY_BYTES: isize = 2 * size_of::<(Key, ThinVec<Sum>)>() as isize;

/// The charges to one counter that come back at about the same time.
struct Sum {
    spec: Arc<Spec>,
    due: Millis,
    amount: u64,
}

impl Sum {
    fn takes_in(&self, debt: &Debt) -> bool {
        debt.comes_back_with(&self.spec, self.due)
    }

    fn into_debt(self, key: Key) -> Debt {
        let Self { spec, due, amount } = self;
        let at = due.saturating_sub(spec.period);
        Debt {
            kind: DebtKind::Charge,
            key,
            spec: *spec,
            amount,
            at,
            due,
            receipt_key: None,
            fair: None,
            parts: ThinVec::new(),
        }
    }
}

#[derive(Default)]
struct Shard {
    /// The sums are kept by slot and key, oldest first.
    sums: SeededMap<u16, SeededMap<Key, ThinVec<Sum>>>,
    queues: SeededMap<u16, VecDeque<DebtGroup>>,
    specs: Specs,
}

#[derive(Default)]
pub struct Debts {
    /// The debts are for this region, or with None for this region's own Redis.
    peer: Option<Arc<str>>,
    shards: [Mutex<Shard>; SHARDS],
    count: AtomicIsize,
    sum_bytes: AtomicIsize,
    max_sum_bytes: isize,
    queue_bytes: AtomicIsize,
    warning: Throttle,
}

impl Debts {
    /// Makes room for `max_sum_bytes` of plain charges, or else for the default.
    pub fn new(peer: Option<Arc<str>>, max_sum_bytes: Option<usize>) -> Self {
        let max_sum_bytes = max_sum_bytes.unwrap_or(DEFAULT_SUM_BYTES) as isize;
        let debts = Self { peer, max_sum_bytes, ..Self::default() };
        debts.lost_total().increment(0);
        debts
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed).max(0) as usize
    }

    pub fn count_in(&self, slot: u16) -> usize {
        let shard = self.shard(slot).lock();
        let sums = shard.sums.get(&slot).into_iter().flatten().map(|(_, sums)| sums.len());
        let queued = shard.queues.get(&slot).into_iter().flatten().map(|group| group.debts.len());
        sums.chain(queued).sum()
    }

    /// Lists the slots that owe anything.
    pub fn slots(&self) -> Vec<u16> {
        let of_shard = |shard: &Mutex<Shard>| {
            let mut shard = shard.lock();
            shard.sums.retain(|_, keys| !keys.is_empty());
            shard.queues.retain(|_, queue| !queue.is_empty());
            shard.sums.keys().chain(shard.queues.keys()).copied().collect_vec()
        };
        self.shards.iter().flat_map(of_shard).collect()
    }

    /// Adds the debts of one call. `most` gives, for a bucket's charge, the most that this replica
    /// can still owe that bucket, since earlier charges may have refilled.
    pub fn add(
        &self,
        debts: Vec<Debt>,
        idempotency_key: Option<Arc<str>>,
        most: impl Fn(&Debt) -> u64,
    ) {
        let has_room = self.queue_bytes.load(Relaxed) < MAX_QUEUE_BYTES;
        let mut ordered = Vec::new();
        for mut debt in debts {
            let is_plain = idempotency_key.is_none() && debt.receipt_key.is_none();
            match debt.kind {
                DebtKind::Charge if is_plain => {
                    let most = if refills(&debt.spec.limit()) { most(&debt) } else { u64::MAX };
                    self.add_to_sum(&debt, most);
                }
                // A charge that is still here need not go to Redis only to be given back.
                DebtKind::GiveBack { .. } if is_plain && debt.fair.is_none() => {
                    debt.amount = self.take_from_sums(&debt, |sum| sum.takes_in(&debt));
                    ordered.extend(Some(debt).filter(|debt| debt.amount > 0));
                }
                _ => ordered.push(debt),
            }
        }
        if !has_room {
            return ordered.iter().for_each(|debt| self.add_without_order(debt));
        }
        let Some(slot) = ordered.first().map(|debt| debt.key.slot()) else { return };
        // A refund or a reset is for what was charged before it.
        let refunds =
            ordered.iter().filter(|debt| matches!(debt.kind, DebtKind::Refund | DebtKind::Reset));
        let earlier = refunds.flat_map(|debt| self.take_sums_of(debt.key)).collect_vec();
        for debts in earlier.chunks(MAX_COUNTERS) {
            self.enqueue(slot, DebtGroup::new(debts.to_vec(), None), VecDeque::push_back);
        }
        self.enqueue(slot, DebtGroup::new(ordered, idempotency_key), VecDeque::push_back);
    }

    /// Keeps the usage of a debt that the queue has no room for. An estimate is left to its
    /// settlement, and a lease to its next renewal.
    fn add_without_order(&self, debt: &Debt) {
        match debt.kind {
            DebtKind::Charge | DebtKind::Release | DebtKind::Recheck
                if debt.receipt_key.is_some() =>
            {
                self.lose(1)
            }
            DebtKind::Charge | DebtKind::Settlement => self.add_to_sum(debt, u64::MAX),
            _ => {
                if self.take_from_sums(debt, |sum| sum.spec.id() == debt.spec.id()) > 0 {
                    self.lose(1);
                }
            }
        }
    }

    fn add_to_sum(&self, debt: &Debt, most: u64) {
        let slot = debt.key.slot();
        let shard = &mut *self.shard(slot).lock();
        let sums = shard.sums.entry(slot).or_default().entry(debt.key).or_default();
        let before = sums.len();
        match sums.iter_mut().rfind(|sum| sum.takes_in(debt)) {
            Some(sum) => {
                // What an earlier call says of a bucket is out of date.
                let most = if debt.due >= sum.due { most } else { u64::MAX };
                sum.amount = sum.amount.saturating_add(debt.amount).min(most);
                sum.due = sum.due.max(debt.due);
            }
            None => {
                let spec = shard.specs.share(debt.spec);
                sums.push(Sum { spec, due: debt.due, amount: debt.amount });
            }
        }
        self.account_for_sums(before, sums.len());
    }

    /// Takes the debt's amount off these sums of its key, newest first, and returns what is left of
    /// it.
    fn take_from_sums(&self, debt: &Debt, is_wanted: impl Fn(&Sum) -> bool) -> u64 {
        let (slot, mut left) = (debt.key.slot(), debt.amount);
        let mut shard = self.shard(slot).lock();
        let sums = shard.sums.get_mut(&slot).and_then(|keys| keys.get_mut(&debt.key));
        for sum in sums.into_iter().flatten().rev().filter(|sum| is_wanted(sum)) {
            let taken = left.min(sum.amount);
            (sum.amount, left) = (sum.amount - taken, left - taken);
        }
        left
    }

    /// Removes a key's sums, and returns them newest first, as the script wants them.
    fn take_sums_of(&self, key: Key) -> Vec<Debt> {
        let mut shard = self.shard(key.slot()).lock();
        let sums = shard.sums.get_mut(&key.slot()).and_then(|keys| keys.remove(&key));
        let sums = sums.unwrap_or_default();
        self.account_for_sums(sums.len(), 0);
        sums.into_iter().rev().map(|sum| sum.into_debt(key)).collect()
    }

    /// Removes the next debts of a slot, about as many as one plan holds. They are to be carried
    /// out in order.
    pub fn take(&self, slot: u16) -> Vec<DebtGroup> {
        let (mut groups, mut count) = (Vec::new(), 0);
        let keys = {
            let mut shard = self.shard(slot).lock();
            while count < MAX_COUNTERS
                && let Some(group) = shard.queues.get_mut(&slot).and_then(VecDeque::pop_front)
            {
                count += group.debts.len();
                self.account_for_group(&group, -1);
                groups.push(group);
            }
            if count > 0 {
                return groups;
            }
            let keys = shard.sums.get(&slot).into_iter().flatten().take_while(|(_, sums)| {
                let has_room = count == 0 || count + sums.len() <= MAX_COUNTERS;
                count += sums.len();
                has_room
            });
            keys.map(|(&key, _)| key).collect_vec()
        };
        let debts = keys.into_iter().flat_map(|key| self.take_sums_of(key)).collect_vec();
        debts.rchunks(MAX_COUNTERS).map(|debts| DebtGroup::new(debts.to_vec(), None)).collect()
    }

    /// Removes all debts, and gives them in order, each group with its slot.
    pub fn drain(&self) -> impl Iterator<Item = (u16, DebtGroup)> {
        self.slots().into_iter().flat_map(move |slot| {
            let takes =
                std::iter::from_fn(move || Some(self.take(slot)).filter(|it| !it.is_empty()));
            takes.flatten().map(move |group| (slot, group))
        })
    }

    /// Makes a group that could not be written the next of its slot.
    pub fn put_first(&self, slot: u16, group: DebtGroup) {
        self.enqueue(slot, group, VecDeque::push_front);
    }

    /// Adds a group as it is, such as one that [`Self::take`] gave before this replica's restart.
    pub fn load(&self, slot: u16, group: DebtGroup) {
        let is_queued = || self.shard(slot).lock().queues.contains_key(&slot);
        match group.is_plain() && !is_queued() {
            true => group.debts.iter().rev().for_each(|debt| self.add_to_sum(debt, u64::MAX)),
            false => self.enqueue(slot, group, VecDeque::push_back),
        }
    }

    fn enqueue(&self, slot: u16, group: DebtGroup, push: fn(&mut VecDeque<DebtGroup>, DebtGroup)) {
        self.account_for_group(&group, 1);
        push(self.shard(slot).lock().queues.entry(slot).or_default(), group);
    }

    pub fn is_full(&self) -> bool {
        self.sum_bytes.load(Relaxed) > self.max_sum_bytes
    }

    /// Drops the debts that have come back by themselves. If that leaves too many, it drops those
    /// that will come back soonest.
    pub fn prune(&self, now: Millis) {
        for shard in &self.shards {
            let shard = &mut *shard.lock();
            self.drop_sums(shard, now);
            for queue in shard.queues.values_mut() {
                queue.retain(|group| {
                    let is_wanted = group.debts.iter().any(|debt| debt.due > now);
                    self.account_for_group(group, if is_wanted { 0 } else { -1 });
                    is_wanted
                });
            }
            shard.specs.sweep();
        }
        if self.is_full() {
            let horizons = std::iter::successors(Some(1_000), |horizon| Some(horizon * 2));
            let passes =
                horizons.flat_map(|horizon| self.shards.iter().map(move |it| (horizon, it)));
            let passes =
                passes.take_while(|_| self.sum_bytes.load(Relaxed) > self.max_sum_bytes / 8 * 7);
            self.lose(
                passes.map(|(horizon, it)| self.drop_sums(&mut it.lock(), now + horizon)).sum(),
            );
        }
    }

    /// Drops the sums that are due by then, and returns how many those were.
    fn drop_sums(&self, shard: &mut Shard, due_by: Millis) -> usize {
        let mut dropped = 0;
        for keys in shard.sums.values_mut() {
            keys.retain(|_, sums| {
                let before = sums.len();
                sums.retain(|sum| sum.due > due_by);
                if sums.len() < sums.capacity() / 2 {
                    sums.shrink_to_fit();
                }
                self.account_for_sums(before, sums.len());
                dropped += before - sums.len();
                !sums.is_empty()
            });
        }
        dropped
    }

    /// Counts and logs that so many debts have been dropped.
    pub fn lose(&self, debts: usize) {
        self.lost_total().increment(debts as u64);
        if self.warning.is_due() {
            let way = match &self.peer {
                Some(peer) => format!("sent to region {peer}"),
                None => "written back to Redis".into(),
            };
            tracing::warn!("too much waits to be {way}; dropping what would expire soonest");
        }
    }

    fn lost_total(&self) -> metrics::Counter {
        match &self.peer {
            Some(peer) => metrics::counter!("weir_region_lost_total", "peer" => peer.to_string()),
            None => metrics::counter!("weir_debts_lost_total"),
        }
    }

    /// Notes that one key's list of sums has changed its length.
    fn account_for_sums(&self, before: usize, after: usize) {
        if before != after {
            let bytes = |sums: usize| sums as isize * SUM_BYTES + KEY_BYTES * isize::from(sums > 0);
            self.count.fetch_add(after as isize - before as isize, Relaxed);
            self.sum_bytes.fetch_add(bytes(after) - bytes(before), Relaxed);
        }
    }

    /// Notes that a group has come, with a sign of 1, or gone, with -1.
    fn account_for_group(&self, group: &DebtGroup, sign: isize) {
        self.count.fetch_add(sign * group.debts.len() as isize, Relaxed);
        self.queue_bytes.fetch_add(sign * group.bytes() as isize, Relaxed);
    }

    fn shard(&self, slot: u16) -> &Mutex<Shard> {
        &self.shards[usize::from(slot) % SHARDS]
    }
}
