//! The attributes that mean something to Weir. Any other is just text to `match` and `per`.

use super::NetworkSize;

pub const TENANT: &str = "tenant";
pub const TIER: &str = "tier";
pub const API_KEY: &str = "api_key";
pub const REMOTE_ADDRESS: &str = "remote_address";
pub const METHOD: &str = "method";
pub const PATH: &str = "path";
/// Forward auth sends the host that a request is for. In any other call it is the user's own.
pub const HOST: &str = "host";
pub const ENDPOINT: &str = "endpoint";
/// A browser's `Origin` header, which a refusal repeats so that the page may read it.
pub const CORS_ORIGIN: &str = "cors_origin";
/// A browser's `Access-Control-Request-Method` header, which marks a preflight.
pub const CORS_PREFLIGHT: &str = "cors_preflight";
/// The ID by which a refused request is found again. No limit may depend on it.
pub const REQUEST_ID: &str = "request_id";
pub const METER: &str = "meter";
pub const SPENT: &str = "spent";
pub const LEASE: &str = "lease";
pub const RELEASE: &str = "release";
/// Beside `release`, the status of the response. In any other call it is the user's own.
pub const STATUS: &str = "status";
/// Beside `release`, how long the response took. In any other call it is the user's own.
pub const DURATION: &str = "duration_ms";

/// These say who makes a call, and where it goes.
pub const DESCRIBING: [&str; 7] = [TENANT, TIER, API_KEY, REMOTE_ADDRESS, METHOD, PATH, ENDPOINT];

/// Gives the attribute that a call must bring for a name under `per`.
pub fn needed_for(name: &str) -> &str {
    if NetworkSize::of(name).is_some() { REMOTE_ADDRESS } else { name }
}

/// Says whether the attribute is one that tells what a `ShouldRateLimit` call does, and not who
/// makes it.
pub fn is_instruction(name: &str) -> bool {
    [METER, SPENT, LEASE, RELEASE].iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Says whether only the gateway may set the attribute, so that a key or a path may not.
pub fn is_reserved(name: &str) -> bool {
    is_instruction(name) || DESCRIBING.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Says whether the name, which is in lower case, suggests values that must never be shown.
pub fn is_secret(name: &str) -> bool {
    const SIGNS: [&str; 7] = ["key", "auth", "token", "secret", "password", "cookie", "session"];
    const HARMLESS: [&str; 6] =
        ["authority", "author", "keyword", "keywords", "keyspace", "tokenizer"];
    name.split(|letter: char| !letter.is_alphabetic())
        .any(|word| !HARMLESS.contains(&word) && SIGNS.iter().any(|sign| word.contains(sign)))
}
