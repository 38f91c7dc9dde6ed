//! Works out what a tenant's overrides make of its limits, and how a new override meets the others.

use itertools::Itertools;
use jiff::Timestamp;

use super::{
    Client, Direction, DirectoryRecord, Override, OverrideTarget, POOLS, Stage, is_in_force,
};
use crate::{
    limit::Kind,
    policy::{Domain, Mistake, Rule, SizeSource, Tenant},
};

/// A tenant may have this many temporary overrides of one target.
const MAX_TEMPORARY: usize = 10;
/// A tenant may have this many overrides with `where` from operators, and as many of its own.
const MAX_SELECTIVE: usize = 1_000;

impl Override {
    pub fn new(
        target: OverrideTarget,
        value: String,
        until: Option<Timestamp>,
        reason: &str,
    ) -> Self {
        Self { target, value, until, reason: reason.into(), direction: None }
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
    /// It is from self-service, and operators give less than it does.
    AbovePlan,
    /// Its selector no longer suits the limit's `per`.
    NoSuchValues,
    /// It must share the limit's counter, which now has another period.
    OtherPeriod,
}

impl NoEffect {
    /// Ends the sentence "It has no effect, since…".
    pub fn cause(self) -> &'static str {
        match self {
            Self::LimitGone => "the policy no longer has that limit",
            Self::NotInTier => "the tenant's tier has no such limit",
            Self::Unsuited => "the limit is now of a kind that the value does not suit",
            Self::Outgrown => "the policy now gives more",
            Self::Undercut => "it is a cap, and the policy now gives less",
            Self::AbovePlan => "it is from self-service, and the tenant now gets less",
            Self::NoSuchValues => "the limit no longer counts those values apart",
            Self::OtherPeriod => "the limit now has another period",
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
    /// This is the tenant's entry in the policy, if it has one.
    pub policy_entry: Option<&'a Tenant>,
    /// This is None where the tenant's calls bring its tier, so that it may be any.
    pub tier: Option<usize>,
    /// It stands for the shared limits, and not for a tenant.
    pub is_of_pools: bool,
}

impl<'a> Baseline<'a> {
    pub fn of(domain: &'a Domain, tenant: &str, record: &DirectoryRecord) -> Self {
        let policy_entry = domain.tenants.get(tenant);
        Self {
            domain,
            policy_entry,
            tier: record.tier_in(domain, policy_entry),
            is_of_pools: false,
        }
    }

    /// Gives the baseline of a record's subject, which is a tenant as it is shown, or [`POOLS`].
    pub fn of_subject(domain: &'a Domain, subject: &str, record: &DirectoryRecord) -> Self {
        match subject {
            POOLS => Self { domain, policy_entry: None, tier: None, is_of_pools: true },
            _ => Self::of(domain, Client::tenant_named(subject), record),
        }
    }

    /// Puts the tenant in the tier of its latest call, if it has no tier of its own.
    pub fn or_tier(self, of_latest_call: Option<usize>) -> Self {
        Self { tier: self.tier.or(of_latest_call), ..self }
    }

    pub fn is_tier_known(&self) -> bool {
        self.tier.is_some() || self.domain.tiers.is_empty() || self.is_of_pools
    }

    /// Gives a baseline for each tier that the tenant may be in.
    pub(super) fn in_possible_tiers(self) -> Vec<Self> {
        if self.is_tier_known() {
            return vec![self];
        }
        (0..self.domain.tiers.len()).map(|tier| self.or_tier(Some(tier))).collect()
    }

    /// Says whether an override keeps the tenant below what a tier that it may be in gives.
    pub fn is_held_back_by(&self, exception: &Override) -> bool {
        self.in_possible_tiers().iter().any(|baseline| {
            let usual = baseline.size_of(&exception.target, []).ok();
            let rules = usual.zip(baseline.apply_alone(exception).ok());
            rules.is_some_and(|(usual, overridden)| gives_more(&usual, &overridden))
        })
    }

