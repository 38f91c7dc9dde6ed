//! Answers the methods of `weir.v1`, whether they come by gRPC or as JSON.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use sha2::{Digest, Sha256};

use super::{CallError, Frontend, MAX_ATTRIBUTES};
use crate::{
    counters::Fit,
    decision::{Amounts, Ask, Call, DecideError, Decision, Intent, LimitState, UsageReport},
    limit::{Kind, MAX_AMOUNT},
    policy::{ResponseStatus, attribute},
    proto::{
        v1,
        v1::{
            AcquireRequest, CheckRequest, LeaseRequest, RefundRequest, SettleRequest, UsageRequest,
            limit,
        },
    },
};

type Timeout = Option<Duration>;
type DecisionResult = Result<v1::Decision, CallError>;

pub async fn check(frontend: &Frontend, request: CheckRequest, timeout: Timeout) -> DecisionResult {
    ask(frontend, &request, None, timeout).await
}

pub async fn reserve(
    frontend: &Frontend,
    request: CheckRequest,
    timeout: Timeout,
) -> DecisionResult {
    if request.meters.is_empty() {
        return Err(frontend.invalid("a reservation needs an estimate in `meters`"));
    }
    let reservation = new_id(request_fingerprint("reserve", &request.idempotency_key, &request));
    let answer = ask(frontend, &request, Some(&reservation), timeout).await?;
    Ok(if answer.allowed && !request.dry_run {
        v1::Decision { reservation, ..answer }
    } else {
        answer
    })
}

/// Decides a `Check`, or with a `reservation` a `Reserve`.
async fn ask(
    frontend: &Frontend,
    request: &CheckRequest,
    reservation: Option<&str>,
    timeout: Timeout,
) -> DecisionResult {
    let hits = Some(request.hits.unwrap_or(1));
    let ask = Ask {
        hits,
        meters: amounts(&request.meters),
        reservation: reservation.map(Cow::from),
        ..Ask::default()
    };
    let idempotency_key =
        request_fingerprint(reservation.unwrap_or("check"), &request.idempotency_key, request);
    let call = checked_call(frontend, &request.domain, &request.attributes, Intent::Ask(ask))?;
    decide(frontend, Call { dry_run: request.dry_run, idempotency_key, timeout, ..call }).await
}

pub async fn settle(
    frontend: &Frontend,
    request: SettleRequest,
    timeout: Timeout,
) -> DecisionResult {
    if request.meters.is_empty() {
        return Err(frontend.invalid("nothing to settle: give the real amounts in `meters`"));
    }
    let reservation = Some(&*request.reservation).filter(|id| !id.is_empty());
    let idempotency_key = match reservation {
        // A reservation is settled once, whatever amounts a second try brings.
        Some(id) => request_fingerprint("settle", id, &()),
        None => request_fingerprint("settle", &request.idempotency_key, &request),
    };
    let report = UsageReport {
        spent: amounts(&request.meters),
        reservation: reservation.map(Cow::from),
        was_granted: true,
        ..UsageReport::default()
    };
    let call =
        checked_call(frontend, &request.domain, &request.attributes, Intent::Report(report))?;
    decide(frontend, Call { idempotency_key, timeout, ..call }).await
}

pub async fn refund(
    frontend: &Frontend,
    request: RefundRequest,
    timeout: Timeout,
) -> DecisionResult {
    if request.hits == 0 && request.meters.is_empty() {
        return Err(frontend.invalid("nothing to refund: give `hits` or `meters`"));
    }
    let report = UsageReport {
        refunded_hits: request.hits,
        refunded: amounts(&request.meters),
        ..UsageReport::default()
    };
    let call =
        checked_call(frontend, &request.domain, &request.attributes, Intent::Report(report))?;
    let idempotency_key = request_fingerprint("refund", &request.idempotency_key, &request);
    decide(frontend, Call { idempotency_key, timeout, ..call }).await
}

