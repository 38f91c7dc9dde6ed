//! One client: all that decides its calls, and a fresh start.

use axum::{Json, http::StatusCode};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    changes::Changes,
    request::{Ask, Body, Error, Path},
    views::with_subject,
};
use crate::{
    decision::{Account, AccountLimit, Attributes},
    directory::{Change, Client, Facts, Held, Record, tier_subject},
    policy::{Domain, Mistake, Origin, Tenant, attribute::TIER, lowercase},
    store::Fit,
    telemetry::{activity::List, history::Window},
};

const MAX_REFUSAL_ROWS: usize = 20;

pub fn source(in_directory: bool, in_policy: bool) -> &'static str {
    match (in_directory, in_policy) {
        (true, _) => "directory",
        (false, true) => "policy",
        (false, false) => "default",
    }
}

pub async fn show(ask: Ask, Path(shown): Path<String>) -> Result<Json<Value>, Error> {
    let (domain, book, client) = (ask.native_domain()?, ask.book()?, Client::parse(&shown)?);
    let attributes: Attributes =
        ask.tier()?.map(|tier| (TIER, &**domain.tier_names.get(tier))).into_iter().collect();
    let (held, subject, now) = (Held::default(), client.to_string(), Timestamp::now());
    let account = Account::new(&ask.admin.limiter, domain, client, (&attributes, &held));
    let (limits, no_usage) = account.limits(&ask.admin.limiter, &ask.in_force).await;
    let refusals = ask.admin.history.top(
        &domain.name,
        (List::Refused, Window::Hour),
        Some(&subject),
        MAX_REFUSAL_ROWS,
    );

    let record_of =
        |subject: &str| book.get(subject).map(|it| it.record.as_of(now)).unwrap_or_default();
    let record = record_of(&subject);
    let mut blocks = with_subject(&subject, &record.blocks);
    for of_tier in account.tier().map(tier_subject).iter() {
        blocks.extend(with_subject(of_tier, &record_of(of_tier).blocks));
    }
    let name = if let Client::Tenant(name) = client { Some(name) } else { None };
    let of_policy = name.and_then(|name| domain.tenants.get(name));
    let has_tier = record.tier.as_ref().is_some_and(|tier| domain.tier_names.find(tier).is_some());
    let (calendar, usual) = (account.calendar(), &domain.calendar);

    let mut notes = notes(domain, &record, of_policy, &limits);
    let is_listed = of_policy.is_some() || record.listed;
    if name.is_some() && !is_listed {
        notes.push("Neither the policy nor the directory lists this tenant, so its calls may bring another tier.".into());
    }
    notes.extend(account.verdict().map(String::from));
    notes.extend(no_usage.map(|error| format!("Its usage is not known: {error}.")));
    Ok(Json(json!({
        "client": subject,
        "is_tenant": name.is_some(),
        "is_listed": is_listed,
        "tier": { "value": account.tier(), "from": source(has_tier, of_policy.is_some()) },
        "timezone": {
            "value": calendar.zone.iana_name().unwrap_or("UTC"),
            "from": source(record.timezone.is_some(), calendar.zone != usual.zone),
        },
        "cycle_day": {
            "value": calendar.cycle_day,
            "from": source(record.cycle_day.is_some(), calendar.cycle_day != usual.cycle_day),
        },
        "keys": keys(domain, &record, of_policy),
        "limits": limits.iter().map(|limit| describe(limit, &record)).collect_vec(),
        "overrides": with_subject(&subject, &record.overrides),
        "blocks": blocks,
        "refusals": refusals.await.unwrap_or_default(),
        "notes": notes,
    })))
}

fn keys(domain: &Domain, record: &Record, of_policy: Option<&Tenant>) -> Vec<Value> {
    let in_policy = of_policy.into_iter().flat_map(|tenant| {
        domain.keys.iter().filter(|(_, key)| key.tenant == tenant.name).map(|(hash, _)| hash)
    });
    let keys = record.keys.iter().chain(in_policy.sorted_by_key(|key| key.0)).unique().map(|key| {
        let from = source(record.keys.contains(key), true);
        json!({ "key": key.to_string(), "from": from, "revoked": record.revoked.contains(key) })
    });
    keys.collect()
}

