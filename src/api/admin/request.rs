//! What all calls to the admin API have in common: their parameters, bodies and errors.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Query, Request},
    http::{Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{Admin, tokens::Caller};
use crate::{
    decision::{DecideError, InForce},
    directory::{Author, Book, ChangeError, Client, rows::Format},
    policy::{Domain, Mistake},
    store::StoreError,
    telemetry::{activity::List, history::Window},
};

const DEFAULT_COUNT: usize = 50;
const MAX_COUNT: usize = 10_000;
const MAX_REASON_BYTES: usize = 1_000;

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
}

/// All that a change takes from its query. The rest would be ignored, and the call look a success.
const PARAMETERS_OF_CHANGE: [&str; 2] = ["domain", "reason"];

fn query<T: DeserializeOwned>(parts: &Parts) -> Result<T, Error> {
    Query::try_from_uri(&parts.uri).map(|it| it.0).map_err(|it| Error::invalid(it.body_text()))
}

pub fn is_change(method: &Method) -> bool {
    ![Method::GET, Method::HEAD].contains(method)
}

/// A call about one domain.
pub struct Ask {
    pub admin: Arc<Admin>,
    pub in_force: Arc<InForce>,
    pub parameters: Parameters,
    caller: Caller,
    domain: usize,
}

impl FromRequestParts<Arc<Admin>> for Ask {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Result<Self, Error> {
        let is_stray = |(name, _): &(String, String)| !PARAMETERS_OF_CHANGE.contains(&&**name);
        if is_change(&parts.method)
            && let Some((name, _)) = query::<Vec<_>>(parts)?.into_iter().find(is_stray)
        {
            return Err(Error::invalid(format_args!(
                "`{name}` is in the query, where a change takes only `domain` and `reason`; \
                 put it in the JSON body"
            )));
        }
        let parameters: Parameters = query(parts)?;
        let in_force = admin.limiter.in_force.load_full();
        let domain = in_force.policy.choose_domain(parameters.domain.as_deref());
        let domain = domain.map_err(|mistake| Error::new(StatusCode::NOT_FOUND, mistake))?.number;
        let caller = parts.extensions.get::<Caller>().expect("the guard has let it in").clone();
        Ok(Self { admin: Arc::clone(admin), in_force, parameters, caller, domain })
    }
}

impl Ask {
    pub fn domain(&self) -> &Domain {
        &self.in_force.policy.domains()[self.domain]
    }

    /// Only Weir's own format has clients and tenants.
    pub fn native_domain(&self) -> Result<&Domain, Error> {
        let cause =
            "this domain is in envoyproxy/ratelimit's format, which has no tenants or clients";
        Some(self.domain())
            .filter(|it| it.descriptors.is_none())
            .ok_or_else(|| Error::invalid(cause))
    }

    pub fn book(&self) -> Result<Arc<Book>, Error> {
        let books = &self.admin.directory.books;
        if books.is_loading() {
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, DecideError::NoDirectory));
        }
        Ok(books.of(&self.native_domain()?.name).unwrap_or_default())
    }

    pub fn tier(&self) -> Result<Option<usize>, Mistake> {
        let tiers = &self.domain().tier_names;
        let find =
            |name| tiers.find(name).ok_or_else(|| Mistake::unknown("tier", name, tiers.iter()));
        self.parameters.tier.as_deref().map(find).transpose()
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

/// The name of the tenant that is shown so.
pub fn tenant_name(shown: &str) -> Result<&str, Error> {
    match Client::parse(shown)? {
        Client::Tenant(name) => Ok(name),
        _ => Err(Error::invalid(format_args!(
            "`{shown}` is not a tenant; for one of that name, write `tenant:{shown}`"
        ))),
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

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        let bytes = read_body(request, state).await?;
        let (text, _, _) = encoding_rs::UTF_8.decode(if bytes.is_empty() { b"{}" } else { &bytes });
        let object: Map<_, _> = serde_json::from_str(&text).map_err(|cause| {
            Error::invalid(format_args!("the body is not one JSON object: {cause}"))
        })?;
        serde_path_to_error::deserialize(Value::Object(object))
            .map(Self)
            .map_err(|cause| Error::invalid(format_args!("the body is not valid: {cause}")))
    }
}

pub async fn read_body<S: Send + Sync>(request: Request, state: &S) -> Result<Bytes, Error> {
    Bytes::from_request(request, state).await.map_err(|it| Error::new(it.status(), it.body_text()))
}
