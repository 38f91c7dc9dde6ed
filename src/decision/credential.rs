//! Finds the API key in a value that may be a whole `Authorization` header.

use std::{borrow::Cow, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};

use crate::{
    directory::{Entry, TenantIndex},
    policy::{ApiKey, Domain, KeyHash},
};

/// A call's API key, and whose it is.
pub struct Credential<'a> {
    /// The key alone, the same however it was presented.
    pub key: Cow<'a, str>,
    /// The key's entry in the policy, if that has it.
    pub known: Option<&'a ApiKey>,
    /// Its tenant's entry, if the directory has the key.
    pub listed: Option<Arc<Entry>>,
}

impl<'a> Credential<'a> {
    pub fn find(domain: &'a Domain, index: Option<&TenantIndex>, value: &'a str) -> Self {
        let value = value.trim();
        let look_up = |key: Cow<'a, str>| {
            let hash = KeyHash::of(key.as_bytes());
            let known = domain.keys.get(&hash);
            match index.and_then(|index| index.with_key(hash)) {
                None => Self { key, known, listed: None },
                Some(entry) if entry.record.revoked.contains(&hash) => {
                    Self { key, known: None, listed: None }
                }
                Some(entry) => Self {
                    key,
                    known: known.filter(|key| *key.tenant == *entry.tenant_name()),
                    listed: Some(entry),
                },
            }
        };
        let (scheme, rest) = value.split_once([' ', '\t']).unwrap_or_default();
        let is = |name: &str| scheme.eq_ignore_ascii_case(name);

        if is("bearer") || is("token") {
            return look_up(rest.trim().into());
        }
        let encoded = is("basic").then(|| rest.trim().trim_end_matches('='));
        let Some(Ok(pair)) = encoded.map(|encoded| BASE64_STANDARD_NO_PAD.decode(encoded)) else {
            return look_up(value.into());
        };
        // APIs differ on whether the key is the user, the password or both together.
        let pair = String::from_utf8_lossy(&pair);
        let (user, password) = pair.split_once(':').unwrap_or_default();
        let found = [&*pair, password, user].map(|key| look_up(key.to_owned().into()));
        // An unknown pair goes by its user, since any password may pass with a key there.
        let unknown = look_up(
            if user.is_empty() { pair.trim_start_matches(':') } else { user }.to_owned().into(),
        );
        found.into_iter().find(Self::is_ours).unwrap_or(unknown)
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
