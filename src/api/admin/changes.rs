//! The calls that change the directory.

use axum::Json;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::request::{Ask, Body, Error, Path, tenant_name};
use crate::{
    directory::{
        Author, Block, Change, ChangeError, Client, Draft, Override, Settings, tier_subject,
    },
    policy::{Mistake, parse_day, parse_key, parse_timeout},
};

pub type Changes = Result<Json<Vec<Change>>, Error>;

async fn change<E: Into<ChangeError>>(
    ask: &Ask,
    author: &Author<'_>,
    edit: impl Fn(&mut Draft<'_>) -> Result<(), E>,
) -> Changes {
    let domain = ask.native_domain()?;
    let changed =
        ask.admin.directory.change(domain, Some(author), |draft| edit(draft).map_err(Into::into));
    Ok(Json(changed.await?.1))
}

fn until(length: Option<&str>) -> Result<Option<Timestamp>, Mistake> {
    Ok(length.map(parse_timeout).transpose()?.map(|length| Timestamp::now() + length))
}

/// Tells a null from a field that is left out.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// Billing systems write an amount either way.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or a string")]
enum Amount {
    Number(serde_json::Number),
    Text(String),
}

impl Amount {
    fn into_text(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReasonBody {
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantBody {
    #[serde(deserialize_with = "given")]
    tier: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    timezone: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    cycle_day: Option<Option<Amount>>,
    reason: Option<String>,
}

pub async fn set_tenant(
    ask: Ask,
    Path(tenant): Path<String>,
    Body(body): Body<TenantBody>,
) -> Changes {
    let day = |day: Option<Amount>| day.map(|day| parse_day(&day.into_text())).transpose();
    let settings = Settings {
        tier: body.tier.as_ref().map(Option::as_deref),
        timezone: body.timezone.as_ref().map(Option::as_deref),
        cycle_day: body.cycle_day.map(day).transpose()?,
    };
    let tenant = tenant_name(&tenant)?;
    let author = ask.author("tenant set", body.reason.as_deref())?;
    change(&ask, &author, |draft| draft.set_tenant(tenant, &settings)).await
}

pub async fn remove_tenant(
    ask: Ask,
    Path(tenant): Path<String>,
    Body(body): Body<ReasonBody>,
) -> Changes {
    let tenant = tenant_name(&tenant)?;
    let author = ask.author("tenant remove", body.reason.as_deref())?;
    change(&ask, &author, |draft| draft.remove_tenant(tenant)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyBody {
    key: String,
    reason: Option<String>,
}

pub async fn add_key(ask: Ask, Path(tenant): Path<String>, Body(body): Body<KeyBody>) -> Changes {
    let (tenant, key) = (tenant_name(&tenant)?, parse_key(body.key.trim())?);
    let author = ask.author("key add", body.reason.as_deref())?;
    change(&ask, &author, |draft| draft.add_key(tenant, key)).await
}

pub async fn revoke_key(ask: Ask, Body(body): Body<KeyBody>) -> Changes {
    let key = parse_key(body.key.trim())?;
    let author = ask.author("key revoke", body.reason.as_deref())?;
    change(&ask, &author, |draft| draft.revoke_key(key)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OverrideBody {
    value: Amount,
    r#for: Option<String>,
    reason: Option<String>,
}

pub async fn set_override(
    ask: Ask,
    Path((tenant, limit)): Path<(String, String)>,
    Body(OverrideBody { value, r#for, reason }): Body<OverrideBody>,
) -> Changes {
    let (tenant, author) = (tenant_name(&tenant)?, ask.author("override", reason.as_deref())?);
    let (value, until) = (value.into_text(), until(r#for.as_deref())?);
    let new = Override { limit, value, until, reason: author.reason.into() };
    change(&ask, &author, |draft| draft.set_override(tenant, new.clone())).await
}

pub async fn end_override(
    ask: Ask,
    Path((tenant, limit)): Path<(String, String)>,
    Body(body): Body<ReasonBody>,
) -> Changes {
    let tenant = tenant_name(&tenant)?;
    let author = ask.author("override end", body.reason.as_deref())?;
    change(&ask, &author, |draft| draft.end_override(tenant, &limit)).await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlockBody {
    client: Option<String>,
    tier: Option<String>,
    endpoint: Option<String>,
    r#for: Option<String>,
    reason: Option<String>,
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
    let author = ask.author("block", body.reason.as_deref())?;
    let new = Block { endpoint: body.endpoint, until, reason: author.reason.into() };
    change(&ask, &author, |draft| draft.block(subject.clone(), new.clone())).await
}

pub async fn unblock(ask: Ask, Body(body): Body<BlockBody>) -> Changes {
    if body.r#for.is_some() {
        return Err(Error::invalid("a block cannot be lifted for a while; leave out `for`"));
    }
    let subject = body.subject()?;
    let author = ask.author("unblock", body.reason.as_deref())?;
    change(&ask, &author, |draft| draft.unblock(subject.clone(), body.endpoint.as_deref())).await
}
