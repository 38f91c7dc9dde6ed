//! The calls that change the directory.

use axum::Json;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::{
    names::Purpose,
    outcome::{Answer, Topic, record_of},
    request::{Ask, Body, Error, Path},
};
use crate::{
    directory::{
        Author, Block, CallTiers, Change, ChangeError, Client, Draft, Override, Record, Settings,
        Unblock, tier_subject,
    },
    policy::{Mistake, parse_day, parse_key, parse_timeout},
};

pub type Changes = Result<Json<Vec<Answer>>, Error>;

/// Makes a change, and says what holds afterwards. `tenant` is whose it is, where the answer compares
/// its record with the one before.
async fn change<E: Into<ChangeError>>(
    ask: &Ask,
    author: &Author<'_>,
    (topic, tenant): (Topic<'_>, Option<&str>),
    edit: impl Fn(&mut Draft<'_>) -> Result<(), E>,
) -> Changes {
    let (domain, index) = (ask.native_domain()?, ask.index()?);
    let subject = tenant.map(|name| Client::Tenant(name).shown());
    let before = subject.as_ref().map(|it| record_of(&index, it)).unwrap_or_default();
    let call_tiers = match &subject {
        // A change goes on without it, and its answer says what follows from that.
        Some(subject) => ask.call_tiers(Some(subject)).await.unwrap_or_default(),
        None => CallTiers::default(),
    };
    let edit = |draft: &mut Draft<'_>| edit(draft).map_err(Into::into);
    let (_, changes) = ask.admin.directory.change(domain, Some(author), &call_tiers, edit).await?;
    let index = ask.index()?;
    let answers = changes.into_iter().map(|change| {
        let call_tier = call_tiers.get(&change.subject).copied();
        Answer::new(change, topic, domain, &index, &before, call_tier)
    });
    Ok(Json(answers.collect()))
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
    let tenant = &*ask.tenant_named(&tenant, Purpose::Change).await?;
    let author = ask.author("tenant set", body.reason.as_deref())?;
    let topic = (Topic::Settings, Some(tenant));
    change(&ask, &author, topic, |draft| draft.set_tenant(tenant, &settings)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewTenantBody {
    tenant: String,
    tier: Option<String>,
    reason: Option<String>,
}

pub async fn add_tenant(ask: Ask, Body(body): Body<NewTenantBody>) -> Changes {
    let settings = Settings { tier: body.tier.as_deref().map(Some), ..Settings::default() };
    let tenant = &*ask.tenant_named(&body.tenant, Purpose::Change).await?;
    let author = ask.author("tenant set", body.reason.as_deref())?;
    let topic = (Topic::Settings, Some(tenant));
    change(&ask, &author, topic, |draft| draft.add_tenant(tenant, &settings)).await
}

pub async fn remove_tenant(
    ask: Ask,
    Path(tenant): Path<String>,
    Body(body): Body<ReasonBody>,
) -> Changes {
    let tenant = &*ask.tenant_named(&tenant, Purpose::Undo).await?;
    let author = ask.author("tenant remove", body.reason.as_deref())?;
    change(&ask, &author, (Topic::Removal, Some(tenant)), |draft| draft.remove_tenant(tenant)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyBody {
    key: String,
    reason: Option<String>,
}

pub async fn add_key(ask: Ask, Path(tenant): Path<String>, Body(body): Body<KeyBody>) -> Changes {
    let tenant = &*ask.tenant_named(&tenant, Purpose::Change).await?;
    let key = parse_key(body.key.trim())?;
    let author = ask.author("key add", body.reason.as_deref())?;
    change(&ask, &author, (Topic::KeyAdded(key), None), |draft| draft.add_key(tenant, key)).await
}

pub async fn revoke_key(ask: Ask, Body(body): Body<KeyBody>) -> Changes {
    let key = ask.pasted_key(&body.key)?;
    let author = ask.author("key revoke", body.reason.as_deref())?;
    change(&ask, &author, (Topic::KeyRevoked, None), |draft| draft.revoke_key(key)).await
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
    let tenant = &*ask.tenant_named(&tenant, Purpose::Change).await?;
    let author = ask.author("override", reason.as_deref())?;
    let new = Override::new(limit, value.into_text(), until(r#for.as_deref())?, author.reason);
    let topic = (Topic::Limit(&new.limit), Some(tenant));
    change(&ask, &author, topic, |draft| draft.set_override(tenant, new.clone())).await
}

pub async fn end_override(
    ask: Ask,
    Path((tenant, limit)): Path<(String, String)>,
    Body(body): Body<ReasonBody>,
) -> Changes {
    let tenant = &*ask.tenant_named(&tenant, Purpose::Undo).await?;
    let author = ask.author("override end", body.reason.as_deref())?;
    let topic = (Topic::Limit(&limit), Some(tenant));
    change(&ask, &author, topic, |draft| draft.end_override(tenant, &limit)).await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlockBody {
    client: Option<String>,
    tier: Option<String>,
    endpoint: Option<String>,
    r#for: Option<String>,
    /// An unblock with no endpoint then leaves the blocks of single endpoints.
    keep_endpoints: bool,
    reason: Option<String>,
}

impl BlockBody {
    async fn subject(&self, ask: &Ask, purpose: Purpose) -> Result<String, Error> {
        match (&self.client, &self.tier) {
            (Some(client), None) => ask.client_named(client, purpose).await,
            (None, Some(tier)) => Ok(tier_subject(tier)),
            _ => Err(Error::invalid("give one of `client` and `tier`")),
        }
    }
}

pub async fn block(ask: Ask, Body(body): Body<BlockBody>) -> Changes {
    if body.keep_endpoints {
        return Err(Error::invalid("a block keeps all others; leave out `keep_endpoints`"));
    }
    let (subject, until) =
        (body.subject(&ask, Purpose::Change).await?, until(body.r#for.as_deref())?);
    let author = ask.author("block", body.reason.as_deref())?;
    let new = Block { endpoint: body.endpoint, until, reason: author.reason.into() };
    let topic = (Topic::Block, None);
    let mut answers =
        change(&ask, &author, topic, |it| it.block(subject.clone(), new.clone())).await?;
    // A block with an end that changes nothing has met a longer one, which its caller must hear of.
    if answers.is_empty() && until.is_some() {
        let (unchanged, index) = (Change::new(&author, &subject), ask.index()?);
        let mut answer = Answer::new(
            unchanged,
            Topic::Block,
            ask.native_domain()?,
            &index,
            &Record::default(),
            None,
        );
        answer.warn("A longer block is in force, and stays. To shorten it, unblock first.".into());
        answers.push(answer);
    }
    Ok(answers)
}

pub async fn unblock(ask: Ask, Body(body): Body<BlockBody>) -> Changes {
    if body.r#for.is_some() {
        return Err(Error::invalid("a block cannot be lifted for a while; leave out `for`"));
    }
    let subject = body.subject(&ask, Purpose::Undo).await?;
    let author = ask.author("unblock", body.reason.as_deref())?;
    let which = match body.endpoint.as_deref() {
        None if !body.keep_endpoints => Unblock::All,
        endpoint => Unblock::On(endpoint),
    };
    change(&ask, &author, (Topic::Unblock, None), |it| it.unblock(subject.clone(), which)).await
}