pub async fn acquire(
    frontend: &Frontend,
    request: AcquireRequest,
    timeout: Timeout,
) -> DecisionResult {
    // A retry may bring a lease ID of its own, and is still charged once.
    let work = AcquireRequest { lease: String::new(), ..request.clone() };
    let idempotency_key = request_fingerprint("acquire", &request.idempotency_key, &work);
    let lease = if request.lease.is_empty() {
        new_id(idempotency_key.clone())
    } else {
        request.lease.clone()
    };
    let hits = Some(request.hits.unwrap_or(1));
    let ask = Ask {
        hits,
        meters: amounts(&request.meters),
        lease: Some(Cow::from(&lease)),
        ..Ask::default()
    };
    let call = checked_call(frontend, &request.domain, &request.attributes, Intent::Ask(ask))?;
    decide(frontend, Call { idempotency_key, timeout, ..call }).await
}

pub async fn renew(frontend: &Frontend, request: LeaseRequest, timeout: Timeout) -> DecisionResult {
    let ask = Ask { lease: Some(lease_of(frontend, &request)?), ..Ask::default() };
    let call = checked_call(frontend, &request.domain, &request.attributes, Intent::Ask(ask))?;
    decide(frontend, Call { timeout, ..call }).await
}

pub async fn release(
    frontend: &Frontend,
    request: LeaseRequest,
    timeout: Timeout,
) -> DecisionResult {
    let release = Some(lease_of(frontend, &request)?);
    let status = ResponseStatus::new(request.status);
    let duration = Some(request.duration_ms.into()).filter(|&duration| duration > 0);
    let report =
        UsageReport { release, status, duration, was_granted: true, ..UsageReport::default() };
    let call =
        checked_call(frontend, &request.domain, &request.attributes, Intent::Report(report))?;
    decide(frontend, Call { timeout, ..call }).await
}

pub async fn usage(
    frontend: &Frontend,
    request: UsageRequest,
    timeout: Timeout,
) -> Result<v1::Usage, CallError> {
    let call = checked_call(frontend, &request.domain, &request.attributes, Intent::Usage)?;
    let v1::Decision { client, tier, limits, degraded, .. } =
        decide(frontend, Call { timeout, ..call }).await?;
    Ok(v1::Usage { client, tier, limits, degraded })
}

fn lease_of<'a>(frontend: &Frontend, request: &'a LeaseRequest) -> Result<Cow<'a, str>, CallError> {
    Some(Cow::from(&request.lease))
        .filter(|id| !id.is_empty())
        .ok_or_else(|| frontend.invalid("`lease` must not be empty"))
}

fn amounts(meters: &BTreeMap<String, u64>) -> Amounts<'_> {
    Amounts(meters.iter().map(|(meter, &amount)| (meter.into(), amount)).collect())
}

/// Makes a call's idempotency key from the caller's `key`, if there is one. It covers the whole
/// request, so that a key that is used again for other work does not make that work free.
fn request_fingerprint(
    purpose: &str,
    key: &str,
    request: &impl prost::Message,
) -> Option<Arc<str>> {
    (!key.is_empty()).then(|| {
        let hasher = Sha256::new().chain_update(purpose).chain_update(Sha256::digest(key));
        hex::encode(&hasher.chain_update(request.encode_to_vec()).finalize()[..16]).into()
    })
}

/// Makes the ID of a lease or a reservation. It is the same for each retry of a call that has an
/// idempotency key.
fn new_id(idempotency_key: Option<Arc<str>>) -> String {
    idempotency_key.map_or_else(crate::id::random_id, |idempotency_key| idempotency_key.to_string())
}

