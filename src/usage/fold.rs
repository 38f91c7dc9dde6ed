//! Adds the batches in a partition's log to its day records, and removes the days that are too old.
//!
//! A fold is one transaction, which also takes its batches off the log. If another replica's fold
//! comes first, this one changes nothing and begins again.

use std::collections::BTreeMap;

use compact_str::CompactString;
use itertools::Itertools;
use jiff::tz::TimeZone;

use super::{
    Day, Piece, UsageRow,
    day_record::DayRecord,
    entry::{EntrySums, UsageEntry},
    open_calls::OpenCalls,
    packing::{in_background, pack, unpack, unpack_one},
    store::{MAX_CONFLICTS, Partition, PartitionStore, RecordChanges, conflict},
};
use crate::{
    limit::{Millis, RESERVATION_MEMORY},
    storage::{StoreError, system_time},
    telemetry::logs::Throttle,
};

/// The name of the record that holds a partition's [`OpenCalls`].
const OPEN_CALLS: &str = "open";
/// One transaction takes about this much of the log, which is some 200,000 entries.
const FOLDED_BYTES: usize = 2 << 20;
const BATCHES_PER_READ: usize = 64;

/// For how many days the policy keeps each domain's history. The names are in lower case.
pub type KeptDays = BTreeMap<CompactString, u16>;

/// Folds until the log has been empty once.
pub async fn fold(
    store: &mut PartitionStore,
    partition: Partition,
    kept_days: &KeptDays,
) -> Result<(), StoreError> {
    let mut conflicts = 0;
    while conflicts < MAX_CONFLICTS {
        let (index, now) = (store.begin().await?, system_time());
        let (batches, is_whole_log) = oldest_batches(store).await?;
        let mut changes = RecordChanges::new(index.clone());
        changes.folded_batches = batches.len();

        let mut entries = in_background(move || sum(&batches)).await?;
        let linked = entries.take_linked();
        if !linked.is_empty() {
            let open = store.read_on(vec![OPEN_CALLS.into()]).await?.concat();
            let packed;
            (entries, packed) = in_background(move || resolve(&open, linked, entries, now)).await?;
            changes.records.push((OPEN_CALLS.into(), packed));
            changes.index.open_until = Some(now + RESERVATION_MEMORY);
        }
        let rows = in_background(move || Ok(by_piece(entries))).await?;
        changes.change_rows(store, rows, DayRecord::add).await?;
        remove_expired(&mut changes, partition, kept_days, now);

        let is_idle = changes.folded_batches == 0 && changes.index == index;
        match is_idle || store.commit(changes).await? {
            true if is_whole_log => return Ok(()),
            true => {}
            false => conflicts += 1,
        }
    }
    Err(conflict())
}

/// Reads as much of the log as one transaction takes, and says whether that is all of it.
async fn oldest_batches(store: &mut PartitionStore) -> Result<(Vec<Vec<u8>>, bool), StoreError> {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    loop {
        let page = store.batches(batches.len(), BATCHES_PER_READ).await?;
        let is_last = page.len() < BATCHES_PER_READ;
        for batch in page {
            if bytes >= FOLDED_BYTES {
                return Ok((batches, false));
            }
            bytes += batch.len();
            batches.push(batch);
        }
        if is_last {
            return Ok((batches, true));
        }
    }
}

fn sum(batches: &[Vec<u8>]) -> Result<EntrySums, StoreError> {
    let mut sums = EntrySums::default();
    for batch in batches {
        unpack(batch)?.into_iter().for_each(|entry| sums.add(entry));
    }
    Ok(sums)
}

/// Adds to `entries` what the `linked` calls change. Returns those, and the calls that stay open.
fn resolve(
    open: &[u8],
    linked: Vec<UsageEntry>,
    mut entries: EntrySums,
    now: Millis,
) -> Result<(EntrySums, Vec<u8>), StoreError> {
    static WARNING: Throttle = Throttle::new();
    let mut open: OpenCalls = unpack_one(open)?;
    linked.into_iter().for_each(|call| open.add(call, now, &mut entries));
    let forgotten = open.forget_old(now);
    metrics::counter!("weir_history_forgotten_total").increment(forgotten as u64);
    if forgotten > 0 && WARNING.is_due() {
        tracing::warn!(
            forgotten,
            "the usage history has too many open estimates or idempotency keys; a late \
             settlement or retry of the oldest will count as a call of its own"
        );
    }
    Ok((entries, pack([open])))
}

fn by_piece(entries: EntrySums) -> Vec<(Piece, Vec<UsageRow>)> {
    let entries = entries.into_entries().filter(|entry| !entry.sums.is_zero());
    let rows = entries.map(|UsageEntry { address, sums, .. }| {
        let piece = Piece::of(&address.domain, address.day, &address.key.tenant);
        (piece, UsageRow { key: address.key, sums })
    });
    rows.into_group_map().into_iter().collect()
}

/// A domain that the policy lacks, or keeps no history of, goes by the last `days` that it had.
fn remove_expired(
    RecordChanges { index, records, .. }: &mut RecordChanges,
    partition: Partition,
    kept_days: &KeptDays,
    now: Millis,
) {
    if index.open_until.take_if(|until| *until < now).is_some() {
        records.push((OPEN_CALLS.into(), Vec::new()));
    }
    for (domain, stored) in &mut index.domains {
        stored.kept_days = kept_days.get(domain).copied().or(stored.kept_days);
        let Some(kept_days) = stored.kept_days else { continue };
        // This is one day more, for the time zones that are behind UTC.
        let oldest = Day::at(now, &TimeZone::UTC).plus(-i32::from(kept_days));
        let expired = stored.pieces(domain, partition).take_while(|piece| piece.day < oldest);
        records.extend(expired.map(|piece| (piece.record_name(), Vec::new())));
        stored.days.retain(|&day, _| day >= oldest);
    }
    index.domains.retain(|_, stored| !stored.days.is_empty());
}
