//! Serves the gRPC port: decisions, health and reflection.
//!
//! An HTTP/2 stream comes in, and its answer goes out on the same stream. Decisions are read and
//! written by `unary`, straight on the `h2` crate, since the layers of a general gRPC server cost
//! about as much as a decision does. All other methods go on to tonic, by way of `others`.

mod others;
mod unary;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::{RecvStream, server::SendResponse};
use http::{HeaderMap, Request, header::CONTENT_TYPE};
use itertools::Itertools;
use prost::Message;
use tokio::time::Instant;
use tonic::{
    Code, Status,
    metadata::{MetadataMap, MetadataValue},
};
use tonic_health::server::HealthReporter;

use self::others::OtherServices;
pub use self::others::{not_grpc, report_health};
use super::{
    CallError, Frontend, NO_TOKEN, USABLE_DEADLINE, body::BodyMemory, gate::Gate, is_grpc, rls, v1,
};
use crate::{
    compat::AnyDomain,
    proto::envoy::{RateLimitRequest, RateLimitResponse},
};

/// The answer to a call whose domain is unknown has this metadata, with some of the known domains,
/// a line each. The protocol has no other way to tell such a call from one that no limit applies
/// to.
pub const KNOWN_DOMAINS: &str = "weir-known-domains-bin";
const MAX_KNOWN_DOMAINS: usize = 8;
const TIMEOUT_HEADER: &str = "grpc-timeout";

/// All services of the gRPC port, for one worker.
pub struct GrpcServices {
    frontend: Arc<Frontend>,
    gate: Gate,
    others: OtherServices,
}

/// One call, as HTTP/2 hands it over.
pub struct IncomingCall {
    pub request: Request<RecvStream>,
    pub respond: SendResponse<Bytes>,
    /// When the worker read the request from the socket. Any wait before that is not known.
    pub arrived: Instant,
}

impl GrpcServices {
    pub fn new(
        frontend: Arc<Frontend>,
        gate: Gate,
        health: HealthReporter,
    ) -> Result<Self, tonic_reflection::server::Error> {
        Ok(Self { frontend, gate, others: OtherServices::new(health)? })
    }

    /// Answers a call in a task of its own.
    pub fn serve(&self, call: IncomingCall) {
        // The second argument says whether the method is a report.
        macro_rules! v1 {
            ($function:ident, $is_report:expr) => {
                self.decide(
                    call,
                    |_, _| $is_report,
                    |frontend, request, timeout| async move {
                        Ok((v1::$function(&frontend, request, timeout).await?, None))
                    },
                )
            };
        }
        if !call.request.headers().get(CONTENT_TYPE).is_some_and(is_grpc) {
            return self.others.serve(call);
        }
        match call.request.uri().path() {
            "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit" => {
                self.decide(call, rls::is_report, should_rate_limit);
            }
            "/weir.v1.Limiter/Check" => v1!(check, false),
            "/weir.v1.Limiter/Reserve" => v1!(reserve, false),
            "/weir.v1.Limiter/Acquire" => v1!(acquire, false),
            "/weir.v1.Limiter/Renew" => v1!(renew, false),
            "/weir.v1.Limiter/GetUsage" => v1!(usage, false),
            "/weir.v1.Limiter/Settle" => v1!(settle, true),
            "/weir.v1.Limiter/Refund" => v1!(refund, true),
            "/weir.v1.Limiter/Release" => v1!(release, true),
            _ => self.others.serve(call),
        }
    }

