//! Forward auth: by itself, and behind real nginx, Caddy and Traefik on the configs in deploy/.

use std::{fs, process::Command, sync::LazyLock};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    response::{AppendHeaders, IntoResponse},
};
use rustix::process::Signal;

use crate::support::{
    HttpAnswer,
    calls::Service,
    free_port,
    gateway::{DEPLOY, Gateway, check_grpc_refusal},
    in_process::Stores,
    try_http,
    weir::Weir,
};

const NGINX_MAIN: &str =
    "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    include weir.conf;
}";

/// On deploy/policy.yaml, with limits by user and by host for the tenant `hooli`.
async fn weir() -> Weir {
    let hooli = "tenants:
  hooli:
    limits:
      minute: 20/min
      each-user: { rate: 4/min, per: [user] }
      one-host: { rate: 0/min, match: { host: closed.example } }";
    let policy = config("policy.yaml").1.replace("domain: api\n", "").replace("tenants:", hooli);
    Weir::start(&policy, &[]).await
}

/// The port of an authentication service. It takes a cookie like `hooli/ann/3` for a tenant, a
/// user and a cost, of which it names those that are not empty.
static AUTHENTICATION_PORT: LazyLock<u16> = LazyLock::new(|| {
    let answer = async |headers: HeaderMap| {
        let Some(cookie) = headers.get("cookie") else {
            return StatusCode::UNAUTHORIZED.into_response();
        };
        let parts =
            ["x-org", "x-user", "x-cost"].into_iter().zip(cookie.to_str().unwrap().split('/'));
        AppendHeaders(parts.filter(|(_, value)| !value.is_empty())).into_response()
    };
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    listener.set_nonblocking(true).unwrap();
    // It has a thread of its own, since it outlives the test that starts it.
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let serve = async {
            axum::serve(
                tokio::net::TcpListener::from_std(listener)?,
                Router::new().fallback(answer),
            )
            .await
        };
        runtime.block_on(serve)
    });
    port
});

fn config(file: &'static str) -> (&'static str, String) {
    let text = fs::read_to_string(format!("{DEPLOY}/{file}")).unwrap();
    (file.rsplit('/').next().unwrap(), text.replace(":4180", &format!(":{}", *AUTHENTICATION_PORT)))
}

/// For a gateway whose anonymous client has used up its limit.
async fn only_authentication_says_who_is_counted(gateway: &Gateway) {
    let refuser = async |cookie: &str, header: (&str, &str)| {
        let headers = [("cookie", cookie.as_bytes()), (header.0, header.1.as_bytes())];
        let answer = gateway.request("GET /with-auth/a", &headers).await;
        assert!([200, 429].contains(&answer.status), "{cookie} {header:?}: {}", answer.status);
        (answer.status == 429).then(|| answer.json()["limit"].as_str().unwrap().to_owned())
    };
    let plain = ("accept", "*/*");
    assert_eq!(gateway.request("GET /with-auth/a", &[("x-org", b"hooli")]).await.status, 401);
    assert_eq!(refuser("hooli/ann/3", ("x-org", "acme")).await, None);
    let seen = gateway.app.requests.lock().last().unwrap().1.to_lowercase();
    assert!(seen.contains("x-org: hooli") && !seen.contains("acme"), "{seen}");
    assert_eq!(refuser("hooli/ann/2", plain).await.unwrap(), "each-user");

    let forged = [
        ("x-org", "acme"),
        ("x-user", "bob"),
        ("x-cost", "0"),
        ("connection", "x-org"),
        ("connection", "x-user"),
        ("connection", "x-cost"),
    ];
    for header in forged {
        assert_eq!(refuser("hooli/ann/2", header).await.unwrap(), "each-user", "{header:?}");
        // The service lets this client in, and names no tenant.
        assert_eq!(refuser("//", header).await.unwrap(), "minute", "{header:?}");
    }
    assert_eq!(refuser("hooli/ann/", ("x-cost", "0")).await, None);
    assert_eq!(refuser("hooli/ann/", plain).await.unwrap(), "each-user");

    for name in ["x-forwarded-host", "x-original-host"] {
        assert_eq!(refuser("hooli/bob/", (name, "closed.example")).await, None);
    }
    for host in ["closed.example", "CLOSED.example.:8443"] {
        assert_eq!(refuser("hooli/bob/", ("host", host)).await.unwrap(), "one-host");
    }
}

