//! The admin API, as docs/reference/openapi.yaml describes it, and the console.

mod changes;
mod client;
mod console;
mod doctor;
mod exceptions;
mod names;
mod outcome;
mod policy;
mod request;
mod tenants;
mod tokens;
mod transfer;
mod verdict;
mod views;
mod words;

use arc_swap::ArcSwap;
use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Request, State},
    handler::Handler,
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get, post, put},
};

use self::{
    doctor::Doctor,
    request::{Error, QueryNames, is_change},
    tokens::WRONG_TOKEN_GAP,
};
pub use self::{
    tokens::{LocalToken, Tokens},
    transfer::Progress,
};
use crate::{
    activity::history::History, compat::ActivePolicy, counters::Backend, decision::Limiter,
    directory::Directory, storage::StoreError,
};

const OPENAPI: &str = include_str!("../../../docs/reference/openapi.yaml");
/// It changes nothing, but is a POST, since what is sought may be an API key, which no URL may hold.
const SEARCH: &str = "/search";
const OFF: &str = "the admin API is off, since its port is not on loopback and has no token; \
                   give `weir serve` --admin-token or --admin-tokens";

pub struct Admin {
    pub limiter: Limiter,
    pub active: Arc<ArcSwap<ActivePolicy>>,
    pub backend: Backend,
    pub directory: Arc<Directory>,
    pub history: Arc<History>,
    pub tokens: Tokens,
}

impl Admin {
    /// Fails at once where the store is known to be away, so that nobody waits for its timeout.
    fn check_store(&self) -> Result<(), StoreError> {
        let away = || StoreError::Unavailable("Weir cannot reach its store".into());
        self.backend.is_reachable().then_some(()).ok_or_else(away)
    }
}

/// A GET whose query takes these parameters and `domain`.
fn view<T: 'static>(
    handler: impl Handler<T, Arc<Admin>>,
    names: &'static [&'static str],
) -> MethodRouter<Arc<Admin>> {
    get(handler).layer(Extension(QueryNames(names)))
}

/// Also starts the task that watches for the faults which `/api/doctor` reports.
pub fn routes(admin: Admin) -> Router {
    let admin = Arc::new(admin);
    let doctor = Doctor::start(Arc::clone(&admin));
    let api = Router::new()
        .route("/status", get(views::status))
        .route("/doctor", get(doctor::examine))
        .route("/policy", view(policy::show, &[]))
        .route("/traffic", view(views::traffic, &["window"]))
        .route("/top", view(views::top, &["window", "list", "count"]))
        .route("/exceptions", view(exceptions::list, &["search", "skip", "count"]))
        .route("/audit", view(views::audit, &["subject", "search", "skip", "count"]))
        .route(SEARCH, post(names::search))
        .route("/clients/{client}", view(client::show, &["tier", "revoked_key"]))
        .route("/clients/{client}/reset", post(client::reset))
        .route(
            "/tenants",
            view(tenants::list, &["search", "tier", "after", "count"]).post(changes::add_tenant),
        )
        .route(
            "/tenants/{tenant}",
            view(client::show, &["tier", "revoked_key"])
                .patch(changes::set_tenant)
                .delete(changes::remove_tenant),
        )
        .route("/tenants/{tenant}/keys", post(changes::add_key))
        .route("/keys/revoke", post(changes::revoke_key))
        .route(
            "/tenants/{tenant}/overrides/{limit}",
            put(changes::set_override).delete(changes::end_override),
        )
        .route("/block", post(changes::block))
        .route("/unblock", post(changes::unblock))
        .route("/import", post(transfer::import))
        .route("/export", view(transfer::export, &["format"]))
        .route("/openapi.yaml", get(async || OPENAPI))
        .fallback(async || {
            Error::new(StatusCode::NOT_FOUND, "no such route; see /api/openapi.yaml")
        })
        .method_not_allowed_fallback(async || {
            Error::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes another method; see /api/openapi.yaml",
            )
        })
        .layer(Extension(doctor))
        .layer(middleware::from_fn_with_state(Arc::clone(&admin), guard))
        .with_state(Arc::clone(&admin));
    let routes = Router::new().nest_service("/api", api);
    match admin.tokens.is_empty() {
        true => routes.route("/", get(async || (StatusCode::FORBIDDEN, OFF))),
        false => routes.merge(console::routes()),
    }
}

/// The token is in a header, which no other web page can make a browser send.
async fn guard(
    State(admin): State<Arc<Admin>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    if admin.tokens.is_empty() {
        return Err(Error::new(StatusCode::FORBIDDEN, OFF));
    }
    let credentials = request.headers().get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    let token = credentials
        .and_then(|it| it.split_once(' '))
        .filter(|(it, _)| it.eq_ignore_ascii_case("bearer"));
    let Some(caller) = token.and_then(|(_, token)| admin.tokens.find(token)) else {
        if token.is_some() && !admin.tokens.may_guess() {
            tokio::time::sleep(WRONG_TOKEN_GAP).await;
            let cause = "the admin token is wrong, and too many wrong ones have been tried";
            let error = Error::new(StatusCode::TOO_MANY_REQUESTS, cause);
            return Ok(([(header::RETRY_AFTER, WRONG_TOKEN_GAP.as_secs())], error).into_response());
        }
        let error = Error::new(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong");
        return Ok(([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response());
    };
    if !caller.can_change && is_change(request.method()) && request.uri().path() != SEARCH {
        return Err(Error::new(StatusCode::FORBIDDEN, "this token may only read"));
    }
    request.extensions_mut().insert(caller.clone());
    // In a task of its own, so that a change is never left halfway by a caller that leaves.
    let response = tokio::spawn(next.run(request)).await?;
    let headers =
        [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, response).into_response())
}
