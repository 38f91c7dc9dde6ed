//! Reads the keys of a policy.
//!
//! One YAML document comes in, and a [`Domain`] goes out. Each reader reports what is wrong and
//! goes on with the rest, so that the user sees all mistakes at once.

mod forward_auth;
mod history;
mod kinds;
mod limits;
mod meters;
mod options;
mod parts;
mod pools;
mod renames;
mod settings;
mod tenants;
mod where_sizes;

use std::path::Path;

use ipnet::IpNet;

pub use self::{
    parts::join,
    settings::{parse_day, parse_zone},
    tenants::parse_key,
};
use super::{
    AccessList, Addresses, Domain, HeaderFamily, Mistake, Names, Problems, Shadow,
    addresses::{parse_network, parse_subscriber},
    route::Route,
    yaml,
    yaml::{Entry, Node},
};
use crate::limit::Calendar;

/// Names are kept short, since they go into headers, labels and logs.
const MAX_NAME_BYTES: usize = 256;
const ANONYMOUS_TIER: &str = "anonymous";
const UNLIMITED: &str = "unlimited";

impl Domain {
    /// Reads a text that holds one domain. `file` only names the text in problems.
    pub fn parse(file: &Path, text: &str) -> Result<Self, Problems> {
        let mut domain = None;
        let (problems, _) = yaml::read_files([(file, text)], no_policy, |documents| {
            for document in join(documents) {
                domain = read(document.root(), &[]).map(|(domain, _)| domain);
            }
        });
        domain.filter(|_| problems.is_empty()).ok_or(Problems(problems))
    }
}

/// Gives the mistake of a policy file that is empty.
pub fn no_policy() -> Mistake {
    Mistake::new("this file holds no policy", "begin it with a domain, like `domain: api`")
}

/// Reads a domain, and also returns the node that names it. The domain is whole only if nothing was
/// reported.
pub fn read<'a>(root: Node<'a>, secret_attributes: &[String]) -> Option<(Domain, Node<'a>)> {
    let [
        name,
        help,
        headers,
        forward_auth,
        history,
        unknown_keys,
        endpoints,
        meters,
        limits,
        default_tier,
        tiers,
        tenants,
        shared,
        allow,
        deny,
        timezone,
        cycle_day,
        shadow,
        enforce_for,
        on_store_failure,
    ] = root.fields(
        "domain: api",
        [
            "domain",
            "help",
            "headers",
            "forward_auth",
            "history",
            "unknown_keys",
            "endpoints",
            "meters",
            "limits",
            "default_tier",
            "tiers",
            "tenants",
            "shared",
            "allow",
            "deny",
            "timezone",
            "cycle_day",
            "shadow",
            "enforce_for",
            "on_store_failure",
        ],
    );
    let mut domain = Domain {
        help: help.and_then(|help| help.text("help: https://example.com/limits")).map(Into::into),
        headers: headers.map_or_else(|| vec![HeaderFamily::XRateLimit], settings::read_headers),
        unknown_keys_are_clients: unknown_keys.is_some_and(read_unknown_keys),
        calendar: settings::read_calendar(timezone, cycle_day, Calendar::default()),
        shadow: settings::read_shadow(shadow, enforce_for, Shadow::default()),
        on_store_failure: on_store_failure.and_then(settings::read_on_store_failure),
        secret_attributes: secret_attributes.to_vec(),
        ..Domain::default()
    };

    // Names come first, since any limit may refer to them.
    read_endpoints(endpoints, &mut domain);
    meters::read(meters, &mut domain);
    let tiers = tiers.map(|tiers| {
        declare_names(tiers, "free: { minute: 60/min }", "tier", &mut domain.tier_names)
    });
    let tiers = tiers.unwrap_or_default();
    domain.default_tier = default_tier.and_then(|tier| refer(tier, "tier", &domain.tier_names));
    domain.anonymous_tier = domain.tier_names.find(ANONYMOUS_TIER).or(domain.default_tier);
    if let (None, Some(first)) = (default_tier, tiers.first()) {
        first.key.complain(
            "there are tiers but no `default_tier`",
            format!(
                "name the tier for clients that have none, like `default_tier: {}`",
                first.name
            ),
        );
    }

    domain.shared = limits::read(shared, limits::Level::Shared, &mut domain);
    domain.limits = limits::read(limits, limits::Level::Top, &mut domain);
    for tier in tiers {
        let own = Some(tier.value).filter(|limits| !limits.is_word(UNLIMITED));
        let layer = limits::read(own, limits::Level::Tier, &mut domain);
        domain.tiers.push(layer);
    }
    tenants::read(tenants, &mut domain);
    limits::keep_counters(&mut domain);
    domain.balances = limits::balances(&domain);
    domain.history = history::read(history, &domain);
    domain.forward_auth = forward_auth::read(forward_auth, &domain);
    domain.allow = read_access_list(allow, parse_network, &domain);
    domain.deny = read_access_list(deny, parse_subscriber, &domain);

    let (name, named_at) = read_domain_name(root, name)?;
    domain.name = name.into();
    Some((domain, named_at))
}

