//! Over random policies, changes and calls, the verdict on a client agrees with what its next call
//! gets.

use std::{collections::BTreeMap, fs};

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{
    calls::Service,
    eventually,
    redis::{Cluster, RedisServer},
    scaled, try_http,
    weir::{Weir, replica},
};

const SEEDS: u64 = 12;
const STEPS: usize = 70;
const TIERS: [&str; 3] = ["free", "pro", "anonymous"];
const ADDRESSES: [&str; 3] = ["192.0.2.1", "192.0.2.2", "203.0.113.7"];
/// The first is in the policy, and the second's calls may bring a tier.
const CLIENTS: [&str; 4] = ["acme", "guest", "vip", ADDRESSES[0]];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    *random.choice(choices).unwrap()
}

/// Its period is long, so that time plays no part.
fn limit(random: &mut Rng, is_shared: bool) -> String {
    let size = random.u64(3..8) * if is_shared { 5 } else { 1 };
    let kind = match random.u8(0..3) {
        0 => format!("rate: {size}/day"),
        1 => format!("rate: 1/day, burst: {size}"),
        _ => format!("quota: {size}/year"),
    };
    let option = pick(
        random,
        &[
            "",
            "",
            ", endpoint: export",
            ", cost: { export: 2 }",
            ", meter: tokens",
            ", per: [user]",
            ", per: [user], match: { user: '*' }",
            ", match: { user: ann }",
            ", except: { user: ann }",
            ", cooldown: 1h",
            ", per: [user], cooldown: 1h",
            ", shadow: true",
        ],
    );
    format!("{{ {kind}{option} }}")
}

/// Each tier has a limit of its own, and may change the size of one that all have.
fn policy(random: &mut Rng, domain: &str) -> String {
    let tiers = TIERS.map(|tier| {
        let resized = pick(random, &["", ", all: 4/day", ", all: unlimited"]);
        format!("  {tier}: {{ of-{tier}: {}{resized} }}", limit(random, false))
    });
    let allowed = pick(random, &["tenants: [vip]", "endpoints: [login]", "addresses: [192.0.2.2]"]);
    let denied =
        pick(random, &["addresses: [203.0.113.7]", "endpoints: [export]", "tenants: [vip]"]);
    format!(
        "domain: {domain}\nshadow: {}\nendpoints: {{ export: /export, login: /login }}
limits: {{ all: {}, other: {} }}\ndefault_tier: free\ntiers:\n{}\nshared: {{ pool: {} }}
tenants: {{ acme: {{ tier: free }} }}\nallow: {{ {allowed} }}\ndeny: {{ {denied} }}\n",
        random.u8(0..10) == 0,
        limit(random, false),
        limit(random, false),
        tiers.join("\n"),
        limit(random, true),
    )
}

/// What a call says beside who makes it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Shape {
    path: &'static str,
    user: &'static str,
    address: &'static str,
    extra_hits: u64,
    tokens: u64,
}

impl Shape {
    fn random(random: &mut Rng) -> Self {
        Self {
            path: pick(random, &["", "", "/export", "/login"]),
            user: pick(random, &["", "ann", "bob"]),
            address: pick(random, &["", "", "", ADDRESSES[0], ADDRESSES[1], ADDRESSES[2]]),
            extra_hits: pick(random, &[0, 0, 0, 2]),
            tokens: pick(random, &[0, 0, 2, 4]),
        }
    }
}

#[derive(Default)]
struct Caller {
    /// The tier that its calls bring.
    tier: &'static str,
    shapes: Vec<Shape>,
    /// Its last call that was refused, and by what.
    refused: Option<(Shape, String)>,
}

struct Run<'a> {
    weir: &'a Weir,
    domain: String,
    random: Rng,
    callers: BTreeMap<&'static str, Caller>,
    /// What has happened, for the message of a failure.
    story: String,
}

