//! Reads `formerly`, by which a limit that is renamed keeps its usage and its overrides.

use std::sync::Arc;

use super::{checked_name, limits::counter_id};
use crate::policy::{Domain, Names, lowercase, yaml::Node};

const EXAMPLE: &str = "formerly: budget";

/// Notes the former names of the limit of this number, oldest first.
pub fn read(list: Node<'_>, number: usize, names: &mut Names) {
    for (place, item) in list.items().enumerate() {
        let Some(former) = checked_name(item, EXAMPLE) else { continue };
        let present = names.get(number);
        let other = names.find(former).filter(|&found| found != number);
        let original = names.original(number).filter(|it| place == 0 && ***it != lowercase(former));
        if lowercase(former) == lowercase(present) {
            item.complain(
                format!("`{former}` is this limit's own name"),
                "write the name that it had before",
            );
        } else if let Some(other) = other {
            item.complain(
                format!("`{former}` still names limit `{}`", names.get(other)),
                format!("rename it to `{present}` wherever the policy has it"),
            );
        } else if let Some(original) = original {
            item.complain(
                format!("elsewhere, limit `{present}` is said to have begun as `{original}`"),
                "write `formerly` in one place, which serves for every tier",
            );
        } else {
            names.add_former(number, former);
        }
    }
}

/// Gives the rules of each renamed limit the counters of its first name. That waits until all are
/// read, because a `formerly` in one tier serves for the others too.
pub fn keep_counters(domain: &mut Domain) {
    let of_tenants = domain.tenants.values_mut().map(|tenant| &mut tenant.limits);
    let layers = [&mut domain.shared, &mut domain.limits].into_iter();
    for rule in layers.chain(&mut domain.tiers).chain(of_tenants).flat_map(|it| it.rules_mut()) {
        if let Some(original) = domain.limit_names.original(rule.number) {
            rule.stored_name = Arc::clone(original);
            rule.counter = counter_id(original, &rule.limit, &rule.options);
        }
    }
}
