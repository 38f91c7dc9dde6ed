//! Defines what the directory says of one tenant, other client or tier. As JSON, these types are
//! the stored format.

use std::{collections::BTreeMap, sync::Arc};

use compact_str::CompactString;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::{Balance, KeyAttributes, OverrideTarget, stamps::Stamps};
use crate::{
    limit::Calendar,
    policy::{Domain, KeyHash, Tenant, parse_zone},
};

/// A removal is kept this long, as an empty record, so that it wins over older copies of the
/// record.
pub const REMOVAL_MILLIS: u64 = 30 * 86_400_000;

/// All that the directory says of one subject. The lists are thin, because a million records may be
/// in memory and most lists are empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DirectoryRecord {
    /// Only the record of a tenant's credits has these. They must stay the first field, since
    /// [`StoredRecord::Credits`] has them by position.
    #[serde(skip_serializing)]
    pub balances: ThinVec<Balance>,
    /// The subject was added as a tenant, and does not merely have an exception.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub listed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycle_day: Option<i8>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub keys: ThinVec<KeyHash>,
    /// Some of the keys have attributes. The list is sorted by key.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub key_attributes: ThinVec<Arc<KeyAttributes>>,
    /// These keys no longer count as its own, whether the policy or the directory had them.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub revoked: ThinVec<KeyHash>,
    /// A target has at most one lasting override. Its temporary ones follow, with the one that ends
    /// soonest last. Each takes precedence over those before it.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub overrides: ThinVec<Override>,
    /// There is at most one block for each endpoint, and one for all endpoints.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub blocks: ThinVec<Block>,
    /// Only a service with several regions writes these.
    #[serde(skip_serializing_if = "Stamps::is_empty")]
    pub stamps: Stamps,
}

/// A record as it is stored. Both forms are read as a [`DirectoryRecord`].
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum StoredRecord<'a> {
    Plain(&'a DirectoryRecord),
    /// This is a list, which version 0.1 cannot read and so leaves alone. It would take an object
    /// for an empty record, and put that back after a loss or delete it in time.
    Credits([&'a [Balance]; 1]),
}

/// Gives one tenant another size for one limit, until a time or for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    #[serde(rename = "limit")]
    pub target: OverrideTarget,
    /// The size is written in the policy's short form, such as `100/minute`.
    pub value: String,
    pub until: Option<Timestamp>,
    pub reason: String,
    /// This is None in the records of version 0.1, whose overrides hold whatever the policy gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direction: Option<Direction>,
}

/// What an override did to its limit when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// It gave more, so it gives way where the policy gives more still.
    Raise,
    /// It gave less, so it gives way where the policy gives less still.
    Cap,
    /// It gave the same, or the tenant's tier was not known. It holds whatever the policy gives.
    Fixed,
}

impl Direction {
    fn describe(self) -> &'static str {
        match self {
            Self::Raise => "a raise",
            Self::Cap => "a cap",
            Self::Fixed => "a fixed size",
        }
    }
}

impl Override {
    pub(super) fn has_size_and_end_of(&self, other: &Self) -> bool {
        self.value == other.value && self.until == other.until
    }
}

/// Refuses a subject's calls to one endpoint or to all, until a time or for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub endpoint: Option<String>,
    pub until: Option<Timestamp>,
    pub reason: String,
}

/// Says whether an exception with this end is still in force.
pub fn is_in_force(until: Option<Timestamp>, now: Timestamp) -> bool {
    until.is_none_or(|until| now < until)
}

/// The names and values that describe a record in the audit log.
pub type Facts = BTreeMap<String, String>;

impl DirectoryRecord {
    /// Gives the tenant's tier, or None if its calls bring it. If the policy has lost the record's
    /// tier, the tenant gets the tier of its entry in the policy, or else the default one.
    pub fn tier_in(&self, domain: &Domain, policy_entry: Option<&Tenant>) -> Option<usize> {
        self.own_tier(domain).or(match policy_entry {
            Some(tenant) => tenant.tier,
            None if self.tier.is_some() => domain.default_tier,
            None => None,
        })
    }

