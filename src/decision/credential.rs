//! Finds the API key in a value that may be a whole `Authorization` header.

use std::{borrow::Cow, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use smallvec::{SmallVec, smallvec};

use crate::{
    directory::{IndexEntry, KeyAttributes, TenantIndex},
    policy::{ApiKey, Domain, KeyHash},
};

/// A call's API key, and whose it is.
pub struct Credential<'a> {
    /// The key alone, the same however it was presented.
    pub key: Cow<'a, str>,
    /// The key's entry in the policy, if that has it.
    pub known: Option<&'a ApiKey>,
    /// Its tenant's entry, if the directory has the key.
    pub listed: Option<Arc<IndexEntry>>,
    /// The attributes that the directory gives it.
    pub attributes: Option<Arc<KeyAttributes>>,
}

/// The texts in a value that may be its API key. If no tenant has any of them, the last one counts.
pub fn possible_keys(value: &str) -> SmallVec<[Cow<'_, str>; 1]> {
    let value = value.trim();
    let (scheme, rest) = value.split_once([' ', '\t']).unwrap_or_default();
    let is = |name: &str| scheme.eq_ignore_ascii_case(name);

    if is("bearer") || is("token") {
        return smallvec![rest.trim().into()];
    }
    let encoded = is("basic").then(|| rest.trim().trim_end_matches('='));
    let Some(Ok(pair)) = encoded.map(|encoded| BASE64_STANDARD_NO_PAD.decode(encoded)) else {
        return smallvec![value.into()];
    };
    // APIs differ on whether the key is the user, the password or both together.
    let pair = String::from_utf8_lossy(&pair);
    let (user, password) = pair.split_once(':').unwrap_or_default();
    // An unknown pair goes by its user, since any password may pass with a key there.
    let last = if user.is_empty() { pair.trim_start_matches(':') } else { user };
    [&*pair, password, last].into_iter().map(|key| key.to_owned().into()).collect()
}

impl<'a> Credential<'a> {
    /// Looks a key up. A revoked one is nobody's, unless `with_revoked` makes it its last owner's.
    pub fn find(
        domain: &'a Domain,
        index: Option<&TenantIndex>,
        value: &'a str,
        with_revoked: bool,
    ) -> Self {
        let look_up = |key: Cow<'a, str>| {
            let hash = KeyHash::of(key.as_bytes());
            let known = domain.keys.get(&hash);
            match index.and_then(|index| index.with_key(hash)) {
                None => Self { key, known, listed: None, attributes: None },
                Some(entry) if !with_revoked && entry.record.revoked.contains(&hash) => {
                    Self { key, known: None, listed: None, attributes: None }
                }
                Some(entry) => Self {
                    key,
                    known: known.filter(|key| *key.tenant == *entry.tenant_name()),
                    attributes: entry.record.attributes_of(hash).cloned(),
                    listed: Some(entry),
                },
            }
        };
        let found = possible_keys(value).into_iter().map(look_up);
        found
            .reduce(|first, next| if first.is_ours() { first } else { next })
            .expect("there is one")
    }

    pub fn is_ours(&self) -> bool {
        self.owner().is_some()
    }

    /// The tenant that has this key.
    pub fn owner(&self) -> Option<&str> {
        let listed = self.listed.as_ref().map(|entry| entry.tenant_name());
        listed.or(self.known.map(|key| &*key.tenant))
    }
}
