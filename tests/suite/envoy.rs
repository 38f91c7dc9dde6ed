//! The whole path: real Envoy, two replicas, a Cluster, and Prometheus.

use std::{collections::BTreeMap, fs, process::Command, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::support::{
    HttpAnswer, eventually, free_port, process::Process, redis::Cluster, try_http, weir::Weir,
};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/envoy");

/// Answers every request with 200. Returns its port.
async fn start_app() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n")
                && socket.read_buf(&mut request).await.unwrap() > 0
            {}
            let response = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 2\r\nconnection: close\r\n\r\nhi";
            socket.write_all(response.as_bytes()).await.unwrap();
        }
    });
    port
}

struct Envoy {
    _process: Process,
    port: u16,
}

impl Envoy {
    /// On deploy/envoy/envoy.yaml, with these ports, and with time enough for a busy machine.
    async fn start(replicas: &[Weir; 2]) -> Self {
        let port = free_port();
        let port_of = |weir: &Weir| weir.grpc.rsplit(':').next().unwrap().to_owned();
        let mut config = fs::read_to_string(format!("{DEPLOY}/envoy.yaml")).unwrap();
        for (written, actual) in [
            ("port_value: 10000 ", format!("port_value: {port} ")),
            ("port_value: 3000 ", format!("port_value: {} ", start_app().await)),
            ("port_value: 8081 ", format!("port_value: {} ", port_of(&replicas[0]))),
            ("port_value: 8082 ", format!("port_value: {} ", port_of(&replicas[1]))),
            ("timeout: 0.1s", "timeout: 20s".to_owned()),
        ] {
            assert!(config.contains(written), "{written}");
            config = config.replace(written, &actual);
        }
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("envoy.yaml"), config).unwrap();
        let mut command = Command::new("envoy");
        command.args([
            "--config-path",
            "envoy.yaml",
            "--disable-hot-restart",
            "--concurrency",
            "1",
        ]);
        let process = Process::start(&mut command, folder);

        let url = format!("http://127.0.0.1:{port}/healthz");
        eventually("Envoy serves", async || {
            try_http("GET", &url, &[], b"").await.is_some_and(|it| it.status == 200)
        })
        .await;
        Self { _process: process, port }
    }

    async fn request(&self, line: &str, headers: &[(&str, &[u8])]) -> HttpAnswer {
        let (method, path) = line.split_once(' ').unwrap();
        try_http(method, &format!("http://127.0.0.1:{}{path}", self.port), headers, b"")
            .await
            .unwrap()
    }

    /// Sends `allowed` requests that must pass with falling headers, then `refused` that must not.
    /// Returns the last answer.
    async fn use_up(
        &self,
        line: &str,
        headers: &[(&str, &[u8])],
        allowed: u64,
        refused: u64,
    ) -> HttpAnswer {
        for left in (0..allowed).rev() {
            let answer = self.request(line, headers).await;
            assert_eq!((answer.status, &*answer.body), (200, "hi"), "{line}");
            assert_eq!(
                (answer.number("x-ratelimit-remaining"), answer.number("retry-after")),
                (Some(left), None)
            );
            assert_eq!(
                answer.headers.get_all("content-type").iter().collect::<Vec<_>>(),
                ["text/plain"]
            );
        }
        for _ in 1..refused {
            assert_eq!(self.request(line, headers).await.status, 429, "{line}");
        }
        let refusal = self.request(line, headers).await;
        assert_eq!(
            (refusal.status, refusal.number("x-ratelimit-remaining")),
            (429, Some(0)),
            "{line}"
        );
        assert_eq!(
            refusal.headers.get_all("content-type").iter().collect::<Vec<_>>(),
            ["application/problem+json"]
        );
        refusal
    }
}

struct Prometheus {
    _process: Process,
    address: String,
}

