//! The logs that real gateways write, replayed through the policy that they were serving.

use std::{fs, net::IpAddr, process::Command};

use super::{Desk, column, format_flag, list};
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
    CUSTOM_FORMATS
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    include weir.conf;
}"#;
/// Each is the file that nginx writes, and the directive that `--format` is given as it stands.
const NGINX_FORMATS: [(&str, &str); 3] = [
    (
        "pipes.log",
        r#"log_format pipes '$msec|$remote_addr:$remote_port|$request_method|'
            '$scheme://$host$request_uri|$status|$http_x_api_key';"#,
    ),
    (
        "bare.log",
        r#"log_format bare escape=none "$time_local $upstream_addr $request\t$remote_addr $http_x_api_key";"#,
    ),
    (
        "short.log",
        r#"log_format short escape=json
            '{"t":"$time_iso8601","c":"$remote_addr","r":"$request","k":"${http_x_api_key}"}';"#,
    ),
];
const ENVOY_FORMAT: &str = "%START_TIME(%Y/%m/%d %H:%M:%S.%3f)% %DOWNSTREAM_REMOTE_ADDRESS% \
    %REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH):256% %RESPONSE_CODE% key=%REQ(X-API-KEY)%\\n";
const HAPROXY: &str = "global
    maxconn 100
defaults
    mode http
    option httplog
    timeout client 20s
    timeout connect 20s
    timeout server 20s
frontend web
    bind 127.0.0.1:8000
    log stdout format raw local0
    log stdout format rfc3164 local0
    log stdout format rfc5424 local0
    capture request header X-API-Key len 40
    capture request header User-Agent len 40
    default_backend app
backend app
    server one 127.0.0.1:3000
";
const ENVOY_LOGS: &str = r#"stat_prefix: api
                access_log:
                  - name: text
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
                      path: text.log
                  - name: custom
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
                      path: custom.log
                      log_format: { text_format_source: { inline_string: "CUSTOM_FORMAT" } }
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

/// Each log comes with whether it has keys, and with its format if Weir must be told that.
async fn replay_refuses_what_was_refused(gateway: &Gateway, logs: &[(&str, bool, Option<&str>)]) {
    let mut live = Vec::new();
    for (line, key, times) in REQUESTS {
        let headers = [("x-api-key", key.as_bytes())];
        for _ in 0..times {
            let answer = gateway.request(line, &headers[..usize::from(!key.is_empty())]).await;
            live.push(if answer.status == 429 { "limited" } else { "allowed" });
        }
    }
    assert_eq!(live.iter().filter(|&&result| result == "limited").count(), 1 + 2 + 1 + 2);

    for &(name, has_keys, format) in logs {
        let log = || fs::read_to_string(gateway.process.path(name)).unwrap_or_default();
        let ours = |log: &str| log.lines().filter(|line| !line.contains("healthz")).count();
        eventually("all is logged", async || ours(&log()) >= live.len()).await;
        let desk = Desk::new("");
        desk.write("weir.yaml", config("policy.yaml"));
        desk.write("log", log());
        let mut decisions =
            desk.decisions(&format!("log {}", format.map_or(String::new(), format_flag)));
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
    let custom = NGINX_FORMATS.map(|(file, directive)| {
        format!("{directive} access_log {file} {};", file.trim_end_matches(".log"))
    });
    let main = NGINX_MAIN.replace("CUSTOM_FORMATS", &custom.join("\n"));
    let files = [("weir.conf", config("nginx/weir.conf")), ("nginx.conf", main)];
    let mut command = Command::new("nginx");
    let nginx = Gateway::start(command.args(["-p", ".", "-c", "nginx.conf"]), &files, &weir).await;
    let mut logs = vec![("text.log", false, None), ("json.log", true, None)];
    logs.extend(NGINX_FORMATS.map(|(file, directive)| (file, true, Some(directive))));
    replay_refuses_what_was_refused(&nginx, &logs).await;
}

/// HAProxy does not ask Weir, so its log is compared with the requests that were sent.
#[tokio::test]
async fn haproxy() {
    let mut command = Command::new("sh");
    command.args(["-c", "exec haproxy -f haproxy.cfg > access.log"]).env("TZ", "IST-5:30");
    let before = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1);
    let files = [("haproxy.cfg", HAPROXY.into())];
    let haproxy = Gateway::start(&mut command, &files, &weir().await).await;
    let headers: [(&str, &[u8]); 2] = [("x-api-key", b"k-1"), ("user-agent", br#"a "b" {c|d}"#)];
    haproxy.request("POST /v1/login?next=a", &headers).await;
    let log = || fs::read_to_string(haproxy.process.path("access.log")).unwrap();
    eventually("all is logged", async || log().matches("/v1/login").count() == 3).await;

    let desk = Desk::new("tenants: { acme: { keys: [k-1] } }");
    let ours: String = log().split_inclusive('\n').filter(|it| !it.contains("healthz")).collect();
    desk.write("log", &ours);
    let report = desk.json("replay log --timezone Asia/Kolkata");
    let formats = list(&report["formats"]);
    assert_eq!(column(formats, "format"), ["haproxy"; 2], "{ours}");
    assert_eq!(column(formats, "wrappers"), [r#"["syslog"]"#, "[]"]);
    assert_eq!(column(formats, "calls"), ["2", "1"]);
    for found in formats {
        let expected = serde_json::json!({
            "remote_address": "127.0.0.1", "method": "POST", "path": "/v1/login",
            "response_status": "200",
        });
        assert_eq!(found["values"], expected);
        let time: jiff::Timestamp = found["time"].as_str().unwrap().parse().unwrap();
        assert!((before..jiff::Timestamp::now()).contains(&time), "{time}");
    }
    let with_key = r#"$remote_addr:$port [$time_local] $x {$http_x_api_key|$agent} "$request""#;
    let decisions = desk.decisions(&format!("log {}", format_flag(with_key)));
    assert_eq!(column(&decisions, "client"), ["acme"; 3]);
}

#[tokio::test]
async fn envoy() {
    let replicas = [weir().await];
    let with_logs = |config: String| {
        config
            .replace("stat_prefix: api", &ENVOY_LOGS.replace("CUSTOM_FORMAT", ENVOY_FORMAT))
            .replace("port_value: 8082", "port_value: 8081")
    };
    let flags = ["--file-flush-interval-msec", "20"];
    let envoy = start_envoy_with("envoy.yaml", &replicas, with_logs, &flags).await;
    let custom = ("custom.log", true, Some(ENVOY_FORMAT));
    let logs = [("text.log", false, None), ("json.log", true, None), custom];
    replay_refuses_what_was_refused(&envoy, &logs).await;
}

#[tokio::test]
async fn caddy() {
    let weir = weir().await;
    let logging = "\tlog {\n\t\toutput file json.log\n\t}\n\troute {";
    let files = [("Caddyfile", config("caddy/Caddyfile").replace("\troute {", logging))];
    let mut command = Command::new("caddy");
    command.arg("run").envs([("XDG_CONFIG_HOME", "."), ("XDG_DATA_HOME", ".")]);
    let caddy = Gateway::start(&mut command, &files, &weir).await;
    replay_refuses_what_was_refused(&caddy, &[("json.log", true, None)]).await;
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
        replay_refuses_what_was_refused(&traefik, &[("access.log", has_keys, None)]).await;
    }
}