    /// Finds the rule that an override of this limit would change.
    pub fn rule(&self, limit: &str) -> Result<&'a Rule, NoEffect> {
        let Self { domain, policy_entry, tier, is_of_pools } = *self;
        let number = domain.limit_names.find(limit).ok_or(NoEffect::LimitGone)?;
        if is_of_pools {
            return domain.shared.get(number).ok_or(NoEffect::LimitGone);
        }
        let other_tiers = if tier.is_none() { &domain.tiers[..] } else { &[] };
        let layers = [
            policy_entry.map(|tenant| &tenant.limits),
            tier.or(domain.default_tier).map(|tier| &domain.tiers[tier]),
            Some(&domain.limits),
        ];
        let mut layers = layers.into_iter().flatten().chain(other_tiers.iter().rev());
        layers.find_map(|layer| layer.get(number)).ok_or(NoEffect::NotInTier)
    }

    /// Gives the rule that an override would make if it were the only one.
    pub fn apply_alone(&self, exception: &Override) -> Result<Rule, NoEffect> {
        self.apply([exception]).effects.remove(0)
    }

    /// Gives the rule that these overrides leave in force for the target's limit and values.
    pub fn size_of<'o>(
        &self,
        target: &OverrideTarget,
        overrides: impl IntoIterator<Item = &'o Override>,
    ) -> Result<Rule, NoEffect> {
        let covering = overrides.into_iter().filter(|it| it.target.covers(self.domain, target));
        let overridden = self.apply(covering).rules.pop();
        let rule = overridden.as_ref().map_or_else(|| self.rule(&target.limit), Ok)?;
        Ok(target.part_of(self.domain, rule).clone())
    }

    /// Gives the direction of an override that makes this rule on top of these others. Where the
    /// tier is not known, it is a raise or a cap only if it is so in every tier.
    fn direction(&self, target: &OverrideTarget, rule: &Rule, beneath: &[&Override]) -> Direction {
        let directions = self.in_possible_tiers().into_iter().filter_map(|baseline| {
            let usual = baseline.size_of(target, []).ok()?;
            let in_force = baseline.size_of(target, beneath.iter().copied()).ok()?;
            Some(if gives_more(&usual, rule) || gives_more(&in_force, rule) {
                Direction::Cap
            } else if gives_more(rule, &usual) {
                Direction::Raise
            } else {
                Direction::Fixed
            })
        });
        directions.dedup().exactly_one().unwrap_or(Direction::Fixed)
    }
}

impl DirectoryRecord {
    /// Lists the rules of one target from now on, each with its end, as the temporary overrides run
    /// out.
    pub fn timeline(
        &self,
        baseline: Baseline<'_>,
        target: &OverrideTarget,
    ) -> Vec<(Rule, Option<Timestamp>)> {
        let mut timeline: Vec<(Rule, _)> = Vec::new();
        let mut from = Some(Timestamp::now());
        while let Some(at) = from {
            let holding = self.overrides.iter().filter(|it| is_in_force(it.until, at));
            let holding = holding.filter(|it| it.target.covers(baseline.domain, target));
            from = holding.clone().filter_map(|it| it.until).min();
            if let Ok(rule) = baseline.size_of(target, holding) {
                // What ends beneath a narrower override, or beneath self-service, changes nothing.
                let lies_on_top = rule.source == SizeSource::SelfService || rule.selector.is_some();
                timeline.pop_if(|(last, _)| lies_on_top && last.short_form() == rule.short_form());
                timeline.push((rule, from));
            }
        }
        timeline
    }

    /// Lists its overrides that have time left, but that a later version of the record lacks.
    pub fn overrides_ended_in(&self, later: &Self) -> impl Iterator<Item = &Override> {
        let is_kept = |old: &Override| {
            later.overrides.iter().any(|it| (&it.target, it.until) == (&old.target, old.until))
        };
        self.overrides
            .iter()
            .filter(move |old| is_in_force(old.until, Timestamp::now()) && !is_kept(old))
    }

