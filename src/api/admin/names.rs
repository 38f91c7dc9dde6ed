//! Finds the client that is meant by a name or by an API key.

use std::sync::Arc;

use axum::{Json, http::StatusCode};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    pasted_key::PastedKey,
    recent_calls::is_active,
    request::{AdminRequest, ApiError, JsonBody},
    tenants,
    words::{Search, folded},
};
use crate::{
    directory::{Client, KeyOwner},
    policy::KeyHash,
};

const MAX_SUGGESTIONS: usize = 6;
/// A name is suggested if it differs from what was typed by at most this many typos.
const MAX_TYPOS: usize = 2;

/// What is to be done with the client, which decides how a doubtful name is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A revoked key leads to the tenant that had it.
    Look,
    Change,
    /// A record is found under its name, even where that name is a key.
    Undo,
}

/// The client that some text means.
pub struct ResolvedClient {
    /// This is the client as it is shown.
    pub subject: String,
    /// This is the key that led to the tenant, if the tenant has revoked it.
    pub revoked_key: Option<KeyHash>,
}

impl AdminRequest {
    /// Finds the client that is meant, as it is shown. An API key means its tenant, and no error
    /// repeats it.
    pub async fn client_named(&self, typed: &str, purpose: Purpose) -> Result<String, ApiError> {
        Ok(self.resolve_client(typed, purpose).await?.subject)
    }

    /// Finds the client as `client_named` does, and also tells of a revoked key.
    pub async fn resolve_client(
        &self,
        typed: &str,
        purpose: Purpose,
    ) -> Result<ResolvedClient, ApiError> {
        let domain = self.native_domain()?;
        let index = self.index()?;
        let resolved = |subject: String| Ok(ResolvedClient { subject, revoked_key: None });
        let as_name = Client::parse(typed).map(|client| (client, client.to_string()));
        if let Ok((Client::Tenant(name), shown)) = &as_name {
            let is_undone = purpose == Purpose::Undo && !index.current_record(shown).is_empty();
            if *name != typed || is_undone || index.is_listed(domain, name) {
                return resolved(shown.clone());
            }
        }
        let pasted = PastedKey::new(typed)?;
        if let Some((key, KeyOwner { subject, has_revoked })) = self.owner(&pasted)? {
            return match purpose {
                _ if !has_revoked => resolved(subject),
                Purpose::Look => Ok(ResolvedClient { subject, revoked_key: Some(key) }),
                _ if domain.unknown_keys_are_clients => resolved(Client::of_key(key).to_string()),
                _ => Err(ApiError::invalid(format_args!(
                    "this key is revoked, so its calls are anonymous; name `{subject}` if you mean \
                     the tenant that had it"
                ))),
            };
        }
        if let Some(unknown) = pasted.keys.last().map(|&key| Client::of_key(key))
            && domain.unknown_keys_are_clients
            && (pasted.is_credential || is_active(self, unknown).await)
        {
            return resolved(unknown.to_string());
        }
        let cause = match pasted.keys.iter().find_map(|&key| self.domain_with_key(key)) {
            Some(other) => format!("this key is one of domain `{other}`; choose that domain"),
            None if pasted.is_hash => "no tenant has this key".to_owned(),
            None if pasted.is_credential => {
                "no tenant has this key; if it is a tenant's name, put `tenant:` before it".into()
            }
            None => return resolved(as_name?.1),
        };
        Err(ApiError::new(StatusCode::NOT_FOUND, cause))
    }

    /// Finds the first of the keys that a tenant has, or else the first that one has revoked.
    fn owner(&self, pasted: &PastedKey) -> Result<Option<(KeyHash, KeyOwner)>, ApiError> {
        let domain = self.native_domain()?;
        let index = self.index()?;
        let owners = pasted.keys.iter().filter_map(|&key| Some((key, index.owner(domain, key)?)));
        Ok(owners.min_by_key(|(_, owner)| owner.has_revoked))
    }

    /// Finds the key in text that must hold a tenant's key.
    pub fn pasted_key(&self, typed: &str) -> Result<KeyHash, ApiError> {
        match self.owner(&PastedKey::new(typed)?)? {
            Some((key, _)) => Ok(key),
            None => Err(ApiError::new(StatusCode::NOT_FOUND, "no tenant has this key")),
        }
    }

