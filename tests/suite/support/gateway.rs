use std::{
    fs,
    os::unix::fs::symlink,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use regex_lite::{Captures, Regex};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{HttpAnswer, eventually, free_port, process::Process, try_http, weir::Weir, while_set};

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

/// One of these pools goes by durations alone, and the other by statuses alone.
pub const ADAPTING_POOLS: &str = "shared:
  slow: { rate: 1000/s, adapt: { latency: 10ms } }
  failing: { rate: 1000/s, adapt: { errors: 5% } }";

/// The app behind a gateway. It answers with the status in a request's `X-Answer-With`, or 200.
#[derive(Default)]
pub struct App {
    /// The head of each request, and when it came.
    pub requests: Mutex<Vec<(Instant, String)>>,
    /// While set, responses begin but do not end.
    pub streaming: AtomicBool,
    /// While set, responses do not begin.
    pub silent: AtomicBool,
}

impl App {
    /// Returns its port.
    pub async fn start(self: &Arc<Self>) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, app) = (listener.local_addr().unwrap().port(), Arc::clone(self));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&app).answer(socket));
            }
        });
        port
    }

    async fn answer(self: Arc<Self>, mut socket: TcpStream) -> std::io::Result<()> {
        let mut request = Vec::new();
        while !request.windows(4).any(|it| it == b"\r\n\r\n")
            && socket.read_buf(&mut request).await? > 0
        {}
        let request = String::from_utf8_lossy(&request);
        self.requests.lock().push((Instant::now(), request.to_string()));
        while_set(&self.silent).await;
        let status = request.split_once("x-answer-with: ").map_or("200", |(_, rest)| &rest[..3]);
        let head =
            format!("HTTP/1.1 {status} X\r\ncontent-type: text/plain\r\nx-tokens-used: 600\r\n");
        socket
            .write_all(format!("{head}content-length: 2\r\nconnection: close\r\n\r\nh").as_bytes())
            .await?;
        while_set(&self.streaming).await;
        socket.write_all(b"i").await
    }

    pub async fn until_it_has(&self, requests: usize) {
        eventually("requests reach the app", async || self.requests.lock().len() >= requests).await;
    }
}

/// A real gateway in front of an app.
pub struct Gateway {
    pub process: Process,
    pub port: u16,
    pub app: Arc<App>,
}

impl Gateway {
    /// In a folder of these files, with real ports for its own 8000, Weir's 8080 and the app's 3000.
    pub async fn start(command: &mut Command, files: &[(&str, String)], weir: &Weir) -> Self {
        let (port, app, folder) =
            (free_port(), Arc::<App>::default(), tempfile::tempdir().unwrap());
        let app_port = app.start().await;
        let written = Regex::new(r"(:8000|:3000|127.0.0.1:8080)\b").unwrap();
        for (name, text) in files {
            let text = written.replace_all(text, |found: &Captures| match &found[0] {
                ":8000" => format!(":{port}"),
                ":3000" => format!(":{app_port}"),
                _ => weir.http.clone(),
            });
            fs::write(folder.path().join(name), &*text).unwrap();
        }
        Self { process: Process::start(command, folder), port, app }.when_ready(200).await
    }

    /// Waits until a request for /healthz gets this status.
    pub async fn when_ready(self, status: u16) -> Self {
        let url = format!("http://127.0.0.1:{}/healthz", self.port);
        let is_ready =
            async || try_http("GET", &url, &[], b"").await.is_some_and(|it| it.status == status);
        eventually("the gateway serves", is_ready).await;
        self.app.requests.lock().clear();
        self
    }

    pub async fn request(&self, line: &str, headers: &[(&str, &[u8])]) -> HttpAnswer {
        let (method, path) = line.split_once(' ').unwrap();
        try_http(method, &format!("http://127.0.0.1:{}{path}", self.port), headers, b"")
            .await
            .unwrap()
    }