    /// Adds an override of a limit that the baseline has. A lasting one replaces the lasting one. A
    /// temporary one replaces those that end no later, and the others hold again after it.
    pub(super) fn add_override(
        &mut self,
        baseline: Baseline<'_>,
        mut new: Override,
    ) -> Result<(), Mistake> {
        let domain = baseline.domain;
        let (target, until) = (new.target.clone(), new.until);
        let is_of_target = |old: &Override| old.target.is(domain, &target);
        let beneath = self.overrides.iter().filter(|old| old.target.lies_beneath(domain, &target));
        let mut beneath = beneath.collect_vec();
        let start = baseline.size_of(&target, beneath.iter().copied());
        let start = start.expect("the tenant has the limit");
        target.selector.iter().try_for_each(|selector| selector.check(&start, domain))?;

        // A bare number keeps the period of the override that it follows.
        let of_target = self.overrides.iter().filter(|old| is_of_target(old));
        let follows_lasting = until.is_none() && of_target.clone().any(|old| old.until.is_none());
        let followed = of_target.clone().filter(|old| !follows_lasting || old.until.is_none());
        let rule = baseline.size_of(&target, beneath.iter().copied().chain(followed));
        let rule = rule.expect("the tenant has the limit").resized(&new.value)?;
        let in_each_tier = baseline.in_possible_tiers().into_iter().filter_map(|baseline| {
            let start = baseline.size_of(&target, beneath.iter().copied()).ok()?;
            Some(baseline.would_count_apart(&new, &rule, &start))
        });
        if in_each_tier.dedup().eq([true]) {
            return Err(Mistake::new(
                format!(
                    "`{}` has another period than {target}, whose counter it shares",
                    new.value
                ),
                format!("write it per {}", start.limit.rate.period),
            ));
        }
        new.value = rule.short_form();

        let is_replaced = |old: &Override| {
            is_of_target(old) && old.until.is_some() == until.is_some() && old.until <= until
        };
        beneath.extend(of_target.filter(|old| until.is_some() && !is_replaced(old)));
        new.direction =
            (!target.is_self_service).then(|| baseline.direction(&target, &rule, &beneath));

        let (replaced, mut kept): (Vec<_>, Vec<_>) =
            self.overrides.iter().cloned().partition(is_replaced);
        if let Some(old) = replaced.iter().find(|old| old.has_size_and_end_of(&new)) {
            if new.reason.is_empty() {
                new.reason.clone_from(&old.reason);
            }
            if old.reason == new.reason && old.direction == new.direction {
                return Ok(());
            }
        }
        // A lasting override keeps its position, so that one which is repeated changes nothing.
        let position = self.overrides.iter().position(is_replaced).filter(|_| new.until.is_none());
        kept.insert(position.unwrap_or(kept.len()), new);
        if kept.iter().filter(|it| is_of_target(it) && it.until.is_some()).count() > MAX_TEMPORARY {
            let cause = format!("{target} has {MAX_TEMPORARY} temporary overrides already");
            return Err(Mistake::new(cause, "end one first"));
        }
        let alike = kept.iter().filter(|it| it.target.stage() == target.stage());
        if target.selector.is_some() && alike.count() > MAX_SELECTIVE {
            let cause = format!("a tenant may have {MAX_SELECTIVE} overrides with `where`");
            return Err(Mistake::new(cause, "end some, or give several values one pattern"));
        }
        kept.sort_by_key(|it| it.until.is_some());
        self.overrides = kept.into();
        Ok(())
    }

    /// Gives a direction to each override that was stored without one, by the tier that the tenant
    /// is about to leave.
    pub(super) fn infer_directions(&mut self, baseline: Baseline<'_>) {
        for position in 0..self.overrides.len() {
            let (beneath, rest) = self.overrides.split_at_mut(position);
            let it = &mut rest[0];
            // Only an operator's override for all values can be as old as that.
            if it.direction.is_none() && it.target.stage() == Stage::Whole {
                let beneath =
                    beneath.iter().filter(|old| old.target.is(baseline.domain, &it.target));
                let beneath = beneath.collect_vec();
                let in_force = baseline.size_of(&it.target, beneath.iter().copied()).ok();
                let rule = in_force.and_then(|in_force| in_force.resized(&it.value).ok());
                it.direction = rule.map(|rule| baseline.direction(&it.target, &rule, &beneath));
            }
        }
    }

    /// After a change of tier, ends the raises that give less than the new tier does.
    pub(super) fn end_outgrown_overrides(&mut self, baseline: Baseline<'_>) {
        let mut rules = baseline.apply(&self.overrides).effects.into_iter();
        self.overrides.retain(|_| rules.next() != Some(Err(NoEffect::Outgrown)));
    }
}
