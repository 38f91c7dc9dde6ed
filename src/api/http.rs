//! The HTTP ports: decisions, health and metrics.

use std::{convert::Infallible, error::Error, iter, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use axum::{
    Extension, Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, FromRequest, Request, State},
    http::{StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
    routing::{MethodRouter, get, post},
};
use futures_util::{FutureExt, future::BoxFuture};
use hyper::{body::Incoming, service::Service};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{
    CallError, DEGRADED_HEADER, Frontend, MAX_REQUEST_BYTES, NO_TOKEN, body::bounded, forward_auth,
    gate::Gate, json, rls, rls::CONTENT_TYPE, v1,
};
use crate::{
    compat::{ActivePolicy, Statistics},
    policy::Addresses,
    proto::{
        envoy::{RateLimitRequest, as_text, rate_limit_response::Code},
        v1::Decision,
    },
    telemetry::Exporter,
};

const METRICS_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
const HEALTH_PATH: &str = "/healthcheck";
/// A call to one of these may be a report, whose usage counts even if its caller leaves. hyper drops
/// the future of such a call, so it runs in a task of its own.
const REPORT_PATHS: [&str; 4] = ["/json", "/v1/settle", "/v1/refund", "/v1/release"];
const TIMEOUT_HEADER: &str = "weir-timeout";
const ROUTES: &str = "This port serves GET /healthcheck, /auth/GATEWAY/DOMAIN, POST /json, and POST /v1/ \
                      followed by check, reserve, settle, refund, acquire, renew, release or usage.\n";

type FrontendState = State<Arc<Frontend>>;

/// This channel closes when the caller leaves.
#[derive(Clone)]
struct CallerPresence(watch::Sender<()>);

/// Serves the HTTP port for decisions, on one worker.
#[derive(Clone)]
pub struct DecisionService {
    frontend: Arc<Frontend>,
    trusted_proxies: Arc<Addresses>,
    routes: Router,
    gate: Gate,
}

impl DecisionService {
    pub fn new(
        frontend: Arc<Frontend>,
        gate: Gate,
        trusted_proxies: Addresses,
        healthy: watch::Receiver<bool>,
    ) -> Self {
        let routes = decision_routes(Arc::clone(&frontend), healthy);
        Self { frontend, trusted_proxies: trusted_proxies.into(), routes, gate }
    }
}

impl Service<Request<Incoming>> for DecisionService {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    /// Forward auth goes round the router, which allocates several times for each call.
    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        let route = |request| {
            let (request, body) = bounded(request);
            (tower::Service::call(&mut self.routes.clone(), request), body)
        };
        let path = request.uri().path();
        if path == HEALTH_PATH {
            return Box::pin(route(request).0);
        }
        let is_forward_auth = path.starts_with(forward_auth::PREFIX);
        let span_name = if is_forward_auth { forward_auth::PREFIX } else { path };
        let admission = match self.gate.admit(span_name, &request) {
            Ok(admission) => admission,
            Err(error) => return Box::pin(std::future::ready(Ok(error.into_response()))),
        };
        if !is_forward_auth {
            let (caller, presence) =
                REPORT_PATHS.contains(&path).then(|| watch::channel(())).unzip();
            if let Some(caller) = caller {
                request.extensions_mut().insert(CallerPresence(caller));
            }
            let (work, memory) = route(request);
            let work = admission.run(work).inspect(move |_| drop(memory));
            let Some(presence) = presence else { return Box::pin(work) };
            return Box::pin(tokio::spawn(work).map(move |response| {
                drop(presence);
                response.unwrap_or_else(|_| Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response()))
            }));
        }
        let (frontend, proxies) = (Arc::clone(&self.frontend), Arc::clone(&self.trusted_proxies));
        let (head, _) = request.into_parts();
        Box::pin(admission.run(async move {
            let route = &head.uri.path()[forward_auth::PREFIX.len()..];
            Ok(forward_auth::check(&frontend, &proxies, route, &head.headers).await)
        }))
    }
}

fn decision_routes(frontend: Arc<Frontend>, healthy: watch::Receiver<bool>) -> Router {
    macro_rules! v1 {
        ($method:ident) => {
            post(async |State(frontend): FrontendState, Message(request, timeout)| {
                v1::$method(&frontend, request, timeout).await
            })
        };
    }
    Router::new()
        .route("/json", post(should_rate_limit))
        .route("/v1/check", v1!(check))
        .route("/v1/reserve", v1!(reserve))
        .route("/v1/settle", v1!(settle))
        .route("/v1/refund", v1!(refund))
        .route("/v1/acquire", v1!(acquire))
        .route("/v1/renew", v1!(renew))
        .route("/v1/release", v1!(release))
        .route(
            "/v1/usage",
            post(async |State(frontend): FrontendState, Message(request, timeout)| {
                let usage = v1::usage(&frontend, request, timeout).await;
                usage.map(|usage| (degraded_header(usage.degraded), Json(usage)))
            }),
        )
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(frontend)
        .route(HEALTH_PATH, healthcheck(healthy))
        .fallback(async || (StatusCode::NOT_FOUND, ROUTES))
}

