//! What a tenant's overrides make of its limits, and how one override meets the others.

use itertools::Itertools;
use jiff::Timestamp;

use super::{Direction, Override, Record, holds};
use crate::{
    limit::Kind,
    policy::{Domain, Mistake, Rule, Tenant, lowercase},
};

/// For each tenant and limit.
const MAX_TEMPORARY: usize = 10;

impl Override {
    pub fn new(limit: String, value: String, until: Option<Timestamp>, reason: &str) -> Self {
        Self { limit, value, until, reason: reason.into(), direction: None }
    }

    /// Whether it is of the limit with this name, which the policy may no longer have.
    pub fn is_of(&self, domain: &Domain, limit: &str) -> bool {
        match domain.limit_names.find(limit) {
            None => lowercase(&self.limit) == lowercase(limit),
            number => domain.limit_names.find(&self.limit) == number,
        }
    }
}

/// Why an override changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NoEffect {
    /// The policy has no limit of its name.
    LimitGone,
    /// The policy has the limit, but not for this tenant.
    NotInTier,
    /// The limit is now of a kind that its value does not suit.
    Unsuited,
    /// It raised the limit, and the policy now gives more than it does.
    Outgrown,
    /// It lowered the limit, and the policy now gives less than it does.
    Undercut,
}

impl NoEffect {
    pub fn cause(self) -> &'static str {
        match self {
            Self::LimitGone => "the policy no longer has that limit",
            Self::NotInTier => "the tenant's tier has no such limit",
            Self::Unsuited => "the limit is now of a kind that the value does not suit",
            Self::Outgrown => "the policy now gives more",
            Self::Undercut => "it is a cap, and the policy now gives less",
        }
    }
}

/// Compares two limits by how much they let through over time, or at once where they are leases.
pub fn gives_more(one: &Rule, other: &Rule) -> bool {
    if one.unlimited || other.unlimited {
        return !other.unlimited;
    }
    let over_period_of = |rule: &Rule, other: &Rule| {
        let is_leases = rule.limit.kind == Kind::Concurrent || other.limit.kind == Kind::Concurrent;
        let length = if is_leases { 1 } else { other.limit.rate.period.length() };
        u128::from(rule.limit.rate.count) * u128::from(length)
    };
    over_period_of(one, other) > over_period_of(other, one)
}

/// What the policy gives one tenant, before the directory's overrides.
#[derive(Clone, Copy)]
pub struct Baseline<'a> {
    pub domain: &'a Domain,
    pub of_policy: Option<&'a Tenant>,
    /// None where the tenant's calls bring its tier, so that it may be any.
    pub tier: Option<usize>,
}

impl<'a> Baseline<'a> {
    pub fn of(domain: &'a Domain, tenant: &str, record: &Record) -> Self {
        let of_policy = domain.tenants.get(tenant);
        Self { domain, of_policy, tier: record.tier_in(domain, of_policy) }
    }

    /// The same, in the tier of the tenant's latest call if it has no tier of its own.
    pub fn or_tier(self, of_latest_call: Option<usize>) -> Self {
        Self { tier: self.tier.or(of_latest_call), ..self }
    }

    pub fn is_tier_known(&self) -> bool {
        self.tier.is_some() || self.domain.tiers.is_empty()
    }

    /// One baseline for each tier that the tenant may be in.
    fn in_possible_tiers(self) -> Vec<Self> {
        if self.is_tier_known() {
            return vec![self];
        }
        (0..self.domain.tiers.len()).map(|tier| self.or_tier(Some(tier))).collect()
    }

    /// Whether this override keeps the tenant below what a tier that it may be in gives.
    pub fn is_held_back_by(&self, it: &Override) -> bool {
        self.in_possible_tiers().iter().any(|baseline| {
            let rules = baseline.rule(&it.limit).ok().zip(baseline.lay([it]).remove(0).ok());
            rules.is_some_and(|(usual, overridden)| gives_more(usual, &overridden))
        })
    }

    /// The rule that an override of this limit would change.
    pub fn rule(&self, limit: &str) -> Result<&'a Rule, NoEffect> {
        let Self { domain, of_policy, tier } = *self;
        let number = domain.limit_names.find(limit).ok_or(NoEffect::LimitGone)?;
        let other_tiers = if tier.is_none() { &domain.tiers[..] } else { &[] };
        let layers = [
            of_policy.map(|tenant| &tenant.limits),
            tier.or(domain.default_tier).map(|tier| &domain.tiers[tier]),
            Some(&domain.limits),
        ];
        let mut layers = layers.into_iter().flatten().chain(other_tiers.iter().rev());
        layers.find_map(|layer| layer.get(number)).ok_or(NoEffect::NotInTier)
    }

    /// For each of these overrides, the rule that holds once it lies over those before it.
    pub fn lay<'o>(
        &self,
        overrides: impl IntoIterator<Item = &'o Override>,
    ) -> Vec<Result<Rule, NoEffect>> {
        let mut laid: Vec<Result<Rule, NoEffect>> = Vec::new();
        for it in overrides {
            let rule = self.rule(&it.limit).and_then(|of_policy| {
                let earlier = laid.iter().flatten().rfind(|rule| rule.number == of_policy.number);
                let beneath = earlier.unwrap_or(of_policy);
                let rule = beneath.resized(&it.value).map_err(|_| NoEffect::Unsuited)?;
                // An override that gives way in one tier may still hold in another.
                match it.direction.filter(|_| self.is_tier_known()) {
                    Some(Direction::Raise) if gives_more(beneath, &rule) => Err(NoEffect::Outgrown),
                    Some(Direction::Cap)
                        if gives_more(&rule, beneath) && gives_more(&rule, of_policy) =>
                    {
                        Err(NoEffect::Undercut)
                    }
                    _ => Ok(rule),
                }
            });
            laid.push(rule);
        }
        laid
    }

    /// The rule that these overrides leave in force for one limit.
    pub fn overridden<'o>(
        &self,
        limit: &str,
        overrides: impl IntoIterator<Item = &'o Override>,
    ) -> Result<Rule, NoEffect> {
        let of_limit = overrides.into_iter().filter(|it| it.is_of(self.domain, limit));
        let topmost = self.lay(of_limit).into_iter().flatten().next_back();
        topmost.map_or_else(|| self.rule(limit).cloned(), Ok)
    }

    /// The direction of an override that makes this rule, over these others. Where the tier is not
    /// known, it is a raise or a cap only if it is so in every tier.
    fn direction(&self, rule: &Rule, beneath: &[Override]) -> Direction {
        let directions = self.in_possible_tiers().into_iter().filter_map(|baseline| {
            let of_policy = baseline.rule(&rule.name).ok()?;
            let in_force = baseline.overridden(&rule.name, beneath).ok()?;
            Some(if gives_more(of_policy, rule) || gives_more(&in_force, rule) {
                Direction::Cap
            } else if gives_more(rule, of_policy) {
                Direction::Raise
            } else {
                Direction::Fixed
            })
        });
        directions.dedup().exactly_one().unwrap_or(Direction::Fixed)
    }
}

