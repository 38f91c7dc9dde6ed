//! Lists overrides and blocks, each with whose it is and whether it has an effect.

use axum::Json;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::request::{AdminRequest, ApiError};
use crate::{
    directory::{Baseline, Block, Client, DirectoryRecord, IdleException, Override},
    policy::Domain,
};

/// Describes the override at this position in a record whose ended exceptions have been left out.
pub fn of_override(
    domain: &Domain,
    subject: &str,
    record: &DirectoryRecord,
    position: usize,
) -> Value {
    let Override { limit, value, until, reason, .. } = &record.overrides[position];
    let applied = Baseline::of(domain, Client::tenant_named(subject), record)
        .apply_in_order(&record.overrides);
    let no_effect = applied[position].as_ref().err().map(|why| why.cause());
    let is_covered = record.overrides[position + 1..].iter().any(|it| it.is_of(domain, limit));
    json!({
        "subject": subject, "limit": limit, "value": value, "until": until, "reason": reason,
        "is_covered": is_covered, "no_effect": no_effect,
    })
}

pub fn of_block(domain: &Domain, subject: &str, block: &Block) -> Value {
    let Block { endpoint, until, reason } = block;
    let no_effect = IdleException::of_block(domain, subject, block).map(|idle| idle.cause());
    json!({
        "subject": subject, "endpoint": endpoint, "until": until, "reason": reason,
        "no_effect": no_effect,
    })
}

/// One exception: when it ends, whose it is, and its position in that subject's record.
struct ExceptionRef<'a> {
    until: Option<Timestamp>,
    subject: &'a str,
    record: &'a DirectoryRecord,
    position: usize,
}

/// Counts the exceptions, and describes the page that is asked for. Those that end soonest come
/// first.
fn page<'a>(
    found: impl Iterator<Item = ExceptionRef<'a>>,
    request: &AdminRequest,
    describe: impl Fn(ExceptionRef<'a>) -> Value,
) -> (usize, Vec<Value>) {
    let skip = request.parameters.skip as usize;
    let found = found.collect_vec();
    let total = found.len();
    let soonest = found.into_iter().k_smallest_by_key(total.min(skip + request.count()), |it| {
        (it.until.is_none(), it.until, it.subject, it.position)
    });
    (total, soonest.skip(skip).map(describe).collect())
}

pub async fn list(request: AdminRequest) -> Result<Json<Value>, ApiError> {
    let index = request.index()?;
    let search = request.search()?;
    let listing = tokio::task::spawn_blocking(move || {
        let domain = request.native_domain()?;
        let now = Timestamp::now();
        let entries = index.exceptions_and_removals();
        let records = entries.iter().map(|it| (&*it.subject, it.record.as_of(now))).collect_vec();
        let is_sought = |texts: [&str; 3]| search.is_empty() || search.finds(&texts.join(" "));

        let overrides = records.iter().flat_map(|(subject, record)| {
            let all = record.overrides.iter().enumerate();
            let sought = all.filter(|(_, it)| is_sought([subject, &it.limit, &it.reason]));
            sought.map(|(position, it)| ExceptionRef { until: it.until, subject, record, position })
        });
        let (total_overrides, overrides) =
            page(overrides, &request, |it| of_override(domain, it.subject, it.record, it.position));
        let blocks = records.iter().flat_map(|(subject, record)| {
            let sought = record.blocks.iter().enumerate().filter(|(_, it)| {
                is_sought([subject, it.endpoint.as_deref().unwrap_or_default(), &it.reason])
            });
            sought.map(|(position, it)| ExceptionRef { until: it.until, subject, record, position })
        });
        let (total_blocks, blocks) = page(blocks, &request, |it| {
            of_block(domain, it.subject, &it.record.blocks[it.position])
        });
        Ok(Json(json!({
            "overrides": overrides, "blocks": blocks,
            "total_overrides": total_overrides, "total_blocks": total_blocks,
        })))
    });
    listing.await?
}