/// Gives the routes of the admin port that need no token.
pub fn admin_routes(
    exporter: Exporter,
    statistics: Arc<Statistics>,
    active: Arc<ArcSwap<ActivePolicy>>,
    healthy: watch::Receiver<bool>,
) -> Router {
    type PolicyState = State<Arc<ArcSwap<ActivePolicy>>>;
    let metrics = async move |State(active): PolicyState| {
        let has_descriptors = active.load().policy.descriptor_domains().next().is_some();
        metrics_page(&exporter, has_descriptors.then_some(&statistics))
    };
    let rules = async |State(active): PolicyState| active.load().policy.list_descriptor_rules();
    Router::new()
        .route("/metrics", get(metrics))
        .route("/rlconfig", get(rules))
        .with_state(active)
        .route(HEALTH_PATH, healthcheck(healthy))
        .fallback(async || {
            (StatusCode::NOT_FOUND, "This port serves GET /metrics, /rlconfig and /healthcheck, the admin API under /api, and the console at /.\n")
        })
}

/// Gives the routes of a port that serves metrics alone, at any path.
pub fn metrics_routes(exporter: Exporter, statistics: Arc<Statistics>) -> Router {
    Router::new().fallback(get(async move || metrics_page(&exporter, Some(&statistics))))
}

fn metrics_page(exporter: &Exporter, statistics: Option<&Statistics>) -> Response {
    let mut page = exporter.render();
    if let Some(statistics) = statistics {
        statistics.render(&mut page).expect("a string takes any text");
    }
    ([(header::CONTENT_TYPE, METRICS_FORMAT)], page).into_response()
}

fn healthcheck(healthy: watch::Receiver<bool>) -> MethodRouter {
    get(async move || {
        if *healthy.borrow() {
            (StatusCode::OK, "OK")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "Weir lacks its store or policy, or is stopping.\n")
        }
    })
}

/// A body in proto3 JSON, whatever its content type says, and how long its sender can wait.
struct Message<T>(T, Option<Duration>);

impl<T: DeserializeOwned> FromRequest<Arc<Frontend>> for Message<T> {
    type Rejection = Response;

    async fn from_request(request: Request, frontend: &Arc<Frontend>) -> Result<Self, Response> {
        let timeout = request.headers().get(TIMEOUT_HEADER);
        let timeout = timeout.map(|timeout| frontend.usable_timeout(&as_text(timeout.as_bytes())));
        let timeout = timeout.transpose().map_err(IntoResponse::into_response)?;
        let body = Bytes::from_request(request, frontend).await.map_err(|rejection| {
            let causes = iter::successors(Some(&rejection as &dyn Error), |&error| error.source());
            let mut statuses = causes.filter_map(|cause| cause.downcast_ref::<tonic::Status>());
            match statuses.find(|status| status.code() == tonic::Code::Unavailable) {
                Some(status) => CallError::Unavailable(status.message().into()).into_response(),
                None => rejection.into_response(),
            }
        })?;
        json::parse(&body).map(|message| Self(message, timeout)).map_err(|cause| {
            frontend
                .invalid(format_args!("the body is not a valid request: {cause}"))
                .into_response()
        })
    }
}

async fn should_rate_limit(
    State(frontend): FrontendState,
    Extension(CallerPresence(caller)): Extension<CallerPresence>,
    Message(request, timeout): Message<RateLimitRequest>,
) -> Result<Response, CallError> {
    let answer = tokio::select! {
        biased;
        answer = rls::should_rate_limit(&frontend, &request, timeout) => answer?,
        () = caller.closed(), if !rls::is_report(&frontend, &request) => {
            return Err(CallError::Unavailable("the caller has left".into()));
        }
    };
    // That content type is of the body inside the answer, not of this one.
    let headers = answer.response_headers_to_add.iter().filter(|header| header.key != CONTENT_TYPE);
    let headers = AppendHeaders(headers.map(|header| (&header.key, &header.value)));
    let degraded = degraded_header(answer.is_degraded());
    Ok((status(answer.overall_code() == Code::Ok), headers, degraded, Json(&answer))
        .into_response())
}

fn degraded_header(is_degraded: bool) -> Option<[(&'static str, &'static str); 1]> {
    is_degraded.then_some([(DEGRADED_HEADER, "true")])
}

fn status(allowed: bool) -> StatusCode {
    if allowed { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS }
}

impl IntoResponse for Decision {
    fn into_response(self) -> Response {
        let degraded = degraded_header(self.degraded);
        (status(self.allowed), AppendHeaders(&self.headers), degraded, Json(&self)).into_response()
    }
}

impl IntoResponse for CallError {
    fn into_response(self) -> Response {
        let (status, cause) = match self {
            Self::Invalid(cause) => (StatusCode::BAD_REQUEST, cause),
            Self::NotFound(cause) => (StatusCode::NOT_FOUND, cause),
            Self::Unavailable(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause),
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, NO_TOKEN.into()),
        };
        (status, cause + "\n").into_response()
    }
}
