//! A tower layer that asks Weir before each HTTP request reaches a service.

use std::{
    collections::BTreeMap,
    pin::Pin,
    task::{Context, Poll},
};

use http::{HeaderName, HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use tower::{Layer, Service};

use crate::{body::LeasedBody, call::Call, client::Client, error::Error, lease::TimedLease};

const PROBLEM_JSON: &str = "application/problem+json";

/// A layer that asks Weir before each HTTP request, and puts Weir's headers on the response.
///
/// It answers a refusal with 429, and a call that Weir rejects as invalid with 500. If Weir gives
/// no decision and the client has [`crate::OnFailure::Closed`], it answers 503.
///
/// A request holds its lease until its response has been sent. The release reports the response's
/// status to limits with `count`, and its status and duration to pools with `adapt`.
#[derive(Clone)]
pub struct RateLimitLayer<Describe> {
    client: Client,
    describe: Describe,
}

impl<Describe> RateLimitLayer<Describe> {
    /// Makes the layer. `describe` says who makes a request, and usually starts from
    /// [`Call::for_end_client`].
    pub fn new<Body>(client: Client, describe: Describe) -> Self
    where
        Describe: Fn(&Request<Body>) -> Call,
    {
        Self { client, describe }
    }
}

impl<Inner, Describe: Clone> Layer<Inner> for RateLimitLayer<Describe> {
    type Service = RateLimit<Inner, Describe>;

    fn layer(&self, inner: Inner) -> Self::Service {
        RateLimit { inner, layer: self.clone() }
    }
}

/// The service that [`RateLimitLayer`] makes.
#[derive(Clone)]
pub struct RateLimit<Inner, Describe> {
    inner: Inner,
    layer: RateLimitLayer<Describe>,
}

impl<Inner, Describe, In, Out> Service<Request<In>> for RateLimit<Inner, Describe>
where
    Inner: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    Describe: Fn(&Request<In>) -> Call,
    In: Send + 'static,
    Out: From<String>,
{
    type Response = Response<LeasedBody<Out>>;
    type Error = Inner::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let client = self.layer.client.clone();
        let call = (self.layer.describe)(&request);
        // Only the service that was polled is ready, so it takes the request and a clone stays.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        Box::pin(async move {
            let respond = |status: StatusCode, body: String| {
                let mut response = Response::new(LeasedBody::new(body.into(), None));
                *response.status_mut() = status;
                response
            };
            Ok(match client.admit(&call).await {
                Ok(lease) => {
                    let mut timed = TimedLease::start(lease);
                    let response = inner.call(request).await?;
                    timed.lease.set_status(response.status().as_u16());
                    let headers = std::mem::take(&mut timed.lease.decision.headers);
                    with_headers(response, headers).map(|body| LeasedBody::new(body, Some(timed)))
                }
                Err(Error::Refused(decision)) => {
                    let mut response = respond(StatusCode::TOO_MANY_REQUESTS, decision.problem);
                    response
                        .headers_mut()
                        .insert(CONTENT_TYPE, HeaderValue::from_static(PROBLEM_JSON));
                    with_headers(response, decision.headers)
                }
                Err(Error::Unavailable(_)) => respond(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "Rate limits cannot be checked now.\n".into(),
                ),
                Err(error @ Error::Invalid(_)) => {
                    respond(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"))
                }
            })
        })
    }
}

/// Adds Weir's headers to the response, apart from any that HTTP does not allow.
fn with_headers<Body>(
    mut response: Response<Body>,
    headers: BTreeMap<String, String>,
) -> Response<Body> {
    let valid = |(name, value): (String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    for (name, value) in headers.into_iter().filter_map(valid) {
        response.headers_mut().insert(name, value);
    }
    response
}
