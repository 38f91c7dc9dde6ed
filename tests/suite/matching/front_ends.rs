//! One table of calls, which every front end must take for the same client and the same endpoint.

use std::{collections::HashMap, fs};

use itertools::Itertools;
use serde_json::{Value, json};
use weir::proto::envoy::{Entry, RateLimitDescriptor, RateLimitRequest};

use crate::support::{HttpAnswer, calls::Service, try_http, weir::Weir};

const SIZE: u64 = 1000;
/// Each endpoint's limit refuses everything, so a refusal tells what the path has matched.
const POLICY: &str = "
endpoints: { login: POST /v1/login, admin: /admin/**, files: /files/**, health: /health/** }
limits:
  hour: 1000/hour
  login: { rate: 0/hour, endpoint: login }
  files: { rate: 0/hour, endpoint: files, except: { path: /files/public/* } }
tenants:
  acme: { keys: [k-acme, k-acme-2] }
  globex: { keys: [k-globex] }
allow: { endpoints: health }
deny: { endpoints: admin, addresses: [203.0.113.7] }
";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Counted,
    Free,
    RefusedBy(&'static str),
}

use Verdict::{Counted, Free, RefusedBy};

#[derive(Clone, Copy, Debug)]
struct Case {
    address: &'static str,
    /// The values of `X-API-Key` and `Authorization`. An empty one is not sent.
    keys: [&'static str; 2],
    method: &'static str,
    path: &'static str,
    /// The value of `Access-Control-Request-Method`.
    preflight: &'static str,
    client: &'static str,
    verdict: Verdict,
}

const PLAIN: Case = Case {
    address: "192.0.2.1",
    keys: ["", ""],
    method: "POST",
    path: "/",
    preflight: "",
    client: "192.0.2.1",
    verdict: Counted,
};

fn cases() -> Vec<Case> {
    let by_key = [
        (["k-acme", ""], "acme", Counted),
        (["", "Bearer k-acme"], "acme", Counted),
        (["k-acme", "Bearer a-users-token"], "acme", Counted),
        (["made-up", "Bearer k-globex"], "globex", Counted),
        (["k-acme", "Bearer k-acme-2"], "acme", Counted),
        (["made-up", "Bearer made-up-too"], "192.0.2.1", Counted),
        (["k-acme", "Bearer k-globex"], "acme", RefusedBy("conflicting-identity")),
    ];
    let by_address = [
        ("::ffff:192.0.2.1", "192.0.2.1", Counted),
        ("2001:db8::1", "2001:db8::/64", Counted),
        ("2001:db8::2", "2001:db8::/64", Counted),
        ("64:ff9b::c000:215", "192.0.2.21", Counted),
        ("64:ff9b::c633:6416", "198.51.100.22", Counted),
        ("64:ff9b:1::c000:201", "192.0.2.1", Counted),
        ("2002:c000:201:7::1", "192.0.2.1", Counted),
        ("2001:0:4136:e378:8000:63bf:3fff:fdd2", "192.0.2.45", Counted),
        ("64:ff9b::cb00:7107", "203.0.113.7", RefusedBy("deny")),
    ];
    let by_path = [
        ("/v1/login", RefusedBy("login")),
        ("//V1/./%6Cogin/?next=/", RefusedBy("login")),
        ("/x/..;/v1/login", RefusedBy("login")),
        ("/v1/;a/login", RefusedBy("login")),
        ("/v1/login;jsessionid=1", RefusedBy("login")),
        ("/v1%2Flogin", RefusedBy("login")),
        ("/v1%5Clogin", RefusedBy("login")),
        ("/v1//../login", RefusedBy("login")),
        ("/v1/login/../logout", Counted),
        ("/v1/login%3Ba", Counted),
        ("/x/..;/admin", RefusedBy("deny")),
        ("/;a/admin/users", RefusedBy("deny")),
        ("/admin/..;/users", RefusedBy("deny")),
        ("/admin/../users", RefusedBy("deny")),
        ("/files/public/a", Counted),
        ("/files/public/../secret", RefusedBy("files")),
        ("/files/secret/../public/a", RefusedBy("files")),
        ("/health/a%2Fb", Free),
        ("/health%2Fa", Counted),
        ("/health/../search", Counted),
    ];
    let preflight = Case { method: "OPTIONS", preflight: "POST", ..PLAIN };
    let preflights = [
        Case { path: "/files/a", verdict: Free, ..preflight },
        Case { path: "/admin", verdict: RefusedBy("deny"), ..preflight },
        Case { keys: ["k-acme", ""], client: "acme", ..preflight },
        Case { method: "POST", ..preflight },
        Case { preflight: "", ..preflight },
    ];
    itertools::chain!(
        by_key.map(|(keys, client, verdict)| Case { keys, client, verdict, ..PLAIN }),
        by_address.map(|(address, client, verdict)| Case { address, client, verdict, ..PLAIN }),
        by_path.map(|(path, verdict)| Case { path, verdict, ..PLAIN }),
        preflights,
    )
    .collect()
}

impl Case {
    /// Its values under these names, but for those that are empty.
    fn named(&self, names: [&'static str; 6]) -> Vec<(&'static str, &'static str)> {
        let Self { address, keys: [key, authorization], method, path, preflight, .. } = *self;
        let values = [address, key, authorization, method, path, preflight];
        names.into_iter().zip(values).filter(|(_, value)| !value.is_empty()).collect()
    }

    fn attributes(&self) -> Vec<(&'static str, &'static str)> {
        self.named(["remote_address", "api_key", "api_key", "method", "path", "cors_preflight"])
    }

    fn request(&self) -> RateLimitRequest {
        let entries = self.attributes().into_iter().map(|(key, value)| Entry::new(key, value));
        let descriptor = RateLimitDescriptor { entries: entries.collect(), ..Default::default() };
        RateLimitRequest { domain: "api".into(), descriptors: vec![descriptor], hits_addend: 0 }
    }

    fn refused_by(&self) -> Option<&'static str> {
        if let RefusedBy(limit) = self.verdict { Some(limit) } else { None }
    }
}

/// The limit that refused a call, or else what its client has left.
type Seen = Result<Option<u64>, String>;

fn limit_of(problem: &[u8]) -> String {
    serde_json::from_slice::<Value>(problem).unwrap()["limit"].as_str().unwrap().into()
}

fn seen(answer: &HttpAnswer, problem: impl FnOnce() -> Vec<u8>) -> Seen {
    match answer.status {
        200 => Ok(answer.number("x-ratelimit-remaining")),
        _ => Err(limit_of(&problem())),
    }
}

async fn post(weir: &Weir, path: &str, body: Value) -> HttpAnswer {
    let url = format!("http://{}{path}", weir.http);
    try_http("POST", &url, &[], body.to_string().as_bytes()).await.unwrap()
}

async fn by_grpc(weir: &Weir, case: &Case) -> Seen {
    let answer = weir.send(case.request()).await.unwrap();
    let remaining = answer.header("X-RateLimit-Remaining").map(|it| it.parse().unwrap());
    if answer.allowed() { Ok(remaining) } else { Err(limit_of(&answer.0.raw_body)) }
}

async fn by_json(weir: &Weir, case: &Case) -> Seen {
    let answer = post(weir, "/json", json!(case.request())).await;
    let response: weir::proto::envoy::RateLimitResponse =
        serde_json::from_str(&answer.body).unwrap();
    seen(&answer, || response.raw_body)
}

/// A map holds a name once, so a second key goes under another letter case.
async fn by_v1(weir: &Weir, case: &Case) -> Seen {
    let names = ["remote_address", "API_KEY", "api_key", "method", "path", "cors_preflight"];
    let attributes: HashMap<_, _> = case.named(names).into_iter().collect();
    let answer =
        post(weir, "/v1/check", json!({ "domain": "api", "attributes": attributes })).await;
    assert_eq!(answer.json()["client"], case.client, "{case:?}");
    seen(&answer, || answer.json()["problem"].as_str().unwrap().into())
}

async fn by_forward_auth(weir: &Weir, case: &Case, gateway: &str) -> Seen {
    let [address, method, path] = match gateway {
        "nginx" => ["x-real-ip", "x-original-method", "x-original-uri"],
        _ => ["x-forwarded-for", "x-forwarded-method", "x-forwarded-uri"],
    };
    let preflight = "access-control-request-method";
    let headers = case.named([address, "x-api-key", "authorization", method, path, preflight]);
    let headers = headers.iter().map(|&(name, value)| (name, value.as_bytes())).collect_vec();
    let url = format!("http://{}/auth/{gateway}/api/cors", weir.http);
    let answer = try_http("GET", &url, &headers, b"").await.unwrap();
    let in_header = answer.headers.get("x-weir-problem").map(|it| it.as_bytes());
    seen(&answer, || in_header.unwrap_or(answer.body.as_bytes()).into())
}

/// What a call has left shows whose counter it was charged to, since all the front ends share them.
#[tokio::test]
async fn the_service_agrees_through_each_of_them() {
    let weir = Weir::start(POLICY, &[]).await;
    let mut left = HashMap::new();
    for case in &cases() {
        for (front_end, seen) in [
            ("gRPC", by_grpc(&weir, case).await),
            ("/json", by_json(&weir, case).await),
            ("weir.v1", by_v1(&weir, case).await),
            ("nginx", by_forward_auth(&weir, case, "nginx").await),
            ("Caddy", by_forward_auth(&weir, case, "caddy").await),
        ] {
            let left = left.entry(case.client).or_insert(SIZE);
            *left -= u64::from(case.verdict == Counted);
            let expected = match case.verdict {
                Counted => Ok(Some(*left)),
                Free => Ok(None),
                RefusedBy(limit) => Err(limit.to_owned()),
            };
            assert_eq!(seen, expected, "{front_end}: {case:?}");
        }
    }
}

#[tokio::test]
async fn explain_agrees() {
    let weir = Weir::start(POLICY, &[]).await;
    for case in cases() {
        let pairs = case.attributes().into_iter();
        let mut pairs = pairs.map(|(key, value)| format!("{key}={}", value.replace(' ', "␣")));
        let explained = weir.json(&format!("explain {}", pairs.join(" ")));
        let limits = explained["limits"].as_array().unwrap().iter();
        let limits = limits.map(|limit| limit["name"].as_str().unwrap()).collect_vec();
        let (expected, note) = match case.verdict {
            Counted => (vec!["hour"], ""),
            Free if case.preflight.is_empty() => (vec![], "`allow` list"),
            Free => (vec![], "preflight"),
            RefusedBy("deny") => (vec![], "`deny` list"),
            RefusedBy("conflicting-identity") => (vec![], "two different tenants"),
            RefusedBy(limit) => (vec!["hour", limit], ""),
        };
        assert_eq!((&explained["client"], limits), (&json!(case.client), expected), "{case:?}");
        assert!(explained["notes"].to_string().contains(note), "{case:?}: {explained}");
    }
}

#[tokio::test]
async fn replay_agrees() {
    let weir = Weir::start(POLICY, &[]).await;
    let cases = cases();
    let mut lines = cases.iter().zip(1_804_680_000_u64..).map(|(case, time)| {
        let names = ["remote_addr", "x_api_key", "authorization", "method", "path", "preflight"];
        let mut line = json!(case.named(names).into_iter().collect::<HashMap<_, _>>());
        line["ts"] = time.into();
        line
    });
    fs::write(weir.process.path("access.log"), lines.join("\n")).unwrap();
    weir.tell("replay access.log --field cors_preflight=preflight --decisions decisions.jsonl");

    let decisions = fs::read_to_string(weir.process.path("decisions.jsonl")).unwrap();
    for (case, line) in cases.iter().zip_eq(decisions.lines()) {
        let decision: Value = serde_json::from_str(line).unwrap();
        let limit = decision["limit"].as_str().filter(|_| decision["result"] == "limited");
        let seen = (decision["client"].as_str(), limit);
        assert_eq!(seen, (Some(case.client), case.refused_by()), "{case:?}");
    }
}
