//! Tells Redis, once it answers again, what was admitted without it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::{Fallback, count_uncertain, holds::HeldSlot};
use crate::{
    counters::{
        Action, Counter, Op, Plan, RedisCounters, debts::DebtGroup, queue::Unanswered,
        redis::Router,
    },
    limit::{CounterId, Kind, Limit, Period, Rate},
    storage::{Key, StoreError},
};

const ROUND_PAUSE: Duration = Duration::from_millis(25);
/// A round looks at every slot that is owed anything, so in a large outage rounds come less often.
const PAUSE_PER_SLOT: Duration = Duration::from_micros(10);
const TIDY_EVERY: Duration = Duration::from_millis(500);
const TIDYINGS_PER_SWEEP: u64 = 20;
/// So many slots of one node are written back at once. More would keep the node from deciding
/// calls.
const SLOTS_AT_ONCE: usize = 4;
/// At a stop, what is not written by then is saved in the data folder.
const LAST_ROUND_TIMEOUT: Duration = Duration::from_secs(5);
/// A group of so many hits gets an idempotency key, so that it can be sent again if its reply is
/// lost. For smaller ones, the keys would cost Redis more than they could save.
const MIN_GUARDED_AMOUNT: u64 = 16;

impl Router {
    /// Writes back and puts back whenever there is need, and once more when `stop` ends.
    pub async fn write_back(&self, stop: impl Future) {
        let (fallback, is_stopping) = (self.counters.fallback(), AtomicBool::new(false));
        let rounds = async {
            loop {
                let is_last = is_stopping.load(Relaxed);
                let slots = self.write_round().await;
                if is_last {
                    return;
                }
                if fallback.holds.is_empty() && fallback.debts.count() == 0 {
                    fallback.has_work.notified().await;
                } else {
                    sleep(ROUND_PAUSE + PAUSE_PER_SLOT * slots).await;
                }
            }
        };
        let give_up = async {
            stop.await;
            is_stopping.store(true, Relaxed);
            fallback.has_work.notify_one();
            sleep(LAST_ROUND_TIMEOUT).await;
        };
        let recover = async {
            loop {
                sleep(TIDY_EVERY).await;
                if self.redis().is_recovering() && self.redis().is_reachable() {
                    self.put_back_all().await;
                }
            }
        };
        tokio::select! {
            biased;
            () = give_up => {}
            () = rounds => {}
            never = recover => never,
            never = fallback.keep_tidy() => never,
        }
    }

    /// Writes what each node is owed, and returns how many slots that concerned.
    async fn write_round(&self) -> u32 {
        let fallback = self.counters.fallback();
        let (held, owing) = (fallback.holds.review(), fallback.debts.slots());
        let slot_count = held.len().max(owing.len()) as u32;
        let slots =
            held.iter().map(|it| (it.slot, Some(*it))).chain(owing.iter().map(|&it| (it, None)));
        let by_node = {
            let layout = &self.redis().topology().layout;
            let slots = slots.unique_by(|(slot, _)| *slot);
            slots.into_group_map_by(|(slot, _)| layout.node_of_slot(*slot).cloned())
        };
        let by_node = by_node.into_iter().sorted_by(|(one, _), (other, _)| one.cmp(other));
        let writes =
            by_node.filter_map(|(node, slots)| Some((self.redis().key_on(&node?)?, slots)));
        join_all(writes.map(|(key, slots)| self.write_to_node(key, slots))).await;
        metrics::gauge!("weir_debts").set(fallback.debts.count() as f64);
        slot_count
    }

    /// Writes back the slots of one node. `key` is any key of that node.
    async fn write_to_node(&self, key: Key, slots: Vec<(u16, Option<HeldSlot>)>) {
        // The fate of a write that gets no answer is unknown, so the node must first answer a read.
        let limit =
            Limit { kind: Kind::SlidingWindow, rate: Rate { count: 1, period: Period::Fixed(1) } };
        let read = Counter::new(
            key.beside(["probe"]),
            CounterId::new("probe", &limit),
            limit,
            Op::Check,
            1,
        );
        let probe = Plan { action: Action::Look, ..Plan::applying(vec![read]) };
        if self.run(&Arc::new(probe), None, self.longest_wait()).await.is_err() {
            return;
        }

        let (fallback, began, has_failed) =
            (self.counters.fallback(), Instant::now(), AtomicBool::new(false));
        let write = |(slot, held): (u16, Option<HeldSlot>)| {
            let has_failed = &has_failed;
            async move {
                if has_failed.load(Relaxed) {
                    return None;
                }
                let written = self.write_slot(slot).await;
                // A slot that is on the move says nothing of the node's others.
                let is_moving =
                    matches!(written, Err(StoreError::TryAgain | StoreError::NotSentInTime));
                has_failed.fetch_or(written.is_err() && !is_moving, Relaxed);
                held.filter(|_| written.is_ok()).inspect(|&held| fallback.holds.written_back(held))
            }
        };
        let written: Vec<_> =
            stream::iter(slots).map(write).buffer_unordered(SLOTS_AT_ONCE).collect().await;
        for held in written.into_iter().flatten() {
            fallback.holds.end_after_others(held, began.elapsed(), fallback.fleet().replicas > 1);
        }
    }

