//! Lists overrides and blocks, each with whose it is and whether it has an effect.

use axum::Json;
use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::request::{AdminRequest, ApiError};
use crate::{
    directory::{Baseline, Block, DirectoryRecord, IdleException, NoEffect, Override, POOLS},
    policy::{Domain, Selector},
};

/// Describes each override of a record whose ended exceptions have been left out.
pub fn of_overrides(domain: &Domain, subject: &str, record: &DirectoryRecord) -> Vec<Value> {
    let applied = Baseline::of_subject(domain, subject, record).apply(&record.overrides);
    let overrides = record.overrides.iter().zip(applied.effects).enumerate();
    let described =
        overrides.map(|(position, (Override { target, value, until, reason, .. }, rule))| {
            let later = &record.overrides[position + 1..];
            json!({
                "subject": if subject == POOLS { "" } else { subject },
                "shared": subject == POOLS,
                "limit": target.limit,
                "where": target.selector.as_ref().map(Selector::to_string),
                "self_service": target.is_self_service,
                "value": value,
                "until": until,
                "reason": reason,
                "is_covered": later.iter().any(|it| it.target.is(domain, target)),
                "no_effect": rule.err().map(NoEffect::cause),
            })
        });
    described.collect()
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
    describe: impl FnMut(ExceptionRef<'a>) -> Value,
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
            let sought =
                all.filter(|(_, it)| is_sought([subject, &it.target.to_cell(), &it.reason]));
            sought.map(|(position, it)| ExceptionRef { until: it.until, subject, record, position })
        });
        let mut described = HashMap::default();
        let (total_overrides, overrides) = page(overrides, &request, |it| {
            let of_subject = || of_overrides(domain, it.subject, it.record);
            described.entry(it.subject).or_insert_with(of_subject)[it.position].take()
        });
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
