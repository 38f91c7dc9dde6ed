//! Finds the client that is meant by a name or by an API key.

use axum::{Json, http::StatusCode};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

use super::{
    client::is_active,
    request::{Ask, Body, Error},
    tenants::{self, is_listed},
    words::{Search, folded},
};
use crate::{
    directory::{Client, TenantIndex},
    policy::{Domain, KeyHash, parse_key},
};

const MAX_SUGGESTIONS: usize = 6;
/// A name is suggested if so many slips of the keyboard would make it what was typed.
const MAX_SLIPS: usize = 2;

/// What is to be done with the client, which decides how a doubtful name is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A revoked key leads to the tenant that had it.
    Look,
    Change,
    /// A record is found under its name, even where that name is a key.
    Undo,
}

/// The tenant that has this key, and whether it has revoked it.
fn owner(domain: &Domain, index: Option<&TenantIndex>, key: KeyHash) -> Option<(String, bool)> {
    match index.and_then(|index| index.with_key(key)) {
        Some(entry) => Some((entry.subject.to_string(), entry.record.revoked.contains(&key))),
        None => Some((Client::Tenant(&domain.keys.get(&key)?.tenant).to_string(), false)),
    }
}

/// The key in a pasted `Authorization` header, or else the text itself.
pub fn without_scheme(text: &str) -> &str {
    let is_scheme = |word: &str| ["bearer", "token"].iter().any(|it| word.eq_ignore_ascii_case(it));
    let header = text.trim().split_once(' ').filter(|(scheme, _)| is_scheme(scheme));
    header.map_or(text, |(_, key)| key).trim()
}

impl Ask {
    /// The client that is meant, as it is shown. An API key means its tenant, and no error repeats it.
    pub async fn client_named(&self, typed: &str, purpose: Purpose) -> Result<String, Error> {
        let (domain, index) = (self.native_domain()?, self.index()?);
        let as_name = Client::parse(typed).map(|client| (client, client.to_string()));
        if let Ok((Client::Tenant(name), shown)) = &as_name {
            let record = index.get(shown).map(|entry| entry.record.as_of(Timestamp::now()));
            let is_undone = purpose == Purpose::Undo && record.is_some_and(|it| !it.is_empty());
            if *name != typed || is_undone || is_listed(domain, &index, name) {
                return Ok(shown.clone());
            }
        }
        let text = without_scheme(typed);
        let is_hash = text.to_ascii_lowercase().starts_with("sha256:");
        let key = match parse_key(text) {
            Err(mistake) if is_hash => return Err(mistake.into()),
            Err(_) => return Ok(as_name?.1),
            Ok(key) => key,
        };
        match owner(domain, Some(&index), key) {
            Some((tenant, true))
                if purpose != Purpose::Look && !domain.unknown_keys_are_clients =>
            {
                return Err(Error::invalid(format_args!(
                    "this key is revoked, so its calls are anonymous; name `{tenant}` if you mean \
                     the tenant that had it"
                )));
            }
            Some((_, true)) if purpose != Purpose::Look => {
                return Ok(Client::of_key(key).to_string());
            }
            Some((tenant, _)) => return Ok(tenant),
            None => {}
        }
        let unknown = Client::of_key(key);
        if domain.unknown_keys_are_clients && (is_hash || is_active(self, unknown).await) {
            return Ok(unknown.to_string());
        }
        let cause = match self.domain_with_key(key) {
            Some(other) => format!("this key is one of domain `{other}`; choose that domain"),
            None if is_hash => "no tenant has this key".to_owned(),
            None => return Ok(as_name?.1),
        };
        Err(Error::new(StatusCode::NOT_FOUND, cause))
    }

    /// The name of the tenant that is meant.
    pub async fn tenant_named(&self, typed: &str, purpose: Purpose) -> Result<String, Error> {
        let shown = self.client_named(typed, purpose).await?;
        match Client::parse(&shown)? {
            Client::Tenant(name) => Ok(name.into()),
            _ => Err(Error::invalid(format_args!(
                "`{shown}` is not a tenant; for one of that name, write `tenant:{shown}`"
            ))),
        }
    }

    /// What a list is to be searched for. An API key stands for the name of its tenant.
    pub fn search(&self) -> Result<Search, Error> {
        let typed = &self.parameters.search;
        Ok(Search::new(self.tenant_with_key(typed)?.as_deref().unwrap_or(typed)))
    }

    pub fn tenant_with_key(&self, typed: &str) -> Result<Option<String>, Error> {
        let (domain, index) = (self.native_domain()?, self.index()?);
        let owner =
            parse_key(without_scheme(typed)).ok().and_then(|it| owner(domain, Some(&index), it));
        Ok(owner.map(|(tenant, _)| tenant).filter(|_| !is_listed(domain, &index, typed)))
    }

    fn domain_with_key(&self, key: KeyHash) -> Option<&str> {
        let mut domains = self.active.policy.native_domains();
        let found = domains.find(|domain| {
            owner(domain, self.admin.directory.indexes.of(&domain.name).as_deref(), key).is_some()
        });
        found.map(|domain| &*domain.name)
    }

    /// The listed tenants whose names are like this one, the closest first, each with its tier.
    pub async fn similar_tenants(&self, typed: &str) -> Result<Vec<Value>, Error> {
        let (domain, index) = (Arc::clone(self.native_domain()?), self.index()?);
        let (search, typed) = (Search::new(typed), folded(typed).into_owned());
        let similar = tokio::task::spawn_blocking(move || {
            let distance = |name: &str| {
                let name = folded(name);
                let allowed = MAX_SLIPS.min(typed.len() / 3);
                let is_slip = name.len().abs_diff(typed.len()) <= allowed
                    && strsim::osa_distance(&name, &typed) <= allowed;
                let likenesses =
                    [name == typed, name.starts_with(&typed), search.finds(&name), is_slip];
                likenesses.into_iter().position(|is_like| is_like)
            };
            tenants::with_listed(&domain, &index, &|name| distance(name).is_some(), |found| {
                let closest = found.k_smallest_by_key(MAX_SUGGESTIONS, |it| (distance(it.0), it.0));
                closest.map(|tenant| json!(tenants::Row::new(&domain, tenant))).collect()
            })
        });
        Ok(similar.await?)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchBody {
    text: String,
}

pub async fn search(
    ask: Ask,
    Body(SearchBody { text }): Body<SearchBody>,
) -> Result<Json<Value>, Error> {
    let (domain, index, text) = (ask.native_domain()?, ask.index()?, text.trim());
    let named = ask.client_named(text, Purpose::Look).await.ok();
    let client = named.as_deref().and_then(|shown| Client::parse(shown).ok());
    let is_known = match client {
        Some(client @ Client::Tenant(name)) => {
            is_listed(domain, &index, name) || is_active(&ask, client).await
        }
        other => other.is_some(),
    };
    Ok(Json(json!({
        "client": named.as_ref().filter(|_| is_known),
        "is_key": client.is_some() && Client::parse(text).ok() != client,
        "similar": ask.similar_tenants(text).await?,
    })))
}