    /// Writes what the slot owes now. What calls add meanwhile may be left for the next round.
    async fn write_slot(&self, slot: u16) -> Result<(), StoreError> {
        let debts = &self.counters.fallback().debts;
        let mut left = debts.count_in(slot);
        loop {
            let groups = debts.take(slot);
            let taken: usize = groups.iter().map(|group| group.debts.len()).sum();
            let groups = groups.into_iter().flat_map(|group| self.split_by_slot(group));
            // The queue keeps their order.
            let writes = groups.map(|group| self.write(Sending::new(&self.counters, slot, group)));
            let mut failures =
                join_all(writes).await.into_iter().filter_map(Result::err).collect_vec();
            // Each goes back to the front of the queue as it is dropped, so the last goes first.
            while let Some((sending, error)) = failures.pop() {
                drop(sending);
                if failures.is_empty() {
                    return Err(error);
                }
            }
            left = left.saturating_sub(taken);
            if taken == 0 || left == 0 {
                return Ok(());
            }
        }
    }

    /// Splits a group if Redis has shards. One that was made before Redis was first reached may
    /// have keys of several slots.
    fn split_by_slot(&self, group: DebtGroup) -> Vec<DebtGroup> {
        match self.redis().topology().is_sharded() {
            true => group.split_by(|debt| debt.key.slot()),
            false => vec![group],
        }
    }

    /// Sends one group. On an error, the group is settled when what is returned with the error is
    /// dropped.
    async fn write(&self, mut sending: Sending) -> Result<(), (Option<Sending>, StoreError)> {
        let Some(plan) = sending.plan() else { return Ok(()) };
        match self.ask(&Arc::new(plan), self.longest_wait()).await {
            Ok(_) => sending.finish(Ok(())),
            Err(Unanswered { error, late_reply: Some(reply) }) => {
                tokio::spawn(async move { sending.finish(reply.received().await.map(drop)) });
                return Err((None, error));
            }
            Err(Unanswered { error, late_reply: None }) => {
                sending.finish(Err(error.clone()));
                return Err((Some(sending), error));
            }
        }
        Ok(())
    }
}

/// A group on its way to Redis. Unless it is known to have run, it goes back among the debts when
/// this is dropped, or is counted as uncertain where that could charge it twice.
struct Sending {
    counters: RedisCounters,
    slot: u16,
    group: Option<DebtGroup>,
    may_have_run: bool,
}

impl Sending {
    fn new(counters: &RedisCounters, slot: u16, mut group: DebtGroup) -> Self {
        let amount = group.debts.iter().fold(0, |sum, debt| debt.amount.saturating_add(sum));
        if group.idempotency_key.is_none() && amount >= MIN_GUARDED_AMOUNT && !group.gives_back() {
            group.idempotency_key = Some(format!("{:032x}", fastrand::u128(..)).into());
        }
        Self { counters: counters.clone(), slot, group: Some(group), may_have_run: false }
    }

    /// Gives the plan to send, unless it is too late to send it safely.
    fn plan(&mut self) -> Option<Plan> {
        let now = self.counters.fallback().now();
        if self.group.take_if(|group| group.resend_until.is_some_and(|until| now > until)).is_some()
        {
            count_uncertain();
        }
        self.may_have_run = true;
        self.group.as_ref().map(DebtGroup::plan)
    }

    fn finish(&mut self, result: Result<(), StoreError>) {
        match result {
            Ok(()) => self.group = None,
            Err(error) => self.may_have_run = error.may_have_run(),
        }
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        let (Some(mut group), fallback) = (self.group.take(), self.counters.fallback()) else {
            return;
        };
        if self.may_have_run && !group.is_repeatable() {
            return count_uncertain();
        }
        if self.may_have_run {
            group.limit_resending(fallback.now());
        }
        fallback.debts.put_first(self.slot, group);
        fallback.has_work.notify_one();
    }
}

impl Fallback {
    /// Frees what has expired, keeps the debts within their bound, and ends a quiet episode.
    async fn keep_tidy(&self) {
        for round in 0_u64.. {
            metrics::gauge!("weir_debts").set(self.debts.count() as f64);
            let is_sweep = round.is_multiple_of(TIDYINGS_PER_SWEEP);
            if is_sweep {
                metrics::gauge!("weir_embedded_keys").set(self.copies.sweep(self.now()) as f64);
            }
            if is_sweep || self.debts.is_full() {
                self.debts.prune(self.now());
            }
            if self.holds.is_empty() && self.episode.is_quiet() {
                self.episode.end();
                // The copies now have what was written back, and the next outage starts from them.
                self.copies.drop_projections();
            }
            sleep(TIDY_EVERY).await;
        }
    }
}
