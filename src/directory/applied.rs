//! Lays a tenant's overrides over what the policy gives it.
//!
//! Operators' overrides come first, and then those of self-service. Within each, those for all
//! values come before those for some. Self-service can only lower what lies beneath it, and that
//! is checked here, so no later change of tier, policy or override lets it give more.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use itertools::Itertools;

use super::{Baseline, Direction, NoEffect, Override, gives_more};
use crate::policy::{Rule, Selector, SizeSource, ValueSize, ValueSizes};

/// What some overrides make of a tenant's limits.
pub struct Applied {
    /// For each override in turn, this has the rule that it makes, or why it makes none.
    pub effects: Vec<Result<Rule, NoEffect>>,
    /// These are the limits that the overrides change, as all of them together leave them.
    pub rules: Vec<Rule>,
}

/// An override, and the place for its effect.
type Pending<'a> = (&'a Override, &'a mut Result<Rule, NoEffect>);

impl Baseline<'_> {
    /// Applies overrides. Of two that have the same target, the later lies on top.
    pub fn apply<'o>(&self, overrides: impl IntoIterator<Item = &'o Override>) -> Applied {
        let overrides = overrides.into_iter().collect_vec();
        let mut effects = vec![Err(NoEffect::LimitGone); overrides.len()];
        let mut by_limit = BTreeMap::<usize, (&Rule, Vec<Pending<'_>>)>::new();
        for (it, effect) in overrides.into_iter().zip(&mut effects) {
            match self.rule(&it.target.limit) {
                Ok(usual) => {
                    by_limit
                        .entry(usual.number)
                        .or_insert((usual, Vec::new()))
                        .1
                        .push((it, effect));
                }
                Err(why) => *effect = Err(why),
            }
        }
        let rules = by_limit.into_values().filter_map(|(usual, mut pending)| {
            let rule = self.apply_to_limit(usual, &mut pending);
            pending.iter().any(|(_, effect)| effect.is_ok()).then_some(rule)
        });
        let rules = rules.collect();
        Applied { effects, rules }
    }

    /// Applies the overrides of one limit, whose rule in the policy is `usual`.
    fn apply_to_limit(&self, usual: &Rule, pending: &mut [Pending<'_>]) -> Rule {
        let mut rule = usual.clone();
        for (it, effect) in in_stage(pending, (false, false)) {
            **effect = self.resize(it, &rule, usual).map(|new| match gives_more(usual, &new) {
                true => lowered(&new, &new, |sized| gives_more(sized, &new)),
                false => new,
            });
            rule = effect.clone().unwrap_or(rule);
        }

        let whole = [Arc::new(rule.clone()), Arc::new(usual.clone())];
        let mut sizes = HashMap::<String, ValueSize>::default();
        for (it, effect) in in_stage(pending, (false, true)) {
            let [beneath, usual] =
                whole.each_ref().map(|rule| it.target.part_of(self.domain, rule));
            let earlier = sizes.get(&selector_text(it)).map(|size| &size.rule);
            **effect = self.resize(it, earlier.unwrap_or(beneath), usual);
            if let Ok(new) = effect {
                // Among the selected values may be some that get less than the others.
                let is_cap_of =
                    |rule: &&Arc<Rule>| !gives_more(new, it.target.part_of(self.domain, rule));
                let ceiling = whole.iter().find(is_cap_of).cloned();
                sizes.insert(selector_text(it), ValueSize { rule: new.clone(), ceiling });
            }
        }
        let most = Arc::new(with_sizes_on_top(rule, sizes));

        let mut rule = Rule::clone(&most);
        for (it, effect) in in_stage(pending, (true, false)) {
            **effect = self.cap(it, &most);
            if let Ok(cap) = effect {
                rule = lowered(cap, &most, |sized| cap.fits_within(sized));
            }
        }
        let mut sizes = HashMap::default();
        for (it, effect) in in_stage(pending, (true, true)) {
            **effect = self.cap(it, it.target.part_of(self.domain, &most));
            if let Ok(cap) = effect {
                let ceiling = Some(Arc::clone(&most));
                sizes.insert(selector_text(it), ValueSize { rule: cap.clone(), ceiling });
            }
        }
        with_sizes_on_top(rule, sizes)
    }

    /// Gives the rule that an operator's override makes of the one `beneath` it.
    fn resize(&self, it: &Override, beneath: &Rule, usual: &Rule) -> Result<Rule, NoEffect> {
        let rule = self.sized(it, beneath, SizeSource::Override)?;
        // An override that gives way in one tier may still hold in another.
        match it.direction.filter(|_| self.is_tier_known()) {
            Some(Direction::Raise) if gives_more(beneath, &rule) => Err(NoEffect::Outgrown),
            Some(Direction::Cap) if gives_more(&rule, beneath) && gives_more(&rule, usual) => {
                Err(NoEffect::Undercut)
            }
            _ => Ok(rule),
        }
    }

    /// Gives the rule that a self-service override makes, if that is within the `most` it may give.
    fn cap(&self, it: &Override, most: &Rule) -> Result<Rule, NoEffect> {
        let rule = self.sized(it, most, SizeSource::SelfService)?;
        let may_fit = rule.fits_within(most) || !self.is_tier_known();
        if may_fit { Ok(rule) } else { Err(NoEffect::AbovePlan) }
    }

    /// Gives the rule `beneath` with the override's size, for the override's values.
    fn sized(&self, it: &Override, beneath: &Rule, source: SizeSource) -> Result<Rule, NoEffect> {
        let rule = match &it.target.selector {
            Some(selector) => {
                selector.check(beneath, self.domain).map_err(|_| NoEffect::NoSuchValues)?;
                beneath.resized_for(selector, &it.value)
            }
            None => beneath.resized(&it.value),
        };
        let rule = Rule { source, ..rule.map_err(|_| NoEffect::Unsuited)? };
        if self.would_count_apart(it, &rule, beneath) {
            Err(NoEffect::OtherPeriod)
        } else {
            Ok(rule)
        }
    }

    /// Says whether an override that must keep its limit's counter would get another.
    pub(super) fn would_count_apart(&self, it: &Override, rule: &Rule, beneath: &Rule) -> bool {
        let must_keep_counter = it.target.is_self_service || it.target.selector.is_some();
        must_keep_counter && self.is_tier_known() && rule.counts_apart_from(beneath)
    }
}

fn in_stage<'p, 'a>(
    pending: &'p mut [Pending<'a>],
    stage: (bool, bool),
) -> impl Iterator<Item = &'p mut Pending<'a>> {
    pending.iter_mut().filter(move |(it, _)| it.target.stage() == stage)
}

