//! The gRPC port: decisions, health and reflection.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::{StatusCode, body::Incoming, header::CONTENT_TYPE};
use itertools::Itertools;
use tonic::{
    Request, Response, Status, body::Body, codegen::BoxFuture, metadata::MetadataValue,
    service::Routes,
};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tower::Service;

use super::{
    CallError, Frontend, MAX_REQUEST_BYTES, NO_TOKEN, USABLE_DEADLINE,
    body::bounded,
    gate::{Arrivals, Deadline, Gate},
    is_grpc, rls, v1,
};
use crate::{
    compat::AnyDomain,
    decision::Limiter,
    proto::{
        DESCRIPTORS,
        envoy::{
            RateLimitRequest, RateLimitResponse, RateLimitService, RateLimitServiceServer,
            SERVICE_NAME,
        },
        v1::{
            AcquireRequest, CheckRequest, Decision, LeaseRequest, RefundRequest, SettleRequest,
            Usage, UsageRequest,
            limiter_server::{self, LimiterServer},
        },
    },
};

/// The answer to a call whose domain is unknown has this metadata, with some of the known domains,
/// a line each. The protocol has no other way to tell such a call from one that no limit applies
/// to.
pub const KNOWN_DOMAINS: &str = "weir-known-domains-bin";
const TIMEOUT_HEADER: &str = "grpc-timeout";
/// These methods are carried out however late, since their usage would otherwise be lost.
const REPORTS: [&str; 3] = ["/Settle", "/Refund", "/Release"];
const MAX_KNOWN_DOMAINS: usize = 8;
/// A request for health or reflection holds only a name.
const MAX_OTHER_BYTES: usize = 4 << 10;

/// All services of the gRPC port, for one worker.
#[derive(Clone)]
pub struct GrpcServices {
    rls: RateLimitServiceServer<Frontend>,
    v1: LimiterServer<Frontend>,
    others: Routes,
    gate: Gate,
    arrivals: Arrivals,
}

impl GrpcServices {
    pub fn new(
        frontend: Arc<Frontend>,
        gate: Gate,
        health: HealthReporter,
    ) -> Result<Self, tonic_reflection::server::Error> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let health = HealthServer::new(HealthService::from_health_reporter(health));
        Ok(Self {
            gate,
            arrivals: Arrivals::default(),
            v1: LimiterServer::from_arc(Arc::clone(&frontend))
                .max_decoding_message_size(MAX_REQUEST_BYTES),
            rls: RateLimitServiceServer::from_arc(frontend)
                .max_decoding_message_size(MAX_REQUEST_BYTES),
            others: Routes::new(health.max_decoding_message_size(MAX_OTHER_BYTES))
                .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_OTHER_BYTES))
                .add_service(
                    reflection().build_v1alpha()?.max_decoding_message_size(MAX_OTHER_BYTES),
                )
                .prepare(),
        })
    }

    /// Gives the services for one connection.
    pub fn on_connection(&self, arrivals: Arrivals) -> Self {
        Self { arrivals, ..self.clone() }
    }
}

impl hyper::service::Service<hyper::Request<Incoming>> for GrpcServices {
    type Response = hyper::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    /// Decisions go round the router, which allocates several times for each call.
    fn call(&self, mut request: hyper::Request<Incoming>) -> Self::Future {
        let path = request.uri().path().trim_start_matches('/');
        let service = path.split_once('/').map(|(service, _)| service);
        let is_rls = service == Some(SERVICE_NAME);
        if is_rls || service == Some(limiter_server::SERVICE_NAME) {
            let timeout = request
                .headers()
                .get(TIMEOUT_HEADER)
                .and_then(|value| parse_timeout_header(value.to_str().ok()?));
            let timeout = timeout.filter(|_| !REPORTS.iter().any(|method| path.ends_with(method)));
            let deadline = timeout.map(|timeout| self.arrivals.deadline(timeout));
            let admission = match self.gate.admit(path, &request, deadline) {
                Ok(admission) => admission,
                Err(error) => {
                    return Box::pin(std::future::ready(Ok(Status::from(error).into_http())));
                }
            };
            if let Some(deadline) = deadline {
                request.extensions_mut().insert(deadline);
            }
            let (request, body) = bounded(request);
            let work =
                if is_rls { self.rls.clone().call(request) } else { self.v1.clone().call(request) };
            Box::pin(admission.run(work, Some(body)))
        } else if request.headers().get(CONTENT_TYPE).is_some_and(is_grpc) {
            Box::pin(self.others.clone().call(request))
        } else {
            // A gRPC error comes with HTTP status 200, which a caller of /json would take for a yes.
            let mut response = hyper::Response::new(Body::new(
                "This port serves gRPC. JSON goes to the --http port.\n".to_owned(),
            ));
            *response.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            Box::pin(std::future::ready(Ok(response)))
        }
    }
}

/// Sets the status that the health service gives under each of its names.
pub async fn report_health(health: &HealthReporter, healthy: bool) {
    let status = if healthy { ServingStatus::Serving } else { ServingStatus::NotServing };
    // The second is the name that envoyproxy/ratelimit has.
    for service in ["", "ratelimit", SERVICE_NAME, limiter_server::SERVICE_NAME] {
        health.set_service_status(service, status).await;
    }
}

#[tonic::async_trait]
impl RateLimitService for Frontend {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let (timeout, request) = (time_left(&self.limiter, &request)?, request.into_inner());
        let (active, started) = (self.active.load_full(), Instant::now());
        let domain = active.policy.domain(&request.domain);
        let answer = rls::should_rate_limit(self, &active, domain, &request, timeout).await;
        self.statistics.served(started.elapsed());
        let mut response = Response::new(answer?);
        if domain.is_none() {
            let known = active.policy.domains().iter().take(MAX_KNOWN_DOMAINS);
            let known = MetadataValue::from_bytes(known.map(AnyDomain::name).join("\n").as_bytes());
            response.metadata_mut().insert_bin(KNOWN_DOMAINS, known);
        }
        Ok(response)
    }
}

macro_rules! serve_v1 {
    ($($method:ident($request:ty) -> $answer:ty = $function:ident;)*) => {
        #[tonic::async_trait]
        impl limiter_server::Limiter for Frontend {$(
            async fn $method(&self, request: Request<$request>) -> Result<Response<$answer>, Status> {
                let timeout = time_left(&self.limiter, &request)?;
                Ok(Response::new(v1::$function(self, request.into_inner(), timeout).await?))
            }
        )*}
    };
}

serve_v1! {
    check(CheckRequest) -> Decision = check;
    reserve(CheckRequest) -> Decision = reserve;
    settle(SettleRequest) -> Decision = settle;
    refund(RefundRequest) -> Decision = refund;
    acquire(AcquireRequest) -> Decision = acquire;
    renew(LeaseRequest) -> Decision = renew;
    release(LeaseRequest) -> Decision = release;
    get_usage(UsageRequest) -> Usage = usage;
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

/// Gives the time that a call has left, if its caller has set a timeout.
fn time_left<T>(limiter: &Limiter, request: &Request<T>) -> Result<Option<Duration>, CallError> {
    match request.extensions().get::<Deadline>() {
        Some(deadline) => deadline.time_left(limiter).map(Some),
        None => Ok(request
            .metadata()
            .get(TIMEOUT_HEADER)
            .and_then(|value| parse_timeout_header(value.to_str().ok()?))),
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
