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
    decision::possible_keys,
    directory::{Client, KeyOwner},
    policy::{KeyHash, Mistake, lowercase, parse_key},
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

/// Text that may be an API key: bare, as its `sha256:`, as a header's value or as a whole header.
struct Pasted {
    /// The keys that it may hold. If no tenant has any of them, the last one counts.
    keys: Vec<KeyHash>,
    is_hash: bool,
    /// It has the form of a credential, so it must not be taken for a name and stored.
    is_credential: bool,
}

impl Pasted {
    fn new(typed: &str) -> Result<Self, Mistake> {
        let text = typed.trim().trim_matches(['"', '\'']);
        let header = text.split_once(':').filter(|(name, _)| !name.contains(' '));
        let (name, value) = header.unwrap_or(("", text));
        let is_header = is_key_header(name, value);
        let texts = possible_keys(if is_header { value } else { text });
        if lowercase(&texts[0]).starts_with("sha256:") {
            return Ok(Self {
                keys: vec![parse_key(&texts[0])?],
                is_hash: true,
                is_credential: true,
            });
        }
        let is_basic = texts.len() > 1 && texts[0].contains(':');
        let is_credential = is_header || is_basic || lowercase(text).starts_with("bearer ");
        // A key may itself begin with a quote, and a header may have any name.
        let all = [typed.trim().into()].into_iter().chain(possible_keys(value)).chain(texts);
        let keys = all.filter_map(|text| parse_key(&text).ok()).collect();
        Ok(Self { keys, is_hash: false, is_credential })
    }
}

/// Whether these are surely a header that holds a key, and not a name such as `Acme: Europe`.
fn is_key_header(name: &str, value: &str) -> bool {
    let name = lowercase(name);
    let last_word = name.rsplit(['-', '_']).next().unwrap_or_default();
    let is_written_as_header = value.starts_with(' ') || name.contains('-');
    last_word == "authorization"
        || ["key", "apikey", "token"].contains(&last_word) && is_written_as_header
}

/// The client that some text means.
pub struct Meant {
    /// The client as it is shown.
    pub subject: String,
    /// The key that led to it, if the tenant has revoked that key.
    pub revoked_key: Option<KeyHash>,
}

impl Ask {
    /// The client that is meant, as it is shown. An API key means its tenant, and no error repeats it.
    pub async fn client_named(&self, typed: &str, purpose: Purpose) -> Result<String, Error> {
        Ok(self.client_meant(typed, purpose).await?.subject)
    }

    /// As `client_named`, and also tells of a revoked key.
    pub async fn client_meant(&self, typed: &str, purpose: Purpose) -> Result<Meant, Error> {
        let (domain, index) = (self.native_domain()?, self.index()?);
        let meant = |subject: String| Ok(Meant { subject, revoked_key: None });
        let as_name = Client::parse(typed).map(|client| (client, client.to_string()));
        if let Ok((Client::Tenant(name), shown)) = &as_name {
            let record = index.get(shown).map(|entry| entry.record.as_of(Timestamp::now()));
            let is_undone = purpose == Purpose::Undo && record.is_some_and(|it| !it.is_empty());
            if *name != typed || is_undone || is_listed(domain, &index, name) {
                return meant(shown.clone());
            }
        }
        let pasted = Pasted::new(typed)?;
        if let Some((key, KeyOwner { subject, has_revoked })) = self.owner(&pasted)? {
            return match purpose {
                _ if !has_revoked => meant(subject),
                Purpose::Look => Ok(Meant { subject, revoked_key: Some(key) }),
                _ if domain.unknown_keys_are_clients => meant(Client::of_key(key).to_string()),
                _ => Err(Error::invalid(format_args!(
                    "this key is revoked, so its calls are anonymous; name `{subject}` if you mean \
                     the tenant that had it"
                ))),
            };
        }
        if let Some(unknown) = pasted.keys.last().map(|&key| Client::of_key(key))
            && domain.unknown_keys_are_clients
            && (pasted.is_credential || is_active(self, unknown).await)
        {
            return meant(unknown.to_string());
        }
        let cause = match pasted.keys.iter().find_map(|&key| self.domain_with_key(key)) {
            Some(other) => format!("this key is one of domain `{other}`; choose that domain"),
            None if pasted.is_hash => "no tenant has this key".to_owned(),
            None if pasted.is_credential => {
                "no tenant has this key; if it is a tenant's name, put `tenant:` before it".into()
            }
            None => return meant(as_name?.1),
        };
        Err(Error::new(StatusCode::NOT_FOUND, cause))
    }

    /// The first of the keys that a tenant has, or else the first that one has revoked.
    fn owner(&self, pasted: &Pasted) -> Result<Option<(KeyHash, KeyOwner)>, Error> {
        let (domain, index) = (self.native_domain()?, self.index()?);
        let owners = pasted.keys.iter().filter_map(|&key| Some((key, index.owner(domain, key)?)));
        Ok(owners.min_by_key(|(_, owner)| owner.has_revoked))
    }

    /// The key in some text that must hold one.
    pub fn pasted_key(&self, typed: &str) -> Result<KeyHash, Error> {
        match self.owner(&Pasted::new(typed)?)? {
            Some((key, _)) => Ok(key),
            None => Err(Error::new(StatusCode::NOT_FOUND, "no tenant has this key")),
        }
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
        let Ok(pasted) = Pasted::new(typed) else { return Ok(None) };
        let owner = self.owner(&pasted)?.filter(|_| !is_listed(domain, &index, typed));
        Ok(owner.map(|(_, owner)| owner.subject))
    }

    fn domain_with_key(&self, key: KeyHash) -> Option<&str> {
        let mut domains = self.active.policy.native_domains();
        let found = domains.find(|domain| {
            let index = self.admin.directory.indexes.of(&domain.name);
            domain.keys.contains_key(&key) || index.is_some_and(|it| it.with_key(key).is_some())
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
    let meant = ask.client_meant(text, Purpose::Look).await.ok();
    let revoked_key = meant.as_ref().and_then(|it| it.revoked_key).map(KeyHash::short);
    let named = meant.map(|it| it.subject);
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
        "revoked_key": revoked_key,
        "similar": ask.similar_tenants(text).await?,
    })))
}
