//! Lists the tenants of the policy and the directory together.

use std::borrow::Cow;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use serde::Serialize;

use super::{
    client::source,
    request::{Ask, Error},
};
use crate::{
    directory::{Client, TenantIndex},
    policy::{Domain, Tenant},
};

/// A tenant's name, its tier, and where the tier comes from.
pub type Listed<'a> = (&'a str, Option<usize>, &'static str);

#[derive(Serialize)]
struct Page<'a> {
    total: usize,
    next: Option<&'a str>,
    tenants: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    tenant: Cow<'a, str>,
    tier: Option<&'a str>,
    from: &'static str,
}

impl<'a> Row<'a> {
    pub fn new(domain: &'a Domain, (name, tier, from): Listed<'a>) -> Self {
        let tier = tier.map(|tier| &**domain.tier_names.get(tier));
        Self { tenant: Client::Tenant(name).shown(), tier, from }
    }
}

pub fn is_listed(domain: &Domain, index: &TenantIndex, tenant: &str) -> bool {
    domain.tenants.contains_key(tenant)
        || index.of_tenant(tenant).is_some_and(|it| it.record.listed)
}

/// Gives `read` the tenants whose names are sought, in no order. It takes a look at every tenant.
pub fn with_listed<T>(
    domain: &Domain,
    index: &TenantIndex,
    is_sought: &dyn Fn(&str) -> bool,
    read: impl for<'a> FnOnce(&mut dyn Iterator<Item = Listed<'a>>) -> T,
) -> T {
    let entries = index.entries(|entry| entry.record.listed && is_sought(entry.tenant_name()));
    let of_directory = entries.iter().map(|entry| {
        let (record, of_policy) = (&entry.record, domain.tenants.get(entry.tenant_name()));
        let tier = record.tier_in(domain, of_policy).or(domain.default_tier);
        let has_tier = record.tier.as_ref().is_some_and(|it| domain.tier_names.find(it).is_some());
        (entry.tenant_name(), tier, source(has_tier, of_policy.is_some()))
    });
    let is_in_directory = |name: &str| index.of_tenant(name).is_some_and(|it| it.record.listed);
    let only_in_policy =
        domain.tenants.values().filter(|it| is_sought(&it.name) && !is_in_directory(&it.name));
    let only_in_policy =
        only_in_policy.map(|Tenant { name, tier, .. }| (&**name, *tier, source(false, true)));
    read(&mut of_directory.chain(only_in_policy))
}

pub async fn list(ask: Ask) -> Result<Response, Error> {
    tokio::task::spawn_blocking(move || page(&ask)).await?
}

/// One page may hold all tenants, since each page costs as much.
fn page(ask: &Ask) -> Result<Response, Error> {
    let (domain, index) = (ask.native_domain()?, ask.index()?);
    let (wanted_tier, search) = (ask.tier()?, ask.search()?);
    let count = ask.any_count().min(index.size() + domain.tenants.len());
    Ok(with_listed(domain, &index, &|name| search.finds(name), |all| {
        let mut total = 0;
        let matching = all
            .filter(|&(_, tier, _)| wanted_tier.is_none() || tier == wanted_tier)
            .inspect(|_| total += 1);
        let wanted = matching.filter(|&(name, ..)| Some(name) > ask.parameters.after.as_deref());
        let mut page = wanted.k_smallest_relaxed(count + 1).collect_vec();
        let has_more = page.len() > count;
        page.truncate(count);
        let next = page.last().filter(|_| has_more).map(|&(name, ..)| name);
        let tenants = page.into_iter().map(|tenant| Row::new(domain, tenant)).collect();
        Json(Page { total, next, tenants }).into_response()
    }))
}