    /// Reads a request, has `method` decide it, and sends the answer with any metadata.
    ///
    /// A call is shed if it has waited too long, and cancelled if its caller leaves. A report is
    /// carried out in both cases, since its usage would otherwise be lost.
    fn decide<In, Out, Deciding>(
        &self,
        IncomingCall { request, mut respond, arrived }: IncomingCall,
        is_report: fn(&Frontend, &In) -> bool,
        method: impl FnOnce(Arc<Frontend>, In, Option<Duration>) -> Deciding + Send + 'static,
    ) where
        In: Message + Default + 'static,
        Out: Message,
        Deciding: Future<Output = Result<(Out, Option<HeaderMap>), CallError>> + Send,
    {
        let admitted = self.gate.admit(&request.uri().path()[1..], &request).map_err(Status::from);
        let admitted = admitted.and_then(|admission| {
            let encoding = unary::check_encoding(request.headers());
            encoding.inspect_err(|status| count_unread(&self.frontend, status)).map(|()| admission)
        });
        let admission = match admitted {
            Ok(admission) => admission,
            Err(status) => return unary::send_error(&mut respond, status),
        };
        let timeout = request.headers().get(TIMEOUT_HEADER);
        let timeout = timeout.and_then(|value| parse_timeout_header(value.to_str().ok()?));
        let (frontend, body) = (Arc::clone(&self.frontend), request.into_body());

        // The task is large, and in a box it is not copied on its way to the scheduler.
        tokio::spawn(admission.run(Box::pin(async move {
            let memory = BodyMemory::default();
            let answer = async {
                let request = unary::read_message(body, &memory).await;
                let request = request.inspect_err(|status| count_unread(&frontend, status))?;
                let is_report = is_report(&frontend, &request);
                let time_left = match timeout {
                    Some(timeout) if !is_report => {
                        let left = frontend.limiter.time_left(arrived.elapsed(), timeout);
                        Some(left.ok_or_else(|| Status::unavailable("Weir is overloaded"))?)
                    }
                    _ => timeout,
                };
                if !is_report && let Some(status) = unary::cancellation(&mut respond).now_or_never()
                {
                    return Err(status);
                }
                // Once the store has answered, the call stays charged, so it must be finished for
                // the usage history to have it too.
                tokio::select! {
                    biased;
                    answer = method(frontend, request, time_left) => Ok(answer?),
                    status = unary::cancellation(&mut respond), if !is_report => Err(status),
                }
            };
            match answer.await {
                Ok((message, metadata)) => unary::send_message(&mut respond, &message, metadata),
                Err(status) => unary::send_error(&mut respond, status),
            }
        })));
    }
}

/// Counts a request that could not be read, since its gateway may let it through unseen.
fn count_unread(frontend: &Frontend, status: &Status) {
    match status.code() {
        Code::Cancelled => {}
        Code::Unavailable => frontend.limiter.metrics.shed.count(),
        _ => drop(frontend.invalid(status.message())),
    }
}

async fn should_rate_limit(
    frontend: Arc<Frontend>,
    request: RateLimitRequest,
    timeout: Option<Duration>,
) -> Result<(RateLimitResponse, Option<HeaderMap>), CallError> {
    let started = Instant::now();
    let answer = rls::should_rate_limit(&frontend, &request, timeout).await;
    frontend.statistics.served(started.elapsed());
    let answer = answer?;
    let is_unlimited = answer.statuses.iter().all(|status| status.current_limit.is_none());
    let metadata = is_unlimited.then(|| known_domains(&frontend, &request.domain)).flatten();
    Ok((answer, metadata))
}

/// Gives the metadata that lists the policy's domains, unless `domain` is one of them.
fn known_domains(frontend: &Frontend, domain: &str) -> Option<HeaderMap> {
    let policy = &frontend.active.load().policy;
    policy.domain(domain).is_none().then(|| {
        let names = policy.domains().iter().take(MAX_KNOWN_DOMAINS).map(AnyDomain::name).join("\n");
        let mut metadata = MetadataMap::new();
        metadata.insert_bin(KNOWN_DOMAINS, MetadataValue::from_bytes(names.as_bytes()));
        metadata.into_headers()
    })
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Invalid(cause) => Self::invalid_argument(cause),
            CallError::NotFound(cause) => Self::not_found(cause),
            CallError::Unavailable(cause) => Self::unavailable(cause),
            CallError::Unauthenticated => Self::unauthenticated(NO_TOKEN),
        }
    }
}

/// Reads a caller's `grpc-timeout`, and gives the part of it that Weir may use.
fn parse_timeout_header(timeout: &str) -> Option<Duration> {
    let (count, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some((unit * count.parse().ok()?).mul_f64(USABLE_DEADLINE))
}
