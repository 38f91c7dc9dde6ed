//! What a tenant's overrides make of its limits, and how one override meets the others.

use jiff::Timestamp;

use super::{Override, Record, holds};
use crate::{
    limit::Kind,
    policy::{Domain, Mistake, Rule, Tenant, lowercase},
};

/// For each tenant and limit.
const MAX_TEMPORARY: usize = 10;

impl Override {
    pub fn new(limit: String, value: String, until: Option<Timestamp>, reason: &str) -> Self {
        Self { limit, value, until, reason: reason.into(), raises: false }
    }

    /// Whether it is of the limit with this name, which the policy may no longer have.
    pub fn is_of(&self, domain: &Domain, limit: &str) -> bool {
        match domain.limit_names.find(limit) {
            None => lowercase(&self.limit) == lowercase(limit),
            number => domain.limit_names.find(&self.limit) == number,
        }
    }

    /// The rule that it makes of the one beneath it.
    fn over(&self, beneath: &Rule) -> Result<Rule, NoEffect> {
        let rule = beneath.resized(&self.value).map_err(|_| NoEffect::Unsuited)?;
        if self.raises && gives_more(beneath, &rule) { Err(NoEffect::Outgrown) } else { Ok(rule) }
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
}

impl NoEffect {
    pub fn cause(self) -> &'static str {
        match self {
            Self::LimitGone => "the policy no longer has that limit",
            Self::NotInTier => "the tenant's tier has no such limit",
            Self::Unsuited => "the limit is now of a kind that the value does not suit",
            Self::Outgrown => "the policy now gives more",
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

    /// The same, with the default tier in place of whichever the calls bring.
    pub fn or_default_tier(self) -> Self {
        Self { tier: self.tier.or(self.domain.default_tier), ..self }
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
                it.over(earlier.unwrap_or(of_policy))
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

    /// Whether this rule gives more than both the policy and these overrides do.
    fn is_raised_by(&self, rule: &Rule, beneath: &[Override]) -> bool {
        let others = [self.rule(&rule.name).cloned(), self.overridden(&rule.name, beneath)];
        others.iter().all(|other| other.as_ref().is_ok_and(|other| gives_more(rule, other)))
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
        keeps_reason: bool,
    ) -> Result<(), Mistake> {
        let (domain, limit) = (baseline.domain, new.limit.clone());
        let of_limit = || self.overrides.iter().filter(|old| old.is_of(domain, &limit));
        // A bare number keeps the period of the override that it follows.
        let follows_lasting = new.until.is_none() && of_limit().any(|old| old.until.is_none());
        let followed = of_limit().filter(|old| !follows_lasting || old.until.is_none());
        let rule = baseline.overridden(&limit, followed).expect("the tenant has the limit");
        let rule = rule.resized(&new.value)?;
        new.value = rule.short_form();

        let is_replaced = |old: &Override| {
            old.is_of(domain, &limit)
                && old.until.is_some() == new.until.is_some()
                && old.until <= new.until
        };
        let (replaced, mut kept): (Vec<_>, Vec<_>) =
            self.overrides.iter().cloned().partition(is_replaced);
        // Where calls bring the tier, what raises one tier's limit may be meant to lower another's.
        let has_one_tier = baseline.tier.is_some() || domain.tiers.is_empty();
        let beneath = if new.until.is_some() { &kept[..] } else { &[] };
        new.raises = has_one_tier && baseline.is_raised_by(&rule, beneath);

        let is_same = |old: &Override| {
            (&old.value, old.until) == (&new.value, new.until)
                && (keeps_reason || old.reason == new.reason)
                && (new.raises || !old.raises)
        };
        if replaced.iter().any(is_same) {
            return Ok(());
        }
        kept.push(new);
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

    /// After a change of tier, ends the overrides that raised a limit of the old tier and would now
    /// hold the tenant back.
    pub(super) fn end_outgrown_overrides(&mut self, old: Baseline<'_>, new: Baseline<'_>) {
        let mut kept: Vec<Override> = Vec::new();
        for (place, (it, rule)) in self.overrides.iter().zip(old.lay(&self.overrides)).enumerate() {
            let raised = match rule {
                Ok(rule) => old.is_raised_by(&rule, &self.overrides[..place]),
                Err(no_effect) => no_effect == NoEffect::Outgrown,
            };
            let is_outgrown = new.overridden(&it.limit, &kept).is_ok_and(|beneath| {
                beneath.resized(&it.value).is_ok_and(|rule| gives_more(&beneath, &rule))
            });
            if !(is_outgrown && (raised || it.raises)) {
                kept.push(it.clone());
            }
        }
        self.overrides = kept.into();
    }
}
