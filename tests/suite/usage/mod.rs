//! The usage history: what it counts, how it is exported, and what it survives.

mod days;
mod faults;
mod gateway;
mod money;

use std::time::Duration;

use itertools::Itertools;
use rustix::process::Signal;
use serde_json::{Value, json};
use weir::policy::KeyHash;

use crate::support::{
    calls::Service,
    eventually,
    redis::{Cluster, RedisServer},
    weir::{SERVING, Weir, command, replica},
};

const POLICY: &str = "
history: { by: [model, api_key] }
meters: { images: {} }
limits:
  month: { quota: 5/month }
  output: { quota: 1000/month, meter: output }
  trial: { rate: 1/hour, shadow: true }
  slow: { pace: 1/min, queue: 5, match: { tenant: patient } }
tenants: { keyed: { keys: [k-secret] } }
allow: { tenants: [exempt] }";

impl Weir {
    /// Waits until `weir usage` with these arguments prints this CSV.
    pub async fn until_usage(&self, arguments: &str, lines: &[&str]) {
        let last = Shown(std::cell::Cell::default());
        eventually("the usage is as expected", async || {
            let (_, csv) = self.run(format!("usage --csv {arguments}").trim());
            let is_expected = csv.lines().eq(lines.iter().copied());
            last.0.set(format!("{csv}in place of\n{}", lines.join("\n")));
            is_expected
        })
        .await;
    }

    /// Stops it with this signal, and starts it again in the same folder.
    async fn restart(mut self, signal: Signal, flags: &[&str]) -> Self {
        self.process.signal(signal);
        self.process.start_again(command().arg("serve").args(flags).envs(SERVING)).await;
        Self::when_serving(self.process).await
    }
}

/// A text that a failed test prints.
struct Shown(std::cell::Cell<String>);

impl Drop for Shown {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.take());
        }
    }
}

async fn v1(weir: &Weir, method: &str, tenant: &str, fields: Value) -> Value {
    weir.v1(method, tenant, fields, "30s").await
}

/// Each tenant shows one rule. The two replicas may be the same.
async fn make_calls(one: &Weir, other: &Weir) {
    // Limits in shadow refuse nothing, and calls that only look leave no trace.
    assert_eq!(one.passes("tenant=plain model=a", 3).await, 3);
    assert!(other.call("tenant=plain model=b #hits=2").await.allowed());
    assert_eq!(other.passes("tenant=plain model=b | meter=output #hits=9", 2).await, 0);
    one.call("tenant=plain #hits=0").await;
    v1(one, "check", "looks", json!({ "dry_run": true, "meters": { "output": 5 } })).await;
    v1(one, "usage", "looks", json!({})).await;
    assert_eq!(one.passes("tenant=exempt", 7).await, 7);

    let estimate = "tenant=settled model=a lease=1 | meter=output #hits=500 | meter=images #hits=4";
    assert!(one.call(estimate).await.allowed());
    other.call("tenant=settled lease=1 | spent=Output #hits=320 | spent=images #hits=0").await;
    one.call("tenant=unsettled lease=1 | meter=output #hits=500").await;
    other.call("tenant=unsettled | spent=images #hits=3 | spent=undeclared #hits=2").await;

    for weir in [one, other] {
        let fields = json!({ "meters": { "output": 50 }, "idempotency_key": "once" });
        let reservation = v1(weir, "reserve", "retried", fields).await["reservation"].take();
        let fields = json!({ "meters": { "output": 70 }, "reservation": reservation });
        v1(weir, "settle", "retried", fields).await;
    }

    one.call("tenant=refunded #hits=3 | meter=output #hits=40 | meter=images #hits=9").await;
    let refund = json!({ "hits": 1, "meters": { "output": 900, "images": 2 } });
    v1(other, "refund", "refunded", refund).await;

    // The second call waits for its turn, and its caller leaves.
    assert!(one.call("tenant=patient").await.allowed());
    let is_held = async || one.metric("weir_held_calls").await == Some(1.0);
    tokio::select! {
        _ = one.call("tenant=patient") => panic!("the call was not held"),
        () = eventually("the call is held", is_held) => {}
    }

    for call in ["remote_address=192.0.2.1", "api_key=unknown", "api_key=k-secret"] {
        assert!(other.call(call).await.allowed());
    }
    one.call("tenant==1+1 model=@a model=b,\"c\"").await;
}

