//! Reads what all requests to the admin API have in common: their domain, query and body. It also
//! defines their errors.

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

use super::{Admin, tokens::AdminUser};
use crate::{
    activity::{TopList, history::Window},
    compat::{ActivePolicy, AnyDomain},
    decision::DecideError,
    directory::{Author, CallTiers, ChangeError, TenantIndex, rows::ExportFormat},
    policy::{Domain, Mistake},
    storage::StoreError,
};

const DEFAULT_COUNT: usize = 50;
const MAX_COUNT: usize = 10_000;
const MAX_REASON_BYTES: usize = 1_000;
const MAX_JSON_BYTES: usize = 2 << 20;
/// A body may pause for this long.
const BODY_PAUSE: Duration = Duration::from_secs(10);
/// Apart from such a pause, a body must arrive at this pace.
const MIN_BODY_BYTES_A_SECOND: f64 = 16_384.0;

/// A status and its cause, which the caller gets as JSON.
pub struct ApiError(StatusCode, String);

impl ApiError {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self(status, cause.to_string())
    }

    pub fn invalid(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        let status = match error {
            ChangeError::Mistake(_) => StatusCode::BAD_REQUEST,
            ChangeError::NotFound(_) => StatusCode::NOT_FOUND,
            ChangeError::Exists(_) => StatusCode::CONFLICT,
            ChangeError::Forbidden(_) => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<Mistake> for ApiError {
    fn from(mistake: Mistake) -> Self {
        Self::invalid(mistake)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        ChangeError::from(error).into()
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

/// The query parameters of all routes together. `check_query` says which of them a route takes.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueryParameters {
    domain: Option<String>,
    pub count: Option<usize>,
    pub skip: u32,
    pub window: Window,
    pub list: TopList,
    pub format: ExportFormat,
    reason: String,
    pub r#where: Option<String>,
    pub self_service: bool,
    pub partial: bool,
    pub search: String,
    pub after: Option<String>,
    tier: Option<String>,
    pub subject: Option<String>,
    pub tenant: Option<String>,
    pub by: Option<String>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub request_id: Option<String>,
    /// This is the start of the hash of a revoked key, by which the console has found the tenant.
    pub revoked_key: Option<String>,
}

/// The parameters that a route's GET takes beside `domain`.
#[derive(Clone, Copy)]
pub struct QueryNames(pub &'static [&'static str]);

/// The parameters that a change takes beside `domain` and `reason`.
#[derive(Clone, Copy)]
pub struct ChangeQueryNames(pub &'static [&'static str]);

/// Refuses a parameter that the route does not take. If it were ignored, the request would look
/// like a success.
fn check_query(parts: &Parts) -> Result<(), ApiError> {
    let of_view = parts.extensions.get::<QueryNames>().filter(|_| !is_change(&parts.method));
    let known = of_view.map_or(&["reason"][..], |names| names.0);
    let of_change = parts.extensions.get::<ChangeQueryNames>().map_or(&[][..], |names| names.0);
    let given = query::<Vec<(String, String)>>(parts)?.into_iter().map(|(name, _)| name);
    let mut given = given.filter(|name| !of_change.contains(&&**name));
    let Some(name) = given.find(|name| name != "domain" && !known.contains(&&**name)) else {
        return Ok(());
    };
    Err(ApiError::invalid(match of_view {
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

fn query<T: DeserializeOwned>(parts: &Parts) -> Result<T, ApiError> {
    let Query(query) =
        Query::try_from_uri(&parts.uri).map_err(|error| ApiError::invalid(error.body_text()))?;
    Ok(query)
}

pub fn is_change(method: &Method) -> bool {
    ![Method::GET, Method::HEAD].contains(method)
}

/// A request about one domain, with its user and the policy that was in force when it came.
pub struct AdminRequest {
    pub admin: Arc<Admin>,
    pub active: Arc<ActivePolicy>,
    pub parameters: QueryParameters,
    pub user: AdminUser,
    domain: usize,
}

impl FromRequestParts<Arc<Admin>> for AdminRequest {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Result<Self, ApiError> {
        check_query(parts)?;
        let parameters: QueryParameters = query(parts)?;
        let active = admin.active.load_full();
        let user = parts.extensions.get::<AdminUser>().expect("the guard has let it in").clone();
        // A backup is of all domains, so any one will do as that of its request.
        let is_of_all =
            user.domain.is_none() && ["/backup", "/restore"].contains(&parts.uri.path());
        let first = active.policy.domains().first().filter(|_| is_of_all).map(|it| &**it.name());
        let asked = parameters.domain.as_deref();
        if is_of_all && asked.is_some() {
            return Err(ApiError::invalid("a backup covers all domains, so name none"));
        }
        let domain = user.choose_domain(&active.policy, asked.or(first))?.number();
        Ok(Self { admin: Arc::clone(admin), active, parameters, user, domain })
    }
}

impl AdminRequest {
    pub fn domain(&self) -> &AnyDomain {
        &self.active.policy.domains()[self.domain]
    }

    /// Gives the domain if it is in Weir's own format, since only that has clients and tenants.
    pub fn native_domain(&self) -> Result<&Arc<Domain>, ApiError> {
        let cause =
            "this domain is in envoyproxy/ratelimit's format, which has no tenants or clients";
        match self.domain() {
            AnyDomain::Native(domain) => Ok(domain),
            AnyDomain::Descriptors(_) => Err(ApiError::invalid(cause)),
        }
    }

    /// Gives the domain's records, unless the directory is still loading.
    pub fn index(&self) -> Result<Arc<TenantIndex>, ApiError> {
        let indexes = &self.admin.directory.indexes;
        if indexes.is_loading() {
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, DecideError::NoDirectory));
        }
        Ok(indexes.of(&self.native_domain()?.name).unwrap_or_default())
    }

    /// Gives the number of the tier that the query names, if it names one.
    pub fn tier(&self) -> Result<Option<usize>, ApiError> {
        let tiers = &self.native_domain()?.tier_names;
        let find =
            |name| tiers.find(name).ok_or_else(|| Mistake::unknown("tier", name, tiers.iter()));
        Ok(self.parameters.tier.as_deref().map(find).transpose()?)
    }

    /// Reads the tier of the latest call of one client, or of every tenant, as far as it is known.
    pub async fn call_tiers(&self, client: Option<&str>) -> Result<CallTiers, StoreError> {
        let Some(domain) = self.domain().as_native().filter(|domain| !domain.tiers.is_empty())
        else {
            return Ok(CallTiers::default());
        };
        let history = self.admin.current_history().await?;
        let brought = history.latest_tiers(&domain.name, client).await?;
        let tiers = brought.into_iter().filter_map(|(subject, name)| {
            let tier = name.and_then(|name| domain.tier_names.find(&name)).or(domain.default_tier);
            Some((subject, tier?))
        });
        Ok(tiers.collect())
    }

    /// Says how many rows are asked for, up to the most that a page holds.
    pub fn count(&self) -> usize {
        self.unbounded_count().min(MAX_COUNT)
    }

    pub fn unbounded_count(&self) -> usize {
        self.parameters.count.unwrap_or(DEFAULT_COUNT)
    }

    /// Describes the author of a change. The reason is the body's, or else the query's.
    pub fn author<'a>(
        &'a self,
        action: &'a str,
        reason: Option<&'a str>,
    ) -> Result<Author<'a>, ApiError> {
        let reason = reason.filter(|it| !it.is_empty()).unwrap_or(&self.parameters.reason);
        if reason.len() > MAX_REASON_BYTES {
            return Err(ApiError::invalid(format_args!(
                "a reason may be {MAX_REASON_BYTES} bytes long"
            )));
        }
        Ok(Author { who: &self.user.name, action, reason })
    }
}

/// Extracts the parameters of a path as axum does, but words its error as JSON.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| ApiError::invalid(error.body_text()))
    }
}

