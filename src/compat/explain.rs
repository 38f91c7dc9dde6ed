//! Says which rule a descriptor meets, for `weir explain`.

use super::{
    decision::calendar,
    domain::{DESCRIPTORS, DescriptorDomain, Entries},
};
use crate::{
    decision::{AppliedLimit, Explanation, describe_current_period},
    storage::system_time,
};

const NO_RULE: &str =
    "No rule ends at this descriptor, so it is always allowed. The order of its entries matters.";

/// Explains the descriptor that has these entries, in this order.
pub fn explain<'a>(domain: &'a DescriptorDomain, entries: &'a Entries<'a>) -> Explanation<'a> {
    let found = domain.find(entries);
    let rule = found.as_ref().map(|found| &found.rule.rule);
    let note = match rule {
        Some(rule) => describe_current_period(rule, &calendar(), system_time()),
        None => Some(NO_RULE.to_owned()),
    };
    Explanation {
        domain: &domain.name,
        client: domain.client(entries, found.as_ref()),
        tier: None,
        endpoints: Vec::new(),
        limits: rule.map(|rule| AppliedLimit::new(DESCRIPTORS, rule)).into_iter().collect(),
        notes: note.into_iter().collect(),
    }
}
