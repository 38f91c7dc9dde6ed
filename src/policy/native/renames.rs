//! Reads `formerly`, by which a limit that is renamed keeps its usage and its overrides.

use super::checked_name;
use crate::policy::{Names, lowercase, yaml::Node};

const EXAMPLE: &str = "formerly: budget";

/// Notes the former names of the limit of this number, oldest first.
pub fn read(list: Node<'_>, number: usize, names: &mut Names) {
    for (index, item) in list.items().enumerate() {
        let Some(former) = checked_name(item, EXAMPLE) else { continue };
        let present = names.get(number);
        let other = names.find(former).filter(|&found| found != number);
        let original =
            names.original(number).filter(|first| index == 0 && ***first != lowercase(former));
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
