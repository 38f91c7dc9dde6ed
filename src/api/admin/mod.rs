//! Serves the admin API, as docs/reference/openapi.yaml describes it, and the console.
//!
//! HTTP requests come in from the console, the `weir` commands and other programs. `guard` checks
//! their token, and `request` reads their domain, query and body. JSON goes out: what the policy,
//! the directory and the history say, or what holds after a change.

mod backup;
mod changes;
mod client;
mod console;
mod doctor;
mod exceptions;
mod export;
mod guard;
mod import;
mod limits;
mod names;
mod outcome;
mod pasted_key;
mod policy;
mod pools;
mod recent_calls;
mod refusals;
mod request;
mod reset;
mod self_service;
mod state;
mod tenants;
mod tokens;
mod usage;
mod verdict;
mod views;
mod words;

use std::sync::Arc;

use axum::{
    Extension, Router,
    handler::Handler,
    http::StatusCode,
    middleware,
    routing::{MethodRouter, get, post, put},
};

use self::{
    doctor::Doctor,
    guard::{API_IS_OFF, SEARCH_PATH, guard},
    request::{ApiError, ChangeQueryNames, QueryNames},
};
pub use self::{
    doctor::domain_hash,
    guard::MISSING_REGIONS,
    import::ImportProgress,
    state::Admin,
    tokens::{LocalToken, Tokens},
};

const OPENAPI: &str = include_str!("../../../docs/reference/openapi.yaml");
/// Routes a GET whose query takes these parameters and `domain`.
fn view<T: 'static>(
    handler: impl Handler<T, Arc<Admin>>,
    names: &'static [&'static str],
) -> MethodRouter<Arc<Admin>> {
    get(handler).layer(Extension(QueryNames(names)))
}

/// Builds all routes, and starts the tasks that measure the pools and watch for the faults which
/// `/api/doctor` reports.
pub fn routes(admin: Admin) -> Router {
    let admin = Arc::new(admin);
    let doctor = Doctor::start(Arc::clone(&admin));
    tokio::spawn(pools::keep_measuring(Arc::clone(&admin)));
    let api = Router::new()
        .route("/status", get(views::status))
        .route("/doctor", get(doctor::examine))
        .route("/policy", view(policy::show, &[]))
        .route("/traffic", view(views::traffic, &["window"]))
        .route("/top", view(views::top, &["window", "list", "count"]))
        .route("/usage", view(usage::as_json, &["tenant", "by", "from", "to", "count", "partial"]))
        .route("/usage.csv", view(usage::as_csv, &["tenant", "by", "from", "to", "partial"]))
        .route("/exceptions", view(exceptions::list, &["search", "skip", "count"]))
        .route("/audit", view(views::audit, &["subject", "search", "skip", "count"]))
        .route(SEARCH_PATH, post(names::search))
        .route("/clients/{client}", view(client::show, client::QUERY))
        .route(
            "/clients/{client}/refusals",
            view(refusals::list, &["from", "to", "request_id", "count"]),
        )
        .route("/clients/{client}/reset", post(reset::reset))
        .route(
            "/tenants",
            view(tenants::list, &["search", "tier", "after", "count"]).post(changes::add_tenant),
        )
        .route(
            "/tenants/{tenant}",
            view(client::show, client::QUERY)
                .patch(changes::set_tenant)
                .delete(changes::remove_tenant),
        )
        .route("/tenants/{tenant}/keys", post(changes::add_key))
        .route("/keys/revoke", post(changes::revoke_key))
        .route(
            "/tenants/{tenant}/overrides/{limit}",
            put(changes::set_override).delete(
                changes::end_override
                    .layer(Extension(ChangeQueryNames(&["where", "self_service"]))),
            ),
        )
        .route("/pools", view(pools::list, &[]))
        .route(
            "/pools/{limit}/override",
            put(changes::resize_pool)
                .delete(changes::end_pool_override.layer(Extension(ChangeQueryNames(&["where"])))),
        )
        .route("/tenants/{tenant}/credits/{limit}", post(changes::credit))
        .route("/block", post(changes::block))
        .route("/unblock", post(changes::unblock))
        .route("/import", post(import::import))
        .route("/export", view(export::export, &["format"]))
        .route("/backup", view(backup::back_up, &[]))
        .route("/restore", post(backup::restore))
        .route("/openapi.yaml", get(async || OPENAPI))
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "no such route; see /api/openapi.yaml")
        })
        .method_not_allowed_fallback(async || {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes another method; see /api/openapi.yaml",
            )
        })
        .layer(Extension(doctor))
        .layer(middleware::from_fn_with_state(Arc::clone(&admin), guard))
        .with_state(Arc::clone(&admin));
    let routes = Router::new().nest_service("/api", api);
    if admin.tokens.is_empty() {
        routes.route("/", get(async || (StatusCode::FORBIDDEN, API_IS_OFF)))
    } else {
        routes.merge(console::routes())
    }
}