    /// For a client that is being refused: a page's preflight passes, and it may read the refusal.
    pub async fn check_cors(&self, path: &str) {
        let origin: (&str, &[u8]) = ("origin", b"https://app.example");
        let asks: (&str, &[u8]) = ("access-control-request-method", b"PUT");
        let preflight = self.request(&format!("OPTIONS {path}"), &[origin, asks]).await;
        assert_eq!((preflight.status, preflight.number("x-ratelimit-remaining")), (200, None));
        // What the app allows is the app's to say.
        assert!(!preflight.headers.contains_key("access-control-allow-origin"));

        let refusal = self.request(&format!("PUT {path}"), &[origin, asks]).await;
        let values = |name: &str| {
            let values = refusal.headers.get_all(format!("access-control-{name}")).iter();
            values.map(|value| value.to_str().unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(refusal.status, 429);
        assert_eq!(values("allow-origin"), ["https://app.example"]);
        assert_eq!(values("allow-credentials"), ["true"]);
        assert!(values("expose-headers")[0].split(", ").any(|name| name == "Retry-After"));
    }

    /// For a domain with [`ADAPTING_POOLS`]: both shrink once the app's answers end late and fail.
    pub async fn check_reports(&self, line: &str, weir: &Weir, domain: &str) {
        let have_shrunk = async || {
            self.app.streaming.store(true, SeqCst);
            let requests = (0..10).map(|_| self.request(line, &[("x-answer-with", b"503")]));
            tokio::join!(join_all(requests), async {
                tokio::time::sleep(Duration::from_millis(50)).await;
                self.app.streaming.store(false, SeqCst);
            });
            let pools = weir.api(&format!("GET pools?domain={domain}"), "").await.unwrap().json();
            [0, 1].iter().all(|pool| pools[pool]["size"].as_u64().unwrap() < 1000)
        };
        eventually("both pools shrink", have_shrunk).await;
    }

    /// Sends `allowed` requests that must pass with falling headers, then `refused` that must not.
    /// Returns the last answer.
    pub async fn use_up(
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

/// Runs Envoy on a config from deploy/envoy, with real ports for its own 10000, the app's 3000 and
/// the replicas' from 8081, and with time enough for a busy machine. Returns it with its port.
pub async fn run_envoy(
    command: &mut Command,
    config: &str,
    app_port: u16,
    replicas: &[Weir],
) -> (Process, u16) {
    let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
    let mut config = config.replace("timeout: 0.1s", "timeout: 20s");
    let weirs = (8081..)
        .zip(replicas.iter().map(|weir| weir.grpc.rsplit(':').next().unwrap().parse().unwrap()));
    for (written, actual) in [(10_000, port), (3000, app_port)].into_iter().chain(weirs) {
        let [written, actual] = [written, actual].map(|port: u16| format!("port_value: {port} "));
        assert!(config.contains(&written), "{written}");
        config = config.replace(&written, &actual);
    }
    fs::write(folder.path().join("envoy.yaml"), config).unwrap();
    symlink(DEPLOY, folder.path().join("deploy")).unwrap();
    command.args(["--config-path", "envoy.yaml", "--disable-hot-restart", "--concurrency", "1"]);
    let process = Process::start(command, folder);
    eventually("Envoy serves", async || process.log().contains("starting workers")).await;
    (process, port)
}

/// Makes a gRPC call to this port, for a client that is being refused by the limit `minute`.
pub async fn check_grpc_refusal(port: u16) {
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://127.0.0.1:{port}"));
    let mut client = HealthClient::new(endpoint.unwrap().connect_lazy());
    let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::ResourceExhausted, "{status:?}");
    assert!(status.message().contains("The limit 'minute'"), "{status:?}");
    let metadata = status.metadata().clone().into_headers();
    assert_eq!(metadata.get_all("content-type").iter().collect::<Vec<_>>(), ["application/grpc"]);
    assert!(metadata.contains_key("retry-after"), "{status:?}");
}
