//! Answers Envoy's `ShouldRateLimit`, whether it comes by gRPC or as JSON.

use std::{borrow::Cow, time::Duration};

use super::{CallError, Frontend, MAX_ATTRIBUTES};
use crate::{
    compat::{AnyDomain, Decider, DescriptorError, WIRE_UNITS, answer_unlimited},
    decision::{
        Amounts, Ask, Attributes, Call, DecideError, Decision, Intent, LimitState, UsageReport,
    },
    limit::{Kind, MAX_AMOUNT, Millis, Rate},
    policy::{
        ResponseStatus,
        attribute::{DURATION, LEASE, METER, RELEASE, SPENT, STATUS},
    },
    proto::{
        PROBLEM_JSON,
        envoy::{
            Entry, HeaderValue, RateLimitDescriptor, RateLimitRequest, RateLimitResponse,
            rate_limit_response::{Code, DescriptorStatus, RateLimit},
        },
    },
};

const MAX_DESCRIPTORS: usize = 256;

pub const CONTENT_TYPE: &str = "Content-Type";

/// Answers a request in the format of its domain.
pub async fn should_rate_limit(
    frontend: &Frontend,
    request: &RateLimitRequest,
    timeout: Option<Duration>,
) -> Result<RateLimitResponse, CallError> {
    let invalid = |cause| frontend.invalid(cause);
    check_bounds(request).map_err(invalid)?;
    let active = &*frontend.policy();
    match active.policy.domain(&request.domain) {
        Some(AnyDomain::Native(domain)) => {
            let call = Call { timeout, ..to_call(request).map_err(invalid)? };
            let decision = frontend.decide_in(active, domain, &call).await?;
            Ok(to_response(&decision, request.descriptors.len()))
        }
        Some(AnyDomain::Descriptors(domain)) => {
            let Frontend { limiter, statistics, .. } = frontend;
            let decider =
                Decider { limiter, statistics, domain, metrics: active.metrics(domain.number) };
            decider.decide(request, timeout).await.map_err(|error| match error {
                DescriptorError::BadLimit(_) => frontend.invalid(error),
                DescriptorError::Store(error) => CallError::Unavailable(error.to_string()),
            })
        }
        None => {
            to_intent(request).map_err(invalid)?;
            frontend.count_unknown_domain(active, &request.domain)?;
            Ok(answer_unlimited(request, &active.policy.settings))
        }
    }
}

/// Makes the call that a request stands for in Weir's own format.
pub fn to_call(request: &RateLimitRequest) -> Result<Call<'_>, String> {
    let attributes: Attributes = entries(request).map(Entry::texts).collect();
    Ok(Call::new(&request.domain, attributes, to_intent(request)?))
}

/// Says whether a request tells of usage, which counts whether or not it is answered in time.
pub(super) fn is_report(frontend: &Frontend, request: &RateLimitRequest) -> bool {
    let is_marked_as_report = |descriptor: &RateLimitDescriptor| {
        descriptor.is_negative_hits
            || [SPENT, RELEASE].iter().any(|key| values(descriptor, key).next().is_some())
    };
    // envoyproxy/ratelimit's format has no entry that marks a report. There, a call of several hits
    // is treated as a report, and counts even if it is refused.
    let has_several_hits = request.descriptors.iter().any(|descriptor| {
        descriptor.hits_addend.map_or(request.hits_addend.into(), |hits| hits.value) > 1
    });
    let counts_refused_hits = || {
        let policy = &frontend.active.load().policy;
        matches!(policy.domain(&request.domain), Some(AnyDomain::Descriptors(_)))
            && !policy.settings.free_refusals
    };
    request.descriptors.iter().any(is_marked_as_report) || has_several_hits && counts_refused_hits()
}

fn entries(request: &RateLimitRequest) -> impl Iterator<Item = &Entry> {
    request.descriptors.iter().flat_map(|descriptor| &descriptor.entries)
}

/// Says why a request is too empty or too large to be decided, if it is.
pub fn check_bounds(request: &RateLimitRequest) -> Result<(), String> {
    if request.domain.is_empty() {
        return Err("rate limit domain must not be empty".into());
    }
    if request.descriptors.is_empty() {
        return Err("rate limit descriptor list must not be empty".into());
    }
    if request.descriptors.len() > MAX_DESCRIPTORS || entries(request).count() > MAX_ATTRIBUTES {
        return Err(format!(
            "a call may have at most {MAX_DESCRIPTORS} descriptors and {MAX_ATTRIBUTES} entries"
        ));
    }
    Ok(())
}

/// Gives the values that a descriptor has for this key, whatever its letter case.
fn values<'a>(
    descriptor: &'a RateLimitDescriptor,
    key: &'a str,
) -> impl Iterator<Item = Cow<'a, str>> {
    let is_set = move |entry: &&Entry| {
        entry.key.eq_ignore_ascii_case(key.as_bytes()) && !entry.value.is_empty()
    };
    descriptor.entries.iter().filter(is_set).map(|entry| entry.texts().1)
}

