//! Holds one day's rows for one shard of a domain's tenants, and bounds how many there are.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    RowKey, UsageRow, UsageSums,
    packing::{pack, unpack},
};
use crate::{storage::StoreError, telemetry::OTHER};

/// Further tenants are summed as `other`. With 256 shards, a day has room for four million.
const MAX_TENANTS: usize = 16_384;
/// A tenant's further combinations of values are summed with `other` for each value.
const MAX_ROWS_OF_TENANT: usize = 1_000;
/// So are all further combinations once the record has this many rows.
const MAX_ROWS: usize = 65_536;

/// No row is ever removed, so a correction always finds the row that its call was counted in.
pub struct DayRecord {
    rows: BTreeMap<RowKey, UsageSums>,
    tenants: usize,
}

impl DayRecord {
    pub fn unpack(packed: &[u8]) -> Result<Self, StoreError> {
        let rows: Vec<UsageRow> = unpack(packed)?;
        let tenants = rows.iter().map(|row| &row.key.tenant).dedup().count();
        Ok(Self { rows: rows.into_iter().map(|row| (row.key, row.sums)).collect(), tenants })
    }

    /// Packs the record as a list of [`UsageRow`]s.
    pub fn pack(&self) -> Vec<u8> {
        pack(&self.rows)
    }

    pub fn add(&mut self, UsageRow { key, sums }: UsageRow) {
        match self.rows.get_mut(&key) {
            Some(row) => row.add(&sums),
            None => {
                let key = self.make_room(key);
                self.rows.entry(key).or_default().add(&sums);
            }
        }
    }

    /// Puts in a copy of a row, unless the record's own has seen as many calls, and so is no older.
    pub fn put_back(&mut self, UsageRow { key, sums }: UsageRow) {
        let calls = |sums: &UsageSums| sums.requests.saturating_add(sums.refusals);
        if self.rows.get(&key).is_none_or(|own| calls(own) < calls(&sums)) {
            self.rows.insert(key, sums);
        }
    }

    /// Gives the key under which a new row counts, which is its own unless a bound is reached.
    fn make_room(&mut self, mut key: RowKey) -> RowKey {
        let from_tenant = self.rows.range(RowKey::of(&key.tenant)..);
        let rows_of_tenant = from_tenant.take_while(|(row, _)| row.tenant == key.tenant).count();
        if rows_of_tenant == 0 {
            if self.tenants >= MAX_TENANTS {
                return RowKey::of(OTHER);
            }
            self.tenants += 1;
        }
        if rows_of_tenant >= MAX_ROWS_OF_TENANT || self.rows.len() >= MAX_ROWS {
            key.attributes.iter_mut().for_each(|(_, value)| *value = OTHER.into());
        }
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(tenant: &str, model: &str, requests: i64) -> UsageRow {
        let key =
            RowKey { tenant: tenant.into(), attributes: vec![("model".into(), model.into())] };
        UsageRow { key, sums: UsageSums { requests, ..UsageSums::default() } }
    }

    #[test]
    fn values_and_tenants_beyond_the_bounds_are_summed() {
        let mut record = DayRecord::unpack(&[]).unwrap();
        (0..1_003).for_each(|model| record.add(row("acme", &model.to_string(), 1)));
        (1..MAX_TENANTS + 2).for_each(|tenant| record.add(row(&tenant.to_string(), "a", 1)));
        let mut record = DayRecord::unpack(&record.pack()).unwrap();
        for (tenant, model) in [("acme", "999"), ("acme", "1000"), ("1", "b"), ("new", "a")] {
            record.add(row(tenant, model, 10));
        }
        let keys = [("acme", "999"), ("acme", OTHER), ("1", "b")].map(|(a, b)| row(a, b, 0).key);
        assert_eq!(keys.map(|key| record.rows[&key].requests), [11, 13, 10]);
        assert_eq!(record.rows[&RowKey::of(OTHER)].requests, 12);
    }
}