impl Record {
    /// The rules of one limit from now on, each with its end, as the temporary overrides run out.
    pub fn timeline(&self, baseline: Baseline<'_>, limit: &str) -> Vec<(Rule, Option<Timestamp>)> {
        let (mut timeline, mut from) = (Vec::new(), Some(Timestamp::now()));
        while let Some(at) = from {
            let holding = self.overrides.iter().filter(|it| holds(it.until, at));
            let holding = holding.filter(|it| it.is_of(baseline.domain, limit));
            from = holding.clone().filter_map(|it| it.until).min();
            timeline.extend(baseline.overridden(limit, holding).map(|rule| (rule, from)));
        }
        timeline
    }

    /// Its overrides that have time left, but that this later version of the record lacks.
    pub fn overrides_ended_in(&self, later: &Self) -> impl Iterator<Item = &Override> {
        let is_kept = |old: &Override| {
            later.overrides.iter().any(|it| (&it.limit, it.until) == (&old.limit, old.until))
        };
        self.overrides.iter().filter(move |old| holds(old.until, Timestamp::now()) && !is_kept(old))
    }

    /// A lasting override replaces the lasting one. A temporary one replaces those that end no
    /// later, and lies over the others, which hold again after it. The baseline must have the limit.
    pub(super) fn add_override(
        &mut self,
        baseline: Baseline<'_>,
        mut new: Override,
    ) -> Result<(), Mistake> {
        let (domain, limit) = (baseline.domain, new.limit.clone());
        let of_limit = || self.overrides.iter().filter(|old| old.is_of(domain, &limit));
        // A bare number keeps the period of the override that it follows.
        let follows_lasting = new.until.is_none() && of_limit().any(|old| old.until.is_none());
        let followed = of_limit().filter(|old| !follows_lasting || old.until.is_none());
        let rule = baseline.overridden(&limit, followed).expect("the tenant has the limit");
        let rule = rule.resized(&new.value)?;
        new.value = rule.short_form();

        let until = new.until;
        let is_replaced = |old: &Override| {
            old.is_of(domain, &limit)
                && old.until.is_some() == until.is_some()
                && old.until <= until
        };
        let (replaced, mut kept): (Vec<_>, Vec<_>) =
            self.overrides.iter().cloned().partition(is_replaced);
        let beneath = if new.until.is_some() { &kept[..] } else { &[] };
        new.direction = Some(baseline.direction(&rule, beneath));

        if let Some(old) = replaced.iter().find(|old| old.has_size_and_end_of(&new)) {
            if new.reason.is_empty() {
                new.reason.clone_from(&old.reason);
            }
            if old.reason == new.reason && old.direction == new.direction {
                return Ok(());
            }
        }
        // A lasting override keeps its place, so that one which is repeated changes nothing.
        let place = self.overrides.iter().position(is_replaced).filter(|_| new.until.is_none());
        kept.insert(place.unwrap_or(kept.len()), new);
        if kept.iter().filter(|it| it.is_of(domain, &limit) && it.until.is_some()).count()
            > MAX_TEMPORARY
        {
            let cause = format!("`{limit}` has {MAX_TEMPORARY} temporary overrides already");
            return Err(Mistake::new(cause, "end one first"));
        }
        kept.sort_by_key(|it| it.until.is_some());
        self.overrides = kept.into();
        Ok(())
    }

    /// Gives a direction to each override that was stored without one, by the tier that the tenant
    /// is about to leave.
    pub(super) fn infer_directions(&mut self, baseline: Baseline<'_>) {
        for place in 0..self.overrides.len() {
            let (beneath, rest) = self.overrides.split_at_mut(place);
            let it = &mut rest[0];
            if it.direction.is_none()
                && let Ok(in_force) = baseline.overridden(&it.limit, &*beneath)
                && let Ok(rule) = in_force.resized(&it.value)
            {
                it.direction = Some(baseline.direction(&rule, beneath));
            }
        }
    }

    /// After a change of tier, ends the raises that give less than the new tier does.
    pub(super) fn end_outgrown_overrides(&mut self, baseline: Baseline<'_>) {
        let mut rules = baseline.lay(&self.overrides).into_iter();
        self.overrides.retain(|_| rules.next() != Some(Err(NoEffect::Outgrown)));
    }
}
