//! `/auth/GATEWAY/DOMAIN`: a gateway asks, before each request, whether to let it through.

use std::{borrow::Cow, num::IntErrorKind, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{CallError, DEGRADED_HEADER, Frontend, is_grpc};
use crate::{
    decision::{Ask, Attributes, Call, Decision, Intent},
    directory::parse_address,
    policy::{
        Addresses, ForwardAuth,
        attribute::{
            API_KEY, CORS_ORIGIN, CORS_PREFLIGHT, HOST, METHOD, PATH, REMOTE_ADDRESS, REQUEST_ID,
        },
    },
    proto::{PROBLEM_JSON, envoy::as_text},
};

/// The paths of forward auth begin with this.
pub const PREFIX: &str = "/auth/";

/// This is within Traefik's timeout, which is the shortest that any of the three gateways has by
/// default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(27);

/// nginx drops the body of a refusal, so it gets that as a header to send in its place.
const PROBLEM_HEADER: HeaderName = HeaderName::from_static("x-weir-problem");
/// nginx takes an answer with more than 4 KiB of headers for a failure.
const MAX_PROBLEM_HEADER_BYTES: usize = 1024;

/// The headers in which a gateway describes the request. It overwrites these, while a client can
/// send those of any other gateway.
struct Gateway {
    address: HeaderName,
    method: HeaderName,
    uri: HeaderName,
    host: HeaderName,
    /// It passes on our status and body.
    relays_refusals: bool,
}

static NGINX: Gateway = Gateway {
    address: HeaderName::from_static("x-real-ip"),
    method: HeaderName::from_static("x-original-method"),
    uri: HeaderName::from_static("x-original-uri"),
    host: HeaderName::from_static("x-original-host"),
    relays_refusals: false,
};
static TRAEFIK_OR_CADDY: Gateway = Gateway {
    address: HeaderName::from_static("x-forwarded-for"),
    method: HeaderName::from_static("x-forwarded-method"),
    uri: HeaderName::from_static("x-forwarded-uri"),
    host: HeaderName::from_static("x-forwarded-host"),
    relays_refusals: true,
};
static KEY_HEADERS: [HeaderName; 2] = [HeaderName::from_static("x-api-key"), header::AUTHORIZATION];
static REQUEST_ID_HEADER: HeaderName = HeaderName::from_static("x-request-id");
static CORS_HEADERS: [(&str, HeaderName); 2] =
    [(CORS_ORIGIN, header::ORIGIN), (CORS_PREFLIGHT, header::ACCESS_CONTROL_REQUEST_METHOD)];

/// What follows the domain in the path, which is the one part of the call that no client has a
/// hand in.
#[derive(Default)]
struct PathOptions {
    timeout: Option<Duration>,
    /// Browsers' preflights are free, and their pages may read a refusal.
    cors: bool,
}

impl PathOptions {
    fn parse<'a>(
        frontend: &Frontend,
        segments: impl Iterator<Item = &'a str>,
    ) -> Result<Self, CallError> {
        let mut options = Self::default();
        for segment in segments.filter(|segment| !segment.is_empty()) {
            match segment.strip_prefix("timeout=") {
                Some(timeout) if options.timeout.is_none() => {
                    options.timeout = Some(frontend.usable_timeout(timeout)?);
                }
                None if segment == "cors" && !options.cors => options.cors = true,
                _ => {
                    let cause = "after /auth/GATEWAY/DOMAIN, the path may have only /timeout=TIME \
                                 and /cors, once each";
                    return Err(frontend.invalid(cause));
                }
            }
        }
        Ok(options)
    }
}

/// Decides the request that a gateway describes in `headers`. `route` is what follows [`PREFIX`].
pub async fn check(
    frontend: &Frontend,
    trusted_proxies: &Addresses,
    route: &str,
    headers: &HeaderMap,
) -> Response {
    let mut segments = route.split('/');
    let (gateway, domain) = match segments.next_tuple() {
        Some(("nginx", domain)) if !domain.is_empty() => (&NGINX, domain),
        Some(("traefik" | "caddy", domain)) if !domain.is_empty() => (&TRAEFIK_OR_CADDY, domain),
        _ => {
            let cause = "ask /auth/GATEWAY/DOMAIN, where GATEWAY is nginx, traefik or caddy";
            return CallError::NotFound(cause.into()).into_response();
        }
    };
    let domain = percent_decode_str(domain).decode_utf8_lossy();
    let options = match PathOptions::parse(frontend, segments) {
        Ok(options) => options,
        Err(error) => return error.into_response(),
    };
    let active = frontend.policy();
    let answer = async {
        let domain = frontend.native_domain(&active, &domain)?;
        let named = &domain.forward_auth;
        let attributes = gateway.attributes(headers, trusted_proxies, named, options.cors);
        let intent = Intent::Ask(Ask { hits: Some(hits(headers, named)), ..Ask::default() });
        let timeout = Some(options.timeout.unwrap_or(DEFAULT_TIMEOUT));
        let call = Call { timeout, ..Call::new(&domain.name, attributes, intent) };
        Ok(gateway.answer(&frontend.decide_in(&active, domain, &call).await?, headers))
    };
    match answer.await {
        Ok(response) => response,
        // The calls of an unknown domain are not limited.
        Err(CallError::NotFound(_)) => Response::default(),
        // The gateway shows this to the end client.
        Err(CallError::Unavailable(_)) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        Err(error) => error.into_response(),
    }
}

