//! Overrides and blocks, each with whose it is and whether it has an effect.

use axum::Json;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::request::{Ask, Error};
use crate::{
    directory::{Baseline, Block, Client, Idle, Override, Record},
    policy::Domain,
};

/// The override at this place in a record that holds only exceptions which have not ended.
pub fn of_override(domain: &Domain, subject: &str, record: &Record, place: usize) -> Value {
    let Override { limit, value, until, reason, .. } = &record.overrides[place];
    let laid = Baseline::of(domain, Client::tenant_named(subject), record).lay(&record.overrides);
    let no_effect = laid[place].as_ref().err().map(|why| why.cause());
    let is_covered = record.overrides[place + 1..].iter().any(|it| it.is_of(domain, limit));
    json!({
        "subject": subject, "limit": limit, "value": value, "until": until, "reason": reason,
        "is_covered": is_covered, "no_effect": no_effect,
    })
}

pub fn of_block(domain: &Domain, subject: &str, block: &Block) -> Value {
    let Block { endpoint, until, reason } = block;
    let no_effect = Idle::of_block(domain, subject, block).map(|idle| idle.cause());
    json!({
        "subject": subject, "endpoint": endpoint, "until": until, "reason": reason,
        "no_effect": no_effect,
    })
}

/// One exception: when it ends, whose it is, and its place in that subject's record.
struct Found<'a> {
    until: Option<Timestamp>,
    subject: &'a str,
    record: &'a Record,
    place: usize,
}

/// How many there are, and a page of them, those that end soonest first.
fn page<'a>(
    found: impl Iterator<Item = Found<'a>>,
    (skip, count): (usize, usize),
    describe: impl Fn(Found<'a>) -> Value,
) -> (usize, Vec<Value>) {
    let found = found.collect_vec();
    let total = found.len();
    let soonest = found.into_iter().k_smallest_by_key(total.min(skip + count), |it| {
        (it.until.is_none(), it.until, it.subject, it.place)
    });
    (total, soonest.skip(skip).map(describe).collect())
}

pub async fn list(ask: Ask) -> Result<Json<Value>, Error> {
    let (index, search) = (ask.index()?, ask.search()?);
    let listing = tokio::task::spawn_blocking(move || {
        let (domain, now) = (ask.native_domain()?, Timestamp::now());
        let range = (ask.parameters.skip as usize, ask.count());
        let entries = index.unusual();
        let records = entries.iter().map(|it| (&*it.subject, it.record.as_of(now))).collect_vec();
        let is_sought = |texts: [&str; 3]| search.is_empty() || search.finds(&texts.join(" "));

        let overrides = records.iter().flat_map(|(subject, record)| {
            let all = record.overrides.iter().enumerate();
            let sought = all.filter(|(_, it)| is_sought([subject, &it.limit, &it.reason]));
            sought.map(|(place, it)| Found { until: it.until, subject, record, place })
        });
        let (total_overrides, overrides) =
            page(overrides, range, |it| of_override(domain, it.subject, it.record, it.place));
        let blocks = records.iter().flat_map(|(subject, record)| {
            let sought = record.blocks.iter().enumerate().filter(|(_, it)| {
                is_sought([subject, it.endpoint.as_deref().unwrap_or_default(), &it.reason])
            });
            sought.map(|(place, it)| Found { until: it.until, subject, record, place })
        });
        let (total_blocks, blocks) =
            page(blocks, range, |it| of_block(domain, it.subject, &it.record.blocks[it.place]));
        Ok(Json(json!({
            "overrides": overrides, "blocks": blocks,
            "total_overrides": total_overrides, "total_blocks": total_blocks,
        })))
    });
    listing.await?
}
