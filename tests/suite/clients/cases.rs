//! Runs tests/clients/cases.yaml with every client. That file says what its steps mean.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use wildmatch::WildMatch;

use super::{
    drivers::{Driver, Variant},
    server::{Relay, RestartableWeir},
};
use crate::support::{PATIENCE, certificates::Authority, eventually, redis::RedisServer, try_http};

/// A step may take this much longer than it is allowed to, since the machine may be busy.
const SLACK: Duration = Duration::from_secs(3);

#[tokio::test]
async fn every_client_and_middleware_passes_its_cases() {
    run_sections(&["calls", "middleware"], &[], None).await;
}

#[tokio::test]
async fn every_client_sends_its_token_over_mutual_tls() {
    let authority = Authority::new();
    let ([cert, key], ca) = (authority.issue("127.0.0.1"), authority.ca());
    let flags = ["--caller-token=t0ken", "--tls-cert", &cert, "--tls-key", &key];
    let [cert, key] = authority.issue("caller.test");
    let tls = json!({ "ca": ca, "cert": cert, "key": key });
    run_sections(&["secured"], &[&flags[..], &["--tls-client-ca", &ca]].concat(), Some(tls)).await;
}

#[tokio::test]
async fn no_client_hangs_leaks_or_charges_twice_when_weir_fails() {
    let redis = RedisServer::start().await;
    run_sections(&["faults"], &["--redis", &redis.url(), "--redis-timeout=20s"], None).await;
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    only: Option<Variant>,
    #[serde(default)]
    policy: Map<String, Value>,
    #[serde(default)]
    client: ClientSettings,
    #[serde(default)]
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ClientSettings {
    domain: Option<String>,
    timeout_ms: Option<u64>,
    fail_open: bool,
    token: String,
    relay: bool,
    trusts_another_authority: bool,
    /// Making the client fails with this message.
    error: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    #[serde(rename = "do")]
    action: String,
    times: Option<usize>,
    call: Map<String, Value>,
    /// The call has an attribute of this length.
    filler_bytes: usize,
    patience_ms: u64,
    status: u16,
    duration_ms: Option<u64>,
    method: Option<String>,
    path: String,
    headers: BTreeMap<String, String>,
    ms: u64,
    meanwhile: Vec<Step>,
    expect: Map<String, Value>,
}

impl Case {
    fn is_for(&self, variant: Variant) -> bool {
        let makes_requests = self.steps.iter().any(|step| ["get", "open"].contains(&&*step.action));
        let suits =
            if makes_requests { variant.has_middleware() } else { variant.has_own_client() };
        suits && self.only.is_none_or(|only| only == variant)
    }
}

impl Step {
    fn call(&self) -> Map<String, Value> {
        let mut call = self.call.clone();
        call.entry("attributes").or_insert(json!({ "remote_address": "127.0.0.1" }));
        if self.filler_bytes > 0 {
            call["attributes"]["filler"] = "x".repeat(self.filler_bytes).into();
        }
        call
    }
}

/// Runs all clients at once, each against a Weir of its own.
async fn run_sections(names: &[&str], flags: &[&str], tls: Option<Value>) {
    let sections: BTreeMap<String, Vec<Case>> =
        serde_saphyr::from_str(include_str!("../../clients/cases.yaml")).unwrap();
    let cases = names.iter().flat_map(|&name| &sections[name]).collect_vec();
    let runs = Variant::ALL.map(async |variant| {
        let cases = cases.iter().filter(|case| case.is_for(variant)).collect_vec();
        if cases.is_empty() {
            return;
        }
        let domain = |number: usize| format!("case-{number}-of-{variant:?}").to_lowercase();
        let policies = cases.iter().enumerate().map(|(number, case)| {
            let mut policy = case.policy.clone();
            policy.insert("domain".into(), domain(number).into());
            format!("--- {}\n", Value::Object(policy))
        });
        let mut flags = flags.iter().map(|&flag| flag.to_owned()).collect_vec();
        // Services that share a Redis would otherwise count each other as replicas.
        flags.extend(
            flags.contains(&"--redis".into()).then(|| format!("--redis-prefix={variant:?}")),
        );
        let driver = Driver::start(variant).await;
        let mut server = RestartableWeir::start(&policies.collect::<String>(), &flags).await;
        for (number, case) in cases.iter().enumerate() {
            let weir = if variant == Variant::Rust { &server.weir.grpc } else { &server.weir.http };
            let (relay, address) = (Relay::start(weir).await, weir.clone());
            let run = CaseRun {
                title: format!("{variant:?}: {}", case.name),
                domain: domain(number),
                driver: &driver,
                server: &mut server,
                relay,
                end_client: None,
                passed_at: Instant::now(),
            };
            run.run(case, &address, tls.clone()).await;
        }
    });
    join_all(runs).await;
}

/// One case with one client.
struct CaseRun<'a> {
    title: String,
    domain: String,
    driver: &'a Driver,
    server: &'a mut RestartableWeir,
    relay: Relay,
    end_client: Option<TcpStream>,
    /// This is when the relay last stopped holding answers.
    passed_at: Instant,
}

