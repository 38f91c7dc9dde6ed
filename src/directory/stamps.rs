//! Merges two regions' versions of a record, field by field.
//!
//! A *field* is a setting, one key, the overrides of one target, or the block of one endpoint. Each
//! has a *stamp*, which is the version of the record that last changed it, and the later stamp wins.
//! So a key that is revoked in one region stays revoked when another region changes the tier.

use std::collections::BTreeMap;

use compact_str::CompactString;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::{DirectoryRecord, IndexEntry, record::REMOVAL_MILLIS};
use crate::policy::lowercase;

/// This name stands for all fields that the record has and that are not named.
const OTHERS: &str = "";

/// The stamps of a record's fields, those that have been removed included. With none, all fields
/// have the record's version.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stamps(ThinVec<(CompactString, u64)>);

impl Stamps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Two records are the same if they say the same, whenever that was written.
impl PartialEq for Stamps {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// One field, as a record that has nothing else. It is empty if the field has been removed.
#[derive(Clone, Default)]
struct Field {
    stamp: u64,
    value: DirectoryRecord,
    /// This keeps fields with the same stamp in their order.
    place: usize,
}

impl Field {
    /// Of two changes in the same millisecond, all regions must pick the same.
    fn wins_over(&self, other: &Self) -> bool {
        let text = |field: &Self| serde_json::to_string(&field.value).ok();
        self.stamp > other.stamp
            || self.stamp == other.stamp && self.value != other.value && text(self) > text(other)
    }
}

/// A record's fields, by their names.
#[derive(Default)]
pub struct Fields(BTreeMap<CompactString, Field>);

impl Fields {
    /// Splits a record into its fields, all with this stamp.
    fn split(record: &DirectoryRecord, stamp: u64) -> Self {
        let mut fields = Self::default();
        let mut set = |name: String, set: &dyn Fn(&mut DirectoryRecord)| {
            let new = Field { stamp, place: fields.0.len(), ..Field::default() };
            set(&mut fields.0.entry(name.into()).or_insert(new).value);
        };
        set("listed".into(), &|it| it.listed = record.listed);
        set("tier".into(), &|it| it.tier.clone_from(&record.tier));
        set("timezone".into(), &|it| it.timezone.clone_from(&record.timezone));
        set("cycle_day".into(), &|it| it.cycle_day = record.cycle_day);
        for &key in &record.keys {
            set(key.to_string(), &|it| it.keys.push(key));
        }
        for &key in &record.revoked {
            set(key.to_string(), &|it| it.revoked.push(key));
        }
        for attributes in &record.key_attributes {
            set(attributes.key.to_string(), &|it| it.key_attributes.push(attributes.clone()));
        }
        for exception in &record.overrides {
            set(exception.target.fact(), &|it| it.overrides.push(exception.clone()));
        }
        for block in &record.blocks {
            let endpoint = lowercase(block.endpoint.as_deref().unwrap_or_default());
            set(format!("block {endpoint}"), &|it| it.blocks.push(block.clone()));
        }
        fields.0.retain(|_, field| !field.value.is_empty());
        fields
    }

    /// Gives an entry's fields, without what has ended or was removed long ago.
    pub fn of(entry: &IndexEntry, now: Timestamp) -> Self {
        let stamps = &entry.record.stamps.0;
        let others = stamps.iter().find(|(name, _)| name == OTHERS);
        let mut fields =
            Self::split(&entry.record.as_of(now), others.map_or(entry.version, |it| it.1));
        for (name, stamp) in stamps.iter().filter(|(name, _)| name != OTHERS) {
            if fields.0.contains_key(name) || stamp + REMOVAL_MILLIS > now.as_millisecond() as u64 {
                fields.0.entry(name.clone()).or_default().stamp = *stamp;
            }
        }
        fields
    }

    /// Makes the fields those of this record. Each that differs gets the stamp.
    pub fn change_to(&mut self, record: &DirectoryRecord, stamp: u64) {
        let old = std::mem::replace(self, Self::split(record, stamp));
        for (name, old) in old.0 {
            let new = self.0.entry(name).or_insert(Field { stamp, ..Field::default() });
            if new.value == old.value {
                new.stamp = old.stamp;
            }
        }
    }

    /// Takes each of the other's fields that is later than its own, and says whether there was one.
    pub fn take_later(&mut self, other: &Self) -> bool {
        let is_later = |(name, field): &(&CompactString, &Field)| {
            self.0.get(*name).is_none_or(|own| field.wins_over(own))
        };
        let later = other.0.iter().filter(is_later).map(|(name, it)| (name.clone(), it.clone()));
        let later = later.collect_vec();
        let has_any = !later.is_empty();
        self.0.extend(later);
        has_any
    }

    /// Gives the stamps that a record of this version needs for these fields.
    pub fn stamps(&self, version: u64) -> Stamps {
        let present = self.0.values().filter(|field| !field.value.is_empty());
        let others = present.map(|field| field.stamp).min().unwrap_or(version);
        let named = self.0.iter().filter(|(_, it)| it.stamp != others || it.value.is_empty());
        let named = named.map(|(name, field)| (name.clone(), field.stamp));
        Stamps(named.chain((others != version).then(|| (OTHERS.into(), others))).collect())
    }

    /// Puts the fields together into a record of this version.
    pub fn join(&self, version: u64) -> DirectoryRecord {
        let mut record = DirectoryRecord { stamps: self.stamps(version), ..Default::default() };
        for Field { value, .. } in self.0.values().sorted_by_key(|it| (it.stamp, it.place)) {
            let value = value.clone();
            record.listed |= value.listed;
            record.tier = value.tier.or(record.tier);
            record.timezone = value.timezone.or(record.timezone);
            record.cycle_day = value.cycle_day.or(record.cycle_day);
            record.keys.extend(value.keys);
            record.key_attributes.extend(value.key_attributes);
            record.revoked.extend(value.revoked);
            record.overrides.extend(value.overrides);
            record.blocks.extend(value.blocks);
        }
        record.key_attributes.sort_unstable_by_key(|it| it.key.0);
        record.revoked.sort_unstable_by_key(|key| key.0);
        record.overrides.sort_by_key(|it| it.until.is_some());
        record
    }
}
