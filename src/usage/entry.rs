//! Defines the entries that carry usage from a call to the day records.

use compact_str::CompactString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Day, MeterSums, RowKey, UsageSums};
use crate::limit::Millis;

/// What one call has used. It borrows all that it has, and is packed to the same bytes as a
/// [`UsageEntry`], so the two must have their fields in the same order.
#[derive(Serialize)]
pub struct CallUsage<'a> {
    pub domain: &'a str,
    pub day: Day,
    pub tenant: &'a str,
    pub attributes: &'a [(&'a str, CompactString)],
    pub requests: i64,
    pub refusals: i64,
    pub overage: i64,
    pub meters: &'a [MeterSums],
    pub link: Option<Link>,
}

/// Usage that is to be added to one row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageEntry {
    pub address: RowAddress,
    pub sums: UsageSums,
    /// An entry with a link stands for one call. Any other may be the sum of many.
    pub link: Option<Link>,
}

impl UsageEntry {
    /// Gives the time of an entry that has a link.
    pub fn at(&self) -> Millis {
        self.link.as_ref().map_or(0, |link| link.at)
    }
}

/// Names one row among those of all domains and days.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RowAddress {
    pub domain: CompactString,
    pub day: Day,
    pub key: RowKey,
}

/// Ties a call to others, which may have reached other replicas. IDs go by their hashes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// When the call was decided, by the store's clock.
    pub at: Millis,
    pub idempotency_key: Option<u64>,
    pub reservation: Option<(u64, ReservationStep)>,
    /// A settlement that has parts of a meter replaces only the estimate's parts with the same tags,
    /// and whatever the estimate has beyond its parts.
    pub parts: Vec<CostPart>,
}

/// What one input, such as a call's output tokens, adds to a priced meter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CostPart {
    pub meter: CompactString,
    /// This tells the input from the others.
    pub tag: u64,
    pub amount: i64,
}

/// What the amounts of a call are to its reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReservationStep {
    Estimate,
    Settlement,
}

/// Sums the entries of each row, except for those with a link.
#[derive(Default)]
pub struct EntrySums {
    plain: HashMap<RowAddress, UsageSums>,
    linked: Vec<UsageEntry>,
}

impl EntrySums {
    pub fn add(&mut self, entry: UsageEntry) {
        match entry.link {
            Some(_) => self.linked.push(entry),
            None => self.plain.entry(entry.address).or_default().add(&entry.sums),
        }
    }

    /// Removes the entries that have a link, and returns them in the order of their times.
    pub fn take_linked(&mut self) -> Vec<UsageEntry> {
        self.linked.sort_by_key(UsageEntry::at);
        std::mem::take(&mut self.linked)
    }

    pub fn into_entries(self) -> impl Iterator<Item = UsageEntry> {
        let plain = self.plain.into_iter();
        plain.map(|(address, sums)| UsageEntry { address, sums, link: None }).chain(self.linked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::packing::{pack, unpack};

    #[test]
    fn a_batch_in_format_1_opens_and_a_call_is_packed_as_its_entry() {
        let stored = "01634e2cc83c718c8925313937959135373f253587319189858d91b9b438\
                      858d9d8b918d919d918311cce5140100";
        let reservation = Some((8, ReservationStep::Settlement));
        let parts = vec![CostPart { meter: "usd".into(), tag: 9, amount: 10 }];
        let call = CallUsage {
            domain: "api",
            day: Day(20_900),
            tenant: "acme",
            attributes: &[("model", "a".into())],
            requests: 1,
            refusals: 2,
            overage: 3,
            meters: &[MeterSums { name: "usd".into(), decimals: 6, amount: -4, overage: 5 }],
            link: Some(Link { at: 6, idempotency_key: Some(7), reservation, parts }),
        };
        let key = RowKey { tenant: "acme".into(), attributes: vec![("model".into(), "a".into())] };
        let entry = [UsageEntry {
            address: RowAddress { domain: "api".into(), day: call.day, key },
            sums: UsageSums { requests: 1, refusals: 2, overage: 3, meters: call.meters.into() },
            link: call.link.clone(),
        }];
        assert_eq!(unpack::<UsageEntry>(&hex::decode(stored).unwrap()).unwrap(), entry);
        assert_eq!(unpack::<UsageEntry>(&pack([call])).unwrap(), entry);
    }
}
