//! Reads the options that say which calls a limit applies to, and how they are counted.

use std::sync::Arc;

use itertools::Itertools;

use super::refer;
use crate::policy::{
    Addresses, Condition, Domain, Options, RequestPath,
    addresses::parse_network,
    attribute::{ENDPOINT, METHOD, PATH, REMOTE_ADDRESS, TIER},
    yaml::{Entry, Node},
};

/// An option that is not restated keeps what `options` has. One restated as empty is cleared.
pub fn read(fields: [Option<Node<'_>>; 5], options: &mut Options, domain: &Domain) {
    let [endpoints, matches, excepts, per, message] = fields;
    if let Some(endpoints) = endpoints {
        let names = &domain.endpoints.names;
        let numbers = endpoints.items().filter_map(|item| refer(item, "endpoint", names));
        options.endpoints =
            numbers.unique().map(|number| (number, names.get(number).clone())).collect();
    }
    if let Some(matches) = matches {
        options.matches = read_conditions(matches, domain);
    }
    if let Some(excepts) = excepts {
        options.excepts = read_conditions(excepts, domain);
    }
    if let Some(per) = per {
        let names = per.items().filter_map(|item| item.text("per: [user]"));
        options.per = names.map(|name| name.to_ascii_lowercase().into()).sorted().dedup().collect();
    }
    if let Some(message) = message {
        options.message = message.text("message: Upgrade to lift this limit.").map(Into::into);
    }
}

fn read_conditions(map: Node<'_>, domain: &Domain) -> Arc<[Condition]> {
    map.entries("match: { tier: free }").map(|entry| read_condition(entry, domain)).collect()
}

fn read_condition(entry: Entry<'_>, domain: &Domain) -> Condition {
    let attribute = entry.name.to_ascii_lowercase();
    if entry.value.items().len() == 0 {
        entry.key.complain(
            format!("`{}` has no value to match", entry.name),
            "give it one, or \"*\" for any",
        );
    }
    let mut networks = Vec::new();
    let mut values = Vec::new();
    for item in entry.value.items() {
        let Some(value) = item.text("tier: [free, pro]") else { continue };
        match &*attribute {
            PATH if value.starts_with('/') => {
                values.push(RequestPath::new(value).to_string().into());
                continue;
            }
            _ if value.contains('*') => {}
            TIER => drop(refer(item, "tier", &domain.tier_names)),
            ENDPOINT => drop(refer(item, "endpoint", &domain.endpoints.names)),
            REMOTE_ADDRESS => networks.extend(item.parse(value, parse_network)),
            PATH => item.complain(
                format!("path `{value}` does not start with /"),
                format!("write `/{value}`"),
            ),
            METHOD if value.eq_ignore_ascii_case("GET") => values.push("HEAD".into()),
            _ => {}
        }
        values.push(value.into());
    }
    Condition::new(attribute.into(), values, Addresses::new(networks))
}