fn describe(
    AccountLimit { origin, rule, shadow, state }: &AccountLimit<'_>,
    record: &Record,
) -> Value {
    let is_overridden = matches!(origin, Origin::Tenant(_))
        && record.overrides.iter().any(|it| lowercase(&it.limit) == lowercase(&rule.name));
    let usage = state.map(|state| {
        json!({
            "used": state.reading.used,
            "reset_after_ms": state.reading.full_in,
            "exceeded": state.reading.fit != Fit::Now,
            "retry_after_ms": state.wait(),
        })
    });
    json!({
        "name": &*rule.name,
        "sentence": rule.to_string(),
        "from": if is_overridden { "override".to_owned() } else { origin.to_string() },
        "shared": rule.shared,
        "shadow": shadow,
        "size": rule.limit.size(),
        "usage": usage,
    })
}

/// What the directory says to no effect.
fn notes(
    domain: &Domain,
    record: &Record,
    of_policy: Option<&Tenant>,
    limits: &[AccountLimit<'_>],
) -> Vec<String> {
    let lost_tier =
        record.tier.iter().filter(|tier| domain.tier_names.find(tier).is_none()).map(|tier| {
            let instead = if of_policy.is_some() {
                "the one that the policy gives it"
            } else {
                "the default tier"
            };
            format!("The policy no longer has its tier `{tier}`, so it gets {instead}.")
        });
    let is_idle = |name: &str, value: &str| {
        let limit = limits.iter().find(|it| lowercase(&it.rule.name) == lowercase(name));
        value != "unlimited" && limit.is_none_or(|it| it.rule.resized(value).is_err())
    };
    let idle = record.overrides.iter().filter(|it| is_idle(&it.limit, &it.value));
    let idle = idle
        .map(|it| format!("The override of `{}` has no effect in this tier and policy.", it.limit));
    lost_tier.chain(idle).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResetBody {
    limit: Option<String>,
    reason: Option<String>,
}

pub async fn reset(ask: Ask, Path(shown): Path<String>, Body(body): Body<ResetBody>) -> Changes {
    let (domain, client, limiter) =
        (ask.native_domain()?, Client::parse(&shown)?, &ask.admin.limiter);
    let author = ask.author("reset", body.reason.as_deref())?;
    let (attributes, held) = (Attributes::default(), Held::default());
    let account = Account::new(limiter, domain, client, (&attributes, &held));
    let rules = account.resettable(body.limit.as_deref());
    if let (Some(name), true) = (&body.limit, rules.is_empty()) {
        let is_shared =
            domain.limit_names.find(name).is_some_and(|it| domain.shared.get(it).is_some());
        return Err(match is_shared {
            true => Error::invalid(format_args!(
                "`{name}` is shared by all clients, so it is not one's to reset"
            )),
            false => {
                Mistake::unknown("limit", name, account.resettable(None).iter().map(|it| &*it.name))
                    .into()
            }
        });
    }

    let (limits, _) = account.limits(limiter, &ask.in_force).await;
    account.reset(limiter, &rules).await?;
    let mut change = Change::new(&author, &client.to_string());
    let limits =
        limits.iter().filter(|limit| rules.iter().any(|rule| rule.number == limit.rule.number));
    let used =
        limits.map(|it| (it.rule.name.to_string(), it.state.map(|state| state.reading.used)));
    change.before = used
        .map(|(name, used)| (name, used.map_or("any use".into(), |it| format!("{it} used"))))
        .collect();
    change.after =
        change.before.keys().map(|name| (name.clone(), "0 used".to_owned())).collect::<Facts>();
    ask.admin.directory.log(domain, &change).await.map_err(|error| {
        let cause = format!("the usage is reset, but the audit log does not say so: {error}");
        Error::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    })?;
    Ok(Json(vec![change]))
}
