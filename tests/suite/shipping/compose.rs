//! deploy/docker/compose.yaml, with each service's command as a plain process on loopback.

use std::{collections::HashMap, fs, path::Path, process::Command};

use regex_lite::{Captures, Regex};
use serde_json::{Map, Value};
use tempfile::TempDir;

use super::{ROOT, document, items, run, shell, text, try_run, until_healthy};
use crate::support::{eventually, free_port, process::Process, prometheus::Prometheus, try_http};

const TOKEN: &str = "hush-hush-hush-hush";

/// As Compose reads them.
fn services(token: &str) -> Result<Map<String, Value>, String> {
    let mut compose = Command::new("docker-compose");
    compose.args(["--file", "deploy/docker/compose.yaml", "config", "--format", "json"]);
    let config = try_run(compose.env("WEIR_ADMIN_TOKEN", token).current_dir(ROOT))?;
    let config: Value = serde_json::from_str(&config.replace("$$", "$")).unwrap();
    Ok(config["services"].as_object().unwrap().clone())
}

/// Stands in for the containers' network and mounts.
struct Stack {
    services: Map<String, Value>,
    ports: HashMap<(String, String), u16>,
    /// Holds a copy of deploy/.
    files: TempDir,
    running: Vec<Process>,
}

impl Stack {
    fn new() -> Self {
        let (services, files) = (services(TOKEN).unwrap(), tempfile::tempdir().unwrap());
        run(Command::new("cp").args(["-r", "deploy"]).arg(files.path()).current_dir(ROOT));
        Self { services, ports: HashMap::new(), files, running: Vec::new() }
    }

    fn port(&mut self, service: &str, port: &str) -> u16 {
        *self.ports.entry((service.into(), port.into())).or_insert_with(free_port)
    }

    fn published(&mut self, service: &str) -> String {
        let port = self.services[service]["ports"][0]["target"].to_string();
        format!("127.0.0.1:{}", self.port(service, &port))
    }

    /// With an address on loopback for each of the network's, as `service` would mean it.
    fn localised(&mut self, service: &str, text: &str) -> String {
        let hosts = itertools::join(self.services.keys(), "|");
        let address = Regex::new(&format!(r"({hosts}|0\.0\.0\.0)(:|, port_value: )(\d+)")).unwrap();
        let text = address.replace_all(text, |found: &Captures| {
            let host = if &found[1] == "0.0.0.0" { service } else { &found[1] };
            format!("127.0.0.1{}{}", &found[2], self.port(host, &found[3]))
        });
        text.replace("/deploy/", &format!("{}/deploy/", self.files.path().display()))
    }

    fn edit(&mut self, file: &str, edit: impl FnOnce(&mut Self, String) -> String) {
        let file = self.files.path().join(file);
        fs::write(&file, edit(self, fs::read_to_string(&file).unwrap())).unwrap();
    }

    fn command(&mut self, name: &str) -> Command {
        let service = self.services[name].clone();
        let words = items(&service["entrypoint"]).chain(items(&service["command"]));
        let mut command = shell(r#"exec "$0" "$@""#);
        command.args(words.map(|word| self.localised(name, text(word))));
        for (variable, value) in service["environment"].as_object().into_iter().flatten() {
            let value = text(value).replace("/var/lib/weir", "data");
            command.env(variable, self.localised(name, &value));
        }
        command
    }

    fn start(&mut self, name: &str, more: &[&str]) {
        let process = Process::start(self.command(name).args(more), tempfile::tempdir().unwrap());
        self.running.push(process);
    }
}

#[test]
fn it_needs_a_token_publishes_only_to_loopback_and_mounts_what_is_there() {
    assert!(services("").unwrap_err().contains("set it to a secret"));
    let services = services(TOKEN).unwrap();
    for service in services.values() {
        assert!(items(&service["ports"]).all(|port| port["host_ip"] == "127.0.0.1"), "{service}");
        assert!(items(&service["volumes"]).all(|it| Path::new(text(&it["source"])).is_dir()));
    }

    let source = document("deploy/grafana/provisioning/datasources/prometheus.yaml");
    let port = &services["prometheus"]["ports"][0]["target"];
    assert_eq!(source["datasources"][0]["url"], format!("http://prometheus:{port}"));
    let provider = document("deploy/grafana/provisioning/dashboards/weir.yaml");
    let home =
        text(&services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]);
    assert!(home.starts_with(text(&provider["providers"][0]["options"]["path"])));
    assert!(Path::new(&format!("{ROOT}{home}")).is_file());
}

#[tokio::test]
async fn the_stack_refuses_the_sixth_request_and_prometheus_names_the_client() {
    let mut stack = Stack::new();
    stack.edit("deploy/prometheus/prometheus.yaml", |stack, it| stack.localised("prometheus", &it));
    // Time enough for a busy machine.
    stack.edit("deploy/envoy/envoy.yaml", |_, it| it.replace("timeout: 0.1s", "timeout: 20s"));
    stack.start("prometheus", &[]);
    stack.start("app", &[]);

    let nodes = ["redis-1", "redis-2", "redis-3"];
    for node in nodes {
        let [port, bus] = ["6379", "16379"].map(|port| stack.port(node, port).to_string());
        stack.start(node, &["--bind", "127.0.0.1", "--port", &port, "--cluster-port", &bus]);
        let is_up = async || stack.running.last().unwrap().log().contains("Ready to accept");
        eventually("Redis is up", is_up).await;
    }
    // Each `up` runs it.
    for _ in 0..2 {
        run(&mut stack.command("make-cluster"));
    }
    // Until then a replica would decide by its share.
    for node in nodes {
        let info = format!("redis-cli -p {} cluster info", stack.port(node, "6379"));
        let has_joined = async || run(&mut shell(&info)).contains("cluster_state:ok");
        eventually("the Cluster is up", has_joined).await;
    }
    for replica in ["weir-1", "weir-2"] {
        stack.start(replica, &["--redis-timeout", "20s"]);
        until_healthy(&format!("127.0.0.1:{}", stack.port(replica, "8080"))).await;
    }
    stack.start("envoy", &[]);

    let envoy = stack.published("envoy");
    let status = async |path: &str| {
        let (url, key) = (format!("http://{envoy}{path}"), [("x-api-key", &b"example-globex"[..])]);
        try_http("GET", &url, &key, b"").await.map(|answer| answer.status)
    };
    eventually("Envoy serves", async || status("/healthz").await == Some(200)).await;
    for expected in [200, 200, 200, 200, 200, 429, 429] {
        assert_eq!(status("/").await, Some(expected));
    }

    let admin = [("WEIR_ADMIN", &*stack.published("weir-1")), ("WEIR_ADMIN_TOKEN", TOKEN)];
    assert!(run(shell("weir tenant show globex").envs(admin)).contains("free"));
    let prometheus = Prometheus { address: stack.published("prometheus") };
    prometheus.until(r#"sum(weir_limited_total{client="globex"}) == 2 and sum(up) == 2"#).await;
    assert_eq!(prometheus.api("rules").await["groups"][0]["name"], "weir");
}
