//! Describes a call that a program wants to make: who makes it, and what it costs.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use crate::proto::CheckRequest;

/// Weir ignores the letter case of a name, so this spelling gives `api_key` a second value.
const SECOND_API_KEY: &str = "API_KEY";
/// The attributes that a gateway takes from a request's headers, each with its header.
const FROM_HEADERS: [(&str, &str); 4] = [
    (SECOND_API_KEY, "x-api-key"),
    ("api_key", "authorization"),
    ("cors_origin", "origin"),
    ("cors_preflight", "access-control-request-method"),
];

/// A call to ask Weir about. It counts as one request, unless [`Self::hits`] says otherwise.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) attributes: BTreeMap<String, String>,
    pub(crate) hits: u64,
    pub(crate) meters: BTreeMap<String, u64>,
    pub(crate) dry_run: bool,
    pub(crate) idempotency_key: String,
}

impl Default for Call {
    fn default() -> Self {
        Self {
            attributes: BTreeMap::new(),
            hits: 1,
            meters: BTreeMap::new(),
            dry_run: false,
            idempotency_key: String::new(),
        }
    }
}

impl Call {
    /// Makes a call with no attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an attribute by which the policy finds the call's client and limits, such as `api_key`.
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        if name == "api_key" {
            self.attributes.remove(SECOND_API_KEY);
        }
        self.attributes.insert(name, value.into());
        self
    }

    /// Names the tenant that makes the call. Weir trusts this name, so verify it first.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        self.attribute("tenant", tenant)
    }

    /// Names the call's endpoint, as the policy spells it.
    pub fn endpoint(self, endpoint: impl Into<String>) -> Self {
        self.attribute("endpoint", endpoint)
    }

    /// Makes a call with the method and the path of an HTTP request.
    pub fn for_request<Body>(request: &http::Request<Body>) -> Self {
        Self::new()
            .attribute("method", request.method().as_str())
            .attribute("path", request.uri().path())
    }

    /// Makes a call with all that a gateway would send for an HTTP request from this address: its
    /// method, path and host, its API keys, and the headers of CORS.
    pub fn for_end_client<Body>(request: &http::Request<Body>, address: IpAddr) -> Self {
        let header = |name| Some(String::from_utf8_lossy(request.headers().get(name)?.as_bytes()));
        // HTTP/2 has the host in the URI.
        let host = request.uri().host().map(Into::into).or_else(|| header("host"));
        let mut call = Self::for_request(request)
            .attribute("remote_address", address.to_string())
            .attribute("host", plain_host(&host.unwrap_or_default()));
        let present = |(name, from): (&str, _)| Some((name.into(), header(from)?.into()));
        call.attributes.extend(FROM_HEADERS.into_iter().filter_map(present));
        call
    }

    /// Sets how many requests the call counts as. With 0, it only asks whether one would pass.
    pub fn hits(self, hits: u64) -> Self {
        Self { hits, ..self }
    }

    /// Sets how much the call uses of a meter, such as `tokens`.
    pub fn meter(mut self, meter: impl Into<String>, amount: u64) -> Self {
        self.meters.insert(meter.into(), amount);
        self
    }

    /// Makes a call that asks for something get its answer, but be charged nothing and take no
    /// place.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Sets a key under which the same call is charged once, however often it is sent.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: key.into(), ..self }
    }

    /// Returns a copy, which has an idempotency key if there is time to send it again.
    pub(crate) fn for_retries(&self, patience: Duration) -> Self {
        if self.idempotency_key.is_empty() && !patience.is_zero() {
            self.clone().idempotency_key(random_id())
        } else {
            self.clone()
        }
    }

    pub(crate) fn to_check_request(&self, domain: String) -> CheckRequest {
        let Self { attributes, hits, meters, dry_run, idempotency_key } = self.clone();
        CheckRequest { domain, attributes, hits: Some(hits), meters, dry_run, idempotency_key }
    }
}

/// Reduces the spellings of a host to one, with no port, no final dot and no capital letters.
fn plain_host(host: &str) -> String {
    let port = host.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
    port.map_or(host, |(name, _)| name).trim_end_matches('.').to_ascii_lowercase()
}

/// Returns a new lease ID or idempotency key.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