fn selector_text(it: &Override) -> String {
    it.target.selector.as_ref().map(Selector::to_string).unwrap_or_default()
}

/// Gives the `cap` with the other rule's sizes by value, and lowers those that are above it.
fn lowered(cap: &Rule, other: &Rule, is_above: impl Fn(&Rule) -> bool) -> Rule {
    let sizes = other.value_sizes().iter().cloned().map(|size| match is_above(&size.rule) {
        true => ValueSize { rule: cap.clone().only_for(size.rule.selector.as_ref()), ..size },
        false => size,
    });
    Rule { by_value: ValueSizes::new(sizes), ..cap.clone() }
}

/// Puts these sizes before the rule's own. The narrowest selector comes first, and among equals
/// the smallest size, so the order in which overrides were set plays no part.
fn with_sizes_on_top(rule: Rule, sizes: HashMap<String, ValueSize>) -> Rule {
    if sizes.is_empty() {
        return rule;
    }
    let ranked = sizes.into_iter().sorted_by_cached_key(|(text, ValueSize { rule, .. })| {
        let narrowness = rule.selector.as_ref().map(Selector::narrowness);
        (Reverse(narrowness), rule.unlimited, rule.limit.rate.count, text.clone())
    });
    let sizes = ranked.map(|(_, size)| size).chain(rule.value_sizes().iter().cloned());
    Rule { by_value: ValueSizes::new(sizes), ..rule }
}
