//! Works out which of the policy's rules apply to a call.

use std::iter;

use smallvec::SmallVec;

use super::Subject;
use crate::{
    directory::Client,
    policy::{
        Condition, Layer, Options, Origin, Rule,
        attribute::{CORS_PREFLIGHT, ENDPOINT, METHOD, PATH, TENANT, TIER},
    },
};

/// Rules, each with where the policy has it.
pub type Rules<'a> = SmallVec<[(Origin<'a>, &'a Rule); 8]>;

/// Gives the rules that apply to a call: the client's own, and then the shared ones.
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

/// Gives the rules that some call of this client could meet, whatever its endpoint and other
/// attributes.
pub fn of_client<'a>(subject: &Subject<'a>) -> Rules<'a> {
    possible(subject, |attribute| [TENANT, TIER].contains(&attribute))
}

/// Gives the rules that a call with these attributes could meet, whatever its endpoint.
pub fn of_usage<'a>(subject: &Subject<'a>) -> Rules<'a> {
    possible(subject, |attribute| usage_settles(subject, attribute))
}

/// Says whether a call for usage settles a condition on this attribute.
fn usage_settles(subject: &Subject<'_>, attribute: &str) -> bool {
    match attribute {
        TENANT | TIER => true,
        ENDPOINT | METHOD | PATH => false,
        _ => subject.has(attribute),
    }
}

/// Says which calls one of the rules `of_usage` applies to, as the end of a sentence. It is empty
/// if the rule applies to all. It leaves out the conditions that are settled, since those may name
/// other tenants.
pub fn describe_scope(subject: &Subject<'_>, rule: &Rule) -> String {
    let is_open = |condition: &&Condition| !usage_settles(subject, &condition.attribute);
    let Options { matches, excepts, .. } = &rule.options;
    let can_be_spared =
        excepts.iter().all(|condition| is_open(&condition) || subject.certainly_meets(condition));
    let excepts = excepts.iter().filter(|condition| can_be_spared && is_open(condition));
    rule.describe_scope(matches.iter().filter(is_open), excepts)
}

/// Gives the rules that are not ruled out by conditions on the attributes that are `known`. A
/// network has only those that count all of it together.
fn possible<'a>(subject: &Subject<'a>, known: impl Fn(&str) -> bool + Copy) -> Rules<'a> {
    let is_possible = |rule: &&Rule| match subject.client {
        Client::Network(network) => rule.shared_by().is_some_and(|size| size.is_size_of(network)),
        _ => may_apply(rule, subject, known),
    };
    let mut rules = Rules::new();
    each_layer(subject, |origin, layer, is_overridden| {
        let active = layer.rules().iter().filter(|rule| !rule.is_off() && !is_overridden(rule));
        rules.extend(active.filter(is_possible).map(|rule| (origin, rule)));
    });
    rules
}

/// Visits the layers from the top, each with a test of whether a layer above it overrides a rule.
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
        subject.resized_pools.map(|layer| (Origin::Shared, layer)),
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

/// Says whether the rule's conditions let it apply. One on an attribute that is not `known` might
/// go either way.
fn may_apply(rule: &Rule, subject: &Subject<'_>, known: impl Fn(&str) -> bool) -> bool {
    let Options { matches, excepts, .. } = &rule.options;
    let spares =
        |condition: &Condition| known(&condition.attribute) && subject.certainly_meets(condition);
    matches.iter().all(|condition| !known(&condition.attribute) || subject.meets(condition))
        && (excepts.is_empty() || !excepts.iter().all(spares))
}
