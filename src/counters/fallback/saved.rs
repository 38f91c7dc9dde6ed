//! Turns what a replica knows into items that can be saved, and back.

use std::{io, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    Fallback,
    copies::{KeyCopy, Projection},
};
use crate::counters::{
    debts::{DebtGroup, DetailedGroup},
    table::Entry,
};

/// A slot that was held before a restart counts as having been held for this long.
const HELD_BEFORE: Duration = Duration::from_secs(60);

/// An item is saved by reference, and loaded as a value of its own.
#[derive(Serialize, Deserialize)]
pub enum Item<Name, Copy, Projected> {
    Copy(Name, Copy),
    Projection(Name, Projected),
    Debts {
        slot: u16,
        group: DebtGroup,
    },
    Hold {
        slot: u16,
    },
    /// Debts that are priced or have regions, or that are owed to this `peer`.
    DetailedDebts {
        peer: Option<String>,
        slot: u16,
        group: DetailedGroup,
    },
}

pub type SavedItem = Item<Box<[u8]>, Entry<KeyCopy>, Entry<Projection>>;
type ItemRef<'a> = Item<&'a [u8], &'a Entry<KeyCopy>, &'a Entry<Projection>>;

impl SavedItem {
    pub fn is_debt(&self) -> bool {
        matches!(self, Self::Debts { .. } | Self::DetailedDebts { .. })
    }
}

impl Fallback {
    /// Hands each item to `write`. This empties the debts, and returns how many there were.
    pub fn save(&self, mut write: impl FnMut(ItemRef<'_>) -> io::Result<()>) -> io::Result<usize> {
        self.debts.prune(self.now());
        let debts = self.debts.count() + self.outboxes.count();
        for (slot, group) in self.debts.drain() {
            let has_parts = group.debts.iter().any(|debt| !debt.parts.is_empty());
            write(match has_parts || self.redis.regions().is_some() {
                true => Item::DetailedDebts { peer: None, slot, group: group.into() },
                false => Item::Debts { slot, group },
            })?;
        }
        for (peer, debts) in self.outboxes.by_peer() {
            for (slot, group) in debts.drain() {
                write(Item::DetailedDebts { peer: Some(peer.into()), slot, group: group.into() })?;
            }
        }
        self.holds.review().iter().try_for_each(|held| write(Item::Hold { slot: held.slot }))?;
        for shard in &self.copies.shards {
            let shard = shard.lock();
            shard.copies.iter().try_for_each(|(name, it)| write(Item::Copy(name, it)))?;
            shard
                .projections
                .iter()
                .try_for_each(|(name, it)| write(Item::Projection(name, it)))?;
        }
        Ok(debts)
    }

    /// Takes in an item. Of several copies of one key the newest stays, and of projections the
    /// first.
    pub fn load(&self, item: SavedItem) {
        let shard = |name: &[u8]| self.copies.shards[self.copies.place_of(name)].lock();
        match item {
            Item::Copy(name, mut entry) => {
                let shard = &mut *shard(&name);
                let known = shard.copies.get(&name).map(|known| known.value.value.micros);
                if known >= Some(entry.value.value.micros) {
                    return;
                }
                entry
                    .value
                    .counters
                    .iter_mut()
                    .for_each(|(spec, _)| *spec = shard.specs.share(**spec));
                shard.copies.update(&name, self.now(), |place| *place = entry);
            }
            Item::Projection(name, entry) => {
                let projections = &mut shard(&name).projections;
                if projections.get(&name).is_none() {
                    projections.update(&name, self.now(), |place| *place = entry);
                }
            }
            Item::Debts { slot, group } => {
                self.debts.load(slot, group);
                self.has_work.notify_one();
            }
            Item::DetailedDebts { peer: None, slot, group } => {
                self.load(Item::Debts { slot, group: group.into() });
            }
            Item::DetailedDebts { peer: Some(name), slot, group } => {
                if let Some((_, debts)) = self.outboxes.by_peer().find(|(peer, _)| *peer == name) {
                    debts.load(slot, group.into());
                }
            }
            Item::Hold { slot } => {
                let now = Instant::now();
                self.holds.hold(slot, now.checked_sub(HELD_BEFORE).unwrap_or(now));
            }
        }
    }

    pub fn debt_count(&self) -> usize {
        self.debts.count()
    }
}
