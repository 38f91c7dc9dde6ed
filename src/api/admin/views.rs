//! The calls that read the service's status, its activity and its audit log.

use std::{cmp::max_by_key, sync::Arc};

use axum::{Extension, Json, extract::State, http::header, response::IntoResponse};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Admin,
    doctor::Doctor,
    names::Purpose,
    request::{Ask, Error},
    tokens::Caller,
    words::Search,
};
use crate::{
    activity::history::{TopRow, Traffic},
    compat::AnyDomain,
    directory::{TIER_PREFIX, store::DirectoryStore},
    policy::lowercase,
};

/// A search reads the audit log in pages of this size, so that changes can be made in between.
const ENTRIES_PER_READ: u32 = 2_000;

pub async fn status(
    State(admin): State<Arc<Admin>>,
    Extension(doctor): Extension<Arc<Doctor>>,
    Extension(caller): Extension<Caller>,
) -> Json<Value> {
    let warnings = doctor.directory_findings().await;
    let describe = |domain: &AnyDomain| {
        let warnings = warnings.iter().filter(|it| it.domain.as_deref() == Some(domain.name()));
        let native = domain.as_native();
        json!({
            "name": domain.name(),
            "has_descriptors": native.is_none(),
            "tiers": native.iter().flat_map(|it| it.tier_names.iter()).collect_vec(),
            "endpoints": native.iter().flat_map(|it| it.endpoints.names.iter()).collect_vec(),
            "warnings": warnings.map(|it| &it.summary).collect_vec(),
        })
    };
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": Timestamp::now(),
        "who": &*caller.name,
        "can_change": caller.can_change,
        "store": admin.backend.name(),
        "store_up": admin.backend.is_reachable(),
        "policy_problems": *admin.limiter.metrics.policy_problems.lock(),
        "domains": admin.active.load().policy.domains().iter().map(describe).collect_vec(),
    }))
}

pub async fn traffic(ask: Ask) -> Result<Json<Traffic>, Error> {
    ask.admin.check_store()?;
    Ok(Json(ask.admin.history.traffic(ask.domain().name(), ask.parameters.window).await?))
}

pub async fn top(ask: Ask) -> Result<Json<Vec<TopRow>>, Error> {
    ask.admin.check_store()?;
    let list = (ask.parameters.list, ask.parameters.window);
    Ok(Json(ask.admin.history.top(ask.domain().name(), list, None, ask.count()).await?))
}

pub async fn audit(ask: Ask) -> Result<impl IntoResponse, Error> {
    ask.admin.check_store()?;
    let subject = match ask.parameters.subject.as_deref() {
        Some(typed) if typed.is_empty() || lowercase(typed).starts_with(TIER_PREFIX) => {
            Some(lowercase(typed).into_owned())
        }
        Some(typed) => Some(ask.client_named(typed, Purpose::Look).await?),
        None => None,
    };
    let (subject, skip, count) = (subject.as_deref(), ask.parameters.skip, ask.count());
    let entries = if ask.parameters.search.trim().is_empty() {
        let indexed =
            ask.admin.directory.audit(ask.domain().name(), subject, (skip, count as u32)).await?;
        // Redis keeps only a subject's latest entries apart, and the older ones among all others.
        let may_have_more =
            indexed.len() < count && skip as usize + indexed.len() >= DirectoryStore::INDEXED_NOTES;
        match subject.is_some() && may_have_more {
            true => {
                max_by_key(indexed, scan_audit(&ask, subject, &Search::new("")).await?, Vec::len)
            }
            false => indexed,
        }
    } else {
        scan_audit(&ask, subject, &ask.search()?).await?
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], format!("[{}]", entries.join(","))))
}

/// Reads the log from its newest entry on, until it has the page that is asked for.
async fn scan_audit(
    ask: &Ask,
    subject: Option<&str>,
    search: &Search,
) -> Result<Vec<String>, Error> {
    let (skip, count, mut found) = (ask.parameters.skip as usize, ask.count(), Vec::new());
    for first in (0..).step_by(ENTRIES_PER_READ as usize) {
        let page =
            ask.admin.directory.audit(ask.domain().name(), None, (first, ENTRIES_PER_READ)).await?;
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

/// The author, action, subject, reason and facts of an entry of the audit log.
fn words_of(entry: &Value) -> String {
    let fields = ["who", "action", "subject", "reason"].map(|name| entry[name].as_str());
    let facts =
        ["before", "after"].into_iter().filter_map(|name| entry[name].as_object()).flatten();
    let facts = facts.flat_map(|(name, value)| [Some(&**name), value.as_str()]);
    fields.into_iter().chain(facts).flatten().join(" ")
}