    /// Finds the name of the tenant that is meant, and fails for any other kind of client.
    pub async fn tenant_named(&self, typed: &str, purpose: Purpose) -> Result<String, ApiError> {
        let shown = self.client_named(typed, purpose).await?;
        match Client::parse(&shown)? {
            Client::Tenant(name) => Ok(name.into()),
            _ => Err(ApiError::invalid(format_args!(
                "`{shown}` is not a tenant; for one of that name, write `tenant:{shown}`"
            ))),
        }
    }

    /// Gives what a list is to be searched for. An API key stands for the name of its tenant.
    pub fn search(&self) -> Result<Search, ApiError> {
        let typed = &self.parameters.search;
        Ok(Search::new(self.tenant_with_key(typed)?.as_deref().unwrap_or(typed)))
    }

    fn tenant_with_key(&self, typed: &str) -> Result<Option<String>, ApiError> {
        let domain = self.native_domain()?;
        let index = self.index()?;
        let Ok(pasted) = PastedKey::new(typed) else { return Ok(None) };
        let owner = self.owner(&pasted)?.filter(|_| !index.is_listed(domain, typed));
        Ok(owner.map(|(_, owner)| owner.subject))
    }

    fn domain_with_key(&self, key: KeyHash) -> Option<&str> {
        let mut domains = self.active.policy.native_domains().filter(|it| self.user.sees(&it.name));
        let found = domains.find(|domain| {
            let index = self.admin.directory.indexes.of(&domain.name);
            domain.keys.contains_key(&key) || index.is_some_and(|it| it.with_key(key).is_some())
        });
        found.map(|domain| &*domain.name)
    }

    /// Lists the tenants whose names are like this one, the closest first, each with its tier.
    pub async fn similar_tenants(&self, typed: &str) -> Result<Vec<Value>, ApiError> {
        let domain = Arc::clone(self.native_domain()?);
        let index = self.index()?;
        let search = Search::new(typed);
        let typed = folded(typed).into_owned();
        let similar = tokio::task::spawn_blocking(move || {
            let distance = |name: &str| {
                let name = folded(name);
                let allowed = MAX_TYPOS.min(typed.len() / 3);
                let is_typo = name.len().abs_diff(typed.len()) <= allowed
                    && strsim::osa_distance(&name, &typed) <= allowed;
                let likenesses =
                    [name == typed, name.starts_with(&typed), search.finds(&name), is_typo];
                likenesses.into_iter().position(|is_like| is_like)
            };
            tenants::with_listed(&domain, &index, &|name| distance(name).is_some(), |found| {
                let closest = found.k_smallest_by_key(MAX_SUGGESTIONS, |tenant| {
                    (distance(tenant.name), tenant.name)
                });
                closest.map(|tenant| json!(tenants::TenantSummary::new(&domain, tenant))).collect()
            })
        });
        Ok(similar.await?)
    }
}

/// What was typed in the console's search box.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchBody {
    text: String,
}

/// Handles the console's search box, in which a name or an API key may be typed.
pub async fn search(
    request: AdminRequest,
    JsonBody(SearchBody { text }): JsonBody<SearchBody>,
) -> Result<Json<Value>, ApiError> {
    let domain = request.native_domain()?;
    let index = request.index()?;
    let text = text.trim();
    let resolved = request.resolve_client(text, Purpose::Look).await.ok();
    let revoked_key = resolved.as_ref().and_then(|it| it.revoked_key).map(KeyHash::short);
    let named = resolved.map(|it| it.subject);
    let client = named.as_deref().and_then(|shown| Client::parse(shown).ok());
    let is_known = match client {
        Some(client @ Client::Tenant(name)) => {
            index.is_listed(domain, name) || is_active(&request, client).await
        }
        other => other.is_some(),
    };
    Ok(Json(json!({
        "client": named.as_ref().filter(|_| is_known),
        "is_key": client.is_some() && Client::parse(text).ok() != client,
        "revoked_key": revoked_key,
        "similar": request.similar_tenants(text).await?,
    })))
}
