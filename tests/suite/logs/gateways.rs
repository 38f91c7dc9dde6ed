//! The logs that real gateways write, replayed through the policy that they were serving.

use std::{fs, net::IpAddr, process::Command};

use super::{Desk, column};
use crate::{
    envoy::start_envoy_with,
    support::{
        eventually,
        gateway::{DEPLOY, Gateway},
        weir::Weir,
    },
};

const NGINX_MAIN: &str = r#"daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    log_format json escape=json '{"msec":"$msec","remote_addr":"$remote_addr","request":"$request",'
        '"status":$status,"http_x_api_key":"$http_x_api_key"}';
    access_log text.log combined; access_log json.log json;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    include weir.conf;
}"#;
const ENVOY_LOGS: &str = r#"stat_prefix: api
                access_log:
                  - name: text
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
                      path: text.log
                  - name: json
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
                      path: json.log
                      log_format:
                        json_format:
                          start_time: "%START_TIME%"
                          method: "%REQ(:METHOD)%"
                          path: "%REQ(:PATH)%"
                          downstream_remote_address: "%DOWNSTREAM_REMOTE_ADDRESS%"
                          x-api-key: "%REQ(X-API-KEY)%""#;

/// Each request with its key. Those with none come first, as a text log has no keys.
const REQUESTS: [(&str, &str, usize); 4] = [
    ("POST /v1/login?next=a", "", 3),
    ("GET /", "", 3),
    ("POST /v1/login", "example-acme", 3),
    ("GET /a", "example-globex", 7),
];
const KEYLESS: usize = 6;

async fn weir() -> Weir {
    Weir::start("", &["--policy", &format!("{DEPLOY}/policy.yaml")]).await
}

fn config(file: &str) -> String {
    fs::read_to_string(format!("{DEPLOY}/{file}")).unwrap()
}

/// Of each log, with whether it has keys.
async fn replay_refuses_what_was_refused(gateway: &Gateway, logs: &[(&str, bool)]) {
    let mut live = Vec::new();
    for (line, key, times) in REQUESTS {
        let headers = [("x-api-key", key.as_bytes())];
        for _ in 0..times {
            let answer = gateway.request(line, &headers[..usize::from(!key.is_empty())]).await;
            live.push(if answer.status == 429 { "limited" } else { "allowed" });
        }
    }
    assert_eq!(live.iter().filter(|&&result| result == "limited").count(), 1 + 2 + 1 + 2);

    for &(name, has_keys) in logs {
        let log = || fs::read_to_string(gateway.process.path(name)).unwrap_or_default();
        let ours = |log: &str| log.lines().filter(|line| !line.contains("healthz")).count();
        eventually("all is logged", async || ours(&log()) >= live.len()).await;
        let desk = Desk::new("");
        desk.write("weir.yaml", config("policy.yaml"));
        desk.write("log", log());
        let mut decisions = desk.decisions("log");
        assert_eq!(decisions.len(), log().lines().count(), "{}", log());
        let decisions = decisions.split_off(decisions.len() - live.len());
        let compared = if has_keys { live.len() } else { KEYLESS };
        assert_eq!(column(&decisions, "result")[..compared], live[..compared], "{}", log());
        // For a client on loopback, Envoy's X-Forwarded-For has the host's own address.
        assert!(column(&decisions, "client")[0].parse::<IpAddr>().is_ok());
    }
}

#[tokio::test]
async fn nginx() {
    let weir = weir().await;
    let files = [("weir.conf", config("nginx/weir.conf")), ("nginx.conf", NGINX_MAIN.into())];
    let mut command = Command::new("nginx");
    let nginx = Gateway::start(command.args(["-p", ".", "-c", "nginx.conf"]), &files, &weir).await;
    replay_refuses_what_was_refused(&nginx, &[("text.log", false), ("json.log", true)]).await;
}

#[tokio::test]
async fn envoy() {
    let replicas = [weir().await];
    let with_logs = |config: String| {
        config
            .replace("stat_prefix: api", ENVOY_LOGS)
            .replace("port_value: 8082", "port_value: 8081")
    };
    let flags = ["--file-flush-interval-msec", "20"];
    let envoy = start_envoy_with("envoy.yaml", &replicas, with_logs, &flags).await;
    replay_refuses_what_was_refused(&envoy, &[("text.log", false), ("json.log", true)]).await;
}

#[tokio::test]
async fn caddy() {
    let weir = weir().await;
    let logging = "\tlog {\n\t\toutput file json.log\n\t}\n\troute {";
    let files = [("Caddyfile", config("caddy/Caddyfile").replace("\troute {", logging))];
    let mut command = Command::new("caddy");
    command.arg("run").envs([("XDG_CONFIG_HOME", "."), ("XDG_DATA_HOME", ".")]);
    let caddy = Gateway::start(&mut command, &files, &weir).await;
    replay_refuses_what_was_refused(&caddy, &[("json.log", true)]).await;
}

#[tokio::test]
async fn traefik() {
    let with_keys = "format: json, fields: { headers: { names: { X-Api-Key: keep } } }";
    for (format, has_keys) in [("format: common", false), (with_keys, true)] {
        let weir = weir().await;
        let logging = format!("accessLog: {{ filePath: access.log, {format} }}");
        let main = format!("{}\n{logging}\n", config("traefik/traefik.yaml"));
        let files = [("traefik.yaml", main), ("routes.yaml", config("traefik/routes.yaml"))];
        let mut command = Command::new("traefik");
        let traefik = Gateway::start(command.arg("--configFile=traefik.yaml"), &files, &weir).await;
        replay_refuses_what_was_refused(&traefik, &[("access.log", has_keys)]).await;
    }
}
