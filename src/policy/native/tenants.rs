//! Reads tenants and their API keys. No message here may show a key.

use std::sync::Arc;

use super::{
    checked_name,
    limits::{self, Level},
    refer,
    settings::read_calendar,
};
use crate::policy::{
    ApiKey, Domain, KeyHash, Mistake, Tenant, attribute,
    key_hash::HASHED,
    yaml::{Entry, Node},
};

const EXAMPLE: &str = "acme: { tier: pro, keys: [k-acme-1] }";
const KEY_EXAMPLE: &str = "{ key: k-acme-1, attributes: { project: a } }";

pub fn read(tenants: Option<Node<'_>>, domain: &mut Domain) {
    for entry in tenants.into_iter().flat_map(|tenants| tenants.entries(EXAMPLE)) {
        let Some(name) = checked_name(entry.key, EXAMPLE).map(Arc::<str>::from) else { continue };
        let [tier, keys, limits, timezone, cycle_day, shadow] = entry.value.fields_among_secrets(
            EXAMPLE,
            ["tier", "keys", "limits", "timezone", "cycle_day", "shadow"],
            is_a_setting,
        );
        let calendar = read_calendar(timezone, cycle_day, domain.calendar.clone());
        let shadow = shadow.and_then(Node::switch);

        let tier =
            tier.and_then(|tier| refer(tier, "tier", &domain.tier_names)).or(domain.default_tier);
        let limits = limits::read(limits, Level::Tenant { tier }, domain);
        for key in keys.into_iter().flat_map(Node::items) {
            read_key(key, &name, domain);
        }
        let tenant = Tenant { name: (*name).into(), tier, calendar, shadow, limits };
        if domain.tenants.insert(name, tenant).is_some() {
            entry.key.complain(
                format!("tenant `{}` is defined twice", entry.name),
                "keep one of the two",
            );
        }
    }
}

/// Says whether an unknown key is surely a misspelt setting, and so may be shown. An API key that
/// has lost its brackets has no value, and few keys are a short run of words.
fn is_a_setting(entry: Entry<'_>) -> bool {
    const MAX_BYTES: usize = 24;
    !entry.value.is_empty()
        && entry.name.len() <= MAX_BYTES
        && entry.name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_- ".contains(&byte))
}

fn read_key(item: Node<'_>, tenant: &Arc<str>, domain: &mut Domain) -> Option<()> {
    let malformed = || {
        Mistake::new(
            "this is not an API key",
            format!("write the key alone, or like `{KEY_EXAMPLE}`"),
        )
    };
    let [key, attributes] = if item.is_map() {
        item.fields_among_secrets(KEY_EXAMPLE, ["key", "attributes"], |_| false)
    } else {
        [Some(item), None]
    };
    let hash = key.or_else(|| item.reject(malformed))?.parse(KEY_EXAMPLE, parse_key)?;

    let attributes =
        attributes.into_iter().flat_map(|map| map.entries("attributes: { project: a }"));
    let attributes = attributes.filter_map(|entry| {
        if attribute::is_reserved(entry.name) {
            entry.key.complain(
                format!("a key may not set `{}`", entry.name),
                "give the attribute another name",
            );
        }
        Some((entry.name.into(), entry.value.text("project: a")?.into()))
    });
    let key = ApiKey { tenant: Arc::clone(tenant), attributes: attributes.collect() };
    let earlier = domain.keys.insert(hash, key)?;
    item.reject(|| {
        let place = item.place_of(["tenants", &earlier.tenant]);
        Mistake::new(
            format!("this key is already one of tenant `{}`'s{place}", earlier.tenant),
            "list each key once",
        )
    })
}

/// Reads an API key, or its hash written as `sha256:HEX`.
pub fn parse_key(text: &str) -> Result<KeyHash, Mistake> {
    let Some((_, digits)) =
        text.split_at_checked(HASHED.len()).filter(|(start, _)| start.eq_ignore_ascii_case(HASHED))
    else {
        if text.is_empty() || text.contains(char::is_whitespace) {
            return Err(Mistake::new(
                if text.is_empty() { "this key is empty" } else { "this key has a space in it" },
                "write the key alone, with no `Bearer`, and several as `[one, two]`",
            ));
        }
        return Ok(KeyHash::of(text.as_bytes()));
    };
    let mut hash = [0; 32];
    hex::decode_to_slice(digits.trim(), &mut hash).map_err(|_| {
        Mistake::new(
            "`sha256:` is not followed by 64 hex digits",
            "get them with `printf %s THE-KEY | sha256sum`",
        )
    })?;
    Ok(KeyHash(hash))
}
