//! Words the response to `ShouldRateLimit` as envoyproxy/ratelimit does.

use std::{collections::hash_map, time::Duration};

use itertools::Itertools;
use pbjson_types::{Struct, Value, value::Kind};

use super::{
    descriptor::{BACKEND_KEYS, Descriptor},
    status::{Counted, Status, Statuses},
};
use crate::{
    compat::FormatSettings,
    proto::envoy::{
        Entry, HeaderValue, RateLimitDescriptor, RateLimitRequest, RateLimitResponse,
        rate_limit_response::{Code, DescriptorStatus, RateLimit},
    },
};

/// Answers a call that no rule applies to, as that of an unknown domain.
pub fn answer_unlimited(
    request: &RateLimitRequest,
    settings: &FormatSettings,
) -> RateLimitResponse {
    let descriptors = Descriptor::all_of(request);
    let each = descriptors.iter().map(|_| Status::Free).collect();
    answer(request, &descriptors, &Statuses::new(settings, &descriptors, each), settings)
}

pub fn answer(
    request: &RateLimitRequest,
    descriptors: &[Descriptor<'_>],
    statuses: &Statuses<'_>,
    settings: &FormatSettings,
) -> RateLimitResponse {
    let headers =
        settings.limit_headers.iter().zip(statuses.tightest()).flat_map(|(names, counted)| {
            let values = [
                counted.window.count.into(),
                counted.remaining().into(),
                counted.resets_in.div_ceil(1000),
            ];
            let headers = names.iter().zip(values);
            headers.map(|(name, value)| HeaderValue { key: name.clone(), value: value.to_string() })
        });
    RateLimitResponse {
        overall_code: code(statuses.refused),
        statuses: statuses.each.iter().map(to_status).collect(),
        response_headers_to_add: headers.collect(),
        raw_body: Vec::new(),
        dynamic_metadata: settings
            .dynamic_metadata
            .then(|| metadata(request, descriptors, statuses)),
    }
    .with_degraded(statuses.degraded)
}

fn code(over: bool) -> i32 {
    if over { Code::OverLimit } else { Code::Ok }.into()
}

fn to_status(status: &Status<'_>) -> DescriptorStatus {
    let ok = DescriptorStatus { code: code(false), ..DescriptorStatus::default() };
    match status {
        Status::Free => ok,
        Status::Unlimited => DescriptorStatus { limit_remaining: u32::MAX, ..ok },
        Status::Counted(counted @ Counted { window, found, .. }) => DescriptorStatus {
            code: code(counted.is_over()),
            current_limit: Some(RateLimit {
                requests_per_unit: window.count,
                unit: window.unit.into(),
                name: found.as_ref().map(|found| found.rule.name.to_string()).unwrap_or_default(),
                unit_multiplier: window.multiplier.map(Into::into),
            }),
            limit_remaining: counted.remaining(),
            duration_until_reset: Some(
                Duration::from_secs(counted.resets_in.div_ceil(1000)).into(),
            ),
        },
    }
}

/// Describes the call, the `metadata` of the rules that it passed, and the backends that have quota
/// left.
fn metadata(
    request: &RateLimitRequest,
    descriptors: &[Descriptor<'_>],
    statuses: &Statuses<'_>,
) -> Struct {
    let mut passed = Struct::default();
    for index in statuses.passed() {
        if let Status::Counted(Counted { found: Some(found), .. }) = &statuses.each[index]
            && let Some(more) = &found.rule.metadata
        {
            merge(&mut passed, more);
        }
    }
    let backends =
        if statuses.has_quotas() { passed_backends(descriptors, statuses) } else { vec![] };
    object([
        ("domain", Some(request.domain.clone().into())),
        ("descriptors", Some(request.descriptors.iter().map(describe).collect_vec().into())),
        ("hitsAddend", (request.hits_addend > 0).then(|| f64::from(request.hits_addend).into())),
        ("metadata", (!passed.fields.is_empty()).then(|| passed.into())),
        ("passedBackends", (!backends.is_empty()).then(|| backends.into())),
    ])
}

fn passed_backends(descriptors: &[Descriptor<'_>], statuses: &Statuses<'_>) -> Vec<Value> {
    let backends = statuses.passed().filter_map(|index| descriptors[index].backend()).unique();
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

/// Makes an object of the fields that have a value.
fn object<const N: usize>(fields: [(&str, Option<Value>); N]) -> Struct {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Merges two objects at every depth. Where both have a value, that of `into` stays.
fn merge(into: &mut Struct, more: &Struct) {
    for (name, value) in &more.fields {
        match into.fields.entry(name.clone()) {
            hash_map::Entry::Vacant(slot) => drop(slot.insert(value.clone())),
            hash_map::Entry::Occupied(mut slot) => {
                if let (Some(Kind::StructValue(into)), Some(Kind::StructValue(more))) =
                    (&mut slot.get_mut().kind, &value.kind)
                {
                    merge(into, more);
                }
            }
        }
    }
}
