//! The admin API, as docs/openapi.yaml describes it, and the console.

mod changes;
mod client;
mod console;
mod request;
mod tokens;
mod transfer;
mod views;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post, put},
};

use self::request::{Error, is_change};
pub use self::{
    tokens::{LocalToken, Tokens},
    transfer::Progress,
};
use crate::{decision::Limiter, directory::Directory, store::Backend, telemetry::history::History};

const OPENAPI: &str = include_str!("../../../docs/openapi.yaml");
/// Some five million tenants with a key each.
const MAX_IMPORT_BYTES: usize = 512 << 20;
const OFF: &str = "the admin API is off, since its port is not on loopback and has no token; \
                   give `weir serve` --admin-token or --admin-tokens";

pub struct Admin {
    pub limiter: Limiter,
    pub backend: Backend,
    pub directory: Arc<Directory>,
    pub history: Arc<History>,
    pub tokens: Tokens,
}

pub fn routes(admin: Admin) -> Router {
    let admin = Arc::new(admin);
    let api = Router::new()
        .route("/status", get(views::status))
        .route("/policy", get(views::policy))
        .route("/traffic", get(views::traffic))
        .route("/top", get(views::top))
        .route("/exceptions", get(views::exceptions))
        .route("/audit", get(views::audit))
        .route("/clients/{client}", get(client::show))
        .route("/clients/{client}/reset", post(client::reset))
        .route("/tenants", get(views::tenants))
        .route(
            "/tenants/{tenant}",
            get(client::show).patch(changes::set_tenant).delete(changes::remove_tenant),
        )
        .route("/tenants/{tenant}/keys", post(changes::add_key))
        .route("/keys/revoke", post(changes::revoke_key))
        .route(
            "/tenants/{tenant}/overrides/{limit}",
            put(changes::set_override).delete(changes::end_override),
        )
        .route("/block", post(changes::block))
        .route("/unblock", post(changes::unblock))
        .route("/import", post(transfer::import).layer(DefaultBodyLimit::max(MAX_IMPORT_BYTES)))
        .route("/export", get(transfer::export))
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
        let error = Error::new(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong");
        return Ok(([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response());
    };
    if !caller.can_change && is_change(request.method()) {
        return Err(Error::new(StatusCode::FORBIDDEN, "this token may only read"));
    }
    request.extensions_mut().insert(caller.clone());
    // In a task of its own, so that a change is never left halfway by a caller that leaves.
    let response = tokio::spawn(next.run(request)).await?;
    let headers =
        [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, response).into_response())
}
