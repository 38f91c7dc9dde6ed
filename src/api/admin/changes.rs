//! Handles the requests that change the directory.

use std::collections::BTreeMap;

use axum::{Json, http::StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::{
    names::Purpose,
    outcome::{ChangeResult, Topic},
    request::{AdminRequest, ApiError, JsonBody, Path},
    tokens::Role,
};
use crate::{
    decision::BalanceLeft,
    directory::{
        AuditEntry, Author, Block, CallTiers, ChangeError, Client, DirectoryRecord, Draft,
        KeyAttributes, Override, OverrideTarget, TenantSettings, Unblock, tier_subject,
    },
    policy::{Mistake, Selector, parse_day, parse_key, parse_pairs, parse_timeout, write_pairs},
};

/// The response to a change, with one result for each record that changed.
pub type ChangeResponse = Result<Json<Vec<ChangeResult>>, ApiError>;

/// Makes a change, and says what holds afterwards. Where the result compares a tenant's record with
/// the one before, `tenant` names it.
async fn change<E: Into<ChangeError>>(
    request: &AdminRequest,
    author: &Author<'_>,
    topic: Topic<'_>,
    tenant: Option<&str>,
    edit: impl Fn(&mut Draft<'_>) -> Result<(), E>,
) -> ChangeResponse {
    let domain = request.native_domain()?;
    let index = request.index()?;
    let subject = tenant.map(|name| Client::Tenant(name).shown());
    let before = subject.as_ref().map(|subject| index.current_record(subject)).unwrap_or_default();
    let call_tiers = match &subject {
        // If the tier cannot be read, the change goes on, and its answer says what follows from
        // that.
        Some(subject) => request.call_tiers(Some(subject)).await.unwrap_or_default(),
        None => CallTiers::default(),
    };
    let edit = |draft: &mut Draft<'_>| edit(draft).map_err(Into::into);
    let (_, changes) =
        request.admin.directory.change(domain, Some(author), &call_tiers, edit).await?;
    let index = request.index()?;
    let results = changes.into_iter().map(|change| {
        let call_tier = call_tiers.get(&change.subject).copied();
        ChangeResult::new(change, topic, domain, &index, &before, call_tier)
    });
    Ok(Json(results.collect()))
}

/// Gives the time at which an exception ends that lasts this long from now.
fn end_after(length: Option<&str>) -> Result<Option<Timestamp>, Mistake> {
    Ok(length.map(parse_timeout).transpose()?.map(|length| Timestamp::now() + length))
}

/// Tells a null from a field that is left out.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// A number or its text, since billing systems write an amount or an ID either way.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or a string")]
enum NumberOrText {
    Number(serde_json::Number),
    Text(String),
}

impl NumberOrText {
    fn into_text(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text,
        }
    }
}

/// The body of a change whose path says all but its reason.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReasonBody {
    reason: Option<String>,
}

/// Changes to a tenant's settings. A null gives a setting back to the policy.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantBody {
    #[serde(deserialize_with = "present")]
    tier: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    timezone: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    cycle_day: Option<Option<NumberOrText>>,
    reason: Option<String>,
}

pub async fn set_tenant(
    request: AdminRequest,
    Path(tenant): Path<String>,
    JsonBody(body): JsonBody<TenantBody>,
) -> ChangeResponse {
    let day = |day: Option<NumberOrText>| day.map(|day| parse_day(&day.into_text())).transpose();
    let settings = TenantSettings {
        tier: body.tier.as_ref().map(Option::as_deref),
        timezone: body.timezone.as_ref().map(Option::as_deref),
        cycle_day: body.cycle_day.map(day).transpose()?,
    };
    let tenant = &*request.tenant_named(&tenant, Purpose::Change).await?;
    let author = request.author("tenant set", body.reason.as_deref())?;
    change(&request, &author, Topic::Settings, Some(tenant), |draft| {
        draft.set_tenant(tenant, &settings)
    })
    .await
}

