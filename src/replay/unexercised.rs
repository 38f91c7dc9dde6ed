//! Finds the limits that a log cannot put to the test, or can only in part.

use itertools::Itertools;
use serde::Serialize;

use super::{counts::CallCounts, log::Log, tally::ReplayTally, words::counted};
use crate::{
    limit::Kind,
    policy::{
        Origin, Rule,
        attribute::{API_KEY, ENDPOINT, PATH, TENANT, TIER, needed_for},
    },
};

/// A limit about which the replay says little, and why.
#[derive(PartialEq, Serialize)]
pub struct UnexercisedLimit {
    pub limit: String,
    pub from: String,
    pub reason: String,
}

pub fn find(tally: &ReplayTally<'_>, log: &Log) -> Vec<UnexercisedLimit> {
    // A key's attributes and a path's `{name}` segments come from the policy or the tenants.
    let key_attributes = tally.domain.keys.values().flat_map(|key| &key.attributes);
    let entries = tally.tenants.iter().flat_map(|index| index.entries(|_| true)).collect_vec();
    let of_tenants = entries.iter().flat_map(|entry| &entry.record.key_attributes);
    let of_tenants = of_tenants.flat_map(|key| key.attributes.keys().cloned());
    let key_attributes = key_attributes.map(|(name, _)| name.to_lowercase());
    let key_attributes = key_attributes.chain(of_tenants).unique().collect_vec();
    let has_attribute = |name: &str| {
        [TENANT, TIER, ENDPOINT].contains(&name)
            || log.has(name)
            || log.has(API_KEY) && key_attributes.iter().any(|other| other == name)
            || log.has(PATH) && tally.domain.endpoints.captures(name)
    };
    let has_meter = |name: &str| {
        let priced = tally.domain.meters.iter().filter(|meter| *meter.name == *name);
        let mut inputs = priced.flat_map(|meter| &meter.inputs);
        log.has_meter(name) || inputs.any(|input| log.has_meter(&input.name))
    };
    let limits = tally.limits.iter().filter_map(|limit| {
        let (origin, rule) = limit.rule?;
        let reason = reason(origin, rule, limit.counts, log, &has_attribute, &has_meter)?;
        Some(UnexercisedLimit { limit: limit.name.to_owned(), from: origin.to_string(), reason })
    });
    // The sizes under one `where` mostly have the same reason as their limit.
    limits.dedup().collect()
}

/// Returns why the log cannot test the rule, or `None` if it can.
fn reason(
    origin: Origin<'_>,
    Rule { limit, options, selector, .. }: &Rule,
    counts: CallCounts,
    log: &Log,
    has_attribute: &impl Fn(&str) -> bool,
    has_meter: &impl Fn(&str) -> bool,
) -> Option<String> {
    if limit.kind == Kind::Concurrent {
        return Some("a log does not say when leases were taken and released".to_owned());
    }
    if limit.is_balance() && counts.requests > 0 {
        let calls = counted(counts.requests, "call");
        return Some(format!("{calls} had no credits; give `opening_balances` with --tenants"));
    }
    if let Some(meter) = options.meter.as_ref().filter(|meter| !has_meter(meter)) {
        return Some(format!("the log has no amount of {meter}; give --meter {meter}=FIELD"));
    }
    if options.statuses.is_some() && log.calls_without_status() > 0 {
        let calls = counted(log.calls_without_status(), "call");
        return Some(format!(
            "the log has no status for {calls}, which counted; see --status-field"
        ));
    }
    let per = options.per.iter().map(|name| (needed_for(name), ", so it was counted by client"));
    let conditions = options.matches.iter().chain(&*options.excepts).map(|it| (&*it.attribute, ""));
    if let Some((name, effect)) = per.chain(conditions).find(|(name, _)| !has_attribute(name)) {
        return Some(format!("the log has no {name}{effect}; give --field {name}=FIELD"));
    }
    // The calls of tenants with credits are listed apart.
    if limit.is_balance() {
        return None;
    }
    if counts.requests == 0 {
        let values = selector.as_ref().map(|it| format!(" where {it}")).unwrap_or_default();
        return Some(match origin {
            _ if !options.endpoints.is_empty() && !log.has(PATH) && !log.has(ENDPOINT) => {
                "the log has no paths".to_owned()
            }
            Origin::Tier(_) | Origin::Tenant(_) => format!("no call of {origin} met it{values}"),
            _ => format!("no call met it{values}"),
        });
    }
    // Nine tenths of the period will do, since a log of one day falls a little short of a day.
    let period = limit.rate.period;
    (counts.refusals() == 0 && log.last - log.first < period.length() / 10 * 9)
        .then(|| format!("the log is shorter than its period of {}", period.with_count()))
}
