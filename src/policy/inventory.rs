//! Lists all that a domain says apart from its limits, so that two versions can be compared.
//!
//! Each struct is taken apart in full here. So a new field does not compile until it is listed.

use std::{collections::BTreeMap, fmt};

use clap::ValueEnum;
use itertools::Itertools;

use super::{
    AccessList, ApiKey, Domain, Endpoints, ForwardAuth, KeyHash, Meter, Price, Shadow, Tenant,
    lowercase,
};
use crate::limit::Notation;

/// One thing that a policy says something about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// A key of the domain, such as `timezone`.
    Setting(&'static str),
    Endpoint(String),
    Meter(String),
    /// The price in a meter for the values that match a pattern.
    Price {
        meter: String,
        pattern: String,
    },
    Tier(String),
    /// A name that a limit had before, in lower case.
    FormerName(String),
    Tenant(String),
    ApiKey([u8; 32]),
    /// An entry of a list, such as `allow.tenants`.
    Listed {
        list: String,
        entry: String,
    },
    /// A descriptor in envoyproxy/ratelimit's format, by the keys that lead to it and as it is shown.
    Descriptor {
        keys: Vec<String>,
        path: String,
    },
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting(key) => write!(f, "`{key}`"),
            Self::Endpoint(name) => write!(f, "endpoint {name}"),
            Self::Meter(name) => write!(f, "meter {name}"),
            Self::Price { meter, pattern } if pattern == "*" => write!(f, "price in {meter}"),
            Self::Price { meter, pattern } => write!(f, "price of {pattern} in {meter}"),
            Self::Tier(name) => write!(f, "tier {name}"),
            Self::FormerName(name) => write!(f, "former name {name}"),
            Self::Tenant(name) => write!(f, "tenant {name}"),
            Self::ApiKey(hash) => write!(f, "API key {}", KeyHash(*hash).short()),
            Self::Listed { list, entry } => write!(f, "{entry} in `{list}`"),
            Self::Descriptor { path, .. } => write!(f, "descriptor {path}"),
        }
    }
}

/// What a domain says of each topic, in words that differ whenever the meaning does.
#[derive(Default)]
pub struct Inventory {
    /// The words are empty where all that there is to say is that the topic exists.
    pub facts: BTreeMap<Topic, String>,
    /// These are the lists whose order matters, each under a name such as `the endpoints`.
    pub orders: BTreeMap<String, Vec<String>>,
}

/// Joins texts so that no two lists look alike.
pub fn quoted(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts.into_iter().map(|text| format!("{:?}", text.as_ref())).join(", ")
}

impl Inventory {
    pub fn of(domain: &Domain) -> Self {
        let Domain {
            // Domains are paired by their names, and limits are compared as rules.
            name: _,
            limits: _,
            shared: _,
            tiers: _,
            // These follow from the rest.
            number: _,
            meter_names: _,
            anonymous_tier: _,
            balances: _,
            has_thresholds: _,
            // This comes from the service's flags.
            secret_attributes: _,
            meters,
            help,
            history,
            headers,
            forward_auth: ForwardAuth { attributes, hits, needs_host: _ },
            unknown_keys_are_clients,
            calendar,
            shadow: Shadow { on: shadow, enforce_for },
            on_store_failure,
            endpoints,
            limit_names,
            tier_names,
            default_tier,
            tenants,
            keys,
            allow,
            deny,
        } = domain;
        let on_store_failure = on_store_failure.unwrap_or_default().to_possible_value();
        let unknown_keys = if *unknown_keys_are_clients { "default_tier" } else { "anonymous" };
        let settings = [
            ("help", help.as_ref().map(|help| quoted([help]))),
            ("headers", Some(format!("[{}]", headers.iter().map(|it| it.name()).format(", ")))),
            ("forward_auth.hits", hits.as_ref().map(ToString::to_string)),
            ("history", Some(history.as_ref().map_or("off".into(), ToString::to_string))),
            ("unknown_keys", Some(unknown_keys.into())),
            ("timezone", Some(calendar.zone.iana_name().unwrap_or("UTC").into())),
            ("cycle_day", Some(calendar.cycle_day.to_string())),
            ("shadow", shadow.map(|on| on.to_string())),
            ("on_store_failure", on_store_failure.map(|it| it.get_name().into())),
            ("default_tier", default_tier.map(|tier| tier_names.get(tier).to_string())),
        ];

        let mut inventory = Self::default();
        let facts = &mut inventory.facts;
        facts.extend(settings.into_iter().filter_map(|(key, it)| Some((Topic::Setting(key), it?))));
        facts.extend(tier_names.iter().map(|name| (Topic::Tier(name.into()), String::new())));
        facts.extend(limit_names.former().map(|(former, present)| {
            (Topic::FormerName(former.into()), format!("a name of limit {present}"))
        }));
        facts.extend(tenants.values().map(|tenant| describe_tenant(tenant, domain)));
        facts.extend(
            keys.iter().map(|(hash, key)| (Topic::ApiKey(hash.0), describe_key(key, domain))),
        );
        let attributes = attributes.iter().map(|(name, header)| format!("{name} from {header}"));
        inventory.add_list("forward_auth.attributes", attributes);
        inventory.add_list("enforce_for", enforce_for.iter().flat_map(|names| names.iter()));
        inventory.add_endpoints(endpoints);
        meters.iter().for_each(|meter| inventory.add_meter(meter));
        inventory.add_access_list("allow", allow, endpoints);
        inventory.add_access_list("deny", deny, endpoints);
        inventory
    }

