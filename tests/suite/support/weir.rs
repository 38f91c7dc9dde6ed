use std::{fs, os::unix::process::CommandExt, process::Command};

use tempfile::TempDir;
use tonic::transport::Channel;
use weir::{
    proto::envoy::{RateLimitRequest, RateLimitServiceClient},
    tls::ClientFiles,
};

use super::{
    HttpAnswer,
    calls::{Answer, Service},
    eventually, get,
    process::Process,
    try_http,
};

pub const HOME: &str = env!("CARGO_TARGET_TMPDIR");
pub const SERVING: [(&str, &str); 4] = [
    ("WEIR_LOG_FORMAT", "json"),
    ("WEIR_GRPC", "127.0.0.1:0"),
    ("WEIR_HTTP", "127.0.0.1:0"),
    ("WEIR_ADMIN", "127.0.0.1:0"),
];

/// The real binary, with none of the `WEIR_*` variables of whoever runs the tests.
pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    // It leaves its local token under the home folder.
    command.env_clear().env("HOME", HOME);
    command
}

/// On free ports of loopback, and sending nothing to statsd, unless `variables` say otherwise.
pub fn ratelimit(variables: &[&str]) -> Command {
    let usual = "HOST=127.0.0.1 GRPC_HOST=127.0.0.1 DEBUG_HOST=127.0.0.1 PORT=0 GRPC_PORT=0 DEBUG_PORT=0 \
                 USE_STATSD=false LOG_LEVEL=INFO LOG_FORMAT=json RUNTIME_ROOT=.";
    let variables = usual.split_whitespace().chain(variables.iter().copied());
    let mut command = command();
    command.arg0("/bin/ratelimit").envs(variables.map(|pair| pair.split_once('=').unwrap()));
    command
}

/// On this Redis, with time enough that a busy machine is no outage.
pub async fn replica(policy: &str, url: &str) -> Weir {
    Weir::start(policy, &["--redis", url, "--redis-timeout", "20s"]).await
}

/// `weir serve` on free ports.
pub struct Weir {
    pub process: Process,
    pub grpc: String,
    pub http: String,
    pub admin: String,
    pub channel: Channel,
}

impl Weir {
    /// With this policy for domain `api`, in weir.yaml.
    pub async fn start(policy: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("weir.yaml"), format!("domain: api\n{policy}")).unwrap();
        Self::start_in(folder, flags).await
    }

    pub async fn start_in(folder: TempDir, flags: &[&str]) -> Self {
        let mut command = command();
        command.arg("serve").args(flags).envs(SERVING);
        Self::when_serving(Process::start(&mut command, folder)).await
    }

    /// Under the name `ratelimit`, with each variable as `NAME=VALUE`, and its config in config/.
    pub async fn as_ratelimit(folder: TempDir, variables: &[&str]) -> Self {
        Self::when_serving(Process::start(&mut ratelimit(variables), folder)).await
    }

    pub async fn when_serving(process: Process) -> Self {
        let serving = || events(&process).into_iter().find(|event| event["message"] == "serving");
        eventually("Weir serves", async || serving().is_some()).await;
        let [grpc, http, admin] = ["grpc", "http", "admin"]
            .map(|port| serving().unwrap()[port].as_str().unwrap().to_owned());
        let channel =
            ClientFiles::default().grpc_endpoint(&grpc, false, None).unwrap().connect_lazy();
        Self { process, grpc, http, admin, channel }
    }

    /// On all the policies in config/.
    pub async fn with_examples(flags: &[&str]) -> Self {
        Self::start(
            "",
            &[&["--policy", concat!(env!("CARGO_MANIFEST_DIR"), "/config")], flags].concat(),
        )
        .await
    }

    /// An admin command, with `␣` for a space inside an argument. Returns the exit code and output.
    pub fn run(&self, line: &str) -> (i32, String) {
        let mut command = command();
        command
            .args(line.split(' ').map(|word| word.replace('␣', " ")))
            .env("WEIR_ADMIN", &self.admin);
        let output = command.current_dir(&self.process.folder).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    /// As `run`, for one that must succeed.
    pub fn tell(&self, line: &str) -> String {
        let (code, said) = self.run(line);
        assert_eq!(code, 0, "{line}: {said}");
        said
    }

    pub fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.tell(&format!("{line} --json"))).unwrap()
    }

    /// Empty once the service has stopped.
    pub fn local_token(&self) -> String {
        fs::read_to_string(format!("{HOME}/.local/state/weir/{}.token", self.admin))
            .unwrap_or_default()
    }

    /// A call like `PATCH tenants/acme` to the admin API, with the local token.
    pub async fn api(&self, line: &str, body: &str) -> Option<HttpAnswer> {
        let token = format!("Bearer {}", self.local_token());
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("http://{}/api/{path}", self.admin);
        try_http(method, &url, &[("authorization", token.as_bytes())], body.as_bytes()).await
    }

    pub fn events(&self) -> Vec<serde_json::Value> {
        events(&self.process)
    }

    pub async fn metrics(&self) -> String {
        get(&format!("http://{}/metrics", self.admin)).await.body
    }

    /// The value of a series, written as the page has it.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        self.metrics()
            .await
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub async fn degraded(&self) -> usize {
        self.metric(r#"weir_degraded_total{domain="api"}"#).await.unwrap() as usize
    }

    /// Until Redis decides this call again, and has all that was charged without it.
    pub async fn until_recovered(&self, call: &str) {
        let is_exact = async || {
            let before = self.degraded().await;
            self.call(&format!("{call} #hits=0")).await;
            self.degraded().await == before && self.metric("weir_debts").await == Some(0.0)
        };
        eventually("Redis decides again", is_exact).await;
    }

    pub async fn until_it_counts(&self, replicas: u8) {
        let knows = async || self.metric("weir_replicas").await == Some(replicas.into());
        eventually("the replicas are counted", knows).await;
    }

    pub async fn is_healthy(&self) -> bool {
        get(&format!("http://{}/healthcheck", self.http)).await.status == 200
    }
}

/// The log's whole lines, each of which must be JSON.
fn events(process: &Process) -> Vec<serde_json::Value> {
    let log = process.log();
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

impl Service for Weir {
    async fn send(&self, request: RateLimitRequest) -> Result<Answer, tonic::Status> {
        let response =
            RateLimitServiceClient::new(self.channel.clone()).should_rate_limit(request).await?;
        Ok(Answer(response.into_inner()))
    }
}
