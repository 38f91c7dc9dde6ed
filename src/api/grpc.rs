//! The gRPC port: decisions, health and reflection.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hyper::{StatusCode, body::Incoming, header::CONTENT_TYPE};
use itertools::Itertools;
use tonic::{
    Request, Response, Status,
    body::Body,
    codegen::BoxFuture,
    metadata::{MetadataMap, MetadataValue},
    service::Routes,
};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

use super::{
    proto::{
        DESCRIPTORS, RateLimitRequest, RateLimitResponse, RateLimitService, RateLimitServiceServer,
        SERVICE_NAME,
    },
    rls::{self, CallError, MAX_REQUEST_BYTES},
};
use crate::decision::Limiter;

/// On the answer to a call whose domain is unknown: some of the known ones, a line each. The
/// protocol has no other way to tell that from a call that no limit applies to.
pub const KNOWN_DOMAINS: &str = "weir-known-domains-bin";
const MAX_KNOWN_DOMAINS: usize = 8;

#[derive(Clone)]
pub struct Services {
    decisions: RateLimitServiceServer<Limiter>,
    others: Routes,
}

impl Services {
    pub fn new(
        limiter: Arc<Limiter>,
        health: HealthReporter,
    ) -> Result<Self, tonic_reflection::server::Error> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        Ok(Self {
            decisions: RateLimitServiceServer::from_arc(limiter)
                .max_decoding_message_size(MAX_REQUEST_BYTES),
            others: Routes::new(HealthServer::new(HealthService::from_health_reporter(health)))
                .add_service(reflection().build_v1()?)
                .add_service(reflection().build_v1alpha()?)
                .prepare(),
        })
    }
}

impl tower::Service<hyper::Request<Incoming>> for Services {
    type Response = hyper::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    /// Decisions go round the router, which allocates several times for each call.
    fn call(&mut self, request: hyper::Request<Incoming>) -> Self::Future {
        if request.uri().path().strip_prefix('/').is_some_and(|path| path.starts_with(SERVICE_NAME))
        {
            self.decisions.call(request)
        } else if request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
        {
            Box::pin(self.others.call(request))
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

pub async fn report_health(health: &HealthReporter, healthy: bool) {
    let status = if healthy { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in ["", SERVICE_NAME] {
        health.set_service_status(service, status).await;
    }
}

#[tonic::async_trait]
impl RateLimitService for Limiter {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let (metadata, _, request) = request.into_parts();
        let in_force = self.in_force.load_full();
        let answer = rls::should_rate_limit(self, &in_force, &request, patience(&metadata)).await;
        let mut response = Response::new(answer.map_err(|error| match error {
            CallError::Invalid(cause) => Status::invalid_argument(cause),
            CallError::Unavailable(cause) => Status::unavailable(cause),
        })?);
        if in_force.policy.domain(&request.domain).is_none() {
            let known = in_force
                .policy
                .domains()
                .iter()
                .take(MAX_KNOWN_DOMAINS)
                .map(|domain| &domain.name)
                .join("\n");
            response
                .metadata_mut()
                .insert_bin(KNOWN_DOMAINS, MetadataValue::from_bytes(known.as_bytes()));
        }
        Ok(response)
    }
}

/// The caller's `grpc-timeout`, less a tenth for the answer to reach it.
fn patience(metadata: &MetadataMap) -> Option<Duration> {
    let timeout = metadata.get("grpc-timeout")?.to_str().ok()?;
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
    Some(unit * count.parse().ok()? / 10 * 9)
}