/// Extracts a JSON body, whatever its content type says. An empty body is an empty object.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let bytes = read_body(request, MAX_JSON_BYTES).await?;
        let (text, _, _) = encoding_rs::UTF_8.decode(if bytes.is_empty() { b"{}" } else { &bytes });
        let object: Map<_, _> = serde_json::from_str(&text).map_err(|cause| {
            ApiError::invalid(format_args!("the body is not one JSON object: {cause}"))
        })?;
        serde_path_to_error::deserialize(Value::Object(object))
            .map(Self)
            .map_err(|cause| ApiError::invalid(format_args!("the body is not valid: {cause}")))
    }
}

/// Reads a body, and gives up on one that stalls or trickles, since others may be waiting behind
/// it.
pub async fn read_body(request: Request, max_bytes: usize) -> Result<Bytes, ApiError> {
    let mut chunks = request.into_body().into_data_stream();
    let started = Instant::now();
    let mut body = Vec::new();
    loop {
        let earned = Duration::from_secs_f64(body.len() as f64 / MIN_BODY_BYTES_A_SECOND);
        let deadline = Instant::now().min(started + earned) + BODY_PAUSE;
        let chunk = timeout_at(deadline, chunks.next()).await.map_err(|_| {
            let cause = format!("the body has stalled after {} bytes; send it again", body.len());
            ApiError::new(StatusCode::REQUEST_TIMEOUT, cause)
        })?;
        let Some(chunk) = chunk else { return Ok(body.into()) };
        let chunk = chunk
            .map_err(|cause| ApiError::invalid(format_args!("the body is cut short: {cause}")))?;
        if body.len() + chunk.len() > max_bytes {
            let cause = format!("the body is larger than {} MiB", max_bytes >> 20);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        body.extend_from_slice(&chunk);
    }
}