async fn limits_hold(gateway: &Gateway, passes_headers: bool) {
    let use_up = async |line: &str, headers: &[(&str, &[u8])], allowed: u64| {
        if passes_headers {
            return gateway.use_up(line, headers, allowed, 2).await;
        }
        for _ in 0..allowed {
            assert_eq!(gateway.request(line, headers).await.body, "hi", "{line}");
        }
        gateway.use_up(line, headers, 0, 2).await
    };
    let refusal = use_up("GET /", &[], 3).await;
    assert!((1..=60).contains(&refusal.number("retry-after").unwrap()));
    assert_eq!(
        (refusal.number("x-ratelimit-limit"), &refusal.json()["limit"]),
        (Some(3), &"minute".into())
    );

    let named = gateway.request("GET /", &[("x-request-id", b"r-1")]).await;
    assert_eq!(named.json()["request_id"], "r-1");
    // Traefik, which is also the one to pass no headers, makes no ID of its own.
    assert_eq!(
        refusal.json()["request_id"].as_str().is_some_and(|id| id.len() >= 32),
        passes_headers
    );

    let many: Vec<String> = (0..120).map(|number| format!("x-filler-{number}")).collect();
    let many: Vec<(&str, &[u8])> = many.iter().map(|name| (&**name, &b"1"[..])).collect();
    assert_eq!(gateway.request("GET /", &many).await.status, 429);
    let forged: [(&str, &[u8]); 12] = [
        ("x-forwarded-for", b"203.0.113.9"),
        ("x-real-ip", b"203.0.113.9"),
        ("x-forwarded-uri", b"/healthz"),
        ("x-original-uri", b"/healthz"),
        ("tenant", b"acme"),
        ("x-tenant", b"acme"),
        ("x-org", b"acme"),
        ("x_org", b"acme"),
        ("x-api-key", b"made-up-\xff"),
        ("connection", b"x-forwarded-for, x-real-ip, x-forwarded-uri, x-original-uri"),
        ("upgrade", b"websocket"),
        ("weir-timeout", b"1ms"),
    ];
    for header in forged {
        assert_eq!(
            gateway.request("GET /a.html?tenant=acme", &[header]).await.status,
            429,
            "{}",
            header.0
        );
    }
    assert_eq!(gateway.request("GET /healthz", &[]).await.status, 200);

    use_up("GET /", &[("x-api-key", b"example-globex")], 5).await;
    let bearer: [(&str, &[u8]); 3] = [
        ("authorization", b"Bearer example-acme"),
        ("x-forwarded-method", b"GET"),
        ("x-original-method", b"GET"),
    ];
    assert_eq!(use_up("POST /v1//Login?a=1", &bearer, 2).await.json()["limit"], "login");
    assert_eq!(gateway.app.requests.lock().len(), 3 + 1 + 5 + 2);
    gateway.check_cors("/").await;
    only_authentication_says_who_is_counted(gateway).await;
}

