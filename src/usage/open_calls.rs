//! Remembers the calls that later ones may refer to, so that a retry counts once and a settlement
//! replaces its estimate.
//!
//! The entries of several replicas come in any order, so a settlement may also come first. Every
//! entry counts at once, and is corrected when its other half comes.
//!
//! Example: a call reserves 500 tokens at 23:59, and is settled for 320 at 00:01.
//!   The estimate comes first: +500 on the first day. The settlement then makes that -500 and +320.
//!   The settlement comes first: +320 on the second day. The estimate then takes that off again,
//!   and leaves +320 on the first day.

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    CostPart, Link, MeterSums, ReservationStep, UsageSums,
    entry::{EntrySums, UsageEntry},
};
use crate::limit::{EARLY_REPORT_MEMORY, Millis, RESERVATION_MEMORY, RETRY_MEMORY};

/// A settlement may seem this much older than its estimate, since replicas only estimate the
/// store's time while it is away.
const CLOCK_SKEW: Millis = 2_000;
/// A partition remembers at most this many idempotency keys.
const MAX_KEYS: usize = 500_000;
/// It remembers this many estimates, and as many reservations whose settlement has come first.
const MAX_RESERVATIONS: usize = 100_000;
/// One reservation may be settled meter by meter, in up to this many calls that come first.
const MAX_EARLY_SETTLEMENTS: usize = 8;

/// A value, and when it is forgotten. That is counted from when it was folded, which after an
/// outage is long after its call.
#[derive(Serialize, Deserialize)]
struct Remembered<T> {
    value: T,
    until: Millis,
}

/// The open calls of one partition, by the hashes of their IDs.
#[derive(Default, Serialize, Deserialize)]
pub struct OpenCalls {
    /// Each idempotency key has the time of its call.
    keys: HashMap<u64, Remembered<Millis>>,
    /// Each estimate has only the amounts that have not been settled yet.
    estimates: HashMap<u64, Remembered<UsageEntry>>,
    /// These settlements have met no estimate.
    early: HashMap<u64, Remembered<Vec<UsageEntry>>>,
}

impl OpenCalls {
    /// Adds to `changes` what one call changes in the history.
    pub fn add(&mut self, entry: UsageEntry, now: Millis, changes: &mut EntrySums) {
        let Some(Link { at, idempotency_key, reservation, .. }) = entry.link else {
            return changes.add(entry);
        };
        if let Some(key) = idempotency_key {
            if self.keys.get(&key).is_some_and(|first| first.value.abs_diff(at) < RETRY_MEMORY) {
                return;
            }
            self.keys.insert(key, Remembered { value: at, until: now + RETRY_MEMORY });
        }
        match reservation {
            Some((id, ReservationStep::Estimate)) => self.add_estimate(id, entry, now, changes),
            Some((id, ReservationStep::Settlement)) => self.add_settlement(id, entry, now, changes),
            None => add_to_row(&entry, entry.sums.clone(), changes),
        }
    }

    /// An earlier estimate under the same ID stands as it was counted.
    fn add_estimate(
        &mut self,
        id: u64,
        mut estimate: UsageEntry,
        now: Millis,
        changes: &mut EntrySums,
    ) {
        add_to_row(&estimate, estimate.sums.clone(), changes);
        for settlement in self.early.remove(&id).into_iter().flat_map(|early| early.value) {
            if is_in_time(&estimate, &settlement) {
                add_to_row(&settlement, settlement.sums.negated(), changes);
                settle(&mut estimate, settlement, changes);
            }
        }
        self.estimates.insert(id, Remembered { value: estimate, until: now + RESERVATION_MEMORY });
        self.close_if_settled(id);
    }

    fn add_settlement(
        &mut self,
        id: u64,
        settlement: UsageEntry,
        now: Millis,
        changes: &mut EntrySums,
    ) {
        let estimate = self.estimates.get_mut(&id).map(|estimate| &mut estimate.value);
        if let Some(estimate) = estimate.filter(|estimate| is_in_time(estimate, &settlement)) {
            settle(estimate, settlement, changes);
            return self.close_if_settled(id);
        }
        add_to_row(&settlement, settlement.sums.clone(), changes);
        let first = Remembered { value: Vec::new(), until: now + EARLY_REPORT_MEMORY };
        let early = &mut self.early.entry(id).or_insert(first).value;
        if early.len() < MAX_EARLY_SETTLEMENTS {
            early.push(settlement);
        }
    }

    fn close_if_settled(&mut self, id: u64) {
        if self.estimates[&id].value.sums.meters.iter().all(|meter| meter.amount == 0) {
            self.estimates.remove(&id);
        }
    }

    /// Forgets the calls whose time is up, and the oldest of those beyond the bounds. Returns how
    /// many estimates and idempotency keys were forgotten before their time.
    pub fn forget_old(&mut self, now: Millis) -> usize {
        // Most of these have no estimate at all, as when a gateway settles a refused request.
        forget_old(&mut self.early, MAX_RESERVATIONS, now);
        forget_old(&mut self.keys, MAX_KEYS, now)
            + forget_old(&mut self.estimates, MAX_RESERVATIONS, now)
    }
}

fn forget_old<T>(calls: &mut HashMap<u64, Remembered<T>>, most: usize, now: Millis) -> usize {
    calls.retain(|_, call| call.until > now);
    let excess = calls.len().saturating_sub(most);
    let oldest = calls.iter().map(|(&id, call)| (call.until, id)).k_smallest(excess).collect_vec();
    for (_, id) in oldest {
        calls.remove(&id);
    }
    excess
}

