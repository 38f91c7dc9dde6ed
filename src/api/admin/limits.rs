//! Describes one of a client's limits: its size, where that is from, and what is used of it.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    counters::{Cause, Fit},
    decision::{Account, AccountLimit, LimitState, ValueUsage},
    directory::Baseline,
    policy::{Origin, Rule, SizeSource},
};

/// Describes a limit, with the `count` fullest of its values if it has `per`.
pub fn describe_limit(
    account: &Account<'_>,
    limit: &AccountLimit<'_>,
    baseline: Baseline<'_>,
    count: usize,
) -> Value {
    let origin = origin_in_policy(account, limit, baseline);
    let values = limit.by_value.iter().take(count).map(|ValueUsage { values, rule, state }| {
        let selector = (!values.is_empty()).then(|| values.to_string());
        joined(
            json!({ "where": selector, "attributes": values }),
            describe_size(rule, *state, origin),
        )
    });
    let rule = limit.state.map_or(limit.rule, |state| state.rule);
    let whole = json!({
        "name": &*rule.name,
        "shared": rule.shared,
        "can_reset": account.can_reset(rule),
        "shadow": limit.shadow,
        "soft": rule.options.soft,
        "is_balance": rule.limit.is_balance(),
        "per": &*rule.options.per,
        "values": values.collect_vec(),
        "total_values": limit.by_value.len(),
    });
    joined(whole, describe_size(rule, limit.state, origin))
}

/// Gives the fields of both objects.
fn joined(one: Value, other: Value) -> Value {
    let fields = [one, other].into_iter().filter_map(|object| match object {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    fields.flatten().collect()
}

/// Describes the size and the usage of one counter.
fn describe_size(rule: &Rule, state: Option<LimitState<'_>>, origin: Origin<'_>) -> Value {
    let usage = state.map(|state| {
        json!({
            "used": state.reading.used,
            "overage": state.overage(),
            "reset_after_ms": state.reading.full_in,
            "exceeded": state.reading.fit != Fit::Now,
            "shrunk_to": (state.reading.shrunk_by > 0).then(|| rule.short_form_of(state.present_count())),
            "in_cooldown": state.reading.fit != Fit::Now && state.reading.cause == Cause::Cooldown,
            "retry_after_ms": state.wait(),
        })
    });
    let written = (!rule.options.notation.is_plain()).then(|| {
        json!({
            "symbol": rule.options.notation.symbol,
            "decimals": rule.options.notation.decimals,
            "size": rule.show(rule.limit.size()),
            "used": state.map(|state| rule.show(state.reading.used)),
            "remaining": state.map(|state| rule.show(state.remaining())),
            "overage": state.map(|state| rule.show(state.overage())),
        })
    });
    json!({
        "sentence": rule.to_string(),
        "from": match rule.source {
            SizeSource::Policy => origin.to_string(),
            SizeSource::Override => "override".to_owned(),
            SizeSource::Credits => "credits".to_owned(),
            SizeSource::SelfService => "self-service".to_owned(),
        },
        "size": (!rule.unlimited).then(|| rule.limit.size()),
        "written": written,
        "usage": usage,
    })
}

/// Says where the policy has the limit. An override of any of its values makes it the tenant's own.
fn origin_in_policy<'a>(
    account: &Account<'a>,
    limit: &AccountLimit<'a>,
    Baseline { domain, policy_entry, .. }: Baseline<'_>,
) -> Origin<'a> {
    let number = limit.rule.number;
    let is_written = policy_entry.is_some_and(|tenant| tenant.limits.get(number).is_some());
    let has_it = |tier: &&str| {
        domain.tier_names.find(tier).is_some_and(|tier| domain.tiers[tier].get(number).is_some())
    };
    match limit.origin {
        Origin::Tenant(_) if !is_written => {
            account.tier().filter(has_it).map_or(Origin::Limits, Origin::Tier)
        }
        origin => origin,
    }
}