    fn add_list(&mut self, list: &str, entries: impl IntoIterator<Item = impl fmt::Display>) {
        for entry in entries {
            let topic = Topic::Listed { list: list.into(), entry: entry.to_string() };
            self.facts.insert(topic, String::new());
        }
    }

    fn add_endpoints(&mut self, endpoints: &Endpoints) {
        let Endpoints { names, patterns, root: _ } = endpoints;
        let patterns = patterns.iter().map(|(number, text)| (*number, text)).into_group_map();
        for (number, name) in names.iter().enumerate() {
            let words = patterns.get(&number).map_or("named by its callers".into(), quoted);
            self.facts.insert(Topic::Endpoint(name.into()), words);
        }
        self.orders.insert("the endpoints".into(), names.iter().map(Into::into).collect());
    }

    fn add_meter(&mut self, meter: &Meter) {
        let Meter { name, notation: Notation { symbol, decimals }, by, prices, inputs: _ } = meter;
        let symbol = (!symbol.is_empty()).then(|| format!("with the symbol {symbol}"));
        let by = by.as_ref().map(|by| format!("priced by {by}"));
        let parts = [Some(format!("counted to {decimals} decimals")), symbol, by];
        self.facts.insert(Topic::Meter(name.to_string()), parts.into_iter().flatten().join(", "));
        for Price { pattern, sentence, numerators: _, denominator: _ } in prices {
            let topic = Topic::Price { meter: name.to_string(), pattern: pattern.to_string() };
            self.facts.entry(topic).or_insert_with(|| sentence.clone());
        }
        let patterns = prices.iter().map(|price| price.pattern.to_string()).unique();
        self.orders.insert(format!("the prices in {name}"), patterns.collect());
    }

    fn add_access_list(&mut self, key: &str, list: &AccessList, all: &Endpoints) {
        let AccessList { addresses, tenants, endpoints } = list;
        self.add_list(&format!("{key}.addresses"), addresses.networks());
        self.add_list(&format!("{key}.tenants"), tenants);
        self.add_list(&format!("{key}.endpoints"), endpoints.iter().map(|&it| all.names.get(it)));
    }
}

fn describe_tenant(tenant: &Tenant, domain: &Domain) -> (Topic, String) {
    let Tenant { name, tier, calendar, shadow, limits: _ } = tenant;
    let parts = [
        Some(
            tier.map_or("in no tier".into(), |it| format!("in tier {}", domain.tier_names.get(it))),
        ),
        (*calendar != domain.calendar).then(|| format!("on {calendar}")),
        shadow.map(|on| if on { "in shadow" } else { "never in the policy's shadow" }.into()),
    ];
    (Topic::Tenant(name.to_string()), parts.into_iter().flatten().join(", "))
}

fn describe_key(ApiKey { tenant, attributes }: &ApiKey, domain: &Domain) -> String {
    let attributes = attributes.iter().map(|(name, value)| {
        let name = lowercase(name);
        if domain.is_secret(&name) {
            format!(", with {name} of the hash {}", KeyHash::of(value.as_bytes()).short())
        } else {
            format!(", with {name} {}", quoted([value]))
        }
    });
    format!("a key of tenant {tenant}{}", attributes.sorted().format(""))
}