impl Prometheus {
    fn start(replicas: &[Weir; 2]) -> Self {
        let (folder, address) =
            (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let targets = replicas.each_ref().map(|weir| &weir.admin);
        let config = format!(
            "scrape_configs: [{{ job_name: weir, scrape_interval: 1s, static_configs: [{{ targets: {targets:?} }}] }}]"
        );
        fs::write(folder.path().join("prometheus.yaml"), config).unwrap();
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &address,
        ]);
        Self { _process: Process::start(&mut command, folder), address }
    }

    /// The result's values, by one label. Empty while Prometheus is starting.
    async fn query(&self, query: &str, label: &str) -> BTreeMap<String, u64> {
        let url = format!(
            "http://{}/api/v1/query?query={}",
            self.address,
            utf8_percent_encode(query, NON_ALPHANUMERIC)
        );
        let answer = try_http("GET", &url, &[], b"").await.filter(|answer| answer.status == 200);
        let rows = answer
            .and_then(|answer| answer.json()["data"]["result"].as_array().cloned())
            .unwrap_or_default();
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        rows.iter()
            .map(|row| (text(&row["metric"][label]), text(&row["value"][1]).parse().unwrap()))
            .collect()
    }
}

#[tokio::test]
async fn envoy_limits_by_tenant_tier_and_endpoint_and_prometheus_shows_who() {
    let cluster = Cluster::start().await;
    let flags = [
        "--policy",
        &format!("{DEPLOY}/policy.yaml"),
        "--redis",
        &cluster.url(),
        "--redis-timeout",
        "20s",
    ];
    let replicas = [Weir::start("", &flags).await, Weir::start("", &flags).await];
    let prometheus = Prometheus::start(&replicas);
    let envoy = Envoy::start(&replicas).await;

    // By tier, and by a tenant's own limit. The key may come in either header.
    let refusal =
        envoy.use_up("GET /v1/things", &[("authorization", b"Bearer example-globex")], 5, 4).await;
    assert_eq!(refusal.number("x-ratelimit-limit"), Some(5));
    assert_eq!(refusal.json()["help"], "https://example.com/limits");
    envoy
        .use_up(
            "GET /v1/things",
            &[("x-api-key", b"example-initech"), ("authorization", b"Bearer jwt")],
            7,
            2,
        )
        .await;

    // By address. No header that the client makes up helps it.
    envoy.use_up("GET /v1/things", &[], 3, 1).await;
    let forged: [(&str, &[u8]); 3] =
        [("x-forwarded-for", b"192.0.2.9"), ("tenant", b"acme"), ("x-api-key", b"\xff\xfe")];
    envoy.use_up("GET /v1/things", &forged, 0, 1).await;
    assert_eq!(envoy.request("GET /healthz", &[]).await.status, 200);

    // By endpoint, however the path is spelt. Its refusals cost the tier's limit nothing.
    let acme: [(&str, &[u8]); 1] = [("x-api-key", b"example-acme")];
    let refusal = envoy.use_up("POST /V1//login/?again", &acme, 2, 2).await;
    assert_eq!(refusal.json()["limit"], "login");
    let refusal = envoy.use_up("GET /v1/things", &acme, 6, 1).await;

    // After Retry-After, the same request passes.
    let wait = refusal.number("retry-after").unwrap();
    assert!((1..=5).contains(&wait) && refusal.json()["retry_after"] == wait, "{}", refusal.body);
    tokio::time::sleep(Duration::from_secs(wait)).await;
    assert_eq!(envoy.request("GET /v1/things", &acme).await.status, 200);

    let expected = [("127.0.0.1", 2), ("acme", 3), ("globex", 4), ("initech", 2)];
    let expected: BTreeMap<_, _> =
        expected.map(|(client, count)| (client.to_owned(), count)).into();
    let by_client =
        async || prometheus.query("sum by (client) (weir_limited_total)", "client").await;
    eventually("Prometheus has each client's 429s", async || by_client().await == expected).await;
    let by_replica = prometheus.query("sum by (instance) (weir_limited_total)", "instance").await;
    assert_eq!(by_replica.len(), 2);
    let by_endpoint =
        prometheus.query("sum by (endpoint) (weir_limited_total{client='acme'})", "endpoint").await;
    assert_eq!(by_endpoint, [("login".to_owned(), 2), ("none".to_owned(), 1)].into());
}