async fn check_usage(weir: &Weir) {
    let measures = "requests,refusals,images,output,undeclared";
    let by_tenant = [
        &format!("tenant,{measures}"),
        "'=1+1,1,0,0,0,0",
        "anonymous,2,0,0,0,0",
        "exempt,7,0,0,0,0",
        "keyed,1,0,0,0,0",
        "patient,1,0,0,0,0",
        "plain,5,2,0,0,0",
        "refunded,2,0,7,0,0",
        "retried,1,0,0,70,0",
        "settled,1,0,0,320,0",
        "unsettled,1,0,3,500,2",
    ];
    weir.until_usage("--by tenant", &by_tenant).await;
    let by_model = [
        &format!("model,{measures}"),
        ",15,0,10,570,2",
        "\"'@a,b,\"\"c\"\"\",1,0,0,0,0",
        "a,4,0,0,320,0",
        "b,2,2,0,0,0",
    ];
    weir.until_usage("--by Model", &by_model).await;
    let key = format!("sha256:{},1,0,0,0", KeyHash::of(b"k-secret").short());
    weir.until_usage("k-secret --by api_key", &["api_key,requests,refusals,images,output", &key])
        .await;
}

async fn it_is_exact_on_two_replicas(url: &str) {
    let (one, other) = tokio::join!(replica(POLICY, url), replica(POLICY, url));
    make_calls(&one, &other).await;
    check_usage(&one).await;
}

#[tokio::test]
async fn each_kind_of_call_counts_as_the_guide_says_in_redis() {
    it_is_exact_on_two_replicas(&RedisServer::start().await.url()).await;
}

#[tokio::test]
async fn each_kind_of_call_counts_as_the_guide_says_in_a_cluster() {
    let cluster = Cluster::start().await;
    it_is_exact_on_two_replicas(&cluster.url()).await;
    for node in &cluster.nodes {
        let keys: Vec<String> = node.ask("KEYS *:usage:index");
        assert!(!keys.is_empty(), "a node has no part of the history");
    }
}

#[tokio::test]
async fn each_kind_of_call_counts_as_the_guide_says_when_embedded_and_survives_a_stop() {
    let weir = Weir::start(POLICY, &[]).await;
    make_calls(&weir, &weir).await;
    let weir = weir.restart(Signal::TERM, &[]).await;
    check_usage(&weir).await;

    let table = weir.tell("usage plain --by model,tenant");
    let lines = [
        "MODEL  TENANT  REQUESTS  REFUSALS  IMAGES  OUTPUT",
        "a      plain          3         0       0       0",
        "b      plain          2         2       0       0",
    ];
    assert_eq!(table.lines().take(3).collect_vec(), lines);
    assert!(weir.tell("usage nobody").starts_with("There was no usage from 2"));
    let answer = weir.json("usage =1+1 --by tenant,api_key");
    let row = json!({ "tenant": "=1+1", "api_key": null, "requests": 1, "refusals": 0, "images": 0, "output": 0 });
    assert_eq!((&answer["rows"], &answer["timezone"]), (&json!([row]), &json!("UTC")));
    let first = weir.api("GET usage?by=tenant&count=2", "").await.unwrap().json();
    assert_eq!(first["rows"].as_array().unwrap().len(), 2);

    for (arguments, cause) in [
        ("--by tenant,project", "not kept by `project`; use tenant, day, month, model, api_key"),
        ("--from 31.03.2027", "`31.03.2027` is not a date"),
        ("--from 2000-01", "2000-01-01 is no longer kept; the policy's `history` keeps 90 days"),
        ("--from 2999-02 --to 2999-01", "2999-01-31 is before the first day, 2999-02-01"),
        ("192.0.2.1", "summed as `anonymous`"),
        ("--csv --json", "cannot be used with"),
    ] {
        let (code, said) = weir.run(&format!("usage {arguments}"));
        assert!(code != 0 && said.contains(cause), "{arguments}: {said}");
    }

    // This is the second that a kill may lose.
    weir.call("tenant=last").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    eventually("the call is in the store", async || {
        weir.metric("weir_history_waiting_bytes").await == Some(0.0)
    })
    .await;
    let weir = weir.restart(Signal::KILL, &[]).await;
    assert_eq!(weir.json("usage last")["rows"][0]["requests"], 1);
}

#[tokio::test]
async fn a_policy_can_turn_it_off() {
    let redis = RedisServer::start().await;
    let mut weir = replica("history: false\nlimits: { hour: 5/hour }", &redis.url()).await;
    assert_eq!(weir.passes("tenant=acme", 6).await, 5);
    assert!(weir.run("usage").1.contains("`history: false`"));
    weir.process.signal(Signal::TERM);
    weir.process.exit_status().await;
    let keys: Vec<String> = redis.ask("KEYS *:usage:*");
    assert!(keys.iter().all(|key| key.ends_with(":turn")), "{keys:?}");
}
