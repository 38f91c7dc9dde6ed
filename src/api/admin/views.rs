//! The calls that read a domain as a whole.

use std::{borrow::Cow, sync::Arc};

use axum::{
    Extension, Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Admin,
    client::source,
    request::{Ask, Error},
    tokens::Caller,
};
use crate::{
    directory::{Client, Entry},
    policy::{Domain, Rule, Tenant, lowercase},
    telemetry::history::{TopRow, Traffic},
};

const MAX_SENTENCES: usize = 2_000;

pub async fn status(
    State(admin): State<Arc<Admin>>,
    Extension(caller): Extension<Caller>,
) -> Json<Value> {
    let describe = |domain: &Domain| {
        let lost = admin.directory.lost_tiers(domain).into_iter().map(|(tier, count)| {
            let tenants = if count == 1 { "1 tenant has".to_owned() } else { format!("{count} tenants have") };
            format!("{tenants} tier `{tier}`, which the policy no longer has. The policy's tier for them applies.")
        });
        json!({
            "name": &*domain.name,
            "has_descriptors": domain.descriptors.is_some(),
            "tiers": domain.tier_names.iter().collect_vec(),
            "endpoints": domain.endpoints.names.iter().collect_vec(),
            "warnings": lost.collect_vec(),
        })
    };
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "who": &*caller.name,
        "can_change": caller.can_change,
        "store": admin.backend.name(),
        "store_up": admin.backend.is_reachable(),
        "domains": admin.limiter.in_force.load().policy.domains().iter().map(describe).collect_vec(),
    }))
}

pub async fn policy(ask: Ask) -> Json<Value> {
    let domain = ask.domain();
    let (mut room, mut omitted) = (MAX_SENTENCES, 0);
    let mut section = |kind: &str, tier: Option<&str>, rules: Vec<&Rule>| {
        let shown = rules.len().min(room);
        (room, omitted) = (room - shown, omitted + rules.len() - shown);
        let limits = rules[..shown]
            .iter()
            .map(|rule| json!({ "name": &*rule.name, "sentence": rule.to_string() }));
        (tier.is_some() || shown > 0)
            .then(|| json!({ "kind": kind, "tier": tier, "limits": limits.collect_vec() }))
    };
    let descriptors = domain.descriptors.iter().flat_map(|tree| &tree.rules).map(|it| &it.rule);
    let mut sections = vec![
        section("descriptors", None, descriptors.collect()),
        section("limits", None, domain.limits.rules().iter().collect()),
    ];
    for (name, tier) in domain.tier_names.iter().zip(&domain.tiers) {
        sections.push(section("tier", Some(name), tier.rules().iter().collect()));
    }
    sections.push(section("shared", None, domain.shared.rules().iter().collect()));
    Json(json!({
        "default_tier": domain.default_tier.map(|tier| &**domain.tier_names.get(tier)),
        "sections": sections.into_iter().flatten().collect_vec(),
        "omitted": omitted,
    }))
}

pub async fn traffic(ask: Ask) -> Result<Json<Traffic>, Error> {
    Ok(Json(ask.admin.history.traffic(&ask.domain().name, ask.parameters.window).await?))
}

pub async fn top(ask: Ask) -> Result<Json<Vec<TopRow>>, Error> {
    let list = (ask.parameters.list, ask.parameters.window);
    Ok(Json(ask.admin.history.top(&ask.domain().name, list, None, ask.count()).await?))
}

/// Overrides or blocks, each with whose it is.
pub fn with_subject(subject: &str, exceptions: &[impl Serialize]) -> Vec<Value> {
    let mut exceptions = exceptions.iter().map(|it| json!(it)).collect_vec();
    exceptions.iter_mut().for_each(|it| it["subject"] = subject.into());
    exceptions
}