/// Gives a header's last value, which is the gateway's own if it has added to a client's.
fn last_value<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<Cow<'a, str>> {
    headers.get_all(name).iter().next_back().map(|value| as_text(value.as_bytes()))
}

/// Gives the number of hits that a request counts as. Anything but a whole number counts as 1.
fn hits(headers: &HeaderMap, named: &ForwardAuth) -> u64 {
    let cost = named.hits.as_ref().and_then(|name| last_value(headers, name));
    cost.map_or(1, |cost| match cost.parse::<u64>() {
        Ok(hits) => hits,
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => u64::MAX,
        Err(_) => 1,
    })
}

/// Reduces the spellings of a host to one, with no port, no final dot and no capital letters.
fn plain_host(host: &str) -> String {
    let port = host.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
    port.map_or(host, |(name, _)| name).trim_end_matches('.').to_ascii_lowercase()
}

impl Gateway {
    fn attributes<'a>(
        &self,
        headers: &'a HeaderMap,
        trusted_proxies: &Addresses,
        named: &'a ForwardAuth,
        reads_cors: bool,
    ) -> Attributes<'a> {
        let all = |name| headers.get_all(name).iter().map(HeaderValue::as_bytes);
        // Each proxy adds its peer on the right, so only what trusted ones added is to be believed.
        let hops = all(&self.address).flat_map(|hops| hops.split(|&byte| byte == b','));
        let mut address = None;
        for hop in hops.rev().map(as_text) {
            let Some(parsed) = parse_address(&hop) else { break };
            address = Some(hop);
            if !trusted_proxies.contains(parsed) {
                break;
            }
        }
        let last = |name| last_value(headers, name);
        let request = [
            (REMOTE_ADDRESS, address),
            (METHOD, last(&self.method)),
            (PATH, last(&self.uri)),
            (REQUEST_ID, last(&REQUEST_ID_HEADER)),
        ];
        let keys = KEY_HEADERS.iter().flat_map(all).map(|key| (API_KEY, Some(as_text(key))));
        let cors =
            CORS_HEADERS.iter().filter(|_| reads_cors).map(|(name, header)| (*name, last(header)));
        let host =
            named.needs_host.then(|| (HOST, last(&self.host).map(|it| plain_host(&it).into())));
        let own = named.attributes.iter().map(|(name, header)| (&**name, last(header)));
        let pairs = request.into_iter().chain(keys).chain(cors).chain(host).chain(own);
        pairs.filter_map(|(name, value)| Some((Cow::from(name), value?))).collect()
    }

    /// Words a decision as this gateway needs it. `request` has the end client's headers.
    fn answer(&self, decision: &Decision<'_>, request: &HeaderMap) -> Response {
        let mut response = Response::default();
        let headers = decision.headers().into_iter();
        response.headers_mut().extend(headers.filter_map(|(name, value)| {
            Some((HeaderName::try_from(&*name).ok()?, HeaderValue::try_from(value).ok()?))
        }));
        if decision.is_degraded() {
            response.headers_mut().insert(DEGRADED_HEADER, HeaderValue::from_static("true"));
        }
        let Some(problem) = decision.problem() else { return response };
        let grpc_type = request.get(header::CONTENT_TYPE).filter(|value| is_grpc(value));
        if let Some(grpc_type) = grpc_type.filter(|_| self.relays_refusals) {
            // gRPC would have status 200 here, but the gateway would then let the request pass.
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
            add_grpc_status(response.headers_mut(), grpc_type, &problem.detail);
            return response;
        }
        let problem = problem.to_json();
        if self.relays_refusals {
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, HeaderValue::from_static(PROBLEM_JSON));
            *response.body_mut() = Body::from(problem);
        } else {
            // To nginx, any refusal but 401 and 403 is a failure.
            *response.status_mut() = StatusCode::FORBIDDEN;
            let problem = HeaderValue::try_from(problem).ok();
            let problem = problem.filter(|problem| problem.len() <= MAX_PROBLEM_HEADER_BYTES);
            let bare = HeaderValue::from_static(r#"{"title":"Too Many Requests","status":429}"#);
            response.headers_mut().insert(PROBLEM_HEADER, problem.unwrap_or(bare));
        }
        response
    }
}

/// Adds the headers of a gRPC error. Without them, a gRPC client takes a 429 for `UNAVAILABLE`.
fn add_grpc_status(headers: &mut HeaderMap, content_type: &HeaderValue, message: &str) {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    headers.insert(header::CONTENT_TYPE, content_type.clone());
    headers.insert("grpc-status", (tonic::Code::ResourceExhausted as u16).into());
    if let Ok(message) = utf8_percent_encode(message, ESCAPED).to_string().try_into() {
        headers.insert("grpc-message", message);
    }
}
