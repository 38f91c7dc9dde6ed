//! Handles the request that forgets what a client has used.

use axum::{Json, http::StatusCode};
use serde::Deserialize;

use super::{
    changes::ChangeResponse,
    names::Purpose,
    outcome::{ChangeResult, Topic},
    request::{AdminRequest, ApiError, JsonBody, Path},
};
use crate::{
    decision::{Account, Attributes},
    directory::{AuditEntry, Client, DirectoryRecord, PinnedTenant},
    policy::{Mistake, Rule},
};

/// The limit to reset. With none, all of the client's own limits are reset.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResetBody {
    limit: Option<String>,
    reason: Option<String>,
}

pub async fn reset(
    request: AdminRequest,
    Path(typed): Path<String>,
    JsonBody(body): JsonBody<ResetBody>,
) -> ChangeResponse {
    let shown = request.client_named(&typed, Purpose::Change).await?;
    let domain = request.native_domain()?;
    let client = Client::parse(&shown)?;
    let limiter = &request.admin.limiter;
    let author = request.author("reset", body.reason.as_deref())?;
    let (attributes, pinned) = (Attributes::default(), PinnedTenant::default());
    let account = Account::new(limiter, domain, client, (&attributes, &pinned));
    let rules = account.resettable(body.limit.as_deref());
    if rules.is_empty()
        && let Some(name) = &body.limit
    {
        if domain.limit_names.find(name).is_some_and(|number| domain.shared.get(number).is_some()) {
            let cause = format!("`{name}` is shared by all clients, so it is not one's to reset");
            return Err(ApiError::invalid(cause));
        }
        if domain.balances.iter().any(|rule| Some(rule.number) == domain.limit_names.find(name)) {
            let cause = format!("`{name}` is a balance, which only `weir credit` changes");
            return Err(ApiError::invalid(cause));
        }
        let known = account.resettable(None);
        return Err(Mistake::unknown("limit", name, known.iter().map(|rule| &*rule.name)).into());
    }

    if rules.is_empty() && matches!(client, Client::Network(_)) {
        let cause = format!("no limit has one counter for all of `{client}`; see `weir top`");
        return Err(ApiError::invalid(cause));
    }

    let (limits, _) = account.limits(limiter).await;
    account.reset(limiter, &rules).await?;
    let mut change = AuditEntry::new(&author, &client.to_string());
    for limit in &limits {
        let is_cleared = |rule: &&Rule| rule.number == limit.rule.number;
        if account.can_reset(limit.rule) && rules.iter().any(is_cleared) {
            let used =
                limit.state.map(|state| format!("{} used", limit.rule.show(state.reading.used)));
            change.before.insert(limit.rule.name.to_string(), used.unwrap_or("any use".into()));
            change.after.insert(limit.rule.name.to_string(), "0 used".into());
        }
    }
    request.admin.directory.log(domain, &change).await.map_err(|error| {
        let cause = format!("the usage is reset, but the audit log does not say so: {error}");
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    })?;
    let index = request.index()?;
    Ok(Json(vec![ChangeResult::new(
        change,
        Topic::Reset,
        domain,
        &index,
        &DirectoryRecord::default(),
        None,
    )]))
}