/// A tenant that must not exist yet.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewTenantBody {
    tenant: String,
    tier: Option<String>,
    reason: Option<String>,
}

pub async fn add_tenant(
    request: AdminRequest,
    JsonBody(body): JsonBody<NewTenantBody>,
) -> ChangeResponse {
    let settings =
        TenantSettings { tier: body.tier.as_deref().map(Some), ..TenantSettings::default() };
    let tenant = &*request.tenant_named(&body.tenant, Purpose::Change).await?;
    let author = request.author("tenant set", body.reason.as_deref())?;
    change(&request, &author, Topic::Settings, Some(tenant), |draft| {
        draft.add_tenant(tenant, &settings)
    })
    .await
}

pub async fn remove_tenant(
    request: AdminRequest,
    Path(tenant): Path<String>,
    JsonBody(body): JsonBody<ReasonBody>,
) -> ChangeResponse {
    let tenant = &*request.tenant_named(&tenant, Purpose::Undo).await?;
    let author = request.author("tenant remove", body.reason.as_deref())?;
    change(&request, &author, Topic::Removal, Some(tenant), |draft| draft.remove_tenant(tenant))
        .await
}

/// Attributes, either as an object or as text like `project=web`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an object of strings, or a string like `project=web`")]
enum Pairs {
    Object(BTreeMap<String, NumberOrText>),
    Text(String),
}

impl Pairs {
    fn into_text(self) -> String {
        match self {
            Self::Object(fields) => {
                write_pairs(fields.into_iter().map(|(name, it)| (name, it.into_text())))
            }
            Self::Text(text) => text,
        }
    }
}

/// An API key, or `sha256:` and its hash, that is to be added. Any attributes replace the key's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewKeyBody {
    key: String,
    attributes: Option<Pairs>,
    reason: Option<String>,
}

pub async fn add_key(
    request: AdminRequest,
    Path(tenant): Path<String>,
    JsonBody(body): JsonBody<NewKeyBody>,
) -> ChangeResponse {
    let tenant = &*request.tenant_named(&tenant, Purpose::Change).await?;
    let key = parse_key(body.key.trim())?;
    let is_self_service = request.user.role == Role::SelfService;
    let checked =
        |pairs: Pairs| KeyAttributes::new(key, parse_pairs(&pairs.into_text())?, is_self_service);
    let attributes = body.attributes.map(checked).transpose()?;
    let author = request.author("key add", body.reason.as_deref())?;
    change(&request, &author, Topic::KeyAdded(key), None, |draft| {
        if is_self_service {
            draft.check_own_key(tenant, key, attributes.as_ref())?;
        }
        draft.add_key(tenant, key, attributes.as_ref()).map_err(ChangeError::from)
    })
    .await
}

/// An API key, or `sha256:` and its hash, that is to be revoked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevokedKeyBody {
    key: String,
    /// The key must be this tenant's, as when a customer has named it.
    tenant: Option<String>,
    reason: Option<String>,
}

pub async fn revoke_key(
    request: AdminRequest,
    JsonBody(body): JsonBody<RevokedKeyBody>,
) -> ChangeResponse {
    let key = request.pasted_key(&body.key);
    let key = match &body.tenant {
        None => key?,
        Some(tenant) => {
            let subject = request.client_named(tenant, Purpose::Undo).await?;
            let (domain, index) = (request.native_domain()?, request.index()?);
            let is_own =
                |key: &_| index.owner(domain, *key).is_some_and(|it| it.subject == subject);
            key.ok().filter(is_own).ok_or_else(|| {
                ApiError::new(StatusCode::NOT_FOUND, format_args!("`{subject}` has no such key"))
            })?
        }
    };
    let author = request.author("key revoke", body.reason.as_deref())?;
    change(&request, &author, Topic::KeyRevoked, None, |draft| draft.revoke_key(key)).await
}

