//! What the directory says of one tenant, other client or tier. As JSON, it is the stored format.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use crate::policy::KeyHash;

/// Thin lists, because a million of these are held and most lists are empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// It was added as a tenant, and does not merely have an exception.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub listed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycle_day: Option<i8>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub keys: ThinVec<KeyHash>,
    /// Keys that no longer count as its own, whether the policy or the directory had them.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub revoked: ThinVec<KeyHash>,
    /// For each limit, at most one that lasts, and after it those that end, the soonest last. Each
    /// lies over those before it.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub overrides: ThinVec<Override>,
    /// At most one for each endpoint, and one for all.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub blocks: ThinVec<Block>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub limit: String,
    /// In the policy's short form.
    pub value: String,
    pub until: Option<Timestamp>,
    pub reason: String,
    /// It is None in the records of version 0.1, which hold whatever the policy gives.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub endpoint: Option<String>,
    pub until: Option<Timestamp>,
    pub reason: String,
}

pub fn holds(until: Option<Timestamp>, now: Timestamp) -> bool {
    until.is_none_or(|until| now < until)
}

pub type Facts = BTreeMap<String, String>;

impl Record {
    /// Without the exceptions that have ended.
    pub fn as_of(&self, now: Timestamp) -> Self {
        let mut record = self.clone();
        record.overrides.retain(|it| holds(it.until, now));
        record.blocks.retain(|it| holds(it.until, now));
        record
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What stays when its tenant is removed.
    pub fn without_tenant(&self) -> Self {
        Self { revoked: self.revoked.clone(), blocks: self.blocks.clone(), ..Self::default() }
    }

    /// The overrides that have kept their size since an earlier version of the record, but have
    /// another direction. Each is a name and a value for the audit log.
    pub(super) fn new_directions(&self, earlier: &Self) -> impl Iterator<Item = (String, String)> {
        self.overrides.iter().filter_map(|new| {
            let mut olds = earlier.overrides.iter();
            let old = olds.find(|old| old.limit == new.limit && old.has_size_and_end_of(new))?;
            let direction = new.direction.filter(|_| new.direction != old.direction)?;
            Some((format!("kind of override {}", new.limit), direction.describe().into()))
        })
    }

    /// In words, for the audit log.
    pub(super) fn facts(&self) -> Facts {
        let settings = [
            ("tenant", self.listed.then(|| "listed".to_owned())),
            ("tier", self.tier.as_deref().map(Into::into)),
            ("timezone", self.timezone.as_deref().map(Into::into)),
            ("cycle_day", self.cycle_day.map(|day| day.to_string())),
        ];
        let settings = settings.into_iter().filter_map(|(name, it)| Some((name.to_owned(), it?)));
        let keys = [(&self.keys, "valid"), (&self.revoked, "revoked")].into_iter();
        let keys = keys.flat_map(|(keys, state)| {
            keys.iter().map(move |key| (format!("key {}", key.short()), state.to_owned()))
        });
        let overrides = self.overrides.iter().map(|it| match it.until {
            Some(until) => (
                format!("temporary override {}", it.limit),
                format!("{} until {until:.0}", it.value),
            ),
            None => (format!("override {}", it.limit), it.value.clone()),
        });
        let blocks = self.blocks.iter().map(|it| {
            let name = it.endpoint.as_ref().map_or("block".into(), |it| format!("block on {it}"));
            (name, it.until.map_or("with no end".into(), |until| format!("until {until:.0}")))
        });
        // Several temporary overrides of one limit are told in the order in which they hold.
        let overrides = overrides.rev().into_group_map().into_iter();
        let overrides = overrides.map(|(name, values)| (name, values.join(", then ")));
        settings.chain(keys).chain(overrides).chain(blocks).collect()
    }
}