/// On weir.conf with this edit, and with these further files.
async fn start_nginx(weir: &Weir, edit: [&str; 2], more: &[(&'static str, String)]) -> Gateway {
    let (name, text) = config("nginx/weir.conf");
    assert!(text.contains(edit[0]));
    let files = [(name, text.replace(edit[0], edit[1])), ("nginx.conf", NGINX_MAIN.into())];
    let mut command = Command::new("nginx");
    command.args(["-p", ".", "-c", "nginx.conf"]);
    Gateway::start(&mut command, &[&files, more].concat(), weir).await
}

#[tokio::test]
async fn an_internal_redirect_in_nginx_is_charged_once() {
    let weir = weir().await;
    let edit = [
        "proxy_pass http://127.0.0.1:3000;",
        "root .; index index.txt; try_files $uri $uri/ /; default_type text/plain;",
    ];
    let nginx = start_nginx(&weir, edit, &[("index.txt", "hi".into())]).await;
    nginx.use_up("GET /", &[], 3, 1).await;
    nginx.use_up("GET /missing", &[("x-api-key", b"example-globex")], 5, 1).await;
}

#[tokio::test]
async fn behind_nginx() {
    let weir = weir().await;
    let nginx = start_nginx(&weir, ["", ""], &[]).await;
    limits_hold(&nginx, true).await;

    weir.process.signal(Signal::STOP);
    assert_eq!(nginx.request("GET /", &[]).await.body, "hi");
    drop(weir);
    let answer = nginx.request("POST /", &[]).await;
    assert_eq!((&*answer.body, answer.number("x-ratelimit-limit")), ("hi", None));
}

#[tokio::test]
async fn behind_caddy() {
    let weir = weir().await;
    let mut command = Command::new("caddy");
    command.arg("run").envs([("XDG_CONFIG_HOME", "."), ("XDG_DATA_HOME", ".")]);
    // The first replica is down.
    let (name, text) = config("caddy/Caddyfile");
    let both = format!("127.0.0.1:{} 127.0.0.1:8080 {{\nlb_policy round_robin", free_port());
    let files = [(name, text.replace("127.0.0.1:8080 {", &both))];
    let caddy = Gateway::start(&mut command, &files, &weir).await;
    limits_hold(&caddy, true).await;
    drop(weir);
    assert_eq!(caddy.request("GET /healthz", &[]).await.status, 502);
}

#[tokio::test]
async fn behind_traefik() {
    let weir = weir().await;
    let files = ["traefik/traefik.yaml", "traefik/routes.yaml"].map(config);
    let traefik =
        Gateway::start(Command::new("traefik").arg("--configFile=traefik.yaml"), &files, &weir)
            .await;
    limits_hold(&traefik, false).await;
    check_grpc_refusal(traefik.port).await;
    drop(weir);
    assert_eq!(traefik.request("GET /healthz", &[]).await.status, 500);
}

async fn ask(weir: &Weir, route: &str, headers: &[(&str, &[u8])]) -> HttpAnswer {
    try_http("HEAD", &format!("http://{}/auth/{route}", weir.http), headers, b"").await.unwrap()
}

#[tokio::test]
async fn the_client_is_the_last_hop_that_is_not_trusted() {
    let weir =
        Weir::start("limits: { hour: 9/hour }", &["--trusted-proxies", "10.0.0.0/8,::1"]).await;
    for (hops, left) in [
        (&["192.0.2.1"][..], 8),
        (&["203.0.113.9, 192.0.2.1"], 7),
        (&["junk, 192.0.2.1, 10.1.1.1", "::1"], 6),
        (&["::ffff:192.0.2.1"], 5),
        (&["192.0.2.1, junk, 10.1.1.1"], 8),
        (&["10.1.1.1"], 7),
    ] {
        let headers: Vec<_> = hops.iter().map(|hop| ("x-forwarded-for", hop.as_bytes())).collect();
        assert_eq!(
            ask(&weir, "caddy/api", &headers).await.number("x-ratelimit-remaining"),
            Some(left),
            "{hops:?}"
        );
    }
    for (route, status) in [
        ("nginx/unknown", 200),
        ("apache/api", 404),
        ("nginx/", 404),
        ("nginx/api/timeout=soon", 400),
        ("nginx/api/hits=5", 400),
        ("nginx/api/timeout=2s/hits=5", 400),
        ("nginx/api/timeout=2s/timeout=3s", 400),
        ("nginx/api/cors/timeout=2s/", 200),
    ] {
        assert_eq!(ask(&weir, route, &[]).await.status, status, "{route}");
    }
}

#[tokio::test]
async fn a_cost_that_is_not_a_whole_number_counts_as_one() {
    let weir = Weir::start("forward_auth: { hits: X-Cost }\nlimits: { hour: 20/hour }", &[]).await;
    let too_many = "9".repeat(30);
    let costs = [("5", 15), ("0", 15), ("-3", 14), ("2.5", 13), ("", 12), ("lots", 11)];
    for (cost, left) in costs.into_iter().chain([(&*too_many, 11)]) {
        let answer = ask(&weir, "caddy/api", &[("x-cost", cost.as_bytes())]).await;
        assert_eq!(answer.number("x-ratelimit-remaining"), Some(left), "{cost}");
        assert_eq!(answer.status == 429, cost == too_many, "{cost}");
    }
}

#[tokio::test]
async fn a_users_token_beside_an_api_key_is_no_conflict() {
    let policy = "limits: { hour: 9/hour }\ntenants: { a: { keys: [ka] }, b: { keys: [kb] } }";
    let weir = Weir::start(policy, &[]).await;
    for (key, token, left) in [
        ("ka", "Bearer jwt", Some(8)),
        ("junk", "Bearer ka", Some(7)),
        ("junk", "Bearer jwt", Some(8)),
        ("ka", "Bearer kb", None),
    ] {
        let headers = [("x-api-key", key.as_bytes()), ("authorization", token.as_bytes())];
        let answer = ask(&weir, "caddy/api", &headers).await;
        let status = if left.is_some() { 200 } else { 429 };
        assert_eq!((answer.status, answer.number("x-ratelimit-remaining")), (status, left));
    }
}

#[tokio::test]
async fn a_path_that_an_app_may_read_otherwise_is_not_exempt() {
    let weir = Stores::embedded().replica(
        "endpoints: { open: [/health, /static/**] }\nallow: { endpoints: open }\nlimits: { a: 0/s }",
    );
    for (path, exempt) in [
        ("/health?next=../a#b", true),
        ("/static/app.min.js", true),
        ("/search/../health", false),
        ("/search/%2e%2e/health", false),
        ("/health#/search", false),
        ("/static/..;/search", false),
        ("/static/..%2Fsearch", false),
    ] {
        assert_eq!(weir.call(&format!("path={path}")).await.allowed(), exempt, "{path}");
    }
}

/// A gateway that fails open would let through a call that was held past its timeout.
#[tokio::test]
async fn a_paced_call_is_refused_and_not_held_past_a_stated_timeout() {
    let weir = Weir::start("limits: { slow: { pace: 1/min, queue: 3 } }", &[]).await;
    assert_eq!(ask(&weir, "nginx/api", &[]).await.status, 200);
    assert_eq!(ask(&weir, "nginx/api/timeout=2s", &[]).await.status, 403);
    assert_eq!(ask(&weir, "traefik/api", &[]).await.status, 429);
    let url = format!("http://{}/v1/check", weir.http);
    let answer =
        try_http("POST", &url, &[("weir-timeout", b"2000ms")], br#"{"domain":"api"}"#).await;
    assert!(answer.unwrap().json()["detail"].as_str().unwrap().contains("past its deadline"));
}

#[tokio::test]
async fn the_ietf_fields_name_each_limit() {
    let weir = Stores::embedded().replica(
        "headers: [ietf]
limits:
  'mi\"nuté': 2/min
  burst: { rate: 10/s, burst: 25 }
  monthly: { quota: 9_000_000_000_000_000/month }
  tokens: { rate: 100/hour, meter: tokens }
  jobs: { concurrent: 5, lease: 1min }
  trial: { rate: 1/min, shadow: true }",
    );
    let allowed = weir.call("tenant=a lease=1 | meter=tokens #hits=30").await;
    assert_eq!(
        allowed.header("RateLimit"),
        Some(r#""mi%22nut%C3%A9";r=1;t=60, "tokens";r=70;t=3600"#)
    );
    assert_eq!(
        allowed.header("RateLimit-Policy").unwrap().split(", ").collect::<Vec<_>>(),
        [
            r#""mi%22nut%C3%A9";q=2;w=60"#,
            r#""tokens";q=100;w=3600;weir-unit="tokens""#,
            r#""burst";q=25;w=3"#,
            r#""monthly";q=999999999999999"#,
            r#""jobs";q=5;qu="concurrent-requests""#,
        ]
    );
    assert_eq!(allowed.header("X-RateLimit-Limit"), None);

    assert_eq!(weir.passes("tenant=a", 1).await, 1);
    let refused = weir.call("tenant=a").await;
    assert_eq!(
        (refused.header("RateLimit"), refused.retry_after()),
        (Some(r#""mi%22nut%C3%A9";r=0;t=60"#), Some(60))
    );
}
