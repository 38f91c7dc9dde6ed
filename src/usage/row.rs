//! Defines a row of the history, which has what one tenant has used on one day. These types are
//! stored as their fields in order.

use std::fmt;

use compact_str::CompactString;
use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, date},
    tz::TimeZone,
};
use serde::{Deserialize, Serialize};

use crate::{limit::Millis, telemetry::OTHER};

/// The calls of all clients that are not tenants are summed under this name.
pub const ANONYMOUS: &str = "anonymous";
/// A row keeps this many meters apart, and sums any further ones as `other`.
const MAX_METERS: usize = 64;
const FIRST_DATE: Date = date(1970, 1, 1);
const DAY_SECONDS: i64 = 86_400;

/// A date, as the number of days since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Day(pub i32);

impl Day {
    /// Gives the date that a zone's calendars show at this moment.
    pub fn at(moment: Millis, zone: &TimeZone) -> Self {
        let moment = Timestamp::from_second((moment / 1000) as i64).unwrap_or_default();
        let seconds = moment.as_second() + i64::from(zone.to_offset(moment).seconds());
        Self(seconds.div_euclid(DAY_SECONDS) as i32)
    }

    pub fn plus(self, days: i32) -> Self {
        Self(self.0 + days)
    }

    pub fn date(self) -> Date {
        FIRST_DATE.saturating_add(SignedDuration::from_secs(i64::from(self.0) * DAY_SECONDS))
    }
}

impl From<Date> for Day {
    fn from(date: Date) -> Self {
        Self((date.duration_since(FIRST_DATE).as_secs() / DAY_SECONDS) as i32)
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.date().fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageRow {
    pub key: RowKey,
    pub sums: UsageSums,
}

/// Tells a row from the others of its day.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowKey {
    /// The tenant's name, as it is shown.
    pub tenant: CompactString,
    /// The name and value of each attribute under the policy's `history` that the calls had.
    pub attributes: Vec<(CompactString, CompactString)>,
}

impl RowKey {
    /// Makes the key of a tenant's calls that have none of the attributes.
    pub fn of(tenant: &str) -> Self {
        Self { tenant: tenant.into(), attributes: Vec::new() }
    }
}

/// What some calls have used. A refund or a settlement can make a sum negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageSums {
    pub requests: i64,
    pub refusals: i64,
    /// The hits that went over a soft limit on requests.
    pub overage: i64,
    pub meters: Vec<MeterSums>,
}

/// What some calls have used of one meter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeterSums {
    /// The name is in lower case.
    pub name: CompactString,
    /// The amounts count units of this many decimals, whatever the policy says later.
    pub decimals: u8,
    pub amount: i64,
    /// The part of the amount that went over a soft limit.
    pub overage: i64,
}

impl MeterSums {
    pub fn new(name: &str, decimals: u8, amount: i64) -> Self {
        Self { name: name.into(), decimals, amount, overage: 0 }
    }

    /// Says whether both count the same meter in the same units.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.name, self.decimals) == (&other.name, other.decimals)
    }

    pub fn is_zero(&self) -> bool {
        (self.amount, self.overage) == (0, 0)
    }
}

impl UsageSums {
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.refusals = self.refusals.saturating_add(other.refusals);
        self.overage = self.overage.saturating_add(other.overage);
        for added in other.meters.iter().filter(|meter| !meter.is_zero()) {
            let meter = self.meter(added);
            meter.amount = meter.amount.saturating_add(added.amount);
            meter.overage = meter.overage.saturating_add(added.overage);
        }
    }

    /// Gives the sums in which this meter counts, and adds them if they are new.
    pub fn meter(&mut self, like: &MeterSums) -> &mut MeterSums {
        match self.meters.iter().position(|meter| meter.is_like(like)) {
            Some(place) => &mut self.meters[place],
            None if self.meters.len() >= MAX_METERS && like.name != OTHER => {
                self.meter(&MeterSums::new(OTHER, 0, 0))
            }
            None => {
                self.meters.push(MeterSums::new(&like.name, like.decimals, 0));
                self.meters.last_mut().expect("one has just been added")
            }
        }
    }

    pub fn is_zero(&self) -> bool {
        (self.requests, self.refusals, self.overage) == (0, 0, 0)
            && self.meters.iter().all(MeterSums::is_zero)
    }

    /// Gives the sums that cancel these.
    pub fn negated(&self) -> Self {
        let negated = |meter: &MeterSums| MeterSums {
            amount: -meter.amount,
            overage: -meter.overage,
            ..meter.clone()
        };
        Self {
            requests: -self.requests,
            refusals: -self.refusals,
            overage: -self.overage,
            meters: self.meters.iter().map(negated).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_follows_its_zone_also_when_the_clocks_change() {
        let day = |moment: &str, zone: &str| {
            let moment = moment.parse::<Timestamp>().unwrap().as_millisecond() as Millis;
            Day::at(moment, &TimeZone::get(zone).unwrap())
        };
        assert_eq!(day("2027-03-27T22:59:59.999Z", "Europe/Berlin").to_string(), "2027-03-27");
        assert_eq!(day("2027-03-27T23:00:00Z", "Europe/Berlin").to_string(), "2027-03-28");
        assert_eq!(day("2027-03-28T22:00:00Z", "Europe/Berlin").to_string(), "2027-03-29");
        assert_eq!(day("2027-03-01T07:00:00Z", "America/Los_Angeles"), date(2027, 2, 28).into());
    }

    #[test]
    fn meters_beyond_the_bound_are_summed() {
        let meters = (0..100).map(|number| MeterSums::new(&format!("m{number}"), 0, 2)).collect();
        let (mut sums, added) =
            (UsageSums::default(), UsageSums { meters, ..UsageSums::default() });
        sums.add(&added);
        sums.add(&added);
        assert_eq!(
            sums.meters[63..],
            [MeterSums::new("m63", 0, 4), MeterSums::new(OTHER, 0, 36 * 4)]
        );
    }
}