/// Makes a call of a request's fields, or says which of them is not valid.
fn checked_call<'a>(
    frontend: &Frontend,
    domain: &'a str,
    attributes: &'a BTreeMap<String, String>,
    intent: Intent<'a>,
) -> Result<Call<'a>, CallError> {
    let hits = match &intent {
        Intent::Ask(ask) => ask.hits.unwrap_or(0),
        Intent::Report(report) => report.refunded_hits,
        Intent::Usage => 0,
    };
    let cause = if domain.is_empty() {
        "`domain` must not be empty".to_owned()
    } else if attributes.len() + intent.meters().count() > MAX_ATTRIBUTES {
        format!("a call may have at most {MAX_ATTRIBUTES} attributes and meters")
    } else if let Some(name) = attributes.keys().find(|name| attribute::is_instruction(name)) {
        format!(
            "`{name}` is an attribute only in ShouldRateLimit; this API has fields and methods for that"
        )
    } else if intent.meters().any(|(meter, _)| meter.is_empty()) {
        "a meter's name must not be empty".to_owned()
    } else if hits > MAX_AMOUNT || intent.meters().any(|(_, amount)| amount > MAX_AMOUNT) {
        DecideError::TooLarge.to_string()
    } else {
        return Ok(Call::new(domain, attributes.iter().collect(), intent));
    };
    Err(frontend.invalid(cause))
}

async fn decide(frontend: &Frontend, call: Call<'_>) -> DecisionResult {
    let active = frontend.policy();
    let decision = frontend.decide(&active, &call).await?;
    let mut answer = to_answer(&decision);
    if answer.allowed
        && let Intent::Ask(Ask { lease: Some(lease), hits, .. }) = &call.intent
    {
        let limits = decision.limits.iter().map(|state| state.rule.limit);
        let leases = limits.filter(|limit| limit.kind == Kind::Concurrent);
        answer.lease_ms = leases.map(|limit| limit.rate.period.length()).min().unwrap_or(0);
        answer.lease = lease.to_string();
        answer.expects_release = decision.expects_release(*hits);
    }
    Ok(answer)
}

fn to_answer(decision: &Decision<'_>) -> v1::Decision {
    let mut limits: Vec<v1::Limit> = decision.limits.iter().map(to_limit).collect();
    for (limit, scope) in limits.iter_mut().zip(&decision.scopes) {
        limit.description.push_str(scope);
    }
    let answer = v1::Decision {
        client: decision.client.to_string(),
        tier: decision.tier.unwrap_or_default().to_owned(),
        limits,
        headers: decision.headers().into_iter().map(|(name, value)| (name.into(), value)).collect(),
        degraded: decision.is_degraded(),
        ..v1::Decision::default()
    };
    match decision.problem() {
        None => v1::Decision { allowed: true, delay_ms: decision.delay, ..answer },
        Some(problem) => v1::Decision {
            refused_by: problem.limit.to_owned(),
            retry_after_ms: decision.wait(),
            problem: problem.to_json(),
            detail: problem.detail,
            ..answer
        },
    }
}

fn to_limit(state: &LimitState<'_>) -> v1::Limit {
    let LimitState { rule, reading } = state;
    let (meter, notation) = (rule.options.meter.as_deref(), &rule.options.notation);
    let kind = match rule.limit.kind {
        Kind::SlidingWindow => limit::Kind::SlidingWindow,
        Kind::TokenBucket { .. } => limit::Kind::TokenBucket,
        Kind::Quota if rule.limit.is_balance() => limit::Kind::Balance,
        Kind::Quota => limit::Kind::Quota,
        Kind::Pace { .. } => limit::Kind::Pace,
        Kind::Concurrent => limit::Kind::Concurrent,
    };
    v1::Limit {
        name: rule.name.to_string(),
        kind: kind.into(),
        meter: meter.unwrap_or_default().to_owned(),
        description: rule.describe_limit(),
        size: rule.limit.size(),
        used: reading.used,
        remaining: state.remaining(),
        reset_after_ms: reading.full_in,
        exceeded: reading.fit != Fit::Now,
        retry_after_ms: state.wait(),
        shadow: reading.shadow,
        shared: rule.shared,
        overage: rule.options.soft.then(|| state.overage()),
        written: (!notation.is_plain()).then(|| limit::Written {
            symbol: notation.symbol.to_string(),
            decimals: notation.decimals.into(),
            size: notation.show(rule.limit.size()),
            used: notation.show(reading.used),
            remaining: notation.show(state.remaining()),
            overage: notation.show(state.overage()),
        }),
    }
}
