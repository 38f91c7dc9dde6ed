//! Applies the entries of a peer's stream to this region's counters, each once and in order.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use futures_util::future::join_all;

use super::stream::StreamEntry;
use crate::{
    counters::{
        MAX_COUNTERS, Origin, Plan, StreamPosition,
        debts::{Debt, DebtGroup, DebtKind, refills},
        redis::Router,
        script::slot_width,
    },
    limit::{Kind, MAX_AMOUNT, Millis, RETRY_MEMORY},
    storage::{Key, Peer, StoreError},
};

/// Entries come a whole trip's worth at a time. They are applied in so many steps, so that a call
/// waits in Redis behind only a small part of them.
const STEPS: usize = 32;
const MIN_DEBTS_PER_STEP: usize = 8;
/// So many debts keep Redis from deciding calls for about a millisecond.
const MAX_DEBTS_PER_STEP: usize = 256;
/// An entry has fewer operations than this.
const OPERATIONS_PER_ENTRY: u64 = 1 << 16;
/// Plans are packed together where their times agree, so hits may come back this much late.
const DUE_STEP: Millis = 8;

/// Debts that a peer has carried out together, with their place in its stream.
struct Operation {
    position: StreamPosition,
    group: DebtGroup,
}

/// Operations of one key that are carried out as one plan. Only plain charges are several.
struct Batch(Vec<Operation>);

impl Batch {
    /// Gives the key that remembers whether the batch has been applied.
    fn key(&self) -> Key {
        self.0[0].group.debts[0].key
    }

    fn last(&self) -> StreamPosition {
        self.0[self.0.len() - 1].position
    }

    fn debts(&self) -> usize {
        self.0.iter().map(|operation| operation.group.debts.len()).sum()
    }

    fn has_room_for(&self, next: &Operation) -> bool {
        self.0[0].group.is_plain()
            && next.group.is_plain()
            && self.debts() + next.group.debts.len() <= MAX_COUNTERS
    }

    fn plan(&self, peer: &Peer, previous: StreamPosition, now: Millis) -> Plan {
        let Operation { position: first, group } = &self.0[0];
        let debts = || self.0.iter().flat_map(|operation| &operation.group.debts);
        let charges =
            debts().filter(|it| matches!(it.kind, DebtKind::Charge | DebtKind::Settlement));
        let weight = charges.fold(0, |sum: u64, it| sum.saturating_add(it.amount)).min(MAX_AMOUNT);
        let group = match group.is_plain() {
            true => DebtGroup::new(sum_up(debts(), now), None),
            false => {
                // By now the caller may have used the same idempotency key for another call.
                let is_recent = |_: &Arc<str>| now < group.debts[0].at + RETRY_MEMORY;
                DebtGroup::new(group.debts.clone(), group.idempotency_key.clone().filter(is_recent))
            }
        };
        let origin =
            Origin { region: peer.number, previous, first: *first, last: self.last(), weight };
        Plan { origin: Some(origin.into()), ..group.plan() }
    }
}

/// Adds up plain charges, and gives them times that other keys' charges are likely to have too.
fn sum_up<'a>(debts: impl Iterator<Item = &'a Debt>, now: Millis) -> Vec<Debt> {
    let mut sums: Vec<Debt> = Vec::new();
    for debt in debts {
        match sums.iter_mut().rfind(|sum| debt.comes_back_with(&sum.spec, sum.due)) {
            Some(sum) => {
                (sum.amount, sum.due) =
                    (sum.amount.saturating_add(debt.amount), sum.due.max(debt.due))
            }
            None => sums.push(debt.clone()),
        }
    }
    for sum in &mut sums {
        let limit = sum.spec.limit();
        if refills(&limit) {
            // The peer's bucket is full again by `due`, so no more than this is left of the charges.
            sum.amount = sum.amount.min(sum.refill_from(now));
            let time = sum.amount as f64 * sum.spec.period as f64 / limit.rate.count.max(1) as f64;
            sum.due = now.saturating_add(time as Millis + 1_000).next_multiple_of(1_000);
        } else if limit.kind == Kind::SlidingWindow {
            let end_of_slot = (sum.due + 1).next_multiple_of(slot_width(sum.spec.period)) - 1;
            sum.due = sum.due.next_multiple_of(DUE_STEP).min(end_of_slot);
        }
    }
    // One debt must stay, so that the key's weights learn of the charges.
    if sums.iter().any(|sum| sum.due > now && sum.amount > 0) {
        sums.retain(|sum| sum.due > now && sum.amount > 0);
    }
    sums
}

/// Splits entries into batches that any Redis can carry out, whatever the shape of the peer's.
fn batches(entries: Vec<StreamEntry>) -> VecDeque<Batch> {
    let (mut batches, mut latest) = (VecDeque::<Batch>::new(), HashMap::<Key, usize>::default());
    for StreamEntry { id: (time, number), groups } in entries {
        let groups = groups.into_iter().flat_map(|group| match group.is_plain() {
            true => group.split_by(|debt| debt.key),
            false => group.split_by(|debt| debt.key.slot()),
        });
        for (place, group) in (0..).zip(groups) {
            let key = group.debts[0].key;
            let position = (time, number * OPERATIONS_PER_ENTRY + place);
            let operation = Operation { position, group };
            match latest.get(&key).map(|&place| &mut batches[place]) {
                Some(batch) if batch.has_room_for(&operation) => batch.0.push(operation),
                _ => {
                    latest.insert(key, batches.len());
                    batches.push_back(Batch(vec![operation]));
                }
            }
        }
    }
    batches
}

/// Takes batches from the front until they have at least so many debts.
fn take_step(waiting: &mut VecDeque<Batch>, debts: usize) -> Vec<Batch> {
    let (mut step, mut taken) = (Vec::new(), 0);
    while taken < debts
        && let Some(batch) = waiting.pop_front()
    {
        taken += batch.debts();
        step.push(batch);
    }
    step
}

impl Router {
    /// After an error, some of the entries may have been applied. It is safe to repeat them all.
    pub(super) async fn apply_entries(
        &self,
        peer: &Peer,
        entries: Vec<StreamEntry>,
    ) -> Result<(), StoreError> {
        let mut waiting = batches(entries);
        let debts: usize = waiting.iter().map(Batch::debts).sum();
        let debts_per_step = (debts / STEPS).clamp(MIN_DEBTS_PER_STEP, MAX_DEBTS_PER_STEP);
        while !waiting.is_empty() {
            let sent = take_step(&mut waiting, debts_per_step);
            let (mut previous, now) = (HashMap::default(), self.redis().time().now());
            let plans: Vec<Arc<Plan>> = (sent.iter())
                .map(|batch| {
                    let previous = previous.insert(batch.key(), batch.last()).unwrap_or_default();
                    Arc::new(batch.plan(peer, previous, now))
                })
                .collect();
            let wait = self.longest_wait();
            let results = join_all(plans.iter().map(|plan| self.ask(plan, wait))).await;
            for (Batch(operations), result) in sent.into_iter().zip(results).rev() {
                let outcome = result.map_err(|unanswered| unanswered.error)?;
                if !outcome.fits() {
                    // It has overtaken the batch before it, as after a redirect.
                    waiting.push_front(Batch(operations));
                } else if outcome.readings[0].is_repeat && operations.len() > 1 {
                    // Another replica has applied the first of them, and perhaps not the last.
                    operations.into_iter().rev().for_each(|it| waiting.push_front(Batch(vec![it])));
                }
            }
        }
        Ok(())
    }
}
