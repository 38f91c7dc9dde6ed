//! Holds one replica's batches for one partition, until the store has them and for a while after.
//!
//! Batches are numbered. The store keeps a receipt, which is the number of the last one that it has
//! from this outbox, and the outbox sends all that come after it. So a batch counts once if the
//! answer to it was lost, and is sent again if Redis has lost it.

use std::{collections::VecDeque, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    entry::{EntrySums, UsageEntry},
    packing::{pack, unpack},
};
use crate::limit::Millis;

/// Batches of this size in all may wait for the store.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// No more than about this much is sent at once.
const SENT_BYTES: usize = 1 << 20;
/// Once this many batches wait that have never been sent, they are summed into one.
const MAX_UNSENT_BATCHES: usize = 60;
/// A batch takes about this much memory beside its entries.
const BATCH_OVERHEAD: usize = 64;

/// The packed entries of some calls.
#[derive(Clone, Serialize, Deserialize)]
pub struct NumberedBatch {
    pub number: u64,
    pub made_at: Millis,
    pub bytes: Arc<[u8]>,
}

impl NumberedBatch {
    fn size(&self) -> usize {
        self.bytes.len() + BATCH_OVERHEAD
    }
}

#[derive(Default)]
pub struct UsageOutbox {
    /// This names the outbox in the store.
    pub writer: Arc<str>,
    /// The oldest batch comes first.
    pub batches: VecDeque<NumberedBatch>,
    /// The number of the last batch that was dropped after the store had confirmed it.
    pub forgotten: u64,
    /// These number the last batch that the store has confirmed, the last that it may have, and
    /// the last of all.
    confirmed: u64,
    sent: u64,
    newest: u64,
}

impl UsageOutbox {
    pub fn new() -> Self {
        Self { writer: crate::id::random_id().into(), ..Self::default() }
    }

    /// Goes on with the batches that another process has left, any of which may have been sent.
    pub fn resume(writer: Arc<str>, forgotten: u64, batches: VecDeque<NumberedBatch>) -> Self {
        let newest = batches.back().map_or(0, |batch| batch.number);
        Self { writer, batches, forgotten, confirmed: 0, sent: newest, newest }
    }

    pub fn is_unused(&self) -> bool {
        self.newest == 0
    }

    /// Gives the batches that the store is not known to have.
    pub fn waiting(&self) -> impl Iterator<Item = &NumberedBatch> {
        self.batches.range(self.count_up_to(self.confirmed)..)
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting().map(NumberedBatch::size).sum()
    }

    fn count_up_to(&self, number: u64) -> usize {
        self.batches.partition_point(|batch| batch.number <= number)
    }

    /// Adds a batch, or returns false if there is no room for it.
    pub fn push(&mut self, entries: &[UsageEntry], now: Millis) -> bool {
        let has_room = self.waiting_bytes() < MAX_WAITING_BYTES;
        if has_room {
            self.newest += 1;
            let bytes = pack(entries).into();
            self.batches.push_back(NumberedBatch { number: self.newest, made_at: now, bytes });
        }
        has_room
    }

    /// Sums the batches that have never been sent if there are many, and says whether it has. An
    /// outage thus takes room by its tenants and not by its length.
    pub fn sum_unsent(&mut self) -> bool {
        let first = self.count_up_to(self.sent);
        if self.batches.len() - first < MAX_UNSENT_BATCHES {
            return false;
        }
        let (made_at, mut sums) = (self.batches[first].made_at, EntrySums::default());
        for batch in self.batches.drain(first..) {
            let entries = unpack(&batch.bytes).expect("this process has packed it");
            entries.into_iter().for_each(|entry| sums.add(entry));
        }
        let bytes = pack(sums.into_entries()).into();
        self.batches.push_back(NumberedBatch { number: self.newest, made_at, bytes });
        true
    }

    /// Drops the oldest of the batches that the store has confirmed, until they take at most
    /// `kept_bytes`.
    pub fn forget_beyond(&mut self, kept_bytes: usize) {
        let confirmed = self.batches.range(..self.count_up_to(self.confirmed));
        let mut bytes: usize = confirmed.map(NumberedBatch::size).sum();
        while bytes > kept_bytes
            && let Some(oldest) = self.batches.pop_front()
        {
            (bytes, self.forgotten) = (bytes - oldest.size(), oldest.number);
        }
    }

    /// Takes the store's receipt. Returns false if the store has lost batches that are no longer
    /// here.
    pub fn take_receipt(&mut self, receipt: u64) -> bool {
        let is_whole = receipt >= self.forgotten;
        (self.confirmed, self.forgotten) = (receipt, self.forgotten.min(receipt));
        is_whole
    }

    /// Gives the batches to send next, which from now on may be in the store.
    pub fn next_to_send(&mut self) -> Vec<NumberedBatch> {
        let mut bytes = 0;
        let next = self.waiting().take_while(|batch| {
            let has_room = bytes < SENT_BYTES;
            bytes += batch.size();
            has_room
        });
        let next: Vec<NumberedBatch> = next.cloned().collect();
        self.sent = self.sent.max(next.last().map_or(0, |batch| batch.number));
        next
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::usage::{Day, RowKey, UsageSums, entry::RowAddress};

    /// A store whose log has each batch's number and requests.
    type Log = Vec<(u64, i64)>;

    fn send(outbox: &mut UsageOutbox, log: &mut Log) {
        assert!(outbox.take_receipt(log.last().map_or(0, |(number, _)| *number)));
        for batch in outbox.next_to_send() {
            let entries = unpack::<UsageEntry>(&batch.bytes).unwrap();
            log.push((batch.number, entries.iter().map(|entry| entry.sums.requests).sum()));
        }
    }

    fn one_request() -> [UsageEntry; 1] {
        let address = RowAddress { domain: "api".into(), day: Day(1), key: RowKey::of("acme") };
        [UsageEntry {
            address,
            sums: UsageSums { requests: 1, ..UsageSums::default() },
            link: None,
        }]
    }

    #[test]
    fn each_batch_counts_once_through_lost_answers_outages_and_losses() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut outbox, mut log, mut requests) = (UsageOutbox::new(), Log::new(), 0);
        for _ in 0..12 {
            for _ in 0..random.choice([1, 2, 70]).unwrap() {
                assert!(outbox.push(&one_request(), 0));
                outbox.sum_unsent();
                requests += 1;
            }
            // The outbox never hears how this has ended, and the store may lose any of it.
            send(&mut outbox, &mut log);
            log.truncate(log.len().saturating_sub(random.usize(..4)));
        }
        send(&mut outbox, &mut log);
        assert_eq!(log.iter().map(|(_, requests)| requests).sum::<i64>(), requests);
        assert!(log.len() < requests as usize - 50, "no outage was summed");
    }

    #[test]
    fn only_confirmed_batches_are_forgotten_and_their_loss_is_told_once() {
        let mut outbox = UsageOutbox::new();
        (0..3).for_each(|_| assert!(outbox.push(&one_request(), 0)));
        outbox.take_receipt(2);
        outbox.forget_beyond(0);
        assert_eq!(outbox.batches.iter().map(|batch| batch.number).collect_vec(), [3]);
        assert_eq!([2, 1, 1].map(|receipt| outbox.take_receipt(receipt)), [true, false, true]);
    }
}
