//! Checks the names in a case against the policy, so that a slip cannot pass as a test.

use super::read::is_step_key;
use crate::{
    compat::{AnyDomain, OWN_LIMIT},
    decision::Attributes,
    policy::{
        BLOCKED, CONFLICTING_IDENTITY, DENIED, Domain, Mistake, NO_PRICE, Names,
        attribute::{self, ENDPOINT, METHOD, PATH, TIER},
        lowercase,
    },
    proto::envoy::Entry,
};

/// A name that is this much like another is taken for a misspelling of it.
const LIKENESS_OF_A_SLIP: f64 = 0.74;

/// Gives the name of a limit as decisions write it.
pub fn limit(domain: &AnyDomain, name: &str) -> Result<String, Mistake> {
    match domain {
        AnyDomain::Native(domain) => among("limit", name, &domain.limit_names),
        AnyDomain::Descriptors(domain) => {
            let known = || domain.rules().map(|rule| &*rule.name).chain([OWN_LIMIT]);
            let found = known().find(|&other| other == name).map(Into::into);
            found.ok_or_else(|| Mistake::unknown("limit", name, known()))
        }
    }
}

/// Does as `limit` does, but also takes what else can refuse a call.
pub fn refuser(domain: &AnyDomain, name: &str) -> Result<String, Mistake> {
    let lower = lowercase(name);
    let is_no_limit = [DENIED, BLOCKED, CONFLICTING_IDENTITY, NO_PRICE].contains(&&*lower);
    if is_no_limit && domain.as_native().is_some() { Ok(lower.into()) } else { limit(domain, name) }
}

pub fn meter(domain: &Domain, name: &str) -> Result<String, Mistake> {
    among("meter", name, &domain.meter_names)
}

fn among(what: &str, name: &str, names: &Names) -> Result<String, Mistake> {
    let found = names.find(name).map(|number| names.get(number).to_string());
    found.ok_or_else(|| Mistake::unknown(what, name, names.iter()))
}

/// Refuses a call that would miss an endpoint only because it names no method.
pub fn check_method(domain: &Domain, attributes: &[Entry]) -> Result<(), Mistake> {
    let attributes: Attributes = attributes.iter().map(Entry::texts).collect();
    let missed = |path| domain.endpoints.find(attributes.values(METHOD), path).without_method;
    let Some(endpoint) = attributes.values(PATH).find_map(missed) else { return Ok(()) };
    let name = domain.endpoints.names.get(endpoint);
    Err(Mistake::new(
        format!("this call has no `method`, so it misses the endpoint `{name}`"),
        "add one, like `method: GET`",
    ))
}

/// Refuses an attribute that the service would ignore, where that is probably not meant.
pub fn check_attribute(domain: &Domain, name: &str, value: &str) -> Result<(), Mistake> {
    let name = &*lowercase(name);
    match name {
        TIER if !value.is_empty() => return among("tier", value, &domain.tier_names).map(drop),
        ENDPOINT if !value.is_empty() => {
            return among("endpoint", value, &domain.endpoints.names).map(drop);
        }
        _ => {}
    }
    let of_rules = domain.rules().flat_map(|(_, rule)| rule.options.attributes());
    let of_prices = domain.meters.iter().filter_map(|meter| meter.by.as_deref());
    let of_policy = of_rules.map(attribute::needed_for).chain(of_prices);
    let mut known = attribute::DESCRIBING.into_iter().chain(of_policy);
    let mut near = None;
    let is_known = known.any(|other| {
        if strsim::normalized_damerau_levenshtein(name, other) > LIKENESS_OF_A_SLIP {
            near = Some(other);
        }
        other == name
    });
    match near {
        _ if is_known => Ok(()),
        _ if is_step_key(name) || attribute::is_instruction(name) => Err(Mistake::new(
            format!("`{name}` is not an attribute"),
            "write it beside `call` or `report`, and not inside",
        )),
        _ if domain.meter_names.find(name).is_some() => Err(Mistake::new(
            format!("`{name}` is a meter"),
            "write its amount under `meters` or `spent`, beside `call`",
        )),
        Some(near) => Err(Mistake::unknown("attribute", name, [near])),
        None => Ok(()),
    }
}
