//! What all calls to the admin API have in common: their parameters, bodies and errors.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Query, Request},
    http::{Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use itertools::Itertools;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout_at};

use super::{Admin, tokens::Caller};
use crate::{
    activity::{List, history::Window},
    compat::{ActivePolicy, AnyDomain},
    decision::DecideError,
    directory::{Author, CallTiers, ChangeError, TenantIndex, rows::Format},
    policy::{Domain, Mistake},
    storage::StoreError,
};

const DEFAULT_COUNT: usize = 50;
const MAX_COUNT: usize = 10_000;
const MAX_REASON_BYTES: usize = 1_000;
const MAX_JSON_BYTES: usize = 2 << 20;
/// A body may pause this long, and must otherwise keep up this pace.
const BODY_PAUSE: Duration = Duration::from_secs(10);
const MIN_BODY_BYTES_A_SECOND: f64 = 16_384.0;

pub struct Error(StatusCode, String);

impl Error {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self(status, cause.to_string())
    }

    pub fn invalid(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

impl From<ChangeError> for Error {
    fn from(error: ChangeError) -> Self {
        let status = match error {
            ChangeError::Mistake(_) => StatusCode::BAD_REQUEST,
            ChangeError::NotFound(_) => StatusCode::NOT_FOUND,
            ChangeError::Exists(_) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::invalid(mistake)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        ChangeError::from(error).into()
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    domain: Option<String>,
    count: Option<usize>,
    pub skip: u32,
    pub window: Window,
    pub list: List,
    pub format: Format,
    reason: String,
    pub search: String,
    pub after: Option<String>,
    tier: Option<String>,
    pub subject: Option<String>,
    /// The start of the hash of a revoked key, by which the console has found the tenant.
    pub revoked_key: Option<String>,
}

/// The parameters that a route's GET takes beside `domain`. Any other would be ignored, and the
/// call look a success.
#[derive(Clone, Copy)]
pub struct QueryNames(pub &'static [&'static str]);

fn check_query(parts: &Parts) -> Result<(), Error> {
    let of_view = parts.extensions.get::<QueryNames>().filter(|_| !is_change(&parts.method));
    let known = of_view.map_or(&["reason"][..], |names| names.0);
    let mut given = query::<Vec<(String, String)>>(parts)?.into_iter().map(|(name, _)| name);
    let Some(name) = given.find(|name| name != "domain" && !known.contains(&&**name)) else {
        return Ok(());
    };
    Err(Error::invalid(match of_view {
        Some(_) => {
            let known = ["domain"].iter().chain(known).format("`, `");
            format!("this route has no parameter `{name}`; it takes `{known}`")
        }
        None => format!(
            "`{name}` is in the query, where a change takes only `domain` and `reason`; \
             put it in the JSON body"
        ),
    }))
}

fn query<T: DeserializeOwned>(parts: &Parts) -> Result<T, Error> {
    Query::try_from_uri(&parts.uri).map(|it| it.0).map_err(|it| Error::invalid(it.body_text()))
}

pub fn is_change(method: &Method) -> bool {
    ![Method::GET, Method::HEAD].contains(method)
}

/// A call about one domain.
pub struct Ask {
    pub admin: Arc<Admin>,
    pub active: Arc<ActivePolicy>,
    pub parameters: Parameters,
    caller: Caller,
    domain: usize,
}

impl FromRequestParts<Arc<Admin>> for Ask {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Result<Self, Error> {
        check_query(parts)?;
        let parameters: Parameters = query(parts)?;
        let active = admin.active.load_full();
        let domain = active.policy.choose_domain(parameters.domain.as_deref());
        let domain = domain.map_err(|mistake| Error::new(StatusCode::NOT_FOUND, mistake))?.number();
        let caller = parts.extensions.get::<Caller>().expect("the guard has let it in").clone();
        Ok(Self { admin: Arc::clone(admin), active, parameters, caller, domain })
    }
}

impl Ask {
    pub fn domain(&self) -> &AnyDomain {
        &self.active.policy.domains()[self.domain]
    }

    /// Only Weir's own format has clients and tenants.
    pub fn native_domain(&self) -> Result<&Arc<Domain>, Error> {
        let cause =
            "this domain is in envoyproxy/ratelimit's format, which has no tenants or clients";
        match self.domain() {
            AnyDomain::Native(domain) => Ok(domain),
            AnyDomain::Descriptors(_) => Err(Error::invalid(cause)),
        }
    }

    pub fn index(&self) -> Result<Arc<TenantIndex>, Error> {
        let indexes = &self.admin.directory.indexes;
        if indexes.is_loading() {
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, DecideError::NoDirectory));
        }
        Ok(indexes.of(&self.native_domain()?.name).unwrap_or_default())
    }

    pub fn tier(&self) -> Result<Option<usize>, Error> {
        let tiers = &self.native_domain()?.tier_names;
        let find =
            |name| tiers.find(name).ok_or_else(|| Mistake::unknown("tier", name, tiers.iter()));
        Ok(self.parameters.tier.as_deref().map(find).transpose()?)
    }

    /// The tier of the latest call of this client, or of every tenant, as far as it is known.
    pub async fn call_tiers(&self, client: Option<&str>) -> Result<CallTiers, StoreError> {
        let (domain, history) = (self.domain().as_native(), &self.admin.history);
        let Some(domain) = domain.filter(|domain| !domain.tiers.is_empty()) else {
            return Ok(CallTiers::default());
        };
        self.admin.check_store()?;
        // What cannot be written now, as to a Redis that is full, is written later.
        let _ = history.report(&self.admin.limiter.metrics.activity).await;
        let brought = history.latest_tiers(&domain.name, client).await?;
        let tiers = brought.into_iter().filter_map(|(subject, name)| {
            let tier = name.and_then(|name| domain.tier_names.find(&name)).or(domain.default_tier);
            Some((subject, tier?))
        });
        Ok(tiers.collect())
    }

    pub fn count(&self) -> usize {
        self.any_count().min(MAX_COUNT)
    }

    pub fn any_count(&self) -> usize {
        self.parameters.count.unwrap_or(DEFAULT_COUNT)
    }

    /// The reason is the body's, or else the query's.
    pub fn author<'a>(
        &'a self,
        action: &'a str,
        reason: Option<&'a str>,
    ) -> Result<Author<'a>, Error> {
        let reason = reason.filter(|it| !it.is_empty()).unwrap_or(&self.parameters.reason);
        if reason.len() > MAX_REASON_BYTES {
            return Err(Error::invalid(format_args!(
                "a reason may be {MAX_REASON_BYTES} bytes long"
            )));
        }
        Ok(Author { who: &self.caller.name, action, reason })
    }
}

