//! The calls that change the directory.

use axum::{Json, extract::Path};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::request::{Ask, Body, Error, tenant_name};
use crate::{
    directory::{Block, Change, ChangeError, Client, Draft, Override, Settings, tier_subject},
    policy::{Mistake, parse_day, parse_key, parse_timeout},
};

pub type Changes = Result<Json<Vec<Change>>, Error>;

async fn change<E: Into<ChangeError>>(
    ask: &Ask,
    (action, reason): (&str, &str),
    edit: impl Fn(&mut Draft<'_>) -> Result<(), E>,
) -> Changes {
    let (domain, author) = (ask.native_domain()?, ask.author(action, reason)?);
    let changed =
        ask.admin.directory.change(domain, Some(&author), |draft| edit(draft).map_err(Into::into));
    Ok(Json(changed.await?.1))
}

fn until(length: Option<&str>) -> Result<Option<Timestamp>, Mistake> {
    Ok(length.map(parse_timeout).transpose()?.map(|length| Timestamp::now() + length))
}

/// Tells a null from a field that is left out.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantBody {
    #[serde(deserialize_with = "given")]
    tier: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    timezone: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    cycle_day: Option<Option<i64>>,
    reason: String,
}

pub async fn set_tenant(
    ask: Ask,
    Path(tenant): Path<String>,
    Body(body): Body<TenantBody>,
) -> Changes {
    let day = |day: Option<i64>| day.map(|day| parse_day(&day.to_string())).transpose();
    let settings = Settings {
        tier: body.tier.as_ref().map(Option::as_deref),
        timezone: body.timezone.as_ref().map(Option::as_deref),
        cycle_day: body.cycle_day.map(day).transpose()?,
    };
    let tenant = tenant_name(&tenant)?;
    change(&ask, ("tenant set", &body.reason), |draft| draft.set_tenant(tenant, &settings)).await
}

pub async fn remove_tenant(ask: Ask, Path(tenant): Path<String>) -> Changes {
    let tenant = tenant_name(&tenant)?;
    change(&ask, ("tenant remove", &ask.parameters.reason), |draft| draft.remove_tenant(tenant))
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyBody {
    key: String,
    #[serde(default)]
    reason: String,
}

pub async fn add_key(ask: Ask, Path(tenant): Path<String>, Body(body): Body<KeyBody>) -> Changes {
    let (tenant, key) = (tenant_name(&tenant)?, parse_key(body.key.trim())?);
    change(&ask, ("key add", &body.reason), |draft| draft.add_key(tenant, key)).await
}

pub async fn revoke_key(ask: Ask, Body(body): Body<KeyBody>) -> Changes {
    let key = parse_key(body.key.trim())?;
    change(&ask, ("key revoke", &body.reason), |draft| draft.revoke_key(key)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OverrideBody {
    value: String,
    r#for: Option<String>,
    #[serde(default)]
    reason: String,
}

pub async fn set_override(
    ask: Ask,
    Path((tenant, limit)): Path<(String, String)>,
    Body(OverrideBody { value, r#for, reason }): Body<OverrideBody>,
) -> Changes {
    let (tenant, new) =
        (tenant_name(&tenant)?, Override { limit, value, until: until(r#for.as_deref())?, reason });
    change(&ask, ("override", &new.reason), |draft| draft.set_override(tenant, new.clone())).await
}

pub async fn end_override(ask: Ask, Path((tenant, limit)): Path<(String, String)>) -> Changes {
    let tenant = tenant_name(&tenant)?;
    change(&ask, ("override end", &ask.parameters.reason), |draft| {
        draft.end_override(tenant, &limit)
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlockBody {
    client: Option<String>,
    tier: Option<String>,
    endpoint: Option<String>,
    r#for: Option<String>,
    reason: String,
}

impl BlockBody {
    fn subject(&self) -> Result<String, Error> {
        match (&self.client, &self.tier) {
            (Some(client), None) => Ok(Client::parse(client)?.to_string()),
            (None, Some(tier)) => Ok(tier_subject(tier)),
            _ => Err(Error::invalid("give one of `client` and `tier`")),
        }
    }
}

pub async fn block(ask: Ask, Body(body): Body<BlockBody>) -> Changes {
    let (subject, until) = (body.subject()?, until(body.r#for.as_deref())?);
    let new = Block { endpoint: body.endpoint, until, reason: body.reason };
    change(&ask, ("block", &new.reason), |draft| draft.block(subject.clone(), new.clone())).await
}

pub async fn unblock(ask: Ask, Body(body): Body<BlockBody>) -> Changes {
    let subject = body.subject()?;
    change(&ask, ("unblock", &body.reason), |draft| {
        draft.unblock(subject.clone(), body.endpoint.as_deref())
    })
    .await
}
