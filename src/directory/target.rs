//! Says what an override is of: a limit, for all of its values or for some.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::policy::{Domain, Mistake, Rule, Selector, lowercase};

const SELF_SERVICE: &str = "self-service";

/// What an override sizes. Overrides of one target replace or hide each other.
///
/// It is stored as the limit's name, with any selector and `self-service` on further lines. No
/// limit has such a name, so version 0.1 keeps the override and gives it no effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct OverrideTarget {
    pub limit: String,
    /// With None, the override is for all values of the limit's `per`.
    pub selector: Option<Selector>,
    /// The tenant has set it for itself, so it can only lower what operators give.
    pub is_self_service: bool,
}

/// The order in which overrides are applied. Each stage lies on top of those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// An operator has set it for all values.
    Whole,
    /// An operator has set it for some values.
    Values,
    /// The tenant has set it for all values.
    OwnWhole,
    /// The tenant has set it for some values.
    OwnValues,
}

impl OverrideTarget {
    /// Makes the target of an operator's override for all values.
    pub fn whole(limit: &str) -> Self {
        Self { limit: limit.into(), selector: None, is_self_service: false }
    }

    /// Says whether it is of the limit with this name, which the policy may no longer have.
    pub fn is_of(&self, domain: &Domain, limit: &str) -> bool {
        self.limit == limit
            || match domain.limit_names.find(limit) {
                None => lowercase(&self.limit) == lowercase(limit),
                number => domain.limit_names.find(&self.limit) == number,
            }
    }

    /// Says whether both are the same, though they may spell their limit differently.
    pub fn is(&self, domain: &Domain, other: &Self) -> bool {
        (self.is_self_service, &self.selector) == (other.is_self_service, &other.selector)
            && self.is_of(domain, &other.limit)
    }

    pub fn stage(&self) -> Stage {
        match (self.is_self_service, &self.selector) {
            (false, None) => Stage::Whole,
            (false, Some(_)) => Stage::Values,
            (true, None) => Stage::OwnWhole,
            (true, Some(_)) => Stage::OwnValues,
        }
    }

    /// Says whether its overrides are for all the counters that the other's are for.
    pub(super) fn covers(&self, domain: &Domain, other: &Self) -> bool {
        self.is_of(domain, &other.limit)
            && match (&self.selector, &other.selector) {
                (Some(own), Some(other)) => own.matches(&other.as_values(domain)),
                (own, _) => own.is_none(),
            }
    }

    /// Says whether its overrides give the size from which the other's start.
    pub(super) fn lies_beneath(&self, domain: &Domain, other: &Self) -> bool {
        let is_earlier = self.stage() < other.stage() && !self.is_self_service;
        is_earlier && self.covers(domain, other)
    }

    /// Gives the part of a limit's rule that holds for the target's values.
    pub fn part_of<'a>(&self, domain: &Domain, rule: &'a Rule) -> &'a Rule {
        self.selector.as_ref().map_or(rule, |it| rule.for_values(&it.as_values(domain)))
    }

    /// Writes the target as a file of tenants has it, like `self-service:budget[project=web]`.
    pub fn to_cell(&self) -> String {
        let owner = if self.is_self_service { format!("{SELF_SERVICE}:") } else { String::new() };
        let selector = self.selector.as_ref().map(|it| format!("[{it}]")).unwrap_or_default();
        format!("{owner}{}{selector}", self.limit)
    }

    /// Reads what `to_cell` writes.
    pub fn from_cell(text: &str) -> Result<Self, Mistake> {
        let owned = text.split_once(':').filter(|(it, _)| lowercase(it.trim()) == SELF_SERVICE);
        let text = owned.map_or(text, |(_, rest)| rest).trim();
        let selected = text.strip_suffix(']').and_then(|text| text.split_once('['));
        let (limit, selector) = match selected.filter(|(_, inside)| inside.contains('=')) {
            Some((limit, selector)) => (limit.trim(), Some(Selector::parse(selector)?)),
            None => (text, None),
        };
        Ok(Self { limit: limit.into(), selector, is_self_service: owned.is_some() })
    }

    /// Writes the target as `weir override` takes it.
    pub fn to_arguments(&self) -> String {
        let quoted =
            |it: &Selector| format!(" --where '{}'", it.to_string().replace('\'', r"'\''"));
        let selector = self.selector.as_ref().map(quoted).unwrap_or_default();
        let owner = if self.is_self_service { " --self-service" } else { "" };
        format!("{}{selector}{owner}", self.limit)
    }

    /// Names an override of this target in the audit log.
    pub(super) fn fact(&self) -> String {
        let owner = if self.is_self_service { "self-service " } else { "" };
        let selector = self.selector.as_ref().map(|it| format!(" where {it}")).unwrap_or_default();
        format!("{owner}override {}{selector}", self.limit)
    }
}

/// Names the limit and its values in a sentence.
impl fmt::Display for OverrideTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.limit)?;
        self.selector.iter().try_for_each(|selector| write!(f, " where `{selector}`"))
    }
}

impl From<OverrideTarget> for String {
    fn from(OverrideTarget { limit, selector, is_self_service }: OverrideTarget) -> Self {
        let further =
            [selector.map(|it| it.to_string()), is_self_service.then(|| SELF_SERVICE.into())];
        further.into_iter().flatten().fold(limit, |text, line| text + "\n" + &line)
    }
}

impl TryFrom<String> for OverrideTarget {
    type Error = Mistake;

    fn try_from(text: String) -> Result<Self, Mistake> {
        let mut lines = text.split('\n');
        let mut target = Self::whole(lines.next().unwrap_or_default());
        for line in lines {
            match line {
                SELF_SERVICE => target.is_self_service = true,
                selector => target.selector = Some(Selector::parse(selector)?),
            }
        }
        Ok(target)
    }
}