    /// Gives the tier that this record names, if the policy still has it.
    pub fn own_tier(&self, domain: &Domain) -> Option<usize> {
        domain.tier_names.find(self.tier.as_deref()?)
    }

    /// Gives the time zone and the billing day that the tenant's quotas follow.
    pub fn calendar(&self, domain: &Domain, policy_entry: Option<&Tenant>) -> Calendar {
        let mut calendar = policy_entry.map_or(&domain.calendar, |tenant| &tenant.calendar).clone();
        calendar.cycle_day = self.cycle_day.unwrap_or(calendar.cycle_day);
        if let Some(Ok(zone)) = self.timezone.as_deref().map(parse_zone) {
            calendar.zone = zone;
        }
        calendar
    }

    /// Gives a copy without the exceptions that have ended by then.
    pub fn as_of(&self, now: Timestamp) -> Self {
        let mut record = self.clone();
        record.overrides.retain(|it| is_in_force(it.until, now));
        record.blocks.retain(|it| is_in_force(it.until, now));
        record
    }

    pub(super) fn stored(&self) -> StoredRecord<'_> {
        match self.has_credits() {
            true => StoredRecord::Credits([&self.balances]),
            false => StoredRecord::Plain(self),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Gives what stays of the record when its tenant is removed.
    pub fn without_tenant(&self) -> Self {
        Self { revoked: self.revoked.clone(), blocks: self.blocks.clone(), ..Self::default() }
    }

    /// Lists the overrides that have kept their size since an earlier version of the record, but
    /// have another direction. Each is a name and a value for the audit log.
    pub(super) fn new_directions(&self, earlier: &Self) -> impl Iterator<Item = (String, String)> {
        self.overrides.iter().filter_map(|new| {
            let mut olds = earlier.overrides.iter();
            let old = olds.find(|old| old.target == new.target && old.has_size_and_end_of(new))?;
            let direction = new.direction.filter(|_| new.direction != old.direction)?;
            Some((format!("kind of {}", new.target.fact()), direction.describe().into()))
        })
    }

    /// Describes the record for the audit log.
    pub(super) fn facts(&self) -> Facts {
        let settings = [
            ("tenant", self.listed.then(|| "listed".to_owned())),
            ("tier", self.tier.as_deref().map(Into::into)),
            ("timezone", self.timezone.as_deref().map(Into::into)),
            ("cycle_day", self.cycle_day.map(|day| day.to_string())),
        ];
        let settings =
            settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let keys = [(&self.keys, "valid"), (&self.revoked, "revoked")].into_iter();
        let keys = keys.flat_map(|(keys, state)| {
            keys.iter().map(move |&key| {
                let attributes =
                    self.attributes_of(key).map(|it| format!(", with {}", it.describe()));
                (format!("key {}", key.short()), state.to_owned() + &attributes.unwrap_or_default())
            })
        });
        let overrides = self.overrides.iter().map(|it| match it.until {
            Some(until) => (
                format!("temporary {}", it.target.fact()),
                format!("{} until {until:.0}", it.value),
            ),
            None => (it.target.fact(), it.value.clone()),
        });
        let blocks = self.blocks.iter().map(|it| {
            let name = it.endpoint.as_ref().map_or("block".into(), |on| format!("block on {on}"));
            (name, it.until.map_or("with no end".into(), |until| format!("until {until:.0}")))
        });
        // Several temporary overrides of one limit are told in the order in which they hold.
        let overrides = overrides.rev().into_group_map().into_iter();
        let overrides = overrides.map(|(name, values)| (name, values.join(", then ")));
        settings.chain(keys).chain(overrides).chain(blocks).chain(self.credited_sums()).collect()
    }
}
