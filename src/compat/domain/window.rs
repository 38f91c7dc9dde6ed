//! A limit as Envoy's protocol states it: so many hits in so many of a unit.

use crate::{
    compat::FormatSettings,
    limit::{CounterId, Kind, Limit, Period, Rate, Unit},
    policy::Mistake,
    proto::envoy::rate_limit_response::rate_limit::Unit as WireUnit,
};

/// Each unit of Envoy's protocol, with Weir's own.
pub const WIRE_UNITS: [(WireUnit, Unit); 7] = [
    (WireUnit::Second, Unit::Second),
    (WireUnit::Minute, Unit::Minute),
    (WireUnit::Hour, Unit::Hour),
    (WireUnit::Day, Unit::Day),
    (WireUnit::Week, Unit::Week),
    (WireUnit::Month, Unit::Month),
    (WireUnit::Year, Unit::Year),
];

/// A limit of so many hits in each fixed period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FixedWindow {
    pub count: u32,
    pub unit: WireUnit,
    /// The number of units in a period. None means 1, and is left out of an answer.
    pub multiplier: Option<u32>,
}

/// A descriptor's key says what is counted, so its rule's name is no part of its counter's ID.
pub fn counter_id(limit: &Limit) -> CounterId {
    CounterId::new("", limit)
}

impl FixedWindow {
    /// Gives the quota that counts as this window does.
    pub fn limit(self, settings: &FormatSettings) -> Result<Limit, Mistake> {
        let one = match WIRE_UNITS.iter().find(|(unit, _)| *unit == self.unit) {
            Some((_, Unit::Month)) if !settings.calendar_months => Unit::Day.period().times(30),
            Some((_, Unit::Year)) => Unit::Day.period().times(365),
            Some((_, unit)) => unit.period(),
            None => {
                let suggestion = "give it one of second, minute, hour, day, week, month and year";
                return Err(Mistake::new("this limit has no `unit`", suggestion));
            }
        };
        let period = one.times(self.multiplier.unwrap_or(1).into());
        if !(1..=Period::MAX_LENGTH).contains(&period.length()) {
            return Err(Mistake::new(
                "`unit_multiplier` is 0, or makes a window of more than ten years",
                "write 1 or more, or leave it out",
            ));
        }
        Ok(Limit { kind: Kind::Quota, rate: Rate { count: self.count.into(), period } })
    }
}