/// Works out what a request wants done, from its hits and its `meter`, `spent`, `lease`,
/// `release`, `status` and `duration_ms` entries.
fn to_intent(request: &RateLimitRequest) -> Result<Intent<'_>, String> {
    let hits_of_call = u64::from(request.hits_addend.max(1));
    let first =
        |key| request.descriptors.iter().find_map(|descriptor| values(descriptor, key).next());
    let (mut meters, mut report) =
        (Amounts::default(), UsageReport { release: first(RELEASE), ..UsageReport::default() });
    // This is None until a descriptor asks for hits, and Some(None) if none has a `hits_addend`.
    let mut hits: Option<Option<u64>> = None;
    let (mut refunds, mut asks_for_own_hits) = (false, false);

    for descriptor in &request.descriptors {
        let own_hits = descriptor.hits_addend.map(|hits| hits.value);
        let amount = own_hits.unwrap_or(hits_of_call);
        let named = |key| values(descriptor, key).map(move |meter| (meter, amount));
        let (is_spent, is_metered) = (named(SPENT).next().is_some(), named(METER).next().is_some());
        // Asked for, such an amount just never fits. Reported, it would wreck the count.
        if amount > MAX_AMOUNT && (is_spent || descriptor.is_negative_hits) {
            return Err(DecideError::TooLarge.to_string());
        }
        refunds |= descriptor.is_negative_hits;
        match (descriptor.is_negative_hits, is_spent, is_metered) {
            (true, true, _) => {
                return Err("`spent` cannot be negative; to give back, use `meter`".into());
            }
            (true, false, true) => report.refunded.0.extend(named(METER)),
            (true, false, false) => report.refunded_hits = report.refunded_hits.max(amount),
            (false, true, _) => report.spent.0.extend(named(SPENT)),
            (false, false, true) => meters.0.extend(named(METER)),
            (false, false, false) => hits = hits.max(Some(own_hits)),
        }
        asks_for_own_hits |=
            !descriptor.is_negative_hits && !is_spent && own_hits.is_some_and(|hits| hits > 0);
    }

    if refunds && asks_for_own_hits {
        return Err(
            "one descriptor asks for hits and another gives hits back; make two calls".into()
        );
    }
    if report.spent.0.iter().any(|(meter, _)| report.refunded.of(meter).is_some()) {
        return Err("a meter is both spent and given back; make two calls".into());
    }
    let lease = first(LEASE);
    // A lease with no hits is no request, so a renewal is not refused for a rate that is used up.
    let hits =
        hits.map(|own| own.unwrap_or(hits_of_call)).filter(|&hits| hits > 0 || lease.is_none());
    Ok(if refunds || report.release.is_some() || !report.spent.0.is_empty() {
        let mut statuses = request.descriptors.iter().flat_map(|it| values(it, STATUS));
        let status = statuses.find_map(|status| ResponseStatus::parse(&status));
        let mut durations = request.descriptors.iter().flat_map(|it| values(it, DURATION));
        let duration = durations.find_map(|text| parse_duration(&text));
        Intent::Report(UsageReport { reservation: lease, status, duration, ..report })
    } else {
        Intent::Ask(Ask { hits, meters, reservation: lease.clone(), lease, status: None })
    })
}

/// Reads a number of milliseconds. A gateway that does not know the duration sends `-`.
fn parse_duration(text: &str) -> Option<Millis> {
    let duration = text.trim().parse::<f64>().ok().filter(|duration| *duration >= 0.0)?;
    Some(duration.round() as Millis)
}

/// Words a decision. Each of the request's `descriptors` gets the same status.
fn to_response(decision: &Decision<'_>, descriptors: usize) -> RateLimitResponse {
    let problem = decision.problem();
    let code = if problem.is_some() { Code::OverLimit } else { Code::Ok }.into();
    let binding = decision.shown_binding();
    let status = DescriptorStatus { code, ..binding.map(to_status).unwrap_or_default() };
    let written = binding.filter(|state| !state.rule.options.notation.is_plain());
    let headers =
        decision.headers().into_iter().map(|(name, value)| HeaderValue { key: name.into(), value });
    // The content type goes only with a body, since on an allowed call Envoy would add it to the
    // upstream's own.
    let content_type = problem
        .is_some()
        .then(|| HeaderValue { key: CONTENT_TYPE.into(), value: PROBLEM_JSON.into() });
    RateLimitResponse {
        overall_code: code,
        statuses: vec![status; descriptors],
        response_headers_to_add: headers.chain(content_type).collect(),
        raw_body: problem.map(|problem| problem.to_json().into()).unwrap_or_default(),
        dynamic_metadata: None,
    }
    .with_degraded(decision.is_degraded())
    .with_written_remaining(written.map(|state| state.rule.show(state.remaining())))
}

fn to_status(binding: &LimitState<'_>) -> DescriptorStatus {
    // A status has whole units, such as dollars.
    let one = binding.rule.options.notation.unit();
    let saturate = |amount: u64| u32::try_from(amount / one).unwrap_or(u32::MAX);
    let Rate { count, period } = binding.rule.limit.rate;
    let unit = WIRE_UNITS.iter().find(|(_, unit)| unit.period() == period);
    let unit = unit.filter(|_| binding.rule.limit.kind != Kind::Concurrent).map(|&(unit, _)| unit);
    let name = binding.rule.name.to_string();
    DescriptorStatus {
        current_limit: Some(RateLimit {
            requests_per_unit: saturate(count),
            unit: unit.unwrap_or_default().into(),
            name,
            unit_multiplier: None,
        }),
        limit_remaining: saturate(binding.remaining()),
        // The time is rounded up here, because Envoy drops the fraction.
        duration_until_reset: (!binding.rule.limit.is_balance())
            .then(|| Duration::from_secs(binding.reading.full_in.div_ceil(1000)).into()),
        ..DescriptorStatus::default()
    }
}