pub async fn exceptions(ask: Ask) -> Result<Json<Value>, Error> {
    fn soonest<T: Serialize>(
        all: impl Iterator<Item = (Option<Timestamp>, Arc<str>, T)>,
        count: usize,
    ) -> Vec<Value> {
        let soonest = all.k_smallest_by_key(count, |(until, subject, _)| {
            (until.is_none(), *until, subject.clone())
        });
        soonest.flat_map(|(_, subject, it)| with_subject(&subject, &[it])).collect()
    }
    let (book, count) = (ask.book()?, ask.count());
    let listing = tokio::task::spawn_blocking(move || {
        let now = Timestamp::now();
        let records = book
            .unusual()
            .iter()
            .map(|it| (it.subject.clone(), it.record.as_of(now)))
            .collect_vec();
        let overrides = records
            .iter()
            .flat_map(|(of, it)| it.overrides.iter().map(|it| (it.until, of.clone(), it)));
        let blocks = records
            .iter()
            .flat_map(|(of, it)| it.blocks.iter().map(|it| (it.until, of.clone(), it)));
        json!({ "overrides": soonest(overrides, count), "blocks": soonest(blocks, count) })
    });
    Ok(Json(listing.await?))
}

pub async fn audit(ask: Ask) -> Result<impl IntoResponse, Error> {
    let subject = ask.parameters.subject.as_deref();
    let subject = subject
        .map(|it| Client::parse(it).map_or_else(|_| lowercase(it).into(), |it| it.to_string()));
    let page = (ask.parameters.skip, ask.count() as u32);
    let changes = ask.admin.directory.audit(ask.domain(), subject.as_deref(), page).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], format!("[{}]", changes.join(","))))
}

pub async fn tenants(ask: Ask) -> Result<Response, Error> {
    tokio::task::spawn_blocking(move || list_tenants(&ask)).await?
}

#[derive(Serialize)]
struct TenantPage<'a> {
    total: usize,
    next: Option<&'a str>,
    tenants: Vec<TenantRow<'a>>,
}

#[derive(Serialize)]
struct TenantRow<'a> {
    tenant: Cow<'a, str>,
    tier: Option<&'a str>,
    from: &'static str,
}

/// Each page takes a look at every tenant, so one page may hold them all.
fn list_tenants(ask: &Ask) -> Result<Response, Error> {
    let (domain, book, parameters) = (ask.native_domain()?, ask.book()?, &ask.parameters);
    let (wanted_tier, search) = (ask.tier()?, lowercase(&parameters.search));
    let is_sought = |name: &str| search.is_empty() || lowercase(name).contains(&*search);

    let listed = book.entries(|entry| entry.record.listed && is_sought(entry.tenant_name()));
    let is_listed = |name: &str| book.of_tenant(name).is_some_and(|it| it.record.listed);
    let only_in_policy =
        domain.tenants.values().filter(|it| is_sought(&it.name) && !is_listed(&it.name));
    let of_directory = listed.iter().map(|entry| {
        let Entry { record, .. } = &**entry;
        let of_policy = domain.tenants.get(entry.tenant_name());
        let tier = record.tier_in(domain, of_policy).or(domain.default_tier);
        (entry.tenant_name(), tier, source(record.tier.is_some(), of_policy.is_some()))
    });
    let all = of_directory.chain(
        only_in_policy.map(|Tenant { name, tier, .. }| (&**name, *tier, source(false, true))),
    );

    let mut total = 0;
    let matching = all
        .filter(|&(_, tier, _)| wanted_tier.is_none() || tier == wanted_tier)
        .inspect(|_| total += 1);
    let wanted = matching.filter(|&(name, ..)| Some(name) > parameters.after.as_deref());
    let count = ask.any_count().min(listed.len() + domain.tenants.len());
    let mut page = wanted.k_smallest_relaxed(count + 1).collect_vec();
    let has_more = page.len() > count;
    page.truncate(count);
    let next = page.last().filter(|_| has_more).map(|&(name, ..)| name);
    let rows = page.into_iter().map(|(name, tier, from)| {
        let tier = tier.map(|tier| &**domain.tier_names.get(tier));
        TenantRow { tenant: Client::Tenant(name).shown(), tier, from }
    });
    Ok(Json(TenantPage { total, next, tenants: rows.collect() }).into_response())
}
