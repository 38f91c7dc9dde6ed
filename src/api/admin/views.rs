//! Handles the requests that read the service's status, its activity and its audit log.

use std::{cmp::max_by_key, sync::Arc};

use axum::{Extension, Json, extract::State, http::header, response::IntoResponse};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Admin,
    doctor::Doctor,
    names::Purpose,
    request::{AdminRequest, ApiError, QueryParameters},
    tokens::{AdminUser, Role},
    words::Search,
};
use crate::{
    activity::history::{TopRow, Traffic},
    compat::AnyDomain,
    directory::{AuditEntry, TIER_PREFIX, store::INDEXED_AUDIT_ENTRIES},
    policy::lowercase,
    storage::Redis,
};

/// A search reads the audit log in pages of this size, so that changes can be made in between.
const ENTRIES_PER_READ: u32 = 2_000;

pub async fn status(
    State(admin): State<Arc<Admin>>,
    Extension(doctor): Extension<Arc<Doctor>>,
    Extension(user): Extension<AdminUser>,
) -> Json<Value> {
    // Warnings name tenants, and the policy's problems may quote any domain.
    let is_operator = user.role != Role::SelfService;
    let warnings = if is_operator { doctor.directory_findings().await } else { Vec::new() };
    let problems = admin.limiter.metrics.policy_problems.lock().clone();
    let problems = Some(problems).filter(|_| is_operator && user.domain.is_none());
    let active = admin.active.load();
    let domains = active.policy.domains().iter().filter(|domain| user.sees(domain.name()));
    let describe = |domain: &AnyDomain| {
        let warnings = warnings.iter().filter(|it| it.domain.as_deref() == Some(domain.name()));
        let native = domain.as_native();
        json!({
            "name": domain.name(),
            "has_descriptors": native.is_none(),
            "keeps_history": native.is_some_and(|it| it.history.is_some()),
            "tiers": native.iter().flat_map(|it| it.tier_names.iter()).collect_vec(),
            "endpoints": native.iter().flat_map(|it| it.endpoints.names.iter()).collect_vec(),
            "warnings": warnings.map(|it| &it.summary).collect_vec(),
        })
    };
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": Timestamp::now(),
        "who": &*user.name,
        "role": user.role.name(),
        "can_change": user.role == Role::Full,
        "store": admin.backend.name(),
        "store_up": admin.backend.is_reachable(),
        "region": admin.backend.redis().and_then(Redis::region),
        "missing_regions": admin.missing_regions(),
        "policy_problems": problems.unwrap_or_default(),
        "domains": domains.map(describe).collect_vec(),
    }))
}

pub async fn traffic(request: AdminRequest) -> Result<Json<Traffic>, ApiError> {
    request.admin.check_store()?;
    Ok(Json(
        request.admin.history.traffic(request.domain().name(), request.parameters.window).await?,
    ))
}

pub async fn top(request: AdminRequest) -> Result<Json<Vec<TopRow>>, ApiError> {
    request.admin.check_store()?;
    let QueryParameters { list, window, .. } = request.parameters;
    Ok(Json(
        request
            .admin
            .history
            .top(request.domain().name(), list, window, None, request.count())
            .await?,
    ))
}

pub async fn audit(request: AdminRequest) -> Result<impl IntoResponse, ApiError> {
    request.admin.check_store()?;
    let subject = match request.parameters.subject.as_deref() {
        Some(typed) if typed.is_empty() || lowercase(typed).starts_with(TIER_PREFIX) => {
            Some(lowercase(typed).into_owned())
        }
        Some(typed) => Some(request.client_named(typed, Purpose::Look).await?),
        None => None,
    };
    let subject = subject.as_deref();
    let (skip, count) = (request.parameters.skip, request.count());
    let entries = if request.parameters.search.trim().is_empty() {
        let indexed = read_audit(&request, subject, skip, count as u32).await?;
        // Redis keeps only a subject's latest entries apart, and the older ones among all others.
        let may_have_more =
            indexed.len() < count && skip as usize + indexed.len() >= INDEXED_AUDIT_ENTRIES;
        if subject.is_some() && may_have_more {
            max_by_key(indexed, scan_audit(&request, subject, &Search::new("")).await?, Vec::len)
        } else {
            indexed
        }
    } else {
        scan_audit(&request, subject, &request.search()?).await?
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], format!("[{}]", entries.join(","))))
}

/// Reads entries as JSON. A token that is narrowed to one domain is not told why a reload failed.
async fn read_audit(
    request: &AdminRequest,
    subject: Option<&str>,
    skip: u32,
    count: u32,
) -> Result<Vec<String>, ApiError> {
    let directory = &request.admin.directory;
    let mut entries =
        directory.audit_of_all_regions(request.domain().name(), subject, skip, count).await?;
    for text in entries.iter_mut().filter(|_| request.user.domain.is_some()) {
        let mut entry: Value = serde_json::from_str(text).unwrap_or_default();
        if entry["action"] == AuditEntry::RELOAD_FAILED {
            entry["after"] = json!({ "cause": "only a token for all domains shows it" });
            *text = entry.to_string();
        }
    }
    Ok(entries)
}

/// Reads the log from its newest entry on, until it has the page that is asked for.
async fn scan_audit(
    request: &AdminRequest,
    subject: Option<&str>,
    search: &Search,
) -> Result<Vec<String>, ApiError> {
    let (skip, count) = (request.parameters.skip as usize, request.count());
    let mut found = Vec::new();
    for first in (0..).step_by(ENTRIES_PER_READ as usize) {
        let page = read_audit(request, None, first, ENTRIES_PER_READ).await?;
        let is_last = page.len() < ENTRIES_PER_READ as usize;
        found.extend(page.into_iter().filter(|text| {
            let entry: Value = serde_json::from_str(text).unwrap_or_default();
            subject.is_none_or(|subject| entry["subject"] == subject)
                && search.finds(&words_of(&entry))
        }));
        if is_last || found.len() >= skip + count {
            break;
        }
    }
    Ok(found.into_iter().skip(skip).take(count).collect())
}

/// Joins the author, action, subject, reason and facts of an audit entry, for a search.
fn words_of(entry: &Value) -> String {
    let fields = ["who", "action", "subject", "reason"].map(|name| entry[name].as_str());
    let facts =
        ["before", "after"].into_iter().filter_map(|name| entry[name].as_object()).flatten();
    let facts = facts.flat_map(|(name, value)| [Some(&**name), value.as_str()]);
    fields.into_iter().chain(facts).flatten().join(" ")
}
