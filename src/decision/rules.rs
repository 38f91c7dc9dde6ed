//! Works out which of the policy's rules apply to a call.

use std::iter;

use super::Subject;
use crate::policy::{
    Condition, Layer, Origin, Rule,
    attribute::{TENANT, TIER},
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
                if !listed
                    && !is_overridden(rule)
                    && may_apply(rule, |condition| Some(subject.meets(condition)))
                {
                    rules.push((origin, rule));
                }
            }
        }
    });
    rules
}

/// Those that some call of this client could meet, whatever its endpoint and other attributes.
pub fn of_client<'a>(subject: &Subject<'a>) -> Rules<'a> {
    let meets = |condition: &Condition| {
        [TENANT, TIER].contains(&&*condition.attribute).then(|| subject.meets(condition))
    };
    let mut rules = Rules::new();
    each_layer(subject, |origin, layer, is_overridden| {
        let in_force = layer.rules().iter().filter(|rule| !rule.unlimited && !is_overridden(rule));
        rules.extend(in_force.filter(|rule| may_apply(rule, meets)).map(|rule| (origin, rule)));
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

/// `meets` gives None where it cannot tell.
fn may_apply(rule: &Rule, meets: impl Fn(&Condition) -> Option<bool>) -> bool {
    let (matches, excepts) = (&rule.options.matches, &rule.options.excepts);
    matches.iter().all(|condition| meets(condition) != Some(false))
        && (excepts.is_empty() || !excepts.iter().all(|condition| meets(condition) == Some(true)))
}
