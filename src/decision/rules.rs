//! Works out which of the policy's rules apply to a call.

use std::iter;

use super::Subject;
use crate::policy::{
    Condition, Layer, Options, Origin, Rule,
    attribute::{CORS_PREFLIGHT, ENDPOINT, METHOD, PATH, TENANT, TIER},
};

pub type Rules<'a> = Vec<(Origin<'a>, &'a Rule)>;

/// The client's own rules, then the shared ones.
pub fn applying<'a>(subject: &Subject<'a>) -> Rules<'a> {
    let mut rules = Rules::new();
    each_layer(subject, |origin, layer, is_overridden| {
        for endpoint in iter::once(None).chain(subject.endpoints.iter().copied().map(Some)) {
            for rule in layer.on(endpoint) {
                let listed = endpoint.is_some()
                    && rules.iter().any(|(_, other)| other.number == rule.number);
                if !listed && !is_overridden(rule) && may_apply(rule, subject, |_| true) {
                    rules.push((origin, rule));
                }
            }
        }
    });
    if subject.is_preflight() {
        let names_preflights = |condition: &Condition| &*condition.attribute == CORS_PREFLIGHT;
        rules.retain(|(_, rule)| rule.options.matches.iter().any(names_preflights));
    }
    rules
}

/// Those that some call of this client could meet, whatever its endpoint and other attributes.
pub fn of_client<'a>(subject: &Subject<'a>) -> Rules<'a> {
    possible(subject, |attribute| [TENANT, TIER].contains(&attribute))
}

/// Those that a call with these attributes could meet, whatever its endpoint.
pub fn of_usage<'a>(subject: &Subject<'a>) -> Rules<'a> {
    possible(subject, |attribute| usage_settles(subject, attribute))
}

/// Whether a call for usage settles a condition on this attribute.
fn usage_settles(subject: &Subject<'_>, attribute: &str) -> bool {
    match attribute {
        TENANT | TIER => true,
        ENDPOINT | METHOD | PATH => false,
        _ => subject.has(attribute),
    }
}

/// Which of its calls one of the rules `of_usage` applies to, as the end of a sentence. It is empty
/// if the rule applies to all, and leaves out what is settled, which may name other tenants.
pub fn describe_scope(subject: &Subject<'_>, rule: &Rule) -> String {
    let is_open = |condition: &&Condition| !usage_settles(subject, &condition.attribute);
    let Options { matches, excepts, .. } = &rule.options;
    let can_be_spared = excepts.iter().all(|it| is_open(&it) || subject.certainly_meets(it));
    let excepts = excepts.iter().filter(|it| can_be_spared && is_open(it));
    rule.describe_scope(matches.iter().filter(is_open), excepts)
}

/// The rules that are not ruled out by conditions on the attributes that are `known`.
fn possible<'a>(subject: &Subject<'a>, known: impl Fn(&str) -> bool + Copy) -> Rules<'a> {
    let mut rules = Rules::new();
    each_layer(subject, |origin, layer, is_overridden| {
        let active = layer.rules().iter().filter(|rule| !rule.unlimited && !is_overridden(rule));
        rules.extend(
            active.filter(|rule| may_apply(rule, subject, known)).map(|rule| (origin, rule)),
        );
    });
    rules
}

/// From the top, each with a test of whether a layer above it overrides a rule.
fn each_layer<'a>(
    subject: &Subject<'a>,
    mut visit: impl FnMut(Origin<'a>, &'a Layer, &dyn Fn(&Rule) -> bool),
) {
    let domain = subject.domain;
    let tenant = subject.tenant.map(|tenant| (Origin::Tenant(&tenant.name), &tenant.limits));
    let tier =
        subject.tier_name().map(Origin::Tier).zip(subject.tier.map(|tier| &domain.tiers[tier]));
    let layers = [
        tenant,
        tier,
        Some((Origin::Limits, &domain.limits)),
        Some((Origin::Shared, &domain.shared)),
    ];
    for (depth, layer) in layers.iter().enumerate() {
        let Some((origin, layer)) = layer.filter(|(_, layer)| !layer.rules().is_empty()) else {
            continue;
        };
        visit(origin, layer, &|rule| {
            layers[..depth].iter().flatten().any(|(_, above)| above.get(rule.number).is_some())
        });
    }
}

/// A condition on an attribute that is not `known` might go either way.
fn may_apply(rule: &Rule, subject: &Subject<'_>, known: impl Fn(&str) -> bool) -> bool {
    let Options { matches, excepts, .. } = &rule.options;
    let spares = |it: &Condition| known(&it.attribute) && subject.certainly_meets(it);
    matches.iter().all(|it| !known(&it.attribute) || subject.meets(it))
        && (excepts.is_empty() || !excepts.iter().all(spares))
}
