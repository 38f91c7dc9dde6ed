//! Works out which rules apply to a call, and which counters those are.

use std::iter;

use itertools::Itertools;
use smallvec::SmallVec;

use super::{DecideError, Subject};
use crate::{
    policy::{Layer, Origin, Rule, lowercase},
    store::{Counter, Key, MAX_COUNTERS},
};

/// One counter of a call, with the rule behind it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub rule: &'a Rule,
    pub key: Key,
    /// The call lacks an attribute of the rule's `per`, so it is counted by its client.
    pub lacks_per: bool,
}

impl Target<'_> {
    pub fn counter(&self, amount: u64) -> Counter {
        Counter { key: self.key, id: self.rule.counter, limit: self.rule.limit, amount }
    }
}

/// The client's own rules, then the shared ones.
pub fn rules<'a>(subject: &Subject<'a>) -> SmallVec<[(Origin<'a>, &'a Rule); 8]> {
    let domain = subject.domain;
    let tenant = subject.tenant.map(|tenant| (Origin::Tenant(&tenant.name), &tenant.limits));
    let tier =
        subject.tier_name().map(Origin::Tier).zip(subject.tier.map(|tier| &domain.tiers[tier]));
    let layers: [Option<(Origin, &Layer)>; 4] = [
        tenant,
        tier,
        Some((Origin::Limits, &domain.limits)),
        Some((Origin::Shared, &domain.shared)),
    ];

    let mut rules: SmallVec<[(Origin, &Rule); 8]> = SmallVec::new();
    for (depth, layer) in layers.iter().enumerate() {
        let Some((origin, layer)) = *layer else { continue };
        for endpoint in iter::once(None).chain(subject.endpoints.iter().copied().map(Some)) {
            for rule in layer.on(endpoint) {
                let overridden = layers[..depth]
                    .iter()
                    .flatten()
                    .any(|(_, above)| above.get(rule.number).is_some());
                let listed = endpoint.is_some()
                    && rules.iter().any(|(_, other)| other.number == rule.number);
                if !overridden && !listed && applies(rule, subject) {
                    rules.push((origin, rule));
                }
            }
        }
    }
    rules
}

fn applies(rule: &Rule, subject: &Subject<'_>) -> bool {
    let (matches, excepts) = (&rule.options.matches, &rule.options.excepts);
    matches.iter().all(|condition| subject.meets(condition))
        && (excepts.is_empty() || !excepts.iter().all(|condition| subject.meets(condition)))
}

/// Those under the client's hash tag come first, as a plan wants them.
pub fn targets<'a>(subject: &Subject<'a>) -> Result<Vec<Target<'a>>, DecideError> {
    let domain = &*subject.domain.name;
    let client_key = subject.client.key(domain);
    let mut targets = Vec::new();
    for (_, rule) in rules(subject) {
        let per = &rule.options.per;
        let home = if rule.shared { None } else { Some(client_key) };
        let key = |names_and_values: &[&str]| match home {
            Some(key) if names_and_values.is_empty() => key,
            Some(key) => key.beside(names_and_values.iter().copied()),
            None => Key::new(
                [domain, "shared", &lowercase(&rule.name)]
                    .into_iter()
                    .chain(names_and_values.iter().copied()),
            ),
        };
        if per.is_empty() {
            targets.push(Target { rule, key: key(&[]), lacks_per: false });
            continue;
        }

        let values: Vec<_> = per.iter().map(|name| subject.counted_values(name)).collect();
        if values.iter().any(Vec::is_empty) {
            targets.push(Target { rule, key: client_key, lacks_per: true });
            continue;
        }
        let room = (MAX_COUNTERS + 1).saturating_sub(targets.len());
        for combination in values.iter().multi_cartesian_product().take(room) {
            let parts = per.iter().zip(combination).flat_map(|(name, value)| [&**name, &**value]);
            targets.push(Target {
                rule,
                key: key(&parts.collect::<SmallVec<[_; 4]>>()),
                lacks_per: false,
            });
        }
    }
    if targets.len() > MAX_COUNTERS {
        return Err(DecideError::TooManyCounters);
    }
    targets.sort_by_key(|target| target.rule.shared && !target.lacks_per);
    Ok(targets)
}
