//! Replay against the service, call by call.

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{Desk, NOON};
use crate::support::{calls::Service, in_process::Stores};

const OWN_LIMITS: &str = "
timezone: Asia/Kolkata
endpoints: { login: POST /login, export: '/reports/{report}', health: /healthz }
limits:
  login: { rate: 2/min, endpoint: login, cooldown: 20s }
  report: { rate: 2/10s, endpoint: export, per: [report] }
  trial: { rate: 3/min, shadow: true }
default_tier: free
tiers:
  anonymous: { minute: 4/min }
  free: { minute: 9/min, quarter: { quota: 25/15min } }
  pro:
    minute: { rate: 12/min, burst: 8, cost: { export: 3 } }
    tokens: { rate: 300/min, meter: tokens }
tenants:
  acme: { tier: pro, keys: [k-acme] }
allow: { endpoints: [health] }
deny: { addresses: [192.0.2.66] }
";
const POOL: &str = "shared: { pool: { rate: 12/min, fair: true } }";

const CLIENTS: [&str; 8] = [
    "api_key=k-acme",
    "tenant=acme",
    "tenant=globex",
    "tenant=initech tier=pro",
    "api_key=made-up remote_address=192.0.2.1",
    "remote_address=2001:db8::1",
    "remote_address=2001:db8::2",
    "remote_address=192.0.2.66",
];
const REQUESTS: [&str; 6] = [
    "method=POST path=/Login/",
    "method=GET path=/reports/a",
    "method=GET path=/reports/b?page=2",
    "method=GET path=/healthz",
    "method=GET path=/",
    "method=PUT path=/",
];

async fn own_limits_decide_as_in_the_service(stores: Stores) {
    compare(
        stores,
        OWN_LIMITS,
        &["deny", "login", "report", "trial", "minute", "quarter", "tokens"],
    )
    .await;
}

crate::on_each_store!(own_limits_decide_as_in_the_service);

/// Not on a Cluster, where a call that the pool refuses can delay the client's earlier hits by a slot.
#[tokio::test]
async fn a_fair_pool_decides_as_in_the_service() {
    for stores in [Stores::embedded(), Stores::redis().await] {
        compare(stores, &format!("{OWN_LIMITS}{POOL}"), &["pool", "minute"]).await;
    }
}

/// Each of the `refusing` limits must have had its say.
async fn compare(stores: Stores, policy: &str, refusing: &[&str]) {
    let (weir, mut random) = (stores.replica(policy), fastrand::Rng::with_seed(1));
    stores.set_time(NOON);
    let (mut lines, mut live) = (Vec::new(), Vec::new());
    for _ in 0..1500 {
        stores.wait([0, 0, 1, 40, 900, 6000][random.usize(..6)]);
        let call = [random.choice(CLIENTS), random.choice(REQUESTS)].iter().flatten().join(" ");
        let (hits, tokens) = (random.u64(1..3), random.u64(1..90));
        let answer = weir.call(&format!("{call} #hits={hits} | meter=tokens #hits={tokens}")).await;
        let limit = (!answer.allowed()).then(|| answer.problem()["limit"].clone());
        live.push((limit, answer.retry_after()));

        let pairs = call.split(' ').map(|pair| pair.split_once('=').unwrap());
        let numbers = [("ts", stores.now()), ("cost", hits), ("used", tokens)];
        let line: Map<String, Value> = (pairs.map(|(name, text)| (name.into(), text.into())))
            .chain(numbers.map(|(name, number)| (name.into(), number.into())))
            .collect();
        lines.push((stores.now(), Value::Object(line)));
    }
    // Each moment's lines are logged up to five minutes late.
    lines.sort_by_key(|(at, _)| at + fastrand::Rng::with_seed(*at).u64(..300_000));
    let desk = Desk::new(policy);
    desk.write("log", lines.iter().map(|(_, line)| line).join("\n"));

    let decisions = desk.decisions("log --meter tokens=used");
    for (decision, live) in decisions.iter().zip_eq(&live) {
        let limit = (decision["result"] == "limited").then(|| decision["limit"].clone());
        let wait = decision["retry_after_ms"].as_u64().map(|millis| millis.div_ceil(1000));
        assert_eq!(&(limit, wait), live, "{decision}");
    }
    let met = decisions.iter().filter_map(|it| it["limit"].as_str()).unique().collect_vec();
    for limit in refusing {
        assert!(met.contains(limit), "{limit} refused nothing");
    }
}
