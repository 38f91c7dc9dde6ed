//! Moves each outbox into its peer's stream.
//!
//! While a peer does not read, charges are summed for longer before they are appended. Once its
//! stream is full they stay in the outbox, which drops what expires soonest when it is full too.

use std::time::Duration;

use futures_util::future::join_all;
use metrics::gauge;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    outbox::{Outbox, PeerBacklog},
    stream::{NumberedEntries, Renewal, Stream, StreamStart, encode},
};
use crate::{
    counters::{CounterScan, MAX_COUNTERS, RedisCounters},
    storage::{StoreError, redis::CUT_OFF_AFTER},
    telemetry::logs::Throttle,
};

/// Charges are summed for this long, or for a millisecond for each replica if that is longer.
const SUM_TIME: Duration = Duration::from_millis(5);
/// They are summed for this long while the peer does not read.
const SUM_TIME_WHILE_BEHIND: Duration = Duration::from_millis(500);
const CHECK_EVERY: Duration = Duration::from_millis(200);
const TIDY_EVERY: Duration = Duration::from_secs(10);
/// This is room for some 600,000 calls of different clients with three limits each.
const DEFAULT_STREAM_BYTES: u64 = 128 << 20;
/// So many debts keep Redis from deciding calls for well under a millisecond.
const DEBTS_PER_BATCH: usize = 8 * MAX_COUNTERS;
/// At a stop, what is not appended by then is saved in the data folder.
const LAST_WAIT: Duration = Duration::from_secs(2);

impl RedisCounters {
    /// Starts the streams before the first call is charged, if Redis is there.
    pub(in crate::counters) async fn open_streams(&self) {
        for outbox in self.fallback().outboxes.each.iter().filter(|_| self.redis().is_reachable()) {
            // The sender tries again, and logs the cause.
            let _ = Sender::new(self, outbox).tidy().await;
        }
    }

    /// Keeps the streams up to date until `work` has ended, and once more after that.
    pub(in crate::counters) async fn send_to_peers_until(&self, work: impl Future) {
        let (stop, stopped) = watch::channel(());
        let outboxes = self.fallback().outboxes.each.iter();
        let senders = outboxes.map(|outbox| Sender::new(self, outbox).run(stopped.clone()));
        let work_and_stop = async move {
            work.await;
            drop(stop);
        };
        tokio::join!(biased; work_and_stop, join_all(senders));
    }
}

struct Sender<'a> {
    counters: &'a RedisCounters,
    outbox: &'a Outbox,
    stream: Stream,
    /// This tells the batches of this process from those of others.
    writer: String,
    /// The batch stays as it is until Redis has confirmed it, so that it counts once.
    batch: NumberedEntries,
    debts_in_batch: usize,
    /// These slots have yet to have their turn in this round.
    slots: Vec<u16>,
    /// The peer was keeping up at the last check, and nothing has been appended since.
    counts_afresh: bool,
    has_renewed: bool,
}

impl<'a> Sender<'a> {
    fn new(counters: &'a RedisCounters, outbox: &'a Outbox) -> Self {
        Self {
            counters,
            outbox,
            stream: Stream::to_peer(counters.redis(), &outbox.peer),
            writer: format!("{:032x}", fastrand::u128(..)),
            batch: NumberedEntries { number: 0, entries: Vec::new() },
            debts_in_batch: 0,
            slots: Vec::new(),
            counts_afresh: false,
            has_renewed: false,
        }
    }

    async fn run(mut self, mut stopped: watch::Receiver<()>) {
        tokio::select! {
            biased;
            _ = stopped.changed() => {}
            () = self.keep_sending() => {}
        }
        // A transaction may have been cut short on the old connection.
        self.stream = Stream::to_peer(self.counters.redis(), &self.outbox.peer);
        let _ = timeout(LAST_WAIT, self.send_all()).await;
        if self.debts_in_batch > 0 {
            self.outbox.debts.lose(self.debts_in_batch);
        }
    }

    async fn keep_sending(&mut self) {
        static WARNING: Throttle = Throttle::new();
        let (mut next_check, mut next_tidy) = (Instant::now(), Instant::now());
        loop {
            let round = async {
                if Instant::now() >= next_tidy || self.outbox.debts.is_full() {
                    next_tidy = Instant::now() + TIDY_EVERY;
                    self.tidy().await.inspect_err(|_| next_tidy = Instant::now())?;
                }
                if Instant::now() >= next_check {
                    self.check().await?;
                    next_check = Instant::now() + CHECK_EVERY;
                }
                self.send_round().await
            };
            let pause = match round.await {
                Ok(()) if self.outbox.backlog.lock().age > CUT_OFF_AFTER => SUM_TIME_WHILE_BEHIND,
                Ok(()) => SUM_TIME.max(Duration::from_millis(self.counters.replicas().into())),
                Err(error) => {
                    if WARNING.is_due() {
                        let peer = &self.outbox.peer.name;
                        tracing::warn!("the charges for region {peer} wait here: {error}");
                    }
                    next_tidy = Instant::now();
                    CHECK_EVERY
                }
            };
            sleep(pause).await;
            if self.outbox.debts.count() == 0 {
                let _ = timeout(CHECK_EVERY, self.outbox.has_work.notified()).await;
            }
        }
    }