/// As axum's, but refused in JSON as all else is.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|it| Self(it.0)).map_err(|it| Error::invalid(it.body_text()))
    }
}

/// JSON, whatever its content type says. An empty body is an empty object.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let bytes = read_body(request, MAX_JSON_BYTES).await?;
        let (text, _, _) = encoding_rs::UTF_8.decode(if bytes.is_empty() { b"{}" } else { &bytes });
        let object: Map<_, _> = serde_json::from_str(&text).map_err(|cause| {
            Error::invalid(format_args!("the body is not one JSON object: {cause}"))
        })?;
        serde_path_to_error::deserialize(Value::Object(object))
            .map(Self)
            .map_err(|cause| Error::invalid(format_args!("the body is not valid: {cause}")))
    }
}

/// Gives up on a body that stalls or trickles, since others may be waiting behind it.
pub async fn read_body(request: Request, max_bytes: usize) -> Result<Bytes, Error> {
    let (mut chunks, started) = (request.into_body().into_data_stream(), Instant::now());
    let mut body = Vec::new();
    loop {
        let earned = Duration::from_secs_f64(body.len() as f64 / MIN_BODY_BYTES_A_SECOND);
        let deadline = Instant::now().min(started + earned) + BODY_PAUSE;
        let chunk = timeout_at(deadline, chunks.next()).await.map_err(|_| {
            let cause = format!("the body has stalled after {} bytes; send it again", body.len());
            Error::new(StatusCode::REQUEST_TIMEOUT, cause)
        })?;
        let Some(chunk) = chunk else { return Ok(body.into()) };
        let chunk = chunk
            .map_err(|cause| Error::invalid(format_args!("the body is cut short: {cause}")))?;
        if body.len() + chunk.len() > max_bytes {
            let cause = format!("the body is larger than {} MiB", max_bytes >> 20);
            return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        body.extend_from_slice(&chunk);
    }
}
