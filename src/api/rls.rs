//! `ShouldRateLimit`, whether it comes by gRPC or as JSON.

use std::time::Duration;

use super::proto::{
    Entry, HeaderValue, RateLimitDescriptor, RateLimitRequest, RateLimitResponse,
    rate_limit_response::{Code, DescriptorStatus, RateLimit, rate_limit},
};
use crate::{
    decision::{Ask, Binding, Call, DecideError, Decision, InForce, Limiter, PROBLEM_JSON},
    limit::{Rate, Unit},
    policy::attribute::{METER, RELEASE, SPENT},
};

/// Room for many copies of the 60 KiB of headers that Envoy accepts by default.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_DESCRIPTORS: usize = 256;
const MAX_ENTRIES: usize = 1024;

pub const CONTENT_TYPE: &str = "Content-Type";

#[derive(Debug)]
pub enum CallError {
    Invalid(String),
    Unavailable(String),
}

pub async fn should_rate_limit(
    limiter: &Limiter,
    in_force: &InForce,
    request: &RateLimitRequest,
    patience: Option<Duration>,
) -> Result<RateLimitResponse, CallError> {
    let invalid = |cause: String| {
        limiter.metrics.invalid.increment(1);
        CallError::Invalid(cause)
    };
    let call = to_call(request).map_err(invalid)?;
    match limiter.decide(in_force, &call, patience).await {
        Ok(decision) => Ok(to_response(&decision, request.descriptors.len())),
        Err(DecideError::Store(error)) => Err(CallError::Unavailable(error.to_string())),
        Err(error @ DecideError::TooManyCounters) => Err(invalid(error.to_string())),
    }
}

fn to_call(request: &RateLimitRequest) -> Result<Call<'_>, String> {
    let entries = || request.descriptors.iter().flat_map(|descriptor| &descriptor.entries);
    if request.domain.is_empty() {
        return Err("rate limit domain must not be empty".into());
    }
    if request.descriptors.is_empty() {
        return Err("rate limit descriptor list must not be empty".into());
    }
    if request.descriptors.len() > MAX_DESCRIPTORS || entries().count() > MAX_ENTRIES {
        return Err(format!(
            "a call may have at most {MAX_DESCRIPTORS} descriptors and {MAX_ENTRIES} entries"
        ));
    }
    Ok(Call {
        domain: &request.domain,
        attributes: entries().map(Entry::texts).collect(),
        ask: to_ask(request)?,
    })
}

fn to_ask(request: &RateLimitRequest) -> Result<Ask, String> {
    let has = |descriptor: &RateLimitDescriptor, key: &str| {
        descriptor
            .entries
            .iter()
            .any(|entry| entry.key.eq_ignore_ascii_case(key.as_bytes()) && !entry.value.is_empty())
    };
    let is_report = request
        .descriptors
        .iter()
        .any(|descriptor| has(descriptor, SPENT) || has(descriptor, RELEASE));
    let requests = request.descriptors.iter().filter(|descriptor| !has(descriptor, METER));
    if is_report || requests.clone().next().is_none() {
        return Ok(Ask::Nothing);
    }

    let own_hits = |negative: bool| {
        let same_sign =
            requests.clone().filter(|descriptor| descriptor.is_negative_hits == negative);
        same_sign.filter_map(|descriptor| descriptor.hits_addend).map(|hits| hits.value).max()
    };
    let calls_hits = u64::from(request.hits_addend.max(1));
    match (requests.clone().any(|descriptor| descriptor.is_negative_hits), own_hits(false)) {
        (false, hits) => Ok(Ask::Hits(hits.unwrap_or(calls_hits))),
        (true, None | Some(0)) => Ok(Ask::Refund(own_hits(true).unwrap_or(calls_hits))),
        (true, Some(_)) => {
            Err("one descriptor asks for hits and another gives hits back; make two calls".into())
        }
    }
}

fn to_response(decision: &Decision<'_>, descriptors: usize) -> RateLimitResponse {
    let body = decision.body();
    let code = if body.is_some() { Code::OverLimit } else { Code::Ok }.into();
    let status = DescriptorStatus { code, ..decision.binding().map(to_status).unwrap_or_default() };
    let headers = decision.headers().into_iter().map(|(name, value)| (name, value.to_string()));
    // Only with a body: on an allowed call Envoy would add it to the upstream's own.
    let content_type = body.is_some().then(|| (CONTENT_TYPE, PROBLEM_JSON.to_owned()));
    RateLimitResponse {
        overall_code: code,
        statuses: vec![status; descriptors],
        response_headers_to_add: headers
            .chain(content_type)
            .map(|(name, value)| HeaderValue { key: name.to_owned(), value })
            .collect(),
        raw_body: body.unwrap_or_default(),
    }
}

fn to_status(binding: &Binding<'_>) -> DescriptorStatus {
    let saturate = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
    let Rate { count, period } = binding.rule.limit.rate;
    let unit = match period.in_units() {
        (1, Unit::Second) => rate_limit::Unit::Second,
        (1, Unit::Minute) => rate_limit::Unit::Minute,
        (1, Unit::Hour) => rate_limit::Unit::Hour,
        (1, Unit::Day) => rate_limit::Unit::Day,
        (1, Unit::Week) => rate_limit::Unit::Week,
        (1, Unit::Month) => rate_limit::Unit::Month,
        (1, Unit::Year) => rate_limit::Unit::Year,
        _ => rate_limit::Unit::Unknown,
    };
    let name = binding.rule.name.to_string();
    DescriptorStatus {
        current_limit: Some(RateLimit {
            requests_per_unit: saturate(count),
            unit: unit.into(),
            name,
        }),
        limit_remaining: saturate(binding.remaining()),
        // Rounded up here, because Envoy drops the fraction.
        duration_until_reset: Some(
            Duration::from_secs(binding.reading.full_in.div_ceil(1000)).into(),
        ),
        ..DescriptorStatus::default()
    }
}