impl CaseRun<'_> {
    async fn run(mut self, Case { client, steps, .. }: &Case, weir: &str, mut tls: Option<Value>) {
        let another = client.trusts_another_authority.then(Authority::new);
        if let Some((tls, another)) = tls.as_mut().zip(another.as_ref()) {
            tls["ca"] = another.ca().into();
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        let address = if client.relay { &self.relay.address } else { weir };
        let timeout_ms = client.timeout_ms.unwrap_or(20_000);
        let connect = json!({
            "do": "connect",
            "url": format!("{scheme}://{address}"),
            "domain": client.domain.as_ref().unwrap_or(&self.domain),
            "timeout_ms": timeout_ms,
            "fail_open": client.fail_open,
            "token": client.token,
            "tls": tls,
        });
        let connected = self.driver.carry_out(&connect).await;
        let expected = json!({ "message": client.error });
        assert!(fits(&connected, &expected), "{}: {connected}", self.title);

        for step in steps {
            // No case needs a whole minute, so a step with that much patience must give up early.
            let allowed = Duration::from_millis(timeout_ms + step.patience_ms).min(PATIENCE);
            for _ in 0..step.times.unwrap_or(1) {
                self.take(step, allowed + SLACK).await;
            }
        }
    }

    async fn take(&mut self, step: &Step, allowed: Duration) {
        let (driver, title) = (self.driver, self.title.clone());
        let result = match &*step.action {
            "freeze" => return self.server.weir.process.signal(Signal::STOP),
            "thaw" => return self.server.weir.process.signal(Signal::CONT),
            "kill" => return self.server.kill().await,
            "start" => return self.server.start_again().await,
            "hold" => return self.relay.hold_answers(true),
            "pass" => {
                self.passed_at = Instant::now();
                return self.relay.hold_answers(false);
            }
            "pause" => return sleep(Duration::from_millis(step.ms)).await,
            "open" => return self.open(&step.path).await,
            "pipeline" => return self.send_request(&step.path).await,
            "read" => return timeout(allowed, self.read_until_tick()).await.expect(&title),
            "leave" => return self.end_client = None,
            "count" => Ok(json!({ "calls": self.relay.calls_to(&self.domain) })),
            "sent" => Ok(self.sent(step).await),
            "used" => Ok(self.usage_once_as_expected(step).await),
            "get" => timeout(allowed, self.get(step)).await,
            action => {
                let order = json!({
                    "do": action,
                    "call": step.call(),
                    "patience_ms": step.patience_ms,
                    "status": step.status,
                    "duration_ms": step.duration_ms,
                });
                let meanwhile = async {
                    for step in &step.meanwhile {
                        Box::pin(self.take(step, allowed)).await;
                    }
                };
                tokio::join!(timeout(allowed, driver.carry_out(&order)), meanwhile).0
            }
        };
        let result = result.unwrap_or_else(|_| panic!("{title}\n{step:?}\ntook over {allowed:?}"));
        assert!(is_expected(&result, step), "{title}\n{step:?}\ngave {result}");
    }

    async fn get(&self, step: &Step) -> Value {
        let latin_1 = |text: &String| text.chars().map(|letter| letter as u8).collect_vec();
        let values = step.headers.values().map(latin_1).collect_vec();
        let headers = step.headers.keys().zip(&values).map(|(name, value)| (&**name, &**value));
        let url = format!("http://{}{}", self.driver.address, step.path);
        let method = step.method.as_deref().unwrap_or("GET");
        let answer = try_http(method, &url, &headers.collect_vec(), b"").await.expect(&self.title);
        let headers = answer.headers.iter();
        let headers = headers.map(|(name, it)| (name.to_string(), it.to_str().unwrap().into()));
        let headers: Map<_, _> = headers.collect();
        json!({ "status": answer.status, "headers": headers, "body": answer.body })
    }

    async fn open(&mut self, path: &str) {
        self.end_client = Some(TcpStream::connect(&self.driver.address).await.unwrap());
        self.send_request(path).await;
    }

    async fn send_request(&mut self, path: &str) {
        let request = format!("GET {path} HTTP/1.1\r\nHost: App.Test.:81\r\n\r\n");
        self.end_client.as_mut().unwrap().write_all(request.as_bytes()).await.unwrap();
    }

    async fn read_until_tick(&mut self) {
        let (socket, mut response) = (self.end_client.as_mut().unwrap(), Vec::new());
        while memchr::memmem::find(&response, b"tick").is_none() {
            assert!(socket.read_buf(&mut response).await.unwrap() > 0, "{}", self.title);
        }
    }

    /// Gives what the last call has reported, once the relay has had as many as the step expects.
    async fn sent(&self, step: &Step) -> Value {
        let calls = || self.relay.calls_to(&self.domain) as u64;
        eventually(&self.title, async || Some(calls()) >= step.expect["calls"].as_u64()).await;
        let release = self.relay.last_release(&self.domain).unwrap_or_default();
        let longest = self.passed_at.elapsed().as_millis() as u64 + 1;
        json!({
            "calls": calls(),
            "status": release.status,
            "duration_ms": release.duration_ms,
            "is_measured": (step.ms..=longest).contains(&release.duration_ms.into()),
        })
    }

    /// Gives what is used of each limit, as soon as that is what the step expects.
    async fn usage_once_as_expected(&self, step: &Step) -> Value {
        let url = format!("http://{}/v1/usage", self.server.weir.http);
        let request = json!({ "domain": self.domain, "attributes": step.call()["attributes"] });
        let started = Instant::now();
        loop {
            let usage = try_http("POST", &url, &[], request.to_string().as_bytes()).await.unwrap();
            let usage: weir::proto::v1::Usage = serde_json::from_str(&usage.body).unwrap();
            let used = usage.limits.into_iter().map(|limit| (limit.name, limit.used.into()));
            let used = Value::Object(used.collect());
            if is_expected(&used, step) || started.elapsed() > PATIENCE {
                return used;
            }
            sleep(Duration::from_millis(30)).await;
        }
    }
}

fn is_expected(result: &Value, step: &Step) -> bool {
    let mut expected = step.expect.clone();
    expected.entry("error").or_insert(Value::Null);
    fits(result, &expected.into())
}

fn fits(value: &Value, expected: &Value) -> bool {
    match (value, expected) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, it)| fits(&value[name], it)),
        (_, Value::Array(choices)) => choices.contains(value),
        (Value::String(text), Value::String(pattern)) => WildMatch::new(pattern).matches(text),
        (Value::Number(_), Value::String(_)) => fits(&value.to_string().into(), expected),
        _ => value == expected,
    }
}
