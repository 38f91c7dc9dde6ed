//! Lists the tenants of the policy and the directory together.

use std::borrow::Cow;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use serde::Serialize;

use super::request::{AdminRequest, ApiError};
use crate::{
    directory::{Client, TenantIndex},
    policy::{Domain, Tenant},
};

/// A tenant that the policy or the directory lists. Such tenants are ordered by name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct TenantListing<'a> {
    pub name: &'a str,
    tier: Option<usize>,
    /// This says where the tier comes from.
    from: &'static str,
}

#[derive(Serialize)]
struct Page<'a> {
    total: usize,
    next: Option<&'a str>,
    tenants: Vec<TenantSummary<'a>>,
}

/// A tenant as lists and suggestions show it.
#[derive(Serialize)]
pub struct TenantSummary<'a> {
    tenant: Cow<'a, str>,
    tier: Option<&'a str>,
    from: &'static str,
}

impl<'a> TenantSummary<'a> {
    pub fn new(domain: &'a Domain, TenantListing { name, tier, from }: TenantListing<'a>) -> Self {
        let tier = tier.map(|tier| &**domain.tier_names.get(tier));
        Self { tenant: Client::Tenant(name).shown(), tier, from }
    }
}

/// Names where a setting comes from.
pub fn source(in_directory: bool, in_policy: bool) -> &'static str {
    if in_directory {
        "directory"
    } else if in_policy {
        "policy"
    } else {
        "default"
    }
}

/// Gives `read` the tenants whose names are sought, in no order. It takes a look at every tenant.
pub fn with_listed<T>(
    domain: &Domain,
    index: &TenantIndex,
    is_sought: &dyn Fn(&str) -> bool,
    read: impl for<'a> FnOnce(&mut dyn Iterator<Item = TenantListing<'a>>) -> T,
) -> T {
    let entries = index.entries(|entry| entry.record.listed && is_sought(entry.tenant_name()));
    let of_directory = entries.iter().map(|entry| {
        let name = entry.tenant_name();
        let policy_entry = domain.tenants.get(name);
        let tier = entry.record.tier_in(domain, policy_entry).or(domain.default_tier);
        let has_tier = entry.record.own_tier(domain).is_some();
        TenantListing { name, tier, from: source(has_tier, policy_entry.is_some()) }
    });
    let is_in_directory = |name: &str| index.of_tenant(name).is_some_and(|it| it.record.listed);
    let only_in_policy =
        domain.tenants.values().filter(|it| is_sought(&it.name) && !is_in_directory(&it.name));
    let only_in_policy = only_in_policy.map(|Tenant { name, tier, .. }| TenantListing {
        name,
        tier: *tier,
        from: source(false, true),
    });
    read(&mut of_directory.chain(only_in_policy))
}

pub async fn list(request: AdminRequest) -> Result<Response, ApiError> {
    tokio::task::spawn_blocking(move || page(&request)).await?
}

/// Gives a page of the tenants. It may hold all of them, since each page costs as much as the whole
/// list.
fn page(request: &AdminRequest) -> Result<Response, ApiError> {
    let domain = request.native_domain()?;
    let index = request.index()?;
    let wanted_tier = request.tier()?;
    let search = request.search()?;
    let count = request.unbounded_count().min(index.size() + domain.tenants.len());
    Ok(with_listed(domain, &index, &|name| search.finds(name), |all| {
        let mut total = 0;
        let matching = all
            .filter(|tenant| wanted_tier.is_none() || tenant.tier == wanted_tier)
            .inspect(|_| total += 1);
        let wanted =
            matching.filter(|tenant| Some(tenant.name) > request.parameters.after.as_deref());
        let mut page = wanted.k_smallest_relaxed(count + 1).collect_vec();
        let has_more = page.len() > count;
        page.truncate(count);
        let next = page.last().filter(|_| has_more).map(|tenant| tenant.name);
        let tenants = page.into_iter().map(|tenant| TenantSummary::new(domain, tenant)).collect();
        Json(Page { total, next, tenants }).into_response()
    }))
}
