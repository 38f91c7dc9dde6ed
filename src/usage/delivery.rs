//! Makes batches of what this replica's calls have used, and gets each into the store once.

use std::{path::Path, sync::Arc};

use itertools::Itertools;
use tokio::sync::Mutex;

use super::{
    UsageBuffer, UsageStore,
    entry::{EntrySums, UsageEntry},
    faults::{Chore, FaultLog},
    outbox::UsageOutbox,
    packing::{each_appended, in_background},
    spool::{SpoolFile, SpoolFolder},
    store::{Partition, RECEIPT_LIFETIME, TenantShard},
};
use crate::{
    limit::Millis,
    storage::{Redis, StoreError, system_time},
    telemetry::logs::Throttle,
};

/// Each outbox keeps this much of what Redis has confirmed, to send it again if Redis loses it.
const KEPT_BYTES: usize = 4 << 20;
/// A batch that has waited for this long is saved in the data folder.
const SAVE_AFTER: Millis = 400;

/// The outbox of one partition, with its file while it has one.
struct OwnOutbox {
    outbox: UsageOutbox,
    file: Option<SpoolFile>,
}

pub struct Delivery {
    pub buffer: Arc<UsageBuffer>,
    pub faults: Arc<FaultLog>,
    outboxes: [Mutex<OwnOutbox>; Partition::COUNT],
    /// Only Redis can be away or lose what it has confirmed, so the embedded store has no spool.
    spool: Option<SpoolFolder>,
    /// This is held from when entries leave the buffer until they are in their outboxes.
    sealing: parking_lot::Mutex<()>,
    /// This is held while the files of stopped replicas are sent.
    adopting: Mutex<()>,
    spool_log: Throttle,
}

impl Delivery {
    pub fn new(folder: &Path, redis: Option<&Redis>) -> Self {
        let faults = Arc::<FaultLog>::default();
        let own = |_| Mutex::new(OwnOutbox { outbox: UsageOutbox::new(), file: None });
        Self {
            buffer: Arc::new(UsageBuffer::new(Arc::clone(&faults))),
            faults,
            outboxes: std::array::from_fn(own),
            spool: redis.map(|redis| SpoolFolder::new(folder, redis.name())),
            sealing: parking_lot::Mutex::default(),
            adopting: Mutex::default(),
            spool_log: Throttle::new(),
        }
    }

    fn outbox(&self, partition: Partition) -> &Mutex<OwnOutbox> {
        &self.outboxes[partition.place()]
    }

    /// Moves the entries of the latest calls into a batch for each partition, and saves the
    /// outboxes that Redis has fallen behind with.
    pub async fn seal(self: &Arc<Self>) -> Result<(), StoreError> {
        let delivery = Arc::clone(self);
        in_background(move || delivery.seal_now()).await
    }

    fn seal_now(&self) -> Result<(), StoreError> {
        let (_sealing, mut sums) = (self.sealing.lock(), EntrySums::default());
        for bytes in self.buffer.take() {
            each_appended(&bytes, |entry| sums.add(entry))?;
        }
        let partition_of =
            |entry: &UsageEntry| TenantShard::of(&entry.address.key.tenant).partition();
        let entries = sums.into_entries().into_group_map_by(partition_of);
        let (now, mut waiting_bytes) = (system_time(), 0);
        for partition in Partition::all() {
            let own = &mut *self.outbox(partition).blocking_lock();
            if entries.get(&partition).is_some_and(|entries| !own.outbox.push(entries, now)) {
                self.faults.note_loss("more usage waited for the store than a replica can hold");
            }
            own.outbox.forget_beyond(if self.spool.is_some() { KEPT_BYTES } else { 0 });
            if own.outbox.sum_unsent() {
                own.file.iter_mut().for_each(|file| file.is_outdated = true);
            }
            waiting_bytes += own.outbox.waiting_bytes();
            if own.outbox.waiting().any(|batch| batch.made_at + SAVE_AFTER <= now) {
                self.save(partition, own);
            }
        }
        metrics::gauge!("weir_history_waiting_bytes").set(waiting_bytes as f64);
        Ok(())
    }

    fn save(&self, partition: Partition, OwnOutbox { outbox, file }: &mut OwnOutbox) {
        if let Some(spool) = self.spool.as_ref().filter(|_| !outbox.batches.is_empty())
            && let Err(error) = spool.save(partition, outbox, file)
            && self.spool_log.is_due()
        {
            tracing::error!(
                "usage history that Redis has not got is lost when this replica stops, since \
                 --data cannot be written: {error}"
            );
        }
    }

    /// Saves a partition's outbox, for a replica that stops before the store has confirmed it.
    pub async fn save_for_later(&self, partition: Partition) {
        self.save(partition, &mut *self.outbox(partition).lock().await);
    }

    pub async fn has_waiting(&self, partition: Partition) -> bool {
        self.outbox(partition).lock().await.outbox.waiting().next().is_some()
    }

    /// Sends the store all of this replica's batches for a partition that it lacks.
    pub async fn send(&self, store: &UsageStore, partition: Partition) -> Result<(), StoreError> {
        let sent = self.send_from(self.outbox(partition), store, partition).await;
        self.faults.note(Chore::Deliver(partition), &sent);
        sent
    }

    /// The outbox is never locked while the store is asked, so that it can go on taking batches.
    async fn send_from(
        &self,
        own: &Mutex<OwnOutbox>,
        store: &UsageStore,
        partition: Partition,
    ) -> Result<(), StoreError> {
        let writer = match &own.lock().await.outbox {
            outbox if outbox.is_unused() => return Ok(()),
            outbox => Arc::clone(&outbox.writer),
        };
        let mut store = store.partition(partition).await;
        loop {
            let receipt = store.receipt(&writer).await?;
            let batches = {
                let outbox = &mut own.lock().await.outbox;
                if !outbox.take_receipt(receipt) {
                    self.faults.note_loss("Redis has lost more of it than its replica had kept");
                }
                outbox.next_to_send()
            };
            let last = batches.last().map(|batch| batch.number);
            if last.is_some() {
                store.append(&writer, batches).await?;
            }
            let OwnOutbox { outbox, file } = &mut *own.lock().await;
            outbox.take_receipt(last.unwrap_or(receipt));
            if outbox.waiting().next().is_none() {
                file.take().into_iter().for_each(SpoolFile::remove);
                return Ok(());
            }
        }
    }

    /// Sends the store what stopped replicas have left in the data folder.
    pub async fn adopt(&self, store: &UsageStore) -> Result<(), StoreError> {
        let _adopting = self.adopting.lock().await;
        let sent = self.send_unclaimed(store).await;
        self.faults.note(Chore::Adopt, &sent);
        sent
    }

    async fn send_unclaimed(&self, store: &UsageStore) -> Result<(), StoreError> {
        for file in self.spool.iter().flat_map(SpoolFolder::list).filter_map(SpoolFile::claim) {
            let (read, file) = in_background(move || Ok((file.read(), file))).await?;
            // Once its receipt may have expired, a batch could count twice.
            let is_recent = |outbox: &UsageOutbox| {
                let made_at = outbox.batches.back().map_or(0, |batch| batch.made_at);
                system_time() < made_at + RECEIPT_LIFETIME / 2
            };
            match read {
                Ok((partition, outbox)) if is_recent(&outbox) => {
                    let left = Mutex::new(OwnOutbox { outbox, file: Some(file) });
                    self.send_from(&left, store, partition).await?;
                }
                _ => {
                    self.faults.note_loss("a file in --data was damaged or over 30 days old");
                    file.remove();
                }
            }
        }
        Ok(())
    }
}