impl Run<'_> {
    /// The name of what refuses the call, if anything does.
    async fn call(&mut self, client: &'static str, shape: Shape, dry_run: bool) -> Option<String> {
        let caller = self.callers.entry(client).or_default();
        let (tenant, address) =
            if client == ADDRESSES[0] { ("", client) } else { (client, shape.address) };
        let attributes = json!({
            "tenant": tenant, "tier": caller.tier, "remote_address": address,
            "path": shape.path, "user": shape.user,
        });
        let meters = if shape.tokens > 0 { json!({ "tokens": shape.tokens }) } else { json!({}) };
        let body = json!({
            "domain": self.domain, "attributes": attributes, "hits": 1 + shape.extra_hits,
            "meters": meters, "dry_run": dry_run,
        });
        let url = format!("http://{}/v1/check", self.weir.http);
        let answer = try_http("POST", &url, &[], body.to_string().as_bytes()).await.unwrap().json();
        let by =
            (answer["allowed"] != true).then(|| answer["refusedBy"].as_str().unwrap().to_owned());
        if !dry_run {
            self.story += &format!("{client} {} {shape:?}: {by:?}\n", caller.tier);
            caller.shapes.push(shape);
            caller.refused = by.clone().map(|by| (shape, by)).or(caller.refused.take());
        }
        by
    }

    /// It may be one that the service turns down, such as the end of a block that is not there.
    async fn change(&mut self, client: &str) {
        let random = &mut self.random;
        let limit = pick(random, &["all", "other", "of-free", "of-pro"]);
        let mut target = match random.u8(0..3) {
            0 => json!({ "tier": pick(random, &TIERS) }),
            1 => json!({ "client": pick(random, &ADDRESSES) }),
            _ => json!({ "client": client }),
        };
        target["endpoint"] = json!(pick(random, &[None, Some("export"), Some("login")]));
        let (line, body) = match random.u8(0..10) {
            0 => ("POST block".to_owned(), target),
            1..=3 => (
                "POST unblock".into(),
                json!({ "tier": target["tier"], "client": target["client"] }),
            ),
            4 | 5 => (format!("POST clients/{client}/reset"), json!({})),
            6 | 7 => {
                let value = pick(random, &["1", "12", "30", "unlimited"]);
                (format!("PUT tenants/{client}/overrides/{limit}"), json!({ "value": value }))
            }
            8 => (format!("DELETE tenants/{client}/overrides/{limit}"), json!({})),
            _ => (
                format!("PATCH tenants/{client}"),
                json!({ "tier": pick(random, &[None, Some("free"), Some("pro")]) }),
            ),
        };
        let answer =
            self.weir.api(&format!("{line}?domain={}", self.domain), &body.to_string()).await;
        let status = answer.unwrap().status;
        assert!([200, 400, 404].contains(&status), "{line} {body}: {status}");
        self.story += &format!("{line} {body}: {status}\n");
    }

    /// Reads the verdict, and then makes the client's next call. Returns the verdict's state.
    async fn compare(&mut self, client: &'static str) -> String {
        let shown =
            self.weir.api(&format!("GET clients/{client}?domain={}", self.domain), "").await;
        let verdict = shown.unwrap().json()["verdict"].take();
        let context = format!("{}\n{client}: {verdict:#}", self.story);
        let causes = verdict["causes"].as_array().unwrap();
        let names = |by: &str| causes.iter().any(|cause| cause["limit"] == by);
        let is_current = causes.iter().any(|cause| cause["last_refused_at"].is_null());
        assert_eq!(verdict["state"] == "refused", is_current, "{context}");
        assert_eq!(
            verdict["state"] == "was_refused",
            !is_current && !causes.is_empty(),
            "{context}"
        );
        assert_ne!(verdict["state"], "unknown", "{context}");

        // A client that is said to be refused has a call that is.
        let caller = self.callers.entry(client).or_default();
        let (last_refused, mut has_proof) = (caller.refused.clone(), causes.is_empty());
        let usual = ["", "/export", "/login"].into_iter().cartesian_product(["", "ann"]);
        let usual = usual.map(|(path, user)| Shape { path, user, ..Shape::default() });
        for shape in usual.chain(caller.shapes.clone().into_iter().rev()) {
            has_proof = has_proof || self.call(client, shape, true).await.is_some();
        }
        assert!(has_proof, "no call is refused: {context}");

        if let Some((shape, was_by)) = last_refused.filter(|_| self.random.bool()) {
            let by = self.call(client, shape, false).await;
            assert!(by.as_ref() != Some(&was_by) || !causes.is_empty(), "{by:?}: {context}");
        } else {
            let by = self.call(client, Shape::default(), false).await;
            let is_said = causes.iter().any(|cause| cause["all_calls"] == true);
            assert!(by.as_deref().map_or(!is_said, |by| is_said && names(by)), "{by:?}: {context}");
        }
        verdict["state"].as_str().unwrap().into()
    }

    async fn step(&mut self) -> Option<String> {
        let client = pick(&mut self.random, &CLIENTS);
        match self.random.u8(0..10) {
            0 | 1 => self.change(client).await,
            2..=6 => {
                if client == "guest" && self.random.u8(0..4) == 0 {
                    self.callers.entry(client).or_default().tier =
                        pick(&mut self.random, &["", "pro"]);
                }
                let shape = Shape::random(&mut self.random);
                for _ in 0..self.random.u8(1..4) {
                    self.call(client, shape, false).await;
                }
            }
            _ => return Some(self.compare(client).await),
        }
        None
    }
}

