//! Reads a policy, and holds it in a form that is quick to look up.
//!
//! YAML text comes in. What goes out is an immutable [`Domain`] for each name, or a list of
//! [`Problems`], each with its file and line. A reload makes new domains and changes no old one.

mod addresses;
pub mod attribute;
mod changes;
mod condition;
mod decimal;
mod domain;
mod endpoints;
pub mod files;
mod history;
mod inventory;
mod key_hash;
mod meter;
mod names;
pub mod native;
mod network_size;
mod pairs;
mod path;
mod problem;
mod rate;
mod route;
mod rule;
mod segment;
mod selector;
mod statuses;
mod value_sizes;
pub mod yaml;

pub use self::{
    addresses::{Addresses, parse_network, unwrap_ipv4},
    changes::{PolicyChange, changes},
    condition::{Condition, Glob},
    decimal::parse_metered,
    domain::{AccessList, ApiKey, Domain, ForwardAuth, HeaderFamily, Origin, Tenant},
    endpoints::Endpoints,
    history::{HistoryAttribute, HistorySettings},
    inventory::{Inventory, Topic, quoted},
    key_hash::KeyHash,
    meter::{Meter, Price, PriceInput, Rounding},
    names::{Names, lowercase},
    native::{check_name, parse_day, parse_key, parse_zone},
    network_size::NetworkSize,
    pairs::{parse_pairs, write_pairs},
    path::RequestPath,
    problem::{Mistake, Problem, Problems},
    rate::{parse_amount, parse_duration, parse_rate, parse_timeout},
    rule::{
        BLOCKED, CONFLICTING_IDENTITY, DENIED, Factor, Layer, NO_PRICE, Options, Rule, Scope,
        Shadow,
    },
    selector::{PerValue, Selector, ValueForm},
    statuses::{ResponseStatus, Statuses},
    value_sizes::{SizeSource, ValueSize, ValueSizes},
};

/// A command means this domain when there are several and it names none. The starter policy has it.
pub const DEFAULT_DOMAIN: &str = "api";
/// A command reads the policy from here unless it is given another path.
pub const DEFAULT_PATH: &str = "weir.yaml";
