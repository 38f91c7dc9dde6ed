//! Groups rows and sorts the groups, in little memory even for millions of them.
//!
//! Groups are summed in a table. Whenever that is full, it is sorted and set aside as a compressed
//! run. At the end the runs are merged, and the parts of each group are summed.

use compact_str::{CompactString, ToCompactString};
use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Day, MeterSums, UsageRow, UsageSums,
    packing::{pack, unpack},
};
use crate::storage::StoreError;

const GROUPS_PER_RUN: usize = 100_000;
/// The merge holds one block of each run unpacked.
const GROUPS_PER_BLOCK: usize = 512;
/// The runs of one export may take this much memory, which is room for some 30 million groups.
const MAX_BYTES: usize = 256 << 20;

/// Something by which rows are grouped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    Tenant,
    Day,
    Month,
    Attribute(CompactString),
}

impl Dimension {
    pub fn name(&self) -> &str {
        match self {
            Self::Tenant => "tenant",
            Self::Day => "day",
            Self::Month => "month",
            Self::Attribute(name) => name,
        }
    }
}

/// The sums of all rows that have the same value in each dimension.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The value is empty for an attribute that the calls lacked.
    pub values: Vec<CompactString>,
    pub sums: UsageSums,
}

#[derive(Debug, thiserror::Error)]
pub enum TotalsError {
    #[error("that is too much for one export; ask for fewer days, or group by less")]
    TooLarge,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Takes rows from any number of stores, and gives their groups in order.
pub struct Totals {
    by: Vec<Dimension>,
    /// The sums of all rows, which also name every meter that they have.
    pub overall: UsageSums,
    /// The latest day that has a row.
    pub last_day: Option<Day>,
    table: HashMap<Vec<CompactString>, UsageSums>,
    /// Each run is a list of packed blocks.
    runs: Vec<Vec<Vec<u8>>>,
}

impl Totals {
    /// These `meters` come first in the overall sums, whether or not any row has them.
    pub fn new(by: Vec<Dimension>, meters: impl Iterator<Item = MeterSums>) -> Self {
        let mut overall = UsageSums::default();
        meters.for_each(|meter| _ = overall.meter(&meter));
        Self { by, overall, last_day: None, table: HashMap::default(), runs: Vec::new() }
    }

    pub fn add(
        &mut self,
        day: Day,
        rows: impl IntoIterator<Item = UsageRow>,
    ) -> Result<(), TotalsError> {
        let date = day.to_compact_string();
        for UsageRow { key, sums } in rows {
            let value_of = |dimension: &Dimension| match dimension {
                Dimension::Tenant => key.tenant.clone(),
                Dimension::Day => date.clone(),
                Dimension::Month => date[.."YYYY-MM".len()].into(),
                Dimension::Attribute(name) => {
                    let found = key.attributes.iter().find(|(other, _)| other == name);
                    found.map(|(_, value)| value.clone()).unwrap_or_default()
                }
            };
            self.table.entry(self.by.iter().map(value_of).collect()).or_default().add(&sums);
            self.overall.add(&sums);
            self.last_day = self.last_day.max(Some(day));
        }
        if self.table.len() >= GROUPS_PER_RUN {
            self.set_run_aside();
            if self.runs.iter().flatten().map(Vec::len).sum::<usize>() > MAX_BYTES {
                return Err(TotalsError::TooLarge);
            }
        }
        Ok(())
    }

    fn set_run_aside(&mut self) {
        let mut groups =
            self.table.drain().map(|(values, sums)| Group { values, sums }).collect_vec();
        groups.sort_unstable_by(|one, other| one.values.cmp(&other.values));
        let blocks = groups.chunks(GROUPS_PER_BLOCK).map(pack);
        self.runs.push(blocks.update(Vec::shrink_to_fit).collect());
    }

    /// Gives the groups in the order of their values, without those whose sums are all zero.
    #[allow(clippy::result_large_err, reason = "`coalesce` takes two groups that differ as `Err`")]
    pub fn into_groups(mut self) -> impl Iterator<Item = Group> + Send {
        self.set_run_aside();
        let groups_in = |block: Vec<u8>| unpack::<Group>(&block).expect("it was packed here");
        let runs = self.runs.into_iter().map(move |run| run.into_iter().flat_map(groups_in));
        let sorted = runs.kmerge_by(|one: &Group, other: &Group| one.values < other.values);
        let groups = sorted.coalesce(|mut group, next| {
            if group.values != next.values {
                return Err((group, next));
            }
            group.sums.add(&next.sums);
            Ok(group)
        });
        groups.filter(|group| !group.sums.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::RowKey;

    #[test]
    fn the_parts_of_a_group_in_several_runs_are_summed_in_order() {
        let mut totals = Totals::new(vec![Dimension::Month, Dimension::Tenant], [].into_iter());
        for (day, sign) in [(31, 1), (0, 1), (32, -1), (1, 1)] {
            let rows = (0..1_200).map(|tenant| UsageRow {
                key: RowKey::of(&format!("{tenant:04}")),
                sums: UsageSums { requests: sign * (tenant + 1), ..UsageSums::default() },
            });
            totals.add(Day(day), rows).unwrap();
            totals.set_run_aside();
        }
        let groups = totals.into_groups().map(|it| (it.values.join(" "), it.sums.requests));
        let expected = (0..1_200).map(|tenant| (format!("1970-01 {tenant:04}"), 2 * (tenant + 1)));
        itertools::assert_equal(groups, expected);
    }
}
