//! Says what holds once a change has been made.

use itertools::Itertools;
use serde::Serialize;

use super::words::{moment, until};
use crate::{
    directory::{
        AuditEntry, Baseline, Client, Direction, DirectoryRecord, NoEffect, Override,
        OverrideTarget, POOLS, TIER_PREFIX, TenantIndex, gives_more, tier_subject,
    },
    policy::{AccessList, Domain, KeyHash, Rule, SizeSource, write_pairs},
};

/// An entry of the audit log, as the caller who made it gets it.
#[derive(Serialize)]
pub struct ChangeResult {
    #[serde(flatten)]
    change: AuditEntry,
    /// These sentences say what holds afterwards.
    holds: Vec<String>,
    /// These sentences say why the change may not do what was meant.
    warnings: Vec<String>,
}

/// What a change was about.
#[derive(Clone, Copy)]
pub enum Topic<'a> {
    Settings,
    Removal,
    KeyAdded(KeyHash),
    KeyRevoked,
    Limit(&'a OverrideTarget),
    Pool(&'a OverrideTarget),
    Credit(&'a str),
    Block,
    Unblock,
    Reset,
}

/// One subject after a change.
struct ChangedSubject<'a> {
    domain: &'a Domain,
    index: &'a TenantIndex,
    subject: &'a str,
    before: &'a DirectoryRecord,
    after: DirectoryRecord,
    /// This is the tier of the subject's latest call, if that is known.
    call_tier: Option<usize>,
}

impl ChangeResult {
    /// Describes a change that has been made. `before` is the subject's record before it.
    pub fn new(
        change: AuditEntry,
        topic: Topic<'_>,
        domain: &Domain,
        index: &TenantIndex,
        before: &DirectoryRecord,
        call_tier: Option<usize>,
    ) -> Self {
        let subject = &*change.subject;
        let after = index.current_record(subject);
        let outcome = ChangedSubject { domain, index, subject, before, after, call_tier };
        let holds = outcome.holds(topic);
        let warnings =
            outcome.unlisted_warning(topic).into_iter().chain(outcome.unknown_tier_warning(topic));
        let warnings = warnings.chain(outcome.idle_credit_warning(topic)).collect();
        Self { change, holds, warnings }
    }

    pub fn add_holding(&mut self, sentence: String) {
        self.holds.push(sentence);
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }
}

impl ChangedSubject<'_> {
    /// Says what holds for the subject now, as far as the topic is concerned.
    fn holds(&self, topic: Topic<'_>) -> Vec<String> {
        let subject = self.subject;
        let mut sentences = match topic {
            Topic::Settings => [self.settings(), self.exceptions_to_tier()].concat(),
            Topic::Removal if self.baseline().policy_entry.is_some() => {
                [vec![format!("The policy still lists `{subject}`.")], self.settings()].concat()
            }
            Topic::Removal => vec![format!("`{subject}` is no longer listed, and has no keys.")],
            // Another tenant, which had revoked the key, may have forgotten it.
            Topic::KeyAdded(key) if !self.after.keys.contains(&key) => return Vec::new(),
            Topic::KeyAdded(key) => {
                let attributes = self.after.attributes_of(key);
                let with = attributes.map(|it| format!(", with `{}`", write_pairs(&it.attributes)));
                vec![format!(
                    "Calls with this key count as those of `{subject}`{}.",
                    with.unwrap_or_default()
                )]
            }
            Topic::KeyRevoked => {
                let instead = if self.domain.unknown_keys_are_clients {
                    "They are a client of their own, in the default tier."
                } else {
                    "They are anonymous, and are counted by their address."
                };
                vec![format!(
                    "Calls with this key no longer count as those of `{subject}`. {instead}"
                )]
            }
            Topic::Limit(target) => {
                self.limit(target).into_iter().chain(self.direction_by_calls()).collect()
            }
            Topic::Pool(target) => return self.pool(target),
            Topic::Credit(_) | Topic::Block | Topic::Unblock | Topic::Reset => Vec::new(),
        };
        let has_credits = || self.tenant().and_then(|name| self.index.credits_of(name)).is_some();
        if matches!(topic, Topic::Removal) && has_credits() {
            sentences.push("What it has left of its balances stays under its name.".into());
        }
        // Whoever changes a client wants to know if its calls are refused all the same.
        if !matches!(topic, Topic::KeyRevoked) {
            sentences.extend(self.blocks_and_denial());
        }
        if sentences.is_empty() && matches!(topic, Topic::Unblock) {
            sentences.push(format!("{} is not blocked.", named(subject)));
        }
        sentences
    }

    /// Warns of a tenant that is not listed. A gateway may vouch for any tenant, so a misspelt name
    /// cannot be refused.
    fn unlisted_warning(&self, topic: Topic<'_>) -> Option<String> {
        let takes_any_name = match topic {
            Topic::Limit(_) => self.new_override().is_some(),
            other => matches!(other, Topic::Credit(_) | Topic::Block | Topic::Reset),
        };
        let name = self
            .tenant()
            .filter(|name| takes_any_name && !self.index.is_listed(self.domain, name))?;
        Some(format!(
            "Neither the policy nor the directory lists `{name}`; check its spelling and letter case."
        ))
    }

    /// Warns of a credit that the tenant cannot spend in its tier.
    fn idle_credit_warning(&self, topic: Topic<'_>) -> Option<String> {
        let Topic::Credit(limit) = topic else { return None };
        let rule = self.baseline().or_tier(self.call_tier).rule(limit);
        (!rule.is_ok_and(|rule| rule.limit.is_balance() && !rule.unlimited)).then(|| {
            format!(
                "`{}` is not held to the balance `{limit}`, so it spends none of this.",
                self.subject
            )
        })
    }

    fn new_override(&self) -> Option<&Override> {
        self.after.overrides.iter().find(|it| !self.before.overrides.contains(it))
    }

    /// Warns of a new override that may hold the tenant back because its tier was not known.
    fn unknown_tier_warning(&self, topic: Topic<'_>) -> Option<String> {
        let new = self.new_override().filter(|_| matches!(topic, Topic::Limit(_)))?;
        let is_doubtful = self.call_tier.is_none()
            && !self.baseline().is_tier_known()
            && new.direction == Some(Direction::Fixed)
            && self.baseline().is_held_back_by(new);
        is_doubtful.then(|| {
            format!(
                "Weir does not know which tier the calls of `{}` bring, so this override holds in \
                 every tier, even in one that gives more. If it is meant as a raise, give the \
                 tenant a tier and set the override again.",
                self.subject
            )
        })
    }

    /// Says how a new override meets other tiers, where the tenant's calls bring its tier.
    fn direction_by_calls(&self) -> Option<String> {
        let tier = self.call_tier.filter(|_| !self.baseline().is_tier_known())?;
        let effect = match self.new_override()?.direction? {
            Direction::Raise => "is a raise, and gives way in a tier that gives more",
            Direction::Cap => "is a cap, and gives way in a tier that gives less",
            Direction::Fixed => "holds in every tier, even in one that gives more",
        };
        let tier = self.domain.tier_names.get(tier);
        Some(format!("Its latest call was in tier `{tier}`, so this override {effect}."))
    }

    fn tenant(&self) -> Option<&str> {
        let Ok(Client::Tenant(name)) = Client::parse(self.subject) else { return None };
        Some(name)
    }

    fn baseline(&self) -> Baseline<'_> {
        Baseline::of(self.domain, Client::tenant_named(self.subject), &self.after)
    }

    /// Names the tenant's tier and, if that has changed, its calendar.
    fn settings(&self) -> Vec<String> {
        let Self { domain, subject, before, after, .. } = self;
        let baseline = self.baseline();
        let name = |tier: usize| domain.tier_names.get(tier);
        let tier = match (baseline.tier, domain.default_tier) {
            (Some(tier), _) => Some(format!("`{subject}` is in tier `{}`.", name(tier))),
            (None, default) => default.map(|tier| {
                format!(
                    "`{subject}` is in the tier that its calls bring, or else in `{}`.",
                    name(tier)
                )
            }),
        };
        let is_new = (&before.timezone, before.cycle_day) != (&after.timezone, after.cycle_day);
        let calendar = is_new.then(|| {
            let calendar = after.calendar(domain, baseline.policy_entry);
            format!("Once their current periods end, its quotas follow {calendar}.")
        });
        tier.into_iter().chain(calendar).collect()
    }

    /// Says what a change of tier has done to the tenant's overrides, and what keeps it below its
    /// tier.
    fn exceptions_to_tier(&self) -> Vec<String> {
        let domain = self.domain;
        let baseline = self.baseline().or_tier(self.call_tier);
        let ended = self.before.overrides_ended_in(&self.after).map(|it| {
            format!(
                "Its override of {} to {} has ended, since it now gets more without it.",
                it.target, it.value
            )
        });
        let overrides = &self.after.overrides;
        let kept = overrides.iter().zip(baseline.apply(overrides).effects);
        // There may be hundreds for single values, so those are named only if they do not hold.
        let kept = kept.filter(|(it, rule)| it.target.selector.is_none() || rule.is_err());
        let kept = kept.map(|(it, rule)| {
            let start = format!("Its override of {} to {}", it.target, it.value);
            match rule.and_then(|_| baseline.size_of(&it.target, [])) {
                Ok(_) if !baseline.is_tier_known() => format!("{start} stays."),
                Ok(usual) => format!("{start} stays, in place of {}.", usual.short_form()),
                Err(why) => format!("{start} has no effect, since {}.", why.cause()),
            }
        });
        let of_tier = Baseline { policy_entry: None, ..baseline };
        let own = baseline.policy_entry.into_iter().flat_map(|tenant| tenant.limits.rules());
        let own = own.filter(|rule| {
            overrides.iter().all(|it| !it.target.is(domain, &OverrideTarget::whole(&rule.name)))
        });
        let lower = own.filter_map(|rule| {
            let usual = of_tier.rule(&rule.name).ok().filter(|usual| gives_more(usual, rule))?;
            let [own, usual] = [rule, usual].map(Rule::short_form);
            Some(format!("The policy keeps its `{}` at {own}, in place of {usual}.", rule.name))
        });
        ended.chain(kept).chain(lower).collect()
    }

    /// Gives the sizes of one target from now on, as its temporary overrides run out.
    fn limit(&self, target: &OverrideTarget) -> Vec<String> {
        let Self { domain, subject, .. } = *self;
        let baseline = self.baseline();
        let timeline = self.after.timeline(baseline, target);
        let Some((now, _)) = timeline.first() else {
            return vec![format!("`{subject}` has no limit `{}`.", target.limit)];
        };
        let has_lasting =
            timeline.last().is_some_and(|(rule, _)| rule.source != SizeSource::Policy);
        let mut steps = timeline.iter().map(|(rule, end)| match end {
            Some(end) => format!("{} until {}", rule.short_form(), moment(*end)),
            None if !has_lasting && baseline.tier.is_none() && self.domain.tiers.len() > 1 => {
                "what its tier gives".to_owned()
            }
            None => rule.short_form(),
        });
        let named = OverrideTarget { limit: now.name.to_string(), ..target.clone() };
        let sizes = format!("For `{subject}`, {named} is {}.", steps.join(", then "));
        let was = baseline.size_of(target, &self.before.overrides);
        let of_limit = self.after.overrides.iter().filter(|it| it.target.is_of(domain, &now.name));
        let applied = baseline.apply(of_limit);
        let in_force = applied.rules.first().unwrap_or(now);
        let remarks = [
            (
                was.is_ok_and(|was| was.counter != now.counter && !now.unlimited),
                "Its period has changed, so what was used does not carry over.",
            ),
            (
                now.source == SizeSource::SelfService && !target.is_self_service,
                "It has lowered the limit to that itself, through self-service.",
            ),
            (
                target.selector.is_none() && in_force.by_value.is_some(),
                "Some of its values have sizes of their own.",
            ),
            (
                applied.effects.contains(&Err(NoEffect::OtherPeriod)),
                "Its overrides for single values or from self-service have no effect while their \
                 period differs from the limit's.",
            ),
        ];
        let remarks = remarks.into_iter().filter(|&(holds, _)| holds).map(|(_, it)| it.to_owned());
        [sizes].into_iter().chain(remarks).collect()
    }

    /// Gives the sizes of a shared limit from now on, as its temporary overrides run out.
    fn pool(&self, target: &OverrideTarget) -> Vec<String> {
        let record = self.index.current_record(POOLS);
        let timeline = record.timeline(Baseline::of_subject(self.domain, POOLS, &record), target);
        let mut steps = timeline.iter().map(|(rule, end)| match end {
            Some(end) => format!("{} until {}", rule.short_form(), moment(*end)),
            None => rule.short_form(),
        });
        let Some((now, _)) = timeline.first() else { return Vec::new() };
        let sizes = format!("For all clients together, {target} is {}.", steps.join(", then "));
        let adapts = now.options.adapt.filter(|_| !now.unlimited);
        let adapts =
            adapts.map(|_| "It still shrinks from there while its backend struggles.".into());
        [sizes].into_iter().chain(adapts).collect()
    }

    /// Names the blocks and the `deny` list, as far as they apply to the subject.
    fn blocks_and_denial(&self) -> Vec<String> {
        let domain = self.domain;
        let client = Client::parse(self.subject).ok();
        let is_on = |list: &AccessList| match client {
            Some(Client::Tenant(name)) => list.tenants.contains(name),
            Some(Client::Address(network)) => list.addresses.contains(network.into()),
            Some(Client::Network(network)) => list.addresses.covers(network),
            _ => false,
        };
        let tier = client.filter(|_| !is_on(&domain.allow)).and_then(|client| match client {
            Client::Tenant(_) => {
                self.baseline().or_tier(self.call_tier).tier.or(domain.default_tier)
            }
            Client::Key(_) => domain.default_tier,
            Client::Address(_) | Client::Anonymous => domain.anonymous_tier,
            Client::Network(_) => None,
        });
        let tier = tier.map(|tier| tier_subject(domain.tier_names.get(tier)));
        let network = client.and_then(|client| client.network());
        let wider = network.into_iter().flat_map(|it| self.index.blocking_around(it)).collect_vec();
        let subjects = [Some(self.subject), tier.as_deref()].into_iter().flatten();
        let subjects = subjects.chain(wider.iter().map(|entry| &*entry.subject));
        let blocks = subjects.flat_map(|subject| {
            self.index.current_record(subject).blocks.into_iter().map(move |block| {
                let on = block.endpoint.map(|name| format!(" on `{name}`")).unwrap_or_default();
                format!("{} is blocked{on} {}.", named(subject), until(block.until))
            })
        });
        let denied = is_on(&domain.deny).then(|| "It is on the policy's `deny` list.".to_owned());
        blocks.chain(denied).collect()
    }
}

/// Names a client or a tier at the start of a sentence.
fn named(subject: &str) -> String {
    subject
        .strip_prefix(TIER_PREFIX)
        .map_or(format!("`{subject}`"), |tier| format!("Tier `{tier}`"))
}
