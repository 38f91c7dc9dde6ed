use std::collections::BTreeMap;

use crate::proto::v1::CheckRequest;

/// What to ask Weir about: who calls, and how much it costs. One request, unless it says otherwise.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) attributes: BTreeMap<String, String>,
    pub(super) hits: u64,
    pub(super) meters: BTreeMap<String, u64>,
    pub(super) dry_run: bool,
    pub(super) idempotency_key: String,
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
    pub fn new() -> Self {
        Self::default()
    }

    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// A client that you have verified.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        self.attribute("tenant", tenant)
    }

    pub fn endpoint(self, endpoint: impl Into<String>) -> Self {
        self.attribute("endpoint", endpoint)
    }

    /// With the request's method and path.
    pub fn for_request<Body>(request: &http::Request<Body>) -> Self {
        Self::new()
            .attribute("method", request.method().as_str())
            .attribute("path", request.uri().path())
    }

    pub fn hits(self, hits: u64) -> Self {
        Self { hits, ..self }
    }

    pub fn meter(mut self, meter: impl Into<String>, amount: u64) -> Self {
        self.meters.insert(meter.into(), amount);
        self
    }

    /// A check or a reservation gets its answer, and changes nothing.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// The same call with the same key is charged once.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: key.into(), ..self }
    }

    pub(super) fn for_retries(&self) -> Self {
        if self.idempotency_key.is_empty() {
            self.clone().idempotency_key(super::random_id())
        } else {
            self.clone()
        }
    }

    pub(super) fn to_check(&self, domain: &str) -> CheckRequest {
        let Self { attributes, hits, meters, dry_run, idempotency_key } = self.clone();
        CheckRequest {
            domain: domain.to_owned(),
            attributes,
            hits: Some(hits),
            meters,
            dry_run,
            idempotency_key,
        }
    }
}