/// Says what an override is of. A self-service token can name only the tenant's own overrides.
fn target_of(
    request: &AdminRequest,
    limit: String,
    selector: Option<Pairs>,
    self_service: bool,
) -> Result<OverrideTarget, Mistake> {
    let selector = selector.map(Pairs::into_text).or_else(|| request.parameters.r#where.clone());
    Ok(OverrideTarget {
        limit,
        selector: selector.as_deref().map(Selector::parse).transpose()?,
        is_self_service: self_service
            || request.parameters.self_service
            || request.user.role == Role::SelfService,
    })
}

/// A limit's new size, the values that it is for, and how long it lasts if it is temporary.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OverrideBody {
    value: NumberOrText,
    r#where: Option<Pairs>,
    r#for: Option<String>,
    #[serde(default)]
    self_service: bool,
    reason: Option<String>,
}

pub async fn set_override(
    request: AdminRequest,
    Path((tenant, limit)): Path<(String, String)>,
    JsonBody(body): JsonBody<OverrideBody>,
) -> ChangeResponse {
    let tenant = &*request.tenant_named(&tenant, Purpose::Change).await?;
    let author = request.author("override", body.reason.as_deref())?;
    let target = target_of(&request, limit, body.r#where, body.self_service)?;
    let until = end_after(body.r#for.as_deref())?;
    let new = Override::new(target, body.value.into_text(), until, author.reason);
    change(&request, &author, Topic::Limit(&new.target), Some(tenant), |draft| {
        if new.target.is_self_service {
            draft.check_own_override(tenant, &new)?;
        }
        draft.set_override(tenant, new.clone()).map_err(ChangeError::from)
    })
    .await
}

/// Says which of a limit's overrides is to end. The query may say so in its place.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EndOverrideBody {
    r#where: Option<Pairs>,
    self_service: bool,
    reason: Option<String>,
}

pub async fn end_override(
    request: AdminRequest,
    Path((tenant, limit)): Path<(String, String)>,
    JsonBody(body): JsonBody<EndOverrideBody>,
) -> ChangeResponse {
    let tenant = &*request.tenant_named(&tenant, Purpose::Undo).await?;
    let author = request.author("override end", body.reason.as_deref())?;
    let target = target_of(&request, limit, body.r#where, body.self_service)?;
    change(&request, &author, Topic::Limit(&target), Some(tenant), |draft| {
        draft.end_override(tenant, &target)
    })
    .await
}

/// Says what an override of a shared limit is of.
fn pool_target(
    request: &AdminRequest,
    limit: String,
    selector: Option<Pairs>,
    self_service: bool,
) -> Result<OverrideTarget, ApiError> {
    match target_of(request, limit, selector, self_service)? {
        OverrideTarget { is_self_service: true, .. } => {
            Err(ApiError::invalid("a shared limit is no tenant's own; leave out `self_service`"))
        }
        target => Ok(target),
    }
}

pub async fn resize_pool(
    request: AdminRequest,
    Path(limit): Path<String>,
    JsonBody(body): JsonBody<OverrideBody>,
) -> ChangeResponse {
    let author = request.author("override", body.reason.as_deref())?;
    let target = pool_target(&request, limit, body.r#where, body.self_service)?;
    let until = end_after(body.r#for.as_deref())?;
    let new = Override::new(target, body.value.into_text(), until, author.reason);
    change(&request, &author, Topic::Pool(&new.target), None, |it| it.resize_pool(new.clone()))
        .await
}

pub async fn end_pool_override(
    request: AdminRequest,
    Path(limit): Path<String>,
    JsonBody(body): JsonBody<EndOverrideBody>,
) -> ChangeResponse {
    let author = request.author("override end", body.reason.as_deref())?;
    let target = pool_target(&request, limit, body.r#where, body.self_service)?;
    change(&request, &author, Topic::Pool(&target), None, |it| it.end_pool_override(&target)).await
}

/// An amount to add to a balance, and the ID under which it counts once.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreditBody {
    amount: NumberOrText,
    id: NumberOrText,
    reason: Option<String>,
}

pub async fn credit(
    request: AdminRequest,
    Path((tenant, limit)): Path<(String, String)>,
    JsonBody(CreditBody { amount, id, reason }): JsonBody<CreditBody>,
) -> ChangeResponse {
    let tenant = &*request.tenant_named(&tenant, Purpose::Change).await?;
    let author = request.author("credit", reason.as_deref())?;
    let (amount, id) = (amount.into_text(), id.into_text());
    let mut results = change(&request, &author, Topic::Credit(&limit), Some(tenant), |draft| {
        draft.credit(tenant, &limit, &amount, &id)
    })
    .await?;

    if let Some((result, credits)) = results.first_mut().zip(request.index()?.credits_of(tenant)) {
        // The credit is made, so it must not look failed because the usage cannot be read.
        let left = request.admin.limiter.balances_left(request.native_domain()?, &[&credits]).await;
        for BalanceLeft { rule, amount, .. } in left.unwrap_or_default() {
            let amount = rule.options.notation.show_signed(amount);
            result.add_holding(format!("`{tenant}` has {amount} left of `{}`.", rule.name));
        }
    }
    Ok(results)
}

/// The body of a block or an unblock, which names either a client or a tier.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlockBody {
    client: Option<String>,
    tier: Option<String>,
    endpoint: Option<String>,
    r#for: Option<String>,
    /// With this, an unblock that names no endpoint leaves the blocks of single endpoints.
    keep_endpoints: bool,
    reason: Option<String>,
}

impl BlockBody {
    async fn subject(&self, request: &AdminRequest, purpose: Purpose) -> Result<String, ApiError> {
        match (&self.client, &self.tier) {
            (Some(client), None) => request.client_named(client, purpose).await,
            (None, Some(tier)) => Ok(tier_subject(tier)),
            _ => Err(ApiError::invalid("give one of `client` and `tier`")),
        }
    }
}

pub async fn block(request: AdminRequest, JsonBody(body): JsonBody<BlockBody>) -> ChangeResponse {
    if body.keep_endpoints {
        return Err(ApiError::invalid("a block keeps all others; leave out `keep_endpoints`"));
    }
    let subject = body.subject(&request, Purpose::Change).await?;
    let until = end_after(body.r#for.as_deref())?;
    let author = request.author("block", body.reason.as_deref())?;
    let new = Block { endpoint: body.endpoint, until, reason: author.reason.into() };
    let mut results = change(&request, &author, Topic::Block, None, |draft| {
        draft.block(subject.clone(), new.clone())
    })
    .await?;
    // A block with an end that changes nothing has met a longer one, which its caller must hear of.
    if results.is_empty() && until.is_some() {
        let unchanged = AuditEntry::new(&author, &subject);
        let index = request.index()?;
        let mut result = ChangeResult::new(
            unchanged,
            Topic::Block,
            request.native_domain()?,
            &index,
            &DirectoryRecord::default(),
            None,
        );
        result.warn("A longer block is in force, and stays. To shorten it, unblock first.".into());
        results.push(result);
    }
    Ok(results)
}

pub async fn unblock(request: AdminRequest, JsonBody(body): JsonBody<BlockBody>) -> ChangeResponse {
    if body.r#for.is_some() {
        return Err(ApiError::invalid("a block cannot be lifted for a while; leave out `for`"));
    }
    let subject = body.subject(&request, Purpose::Undo).await?;
    let author = request.author("unblock", body.reason.as_deref())?;
    let which = match body.endpoint.as_deref() {
        None if !body.keep_endpoints => Unblock::All,
        endpoint => Unblock::On(endpoint),
    };
    change(&request, &author, Topic::Unblock, None, |draft| draft.unblock(subject.clone(), which))
        .await
}