    /// Keeps the outbox within its bound, and starts the stream unless that has been done.
    async fn tidy(&mut self) -> Result<(), StoreError> {
        let redis = self.counters.redis();
        if self.outbox.debts.is_full() || self.outbox.backlog.lock().is_full {
            self.outbox.debts.prune(redis.time().now());
        }
        let Renewal { was_started, was_named } = self.stream.renew().await?;
        // Before this replica started, the region may have run for a while without the peer.
        let is_whole = was_started && (was_named || self.has_renewed);
        if !is_whole {
            let is_new = !was_started
                && !redis.is_recovering()
                && CounterScan::of(redis)?.finds_nothing().await?;
            match is_new {
                true => self.stream.set_start(StreamStart::Empty, false).await?,
                false => self.stream.set_start(StreamStart::Late, true).await?,
            }
        }
        self.has_renewed = true;
        Ok(())
    }

    /// Finds out how far the peer is behind.
    async fn check(&mut self) -> Result<(), StoreError> {
        let (oldest, bytes) = self.stream.backlog().await?;
        let age = oldest.map_or(0, |at| self.counters.redis().time().now().saturating_sub(at));
        self.counts_afresh = age <= CUT_OFF_AFTER;
        self.note_backlog(age, if self.counts_afresh { 0 } else { bytes });
        Ok(())
    }

    fn note_backlog(&self, age: u64, bytes: u64) {
        let most = self.counters.fallback().outboxes.max_stream_bytes;
        let is_full = bytes >= most.unwrap_or(DEFAULT_STREAM_BYTES);
        *self.outbox.backlog.lock() = PeerBacklog { age, bytes, is_full };
        let labels = [("peer", self.outbox.peer.name.to_string())];
        gauge!("weir_region_backlog_seconds", &labels).set(Duration::from_millis(age));
        gauge!("weir_region_backlog_bytes", &labels).set(bytes as f64);
        gauge!("weir_region_debts", &labels).set(self.outbox.debts.count() as f64);
    }

    /// Appends what the outbox has now, as far as the stream has room.
    async fn send_round(&mut self) -> Result<(), StoreError> {
        if self.slots.is_empty() {
            self.slots = self.outbox.debts.slots();
        }
        while !self.batch.entries.is_empty() || self.fill_batch() {
            self.stream.append(&self.writer, &self.batch, self.counts_afresh).await?;
            let appended: usize = self.batch.entries.drain(..).map(|entry| entry.len()).sum();
            (self.debts_in_batch, self.counts_afresh) = (0, false);
            let PeerBacklog { age, bytes, .. } = *self.outbox.backlog.lock();
            if age > CUT_OFF_AFTER {
                self.note_backlog(age, bytes + appended as u64);
            }
        }
        Ok(())
    }

    async fn send_all(&mut self) -> Result<(), StoreError> {
        self.send_round().await?;
        self.send_round().await
    }

    /// Moves debts into the next batch, and says whether there were any.
    fn fill_batch(&mut self) -> bool {
        let (mut entry, mut debts_in_entry) = (Vec::new(), 0);
        while self.debts_in_batch < DEBTS_PER_BATCH
            && !self.outbox.backlog.lock().is_full
            && let Some(&slot) = self.slots.last()
        {
            let groups = self.outbox.debts.take(slot);
            let taken: usize = groups.iter().map(|group| group.debts.len()).sum();
            // What calls add to a busy slot meanwhile is left for the next round.
            if taken < MAX_COUNTERS / 2 && (taken == 0 || groups.iter().all(|it| it.is_plain())) {
                self.slots.pop();
            }
            entry.extend(groups.into_iter().map(Into::into));
            (debts_in_entry, self.debts_in_batch) =
                (debts_in_entry + taken, self.debts_in_batch + taken);
            if debts_in_entry >= MAX_COUNTERS {
                self.batch.entries.push(encode(std::mem::take(&mut entry)));
                debts_in_entry = 0;
            }
        }
        if !entry.is_empty() {
            self.batch.entries.push(encode(entry));
        }
        self.batch.number += 1;
        !self.batch.entries.is_empty()
    }
}