fn is_in_time(estimate: &UsageEntry, settlement: &UsageEntry) -> bool {
    let [estimated, settled] = [estimate, settlement].map(UsageEntry::at);
    (estimated.saturating_sub(CLOCK_SKEW)..estimated + RESERVATION_MEMORY).contains(&settled)
}

/// Counts what was spent in the estimate's row, in place of the estimates for the same meters. A
/// negative amount is a refund that has come in the same call, and replaces nothing.
fn settle(estimate: &mut UsageEntry, settlement: UsageEntry, changes: &mut EntrySums) {
    let UsageEntry { sums: mut spent, link, .. } = settlement;
    let named = link.map(|link| link.parts).unwrap_or_default();
    let Some(Link { parts, .. }) = &mut estimate.link else { return };
    for held in &mut estimate.sums.meters {
        let is_settled = |meter: &&mut MeterSums| meter.is_like(held) && meter.amount >= 0;
        let Some(settled) = spent.meters.iter_mut().find(is_settled) else { continue };
        let is_own = |part: &&CostPart| part.meter == held.name;
        let tags = named.iter().filter(is_own).map(|part| part.tag).collect_vec();
        parts.retain(|part| !is_own(&part) || !tags.is_empty() && !tags.contains(&part.tag));
        let kept: i64 = parts.iter().filter(is_own).map(|part| part.amount).sum();
        settled.amount -= held.amount - kept;
        held.amount = kept;
    }
    add_to_row(estimate, spent, changes);
}

fn add_to_row(call: &UsageEntry, sums: UsageSums, changes: &mut EntrySums) {
    changes.add(UsageEntry { address: call.address.clone(), sums, link: None });
}

#[cfg(test)]
mod tests {
    use super::{ReservationStep::*, *};
    use crate::usage::{Day, RowKey, entry::RowAddress};

    const MIDNIGHT: Millis = 86_400_000;

    fn call(at: Millis, step: ReservationStep, meters: &[(&str, i64)]) -> UsageEntry {
        let day = Day((at / MIDNIGHT) as i32);
        let meters = meters.iter().map(|&(name, amount)| MeterSums::new(name, 0, amount)).collect();
        UsageEntry {
            address: RowAddress { domain: "api".into(), day, key: RowKey::of("acme") },
            sums: UsageSums { meters, ..UsageSums::default() },
            link: Some(Link {
                at,
                idempotency_key: Some(at),
                reservation: Some((7, step)),
                parts: Vec::new(),
            }),
        }
    }

    /// Gives each day's sum of each meter.
    fn sums(calls: impl IntoIterator<Item = UsageEntry>) -> Vec<String> {
        let (mut open, mut changes) = (OpenCalls::default(), EntrySums::default());
        calls.into_iter().for_each(|call| open.add(call, 0, &mut changes));
        let sums = changes.into_entries().flat_map(|UsageEntry { address, sums, .. }| {
            let meters = sums.meters.into_iter().filter(|meter| !meter.is_zero());
            meters.map(move |it| format!("day {}: {} {}", address.day.0, it.amount, it.name))
        });
        sums.sorted().collect()
    }

    #[test]
    fn settlements_and_their_retries_give_the_same_sums_in_every_order() {
        let estimate = call(MIDNIGHT - 1, Estimate, &[("in", 10), ("out", 500), ("images", 2)]);
        let of_output = call(MIDNIGHT + 1, Settlement, &[("out", 320), ("cached", 5)]);
        let of_input = call(MIDNIGHT + 2, Settlement, &[("in", 0)]);
        let calls = [estimate.clone(), estimate, of_output.clone(), of_output, of_input];
        for order in calls.into_iter().permutations(5) {
            assert_eq!(sums(order), ["day 0: 2 images", "day 0: 320 out", "day 0: 5 cached"]);
        }
    }

    #[test]
    fn a_priced_estimate_is_replaced_input_by_input_in_every_order() {
        let priced = |at, step, amount, parts: &[(u64, i64)]| {
            let mut entry = call(at, step, &[("usd", amount)]);
            let parts =
                parts.iter().map(|&(tag, amount)| CostPart { meter: "usd".into(), tag, amount });
            entry.link.as_mut().unwrap().parts = parts.collect();
            entry
        };
        let estimate = priced(1, Estimate, 1_321, &[(1, 1), (2, 20), (3, 300)]);
        let calls = [
            estimate.clone(),
            priced(2, Settlement, 5, &[(1, 5)]),
            priced(3, Settlement, 0, &[(3, 0)]),
        ];
        for order in calls.into_iter().permutations(3) {
            assert_eq!(sums(order), ["day 0: 25 usd"]);
        }
        assert_eq!(sums([estimate, priced(2, Settlement, 7, &[])]), ["day 0: 7 usd"]);
    }

    #[test]
    fn only_the_latest_estimate_is_replaced_and_only_once_and_within_the_hour() {
        let of = |at, step, amount| call(at, step, &[("out", amount)]);
        let reused = [of(1, Estimate, 1), of(2, Estimate, 20), of(3, Settlement, 300)];
        assert_eq!(sums(reused.into_iter().chain([of(4, Settlement, 4000)])), ["day 0: 4301 out"]);
        assert_eq!(sums([of(1, Estimate, 1), of(3_600_001, Settlement, 20)]), ["day 0: 21 out"]);
        assert_eq!(sums([of(1, Settlement, 1), of(9_000, Estimate, 20)]), ["day 0: 21 out"]);
    }

    #[test]
    fn the_oldest_calls_are_forgotten_first() {
        let mut calls = (1..=5).map(|id| (id, Remembered { value: (), until: id })).collect();
        assert_eq!(forget_old(&mut calls, 2, 1), 2);
        assert_eq!(calls.into_keys().sorted().collect_vec(), [4, 5]);
    }
}