/// Reads the value of a document's `domain`, and returns it with its node.
pub fn read_domain_name<'a>(root: Node<'a>, name: Option<Node<'a>>) -> Option<(&'a str, Node<'a>)> {
    let Some(name) = name else {
        root.complain(
            "the policy has no `domain`",
            "add the name that callers send, like `domain: api`",
        );
        return None;
    };
    Some((checked_name(name, "domain: api")?, name))
}

fn checked_name<'a>(node: Node<'a>, example: &str) -> Option<&'a str> {
    node.parse(example, check_name)
}

/// Checks that a name is fit for headers, labels and logs.
pub fn check_name(name: &str) -> Result<&str, Mistake> {
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let cause =
            format!("this name is longer than {MAX_NAME_BYTES} bytes or has a control character");
        return Err(Mistake::new(cause, "choose a short name on one line"));
    }
    if name.is_empty() || name.trim() != name {
        return Err(Mistake::new(
            "this name is empty, or has a space at an end",
            "write the name alone",
        ));
    }
    Ok(name)
}

/// Numbers the names of a map, and returns its entries in that order.
fn declare_names<'a>(
    map: Node<'a>,
    example: &str,
    what: &str,
    names: &mut Names,
) -> Vec<Entry<'a>> {
    let is_new = |entry: &Entry<'_>| {
        let is_new = names.find(entry.name).is_none();
        if !is_new {
            entry.key.complain(
                format!("{what} `{}` is defined twice", entry.name),
                "keep one of the two",
            );
        }
        checked_name(entry.key, example);
        names.add(entry.name);
        is_new
    };
    map.entries(example).filter(is_new).collect()
}

/// Reads the name of a tier or an endpoint that has been declared, and gives its number.
fn refer(node: Node<'_>, what: &str, names: &Names) -> Option<usize> {
    let name = node.text(&format!("{what}: NAME"))?;
    names.find(name).or_else(|| node.reject(|| Mistake::unknown(what, name, names.iter())))
}

/// Reads a tenant's name. It need not be under `tenants`, since a gateway may vouch for any tenant.
fn read_tenant_name(item: Node<'_>, example: &str) -> Option<Box<str>> {
    let name = item.text(example)?;
    if name.contains(['*', ',']) {
        item.warn(
            format!("`{name}` is taken as the exact name of one tenant"),
            "list each tenant in full, like `[acme, globex]`".into(),
        );
    }
    Some(name.into())
}

fn read_endpoints(endpoints: Option<Node<'_>>, domain: &mut Domain) {
    const EXAMPLE: &str = "login: POST /v1/login";
    let Some(endpoints) = endpoints else { return };
    let declared = declare_names(endpoints, EXAMPLE, "endpoint", &mut domain.endpoints.names);
    for (number, endpoint) in declared.into_iter().enumerate() {
        if endpoint.value.is_empty() {
            endpoint.key.complain(
                format!("endpoint `{}` has no pattern", endpoint.name),
                "give it one, or `[]` if callers name it directly",
            );
        }
        let parse = |text: &str| Route::parse(text).map(|route| (route, text.into()));
        for (route, text) in endpoint.value.items().filter_map(|item| item.parse(EXAMPLE, parse)) {
            domain.endpoints.patterns.push((number, text));
            domain.endpoints.add_route(number, route);
        }
    }
}

/// Says whether each unknown API key is to be a client of its own.
fn read_unknown_keys(choice: Node<'_>) -> bool {
    let are_clients =
        choice.parse("unknown_keys: default_tier", |word| match &*word.to_lowercase() {
            "default_tier" => Ok(true),
            ANONYMOUS_TIER => Ok(false),
            _ => Err(Mistake::unknown("choice", word, [ANONYMOUS_TIER, "default_tier"])),
        });
    are_clients.unwrap_or_default()
}

fn read_access_list(
    list: Option<Node<'_>>,
    parse: fn(&str) -> Result<IpNet, Mistake>,
    domain: &Domain,
) -> AccessList {
    let Some(list) = list else { return AccessList::default() };
    let [addresses, tenants, endpoints] = list
        .fields("addresses: [192.0.2.0/28]", ["addresses", "tenants", "endpoints"])
        .map(|field| field.into_iter().flat_map(Node::items));
    AccessList {
        addresses: Addresses::new(
            addresses.filter_map(|item| item.parse("192.0.2.0/28", parse)).collect(),
        ),
        tenants: tenants.filter_map(|item| read_tenant_name(item, "tenants: [acme]")).collect(),
        endpoints: endpoints
            .filter_map(|item| refer(item, "endpoint", &domain.endpoints.names))
            .collect(),
    }
}
