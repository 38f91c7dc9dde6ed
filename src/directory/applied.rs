//! Lays a tenant's overrides over what the policy gives it.
//!
//! Operators' overrides come first, and then those of self-service. Within each, those for all
//! values come before those for some. Self-service can only lower what lies beneath it, and that
//! is checked here, so no later change of tier, policy or override lets it give more.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use itertools::Itertools;

use super::{Baseline, Direction, NoEffect, Override, Stage, gives_more};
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
/// The size that lies on top for each selector, by that selector's text.
type SizesBySelector = HashMap<String, ValueSize>;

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
            let rule = self.resize_whole(usual, &mut pending);
            let rule = self.resize_values(rule, usual, &mut pending);
            let rule = self.cap_all(&Arc::new(rule), &mut pending);
            pending.iter().any(|(_, effect)| effect.is_ok()).then_some(rule)
        });
        let rules = rules.collect();
        Applied { effects, rules }
    }

    /// Applies operators' overrides for all values to the policy's rule, which is `usual`.
    fn resize_whole(&self, usual: &Rule, pending: &mut [Pending<'_>]) -> Rule {
        let mut rule = usual.clone();
        for (it, effect) in in_stage(pending, Stage::Whole) {
            **effect = self.resize(it, &rule, usual);
            if let Ok(new) = effect {
                let is_cap = gives_more(usual, new);
                rule = lowered(new, new, |sized| is_cap && gives_more(sized, new));
            }
        }
        rule
    }

    /// Applies operators' overrides for some values to the rule that `resize_whole` has made.
    fn resize_values(&self, rule: Rule, usual: &Rule, pending: &mut [Pending<'_>]) -> Rule {
        let whole = [Arc::new(rule.clone()), Arc::new(usual.clone())];
        let mut sizes = SizesBySelector::default();
        for (it, effect) in in_stage(pending, Stage::Values) {
            let parts = whole.each_ref().map(|rule| it.target.part_of(self.domain, rule));
            let [beneath, usual] = parts;
            let earlier = sizes.get(&selector_text(it)).map(|size| &size.rule);
            **effect = self.resize(it, earlier.unwrap_or(beneath), usual);
            if let Ok(new) = effect {
                // Among the values that a cap selects may be some that get less still.
                let capped = whole.iter().zip(parts).find(|(_, part)| !gives_more(new, part));
                let ceiling = capped.map(|(rule, _)| Arc::clone(rule));
                sizes.insert(selector_text(it), ValueSize { rule: new.clone(), ceiling });
            }
        }
        with_sizes_on_top(rule, sizes)
    }

    /// Applies self-service overrides to the rule that operators have left, which is the `most`
    /// that they can give.
    fn cap_all(&self, most: &Arc<Rule>, pending: &mut [Pending<'_>]) -> Rule {
        let mut rule = Rule::clone(most);
        for (it, effect) in in_stage(pending, Stage::OwnWhole) {
            **effect = self.cap(it, most);
            if let Ok(cap) = effect {
                rule = lowered(cap, most, |sized| cap.fits_within(sized));
            }
        }
        let mut sizes = SizesBySelector::default();
        for (it, effect) in in_stage(pending, Stage::OwnValues) {
            **effect = self.cap(it, it.target.part_of(self.domain, most));
            if let Ok(cap) = effect {
                let ceiling = Some(Arc::clone(most));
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
        it.target.stage() != Stage::Whole && self.is_tier_known() && rule.counts_apart_from(beneath)
    }
}

fn in_stage<'p, 'a>(
    pending: &'p mut [Pending<'a>],
    stage: Stage,
) -> impl Iterator<Item = &'p mut Pending<'a>> {
    pending.iter_mut().filter(move |(it, _)| it.target.stage() == stage)
}

fn selector_text(it: &Override) -> String {
    it.target.selector.as_ref().map(Selector::to_string).unwrap_or_default()
}

/// Gives the `cap` with the other rule's sizes by value, and lowers those that are above it.
fn lowered(cap: &Rule, other: &Rule, is_above: impl Fn(&Rule) -> bool) -> Rule {
    let sizes = other.value_sizes().iter().cloned().map(|mut size| {
        if is_above(&size.rule) {
            size.rule = cap.clone().only_for(size.rule.selector.as_ref());
        }
        size
    });
    Rule { by_value: ValueSizes::new(sizes), ..cap.clone() }
}

/// Puts these sizes before the rule's own. The narrowest selector comes first, and among equals
/// the smallest size, so the order in which overrides were set plays no part.
fn with_sizes_on_top(rule: Rule, sizes: SizesBySelector) -> Rule {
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