/// Each seed has a domain of its own.
async fn verdicts_agree_with_calls(seeds: std::ops::Range<u64>, flags: &[&str]) {
    let policies =
        seeds.clone().map(|seed| policy(&mut Rng::with_seed(seed), &format!("seed-{seed}")));
    let (policies, folder) = (policies.collect_vec(), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("weir.yaml"), policies.join("---\n")).unwrap();
    let weir = Weir::start_in(folder, flags).await;
    let mut states = Vec::new();
    for (seed, story) in seeds.zip(policies) {
        let (domain, random) = (format!("seed-{seed}"), Rng::with_seed(!seed));
        let mut run = Run { weir: &weir, domain, random, callers: BTreeMap::new(), story };
        for _ in 0..STEPS {
            states.extend(run.step().await);
        }
    }
    let counts = states.iter().map(String::as_str).counts();
    assert!(["refused", "allowed"].iter().all(|it| counts[it] > states.len() / 8), "{counts:?}");
}

#[tokio::test]
async fn when_embedded() {
    verdicts_agree_with_calls(0..scaled(SEEDS), &[]).await;
}

#[tokio::test]
async fn on_a_cluster() {
    let cluster = Cluster::start().await;
    verdicts_agree_with_calls(
        10_000..10_000 + scaled(SEEDS) / 4,
        &["--redis", &cluster.url(), "--redis-timeout", "20s"],
    )
    .await;
}

#[tokio::test]
async fn one_replica_tells_of_the_calls_that_another_has_refused() {
    let (redis, policy) = (
        RedisServer::start().await,
        "limits: { each: { rate: 1/hour, per: [api_key] }, jobs: { concurrent: 1, per: [user] } }",
    );
    let (called, asked) =
        (replica(policy, &redis.url()).await, replica(policy, &redis.url()).await);
    let verdict = async || -> Value {
        asked.api("GET clients/acme", "").await.unwrap().json()["verdict"].take()
    };
    assert_eq!(called.passes("tenant=acme api_key=k-secret user=ann", 2).await, 1);
    eventually("it is told", async || verdict().await["causes"][0]["limit"] == "each").await;
    asked.tell("reset acme");
    assert_eq!(verdict().await["state"], "allowed");

    for (call, passes) in [("api_key=a lease=1", true), ("api_key=b lease=2", false)] {
        assert_eq!(called.call(&format!("tenant=acme user=ann {call}")).await.allowed(), passes);
    }
    eventually("it is told", async || verdict().await["causes"][0]["limit"] == "jobs").await;
    called.call("tenant=acme user=ann release=1").await;
    assert_eq!(verdict().await["state"], "allowed");

    redis.tell("CONFIG SET rdbcompression no");
    redis.tell("SAVE");
    assert!(
        !String::from_utf8_lossy(&fs::read(redis.process.path("dump.rdb")).unwrap())
            .contains("k-secret")
    );
}

