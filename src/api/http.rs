//! The HTTP ports: decisions as JSON, health and metrics.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
    routing::{MethodRouter, get, post},
};
use tokio::sync::watch;

use super::{
    proto::rate_limit_response::Code,
    rls::{self, CONTENT_TYPE, CallError, MAX_REQUEST_BYTES},
};
use crate::{decision::Limiter, telemetry::Exporter};

const METRICS_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn decision_routes(limiter: Arc<Limiter>, healthy: watch::Receiver<bool>) -> Router {
    Router::new()
        .route(
            "/json",
            post(json).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)).with_state(limiter),
        )
        .route("/healthcheck", healthcheck(healthy))
        .fallback(async || {
            (StatusCode::NOT_FOUND, "This port serves POST /json and GET /healthcheck.\n")
        })
}

pub fn admin_routes(exporter: Exporter, healthy: watch::Receiver<bool>) -> Router {
    let metrics = async move || ([(header::CONTENT_TYPE, METRICS_FORMAT)], exporter.render());
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthcheck", healthcheck(healthy))
        .fallback(async || {
            (StatusCode::NOT_FOUND, "This port serves GET /metrics and GET /healthcheck.\n")
        })
}

fn healthcheck(healthy: watch::Receiver<bool>) -> MethodRouter {
    get(async move || {
        if *healthy.borrow() {
            (StatusCode::OK, "OK\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "The store cannot be reached, or Weir is stopping.\n")
        }
    })
}

async fn json(State(limiter): State<Arc<Limiter>>, body: Bytes) -> Result<Response, CallError> {
    let (text, _, _) = encoding_rs::UTF_8.decode(&body);
    let request = serde_json::from_str(&text).map_err(|error| {
        limiter.metrics.invalid.increment(1);
        CallError::Invalid(format!("the body is not a rate limit request in JSON: {error}"))
    })?;
    let answer =
        rls::should_rate_limit(&limiter, &limiter.in_force.load_full(), &request, None).await?;

    let status = if answer.overall_code() == Code::Ok {
        StatusCode::OK
    } else {
        StatusCode::TOO_MANY_REQUESTS
    };
    // That content type is of the body inside the answer, not of this one.
    let headers = answer.response_headers_to_add.iter().filter(|header| header.key != CONTENT_TYPE);
    Ok((status, AppendHeaders(headers.map(|header| (&header.key, &header.value))), Json(&answer))
        .into_response())
}

impl IntoResponse for CallError {
    fn into_response(self) -> Response {
        let (status, cause) = match self {
            Self::Invalid(cause) => (StatusCode::BAD_REQUEST, cause),
            Self::Unavailable(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause),
        };
        (status, cause + "\n").into_response()
    }
}
