//! The gateway of docs/guides/jwt.md, on real Envoy.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use rcgen::{KeyPair, PKCS_ED25519, SigningKey};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    envoy::start_envoy_with,
    support::{
        gateway::{DEPLOY, Gateway},
        weir::Weir,
    },
};

const FORGED: [(&str, &[u8]); 5] = [
    ("x-tenant", b"acme"),
    ("x-tier", b"pro"),
    ("x-user", b"root"),
    ("tenant", b"acme"),
    ("x-forwarded-for", b"192.0.2.9"),
];

/// An identity provider with a new key.
struct TokenIssuer(KeyPair);

impl TokenIssuer {
    fn new() -> Self {
        Self(KeyPair::generate_for(&PKCS_ED25519).unwrap())
    }

    fn jwks(&self) -> Value {
        let key = BASE64.encode(self.0.public_key_raw());
        json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": key }] })
    }

    /// Gives the `Authorization` value for a valid token of acme, with these changes to its claims.
    fn bearer(&self, changes: Value) -> String {
        let signed = unsigned("EdDSA", changes);
        format!("Bearer {signed}.{}", BASE64.encode(self.0.sign(signed.as_bytes()).unwrap()))
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// A change to null removes the claim.
fn unsigned(algorithm: &str, changes: Value) -> String {
    let mut claims = json!({
        "iss": "https://login.example.com", "aud": "api", "exp": now() + 3600,
        "tenant": "acme", "tier": "pro", "sub": "ann",
    });
    let members = claims.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    [json!({ "alg": algorithm }), claims].map(|part| BASE64.encode(part.to_string())).join(".")
}

fn with_forged_headers(bearer: &str) -> Vec<(&str, &[u8])> {
    FORGED.into_iter().chain([("authorization", bearer.as_bytes())]).collect()
}

/// The headers of the app's latest request that say who sent it.
fn identity_at_app(envoy: &Gateway) -> Vec<String> {
    let names = ["authorization:", "x-tenant:", "x-tier:", "x-user:"];
    let (_, head) = envoy.app.requests.lock().pop().unwrap();
    let lines = head.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
    lines.map(str::to_owned).collect()
}

#[tokio::test]
async fn only_a_valid_token_names_the_tenant_tier_and_user() {
    let weir = [Weir::start("", &["--policy", &format!("{DEPLOY}/envoy/jwt/policy.yaml")]).await];
    let issuer = TokenIssuer::new();
    let keys = format!("inline_string: '{}'", issuer.jwks());
    let with_keys = |config: String| config.replace("filename: jwks.json", &keys);
    let envoy = start_envoy_with("jwt/envoy.yaml", &weir, with_keys, &[]).await;

    failures_are_counted_by_address(&envoy, &issuer).await;
    claims_choose_the_limits(&envoy, &issuer, &weir[0]).await;

    // A preflight and a health check need no token, and bring the app no identity.
    let asks: [(&str, &[u8]); 2] =
        [("origin", b"https://app.example"), ("access-control-request-method", b"PUT")];
    let preflight = envoy.request("OPTIONS /", &[&asks[..], &FORGED].concat()).await;
    assert_eq!((preflight.status, preflight.number("x-ratelimit-limit")), (200, Some(600)));
    assert_eq!(identity_at_app(&envoy), [""; 0]);
    assert_eq!(envoy.request("GET /healthz", &FORGED).await.status, 200);
    assert_eq!(identity_at_app(&envoy), [""; 0]);
    assert_eq!(envoy.request("PUT /", &asks).await.status, 429);

    // Without Weir, a token is still required.
    weir[0].process.signal(Signal::KILL);
    assert_eq!(envoy.request("GET /", &FORGED).await.status, 401);
    let bearer = issuer.bearer(json!({}));
    assert_eq!(envoy.request("GET /", &with_forged_headers(&bearer)).await.status, 200);
}

async fn failures_are_counted_by_address(envoy: &Gateway, issuer: &TokenIssuer) {
    let (valid, free) = (issuer.bearer(json!({})), issuer.bearer(json!({ "tier": "free" })));
    let signature_of_free = free.rsplit('.').next().unwrap();
    let invalid = [
        String::new(),
        "Bearer junk".into(),
        format!("Bearer {}.", unsigned("none", json!({}))),
        format!("Bearer {}.", unsigned("EdDSA", json!({}))),
        format!("Bearer {}.{signature_of_free}", unsigned("EdDSA", json!({}))),
        TokenIssuer::new().bearer(json!({})),
        issuer.bearer(json!({ "exp": now() - 120 })),
        issuer.bearer(json!({ "exp": null })),
        issuer.bearer(json!({ "nbf": now() + 600 })),
        issuer.bearer(json!({ "iss": "https://other.example.com" })),
        issuer.bearer(json!({ "aud": "other" })),
    ];
    let in_query = format!("GET /?access_token={}", valid.trim_start_matches("Bearer "));
    let requests = invalid.iter().map(|bearer| ("GET /", with_forged_headers(bearer)));
    let requests = requests.chain([(&*in_query, vec![]), ("GET /healthz/", vec![])]);
    for (left, (line, headers)) in (0..20).rev().zip(requests.cycle()) {
        let answer = envoy.request(line, &headers).await;
        let numbers = ["x-ratelimit-limit", "x-ratelimit-remaining"].map(|it| answer.number(it));
        let status = if answer.body.starts_with("Audiences") { 403 } else { 401 };
        assert_eq!((answer.status, numbers), (status, [Some(20), Some(left)]), "{}", answer.body);
    }
    assert_eq!(envoy.request("GET /", &FORGED).await.json()["limit"], "unauthenticated");
    assert!(envoy.app.requests.lock().is_empty());

    // A token with no tenant is counted by its address too, whatever tier it names.
    let no_tenant = issuer.bearer(json!({ "tenant": null }));
    assert_eq!(envoy.request("GET /", &with_forged_headers(&no_tenant)).await.status, 429);

    // The failures have cost acme nothing, and do not hold it up at the same address.
    envoy.use_up("GET /", &with_forged_headers(&valid), 10, 1).await;
}

async fn claims_choose_the_limits(envoy: &Gateway, issuer: &TokenIssuer, weir: &Weir) {
    let use_up = async |claims: Value, allowed: u64| {
        let bearer = issuer.bearer(claims);
        envoy.use_up("GET /", &with_forged_headers(&bearer), allowed, 1).await.json()["limit"]
            .take()
    };
    let globex = |user: &str| json!({ "tenant": "globex", "tier": "free", "sub": user });
    assert_eq!(use_up(globex("ann"), 3).await, "each-user");
    assert_eq!(identity_at_app(envoy), ["x-tenant: globex", "x-tier: free", "x-user: ann"]);
    assert_eq!(use_up(globex("bob"), 2).await, "minute");

    // A missing or unknown tier is the default one.
    assert_eq!(use_up(json!({ "tenant": "hooli", "tier": null }), 3).await, "each-user");
    assert_eq!(identity_at_app(envoy), ["x-tenant: hooli", "x-user: ann"]);
    assert_eq!(use_up(json!({ "tenant": "umbrella", "tier": "gold" }), 3).await, "each-user");

    // A tier that is set in Weir takes precedence over the token's.
    weir.tell("tenant set initech --tier free");
    assert_eq!(use_up(json!({ "tenant": "initech", "tier": "pro" }), 3).await, "each-user");
}
