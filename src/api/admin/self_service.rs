//! Lists what a `self-service` token may ask for, and what it sees of a tenant. Whatever is not
//! listed here is kept from it.

use axum::http::Method;
use serde_json::{Value, json};

use super::request::is_change;
use crate::decision::AccountLimit;

pub const MAY_ONLY: &str =
    "a self-service token may only read a tenant's usage, manage its keys and lower its limits";

/// The fields of a tenant that it sees. The others tell of operators' work or of other clients.
const FIELDS: [&str; 9] = [
    "client",
    "is_listed",
    "tier",
    "timezone",
    "cycle_day",
    "keys",
    "limits",
    "overrides",
    "unreadable",
];

/// Says whether it may use the route. The handlers check each change further.
pub fn may_use(method: &Method, path: &str) -> bool {
    let method = if is_change(method) { method.as_str() } else { "GET" };
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    matches!(
        (method, &segments[..]),
        ("GET", ["status" | "openapi.yaml"] | ["tenants" | "clients", _])
            | ("POST", ["tenants", _, "keys"] | ["keys", "revoke"])
            | ("PUT" | "DELETE", ["tenants", _, "overrides", _])
    )
}

/// Says whether it sees this limit, which the tenant itself must be able to know of.
pub fn may_see(limit: &AccountLimit<'_>) -> bool {
    !limit.shadow && !limit.rule.shared && !limit.rule.options.is_hidden()
}

/// Cuts the description of a tenant down to what it sees.
pub fn view_of(mut tenant: Value) -> Value {
    let names = tenant["limits"].as_array().into_iter().flatten().map(|it| it["name"].clone());
    let names: Vec<Value> = names.collect();
    if let Value::Array(overrides) = &mut tenant["overrides"] {
        overrides.retain(|it| it["self_service"] == true || names.contains(&it["limit"]));
        for of_operator in overrides.iter_mut().filter(|it| it["self_service"] != true) {
            of_operator["reason"] = json!("");
        }
    }
    FIELDS.into_iter().map(|name| (name, tenant[name].take())).collect()
}