const PLANS: &str = "endpoints: { upload: /upload, export: /export, login: /login }
default_tier: free
tiers: { anonymous: { minute: 3/min }, free: { minute: 5/min } }
tenants: { acme: { keys: [k-acme] }, globex: { keys: [k-globex] } }";

#[tokio::test]
async fn a_revoked_key_is_told_before_its_tenants_verdict() {
    let weir = Weir::start(PLANS, &[]).await;
    weir.tell("key revoke k-acme");
    assert_eq!(weir.json("tenant show k-acme")["verdict"]["state"], "revoked");
    let said = weir.tell("tenant show Bearer␣k-acme");
    assert!(said.starts_with("acme no longer has this key: it is revoked.\n"), "{said}");
    assert!(said.contains("are anonymous") && said.contains("itself is not being refused"));
    assert_eq!(weir.json("tenant show acme")["verdict"]["state"], "allowed");

    weir.tell("block acme");
    assert!(weir.tell("tenant show k-acme").contains("It also is being refused: it is blocked."));
}

#[tokio::test]
async fn a_fault_of_one_call_is_history() {
    let weir = Weir::start(PLANS, &[]).await;
    for (tenant, call, cause) in [
        ("acme", "api_key=k-acme api_key=k-globex", "ago: it named two tenants"),
        ("large", "tenant=large #hits=10", "ago: the limit `minute` is too small for the call."),
    ] {
        assert!(!weir.call(call).await.allowed());
        assert!(weir.call(&format!("tenant={tenant}")).await.allowed());
        assert_eq!(weir.json(&format!("tenant show {tenant}"))["verdict"]["state"], "was_refused");
        let said = weir.tell(&format!("tenant show {tenant}"));
        assert!(said.starts_with(&format!("{tenant} had a call refused ")), "{said}");
        assert!(said.contains(cause) && !said.contains("Waiting will not help"), "{said}");
    }
    assert_eq!(weir.passes("tenant=large", 5).await, 4);
    assert!(weir.tell("tenant show large").starts_with("large is being refused: "));
}

#[tokio::test]
async fn a_shared_limit_that_others_have_used_up_refuses_and_shows_its_usage() {
    for (limit, path, scope) in [
        ("{ rate: 4/hour, endpoint: upload }", "/upload", "on `upload`"),
        ("{ rate: 4/hour, endpoint: export, per: [endpoint] }", "/export", "on `export`"),
        ("{ rate: 14/hour, cost: { login: 3 } }", "/login", "on some endpoints"),
    ] {
        let weir = Weir::start(&format!("{PLANS}\nshared: {{ cap: {limit} }}"), &[]).await;
        assert_eq!(weir.json("tenant show acme")["verdict"]["state"], "allowed");
        assert_eq!(weir.passes(&format!("tenant=globex path={path}"), 4).await, 4);
        let said = weir.tell("tenant show acme");
        assert!(said.starts_with(&format!("acme is being refused {scope}")), "{said}");
        assert_eq!(said.contains("4 of 4, refusing"), path == "/upload", "{said}");
        assert!(!weir.call(&format!("tenant=acme path={path}")).await.allowed());
    }

    let weir = Weir::start(&format!("{PLANS}\nshared: {{ cap: 9/hour }}"), &[]).await;
    weir.call("tenant=globex").await;
    assert!(weir.tell("tenant show acme").contains("1 of 9"));
    assert_eq!(weir.json("tenant show nobody")["verdict"]["state"], "unseen");
}
