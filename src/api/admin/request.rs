//! What all calls to the admin API have in common: their parameters, bodies and errors.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Query, Request},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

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
    pub reason: String,
    pub search: String,
    pub after: Option<String>,
    pub tier: Option<String>,
    pub subject: Option<String>,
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
        let Query(parameters) = Query::<Parameters>::try_from_uri(&parts.uri)
            .map_err(|it| Error::invalid(it.body_text()))?;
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

    pub fn count(&self) -> usize {
        self.parameters.count.unwrap_or(DEFAULT_COUNT).min(MAX_COUNT)
    }

    pub fn author<'a>(&'a self, action: &'a str, reason: &'a str) -> Result<Author<'a>, Error> {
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

/// JSON, whatever its content type says. An empty body is an empty object.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        let bytes = read_body(request, state).await?;
        let (text, _, _) = encoding_rs::UTF_8.decode(if bytes.is_empty() { b"{}" } else { &bytes });
        let body = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text));
        body.map(Self)
            .map_err(|cause| Error::invalid(format_args!("the body is not valid: {cause}")))
    }
}

pub async fn read_body<S: Send + Sync>(request: Request, state: &S) -> Result<Bytes, Error> {
    Bytes::from_request(request, state).await.map_err(|it| Error::new(it.status(), it.body_text()))
}
