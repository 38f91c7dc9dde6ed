//! `ShouldRateLimit` for a domain in envoyproxy/ratelimit's format, answered as that service does.

use std::{collections::hash_map, time::Duration};

use itertools::Itertools;
use pbjson_types::{Struct, Value, value::Kind};

use crate::{
    decision::descriptors::{BACKEND_KEYS, Counted, Descriptor, Status, Statuses},
    policy::{FormatSettings, Policy, Window},
    proto::envoy::{
        Entry, HeaderValue, RateLimitDescriptor, RateLimitRequest, RateLimitResponse,
        rate_limit_response::{Code, DescriptorStatus, RateLimit},
    },
};

pub fn read(request: &RateLimitRequest) -> Vec<Descriptor<'_>> {
    let descriptors = request.descriptors.iter().map(|descriptor| Descriptor {
        entries: descriptor.entries.iter().map(Entry::texts).collect(),
        hits: descriptor.hits_addend.map_or(request.hits_addend.max(1).into(), |hits| hits.value),
        refunds: descriptor.is_negative_hits,
        limit: descriptor.limit.map(|limit| Window {
            count: limit.requests_per_unit,
            unit: limit.unit.try_into().unwrap_or_default(),
            multiplier: limit.unit_multiplier.map(|multiplier| multiplier.value),
        }),
    });
    descriptors.collect()
}

pub fn answer(
    request: &RateLimitRequest,
    statuses: &Statuses<'_>,
    settings: &FormatSettings,
) -> RateLimitResponse {
    let headers = settings.limit_headers.iter().zip(statuses.tightest()).flat_map(|(names, it)| {
        let values = [it.window.count.into(), it.remaining().into(), it.resets_in.div_ceil(1000)];
        let headers = names.iter().zip(values);
        headers.map(|(name, value)| HeaderValue { key: name.clone(), value: value.to_string() })
    });
    RateLimitResponse {
        overall_code: code(statuses.refused),
        statuses: statuses.each.iter().map(to_status).collect(),
        response_headers_to_add: headers.collect(),
        raw_body: Vec::new(),
        dynamic_metadata: super::rls::with_degraded(
            settings.dynamic_metadata.then(|| metadata(request, statuses)),
            statuses.degraded,
        ),
    }
}

fn code(over: bool) -> i32 {
    if over { Code::OverLimit } else { Code::Ok }.into()
}

fn to_status(status: &Status<'_>) -> DescriptorStatus {
    let ok = DescriptorStatus { code: code(false), ..DescriptorStatus::default() };
    match status {
        Status::Free => ok,
        Status::Unlimited => DescriptorStatus { limit_remaining: u32::MAX, ..ok },
        Status::Counted(it @ Counted { window, found, .. }) => DescriptorStatus {
            code: code(it.is_over()),
            current_limit: Some(RateLimit {
                requests_per_unit: window.count,
                unit: window.unit.into(),
                name: found.as_ref().map(|found| found.rule.name.to_string()).unwrap_or_default(),
                unit_multiplier: window.multiplier.map(Into::into),
            }),
            limit_remaining: it.remaining(),
            duration_until_reset: Some(Duration::from_secs(it.resets_in.div_ceil(1000)).into()),
        },
    }
}

/// The call, the `metadata` of the rules that it passed, and the backends that have quota left.
fn metadata(request: &RateLimitRequest, statuses: &Statuses<'_>) -> Struct {
    let mut passed = Struct::default();
    for place in statuses.passed() {
        if let Status::Counted(Counted { found: Some(found), .. }) = &statuses.each[place]
            && let Some(more) = &found.rule.metadata
        {
            merge(&mut passed, more);
        }
    }
    let backends = if statuses.has_quotas() { passed_backends(request, statuses) } else { vec![] };
    object([
        ("domain", Some(request.domain.clone().into())),
        ("descriptors", Some(request.descriptors.iter().map(describe).collect_vec().into())),
        ("hitsAddend", (request.hits_addend > 0).then(|| f64::from(request.hits_addend).into())),
        ("metadata", (!passed.fields.is_empty()).then(|| passed.into())),
        ("passedBackends", (!backends.is_empty()).then(|| backends.into())),
    ])
}

fn passed_backends(request: &RateLimitRequest, statuses: &Statuses<'_>) -> Vec<Value> {
    let descriptors = read(request);
    let backends = statuses.passed().filter_map(|place| descriptors[place].backend()).unique();
    let describe = |backend: [&str; 2]| {
        let fields = BACKEND_KEYS.iter().zip(backend);
        fields
            .map(|(&key, value)| (key.to_owned(), Value::from(value.to_owned())))
            .collect::<Struct>()
            .into()
    };
    backends.map(describe).collect()
}

fn describe(descriptor: &RateLimitDescriptor) -> Value {
    let entries = descriptor.entries.iter().map(Entry::texts);
    let entries = entries.map(|(key, value)| Value::from(format!("{key}={value}")));
    let limit = descriptor.limit.map(|limit| {
        format!("requests_per_unit:{} unit:{}", limit.requests_per_unit, limit.unit().as_str_name())
    });
    let fields = [
        ("entries", Some(entries.collect_vec().into())),
        ("limit", limit.map(Into::into)),
        ("hitsAddend", descriptor.hits_addend.map(|hits| (hits.value as f64).into())),
    ];
    object(fields).into()
}

fn object<const N: usize>(fields: [(&str, Option<Value>); N]) -> Struct {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Where both have a value, the first stays.
fn merge(into: &mut Struct, more: &Struct) {
    for (name, value) in &more.fields {
        match into.fields.entry(name.clone()) {
            hash_map::Entry::Vacant(place) => drop(place.insert(value.clone())),
            hash_map::Entry::Occupied(mut place) => {
                if let (Some(Kind::StructValue(into)), Some(Kind::StructValue(more))) =
                    (&mut place.get_mut().kind, &value.kind)
                {
                    merge(into, more);
                }
            }
        }
    }
}

/// The page at /rlconfig: a line for each rule.
pub fn list_rules(policy: &Policy) -> String {
    let trees = policy.domains().iter().filter_map(|it| Some((&it.name, it.descriptors.as_ref()?)));
    let rules = trees.flat_map(|(domain, tree)| tree.rules.iter().map(move |rule| (domain, rule)));
    let lines = rules.map(|(domain, it)| {
        let Window { count, unit, multiplier } = it.window;
        let times = multiplier.map(|times| format!(" unit_multiplier={times}")).unwrap_or_default();
        format!(
            "{domain}.{}: unit={}{times} requests_per_unit={count}, shadow_mode: {}, quota_mode: {}\n",
            it.rule.name.replace(char::is_control, " "),
            unit.as_str_name(),
            it.rule.options.shadow.on.is_some(),
            it.quota_mode,
        )
    });
    lines.collect()
}
