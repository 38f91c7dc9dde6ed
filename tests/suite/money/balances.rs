//! What is used of a balance is counted exactly, and is never forgotten.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use weir::{
    counters::{Backend, Counter, Embedded, Op, Plan},
    directory::Client,
    limit::{CounterId, Kind, Limit, Rate, Unit},
    storage::{Clock, Key},
};

use super::{dollars_left, priced, until_left};
use crate::support::{
    calls::Service,
    eventually,
    fleet::{fleet, until_charged},
    in_process::Stores,
    redis::{Cluster, RedisServer},
    weir::{self as server, SERVING, Weir, replica},
};

crate::on_each_store!(what_is_used_of_a_balance_never_ends);

const POLICY: &str = "limits: { minute: 1000/min, credits: { balance: usd } }";

async fn two_replicas(url: &str) -> Vec<Weir> {
    fleet(2, &priced(POLICY), &["--redis", url, "--redis-timeout", "20s"]).await
}

async fn credit(replicas: &[Weir], tenant: &str, dollars: &str) {
    replicas[0].tell(&format!("credit {tenant} credits ${dollars} --id first"));
    join_all(replicas.iter().map(|weir| until_left(weir, tenant, dollars))).await;
}

async fn one_dollar_meets_256_reservations(replicas: &[Weir]) {
    credit(replicas, "a", "1").await;
    let of_output = |tokens: u64| json!({ "attributes": { "tenant": "a", "model": "large-1" }, "meters": { "output": tokens } });
    let reserve = replicas.iter().cycle().take(256);
    let answers =
        join_all(reserve.map(|weir| weir.v1("reserve", "a", of_output(100), "30s"))).await;
    let granted: Vec<_> = answers.iter().filter(|answer| answer["allowed"] == true).collect();
    // Each is of $0.0075, so one more would overdraw the balance.
    assert_eq!(granted.len(), 133);
    assert_eq!(replicas[0].used("a", "credits").await, (997_500, true));

    let settle = granted.iter().zip(replicas.iter().rev().cycle()).map(|(answer, weir)| {
        let mut settlement = of_output(40);
        settlement["reservation"] = answer["reservation"].clone();
        weir.v1("settle", "a", settlement, "30s")
    });
    join_all(settle).await;
    assert_eq!(dollars_left(&replicas[0], "a").await, "0.601");
}

#[tokio::test]
async fn parallel_reservations_never_overdraw_the_embedded_store() {
    let weir = Weir::start(&priced(POLICY), &["--workers", "2"]).await;
    one_dollar_meets_256_reservations(&[weir]).await;
}

#[tokio::test]
async fn parallel_reservations_never_overdraw_one_redis() {
    let redis = RedisServer::start().await;
    one_dollar_meets_256_reservations(&two_replicas(&redis.url()).await).await;
}

#[tokio::test]
async fn parallel_reservations_never_overdraw_a_cluster() {
    let cluster = Cluster::start().await;
    one_dollar_meets_256_reservations(&two_replicas(&cluster.url()).await).await;
}

async fn what_is_used_of_a_balance_never_ends(stores: Stores) {
    let policy = "timezone: Asia/Tokyo
limits: { minute: 9/min, credits: { balance: usd, soft: true } }";
    let weir = stores.replica(&priced(policy));
    let over = async |call: &str| {
        weir.call(call).await.header("X-RateLimit-Overage-Usd").map(str::to_owned)
    };
    let key = Client::Tenant("a").key("api");
    let lifetimes = || {
        let ask = format!("PTTL {}", key.as_str());
        stores.servers.iter().find_map(|node| node.try_ask::<i64>(&ask).ok())
    };
    assert_eq!(over("tenant=a").await, None);
    assert!(lifetimes().is_none_or(|millis| millis > 0));
    assert_eq!(over("tenant=a | meter=usd #hits=2500000").await.unwrap(), "2.50");

    // Calls that do not meet the balance must not give its key an end either.
    let other = stores.replica("limits: { daily: 9/day }");
    for (date, call) in [("2027-03-12", "tenant=a"), ("2127-01-01", "tenant=a | spent=m")] {
        stores.set_date(&format!("{date}T00:00:00"));
        other.call(call).await;
        assert_eq!(over("tenant=a").await.unwrap(), "2.50");
        assert!(lifetimes().is_none_or(|millis| millis == -1));
    }

    // Nobody can credit an address, so it gets no key that would stay for good.
    assert_eq!(over("remote_address=192.0.2.1 | spent=usd #hits=5").await, None);
}

#[tokio::test]
async fn a_full_embedded_store_keeps_its_balances() {
    let store = Backend::Embedded(Embedded::new(100_000)).open(Clock::default());
    let daily = Limit { kind: Kind::Quota, rate: Rate { count: 1, period: Unit::Day.period() } };
    let balance = Limit::balance(1_000);
    let take = async |name: &str, limit: Limit, op: Op| {
        let counter = |number: u32| {
            let key = Key::new([name, &number.to_string()]);
            Counter::new(key, CounterId::new(name, &limit), limit, op, 1)
        };
        let plan = Plan::applying((0..250).map(counter).collect());
        let readings = store.apply(plan.into(), None).await.unwrap().readings;
        readings.iter().map(|reading| reading.used).sum::<u64>()
    };
    take("balance", balance, Op::Take).await;
    for flood in 0..20 {
        take(&flood.to_string(), daily, Op::Take).await;
    }
    assert!(take("0", daily, Op::Check).await < 250, "nothing has been evicted");
    assert_eq!(take("balance", balance, Op::Check).await, 250);
}

async fn restart(weir: Weir, flags: &[&str]) -> Weir {
    let mut process = weir.process;
    process.signal(Signal::TERM);
    assert!(process.exit_status().await.success());
    process.start_again(server::command().arg("serve").args(flags).envs(SERVING)).await;
    Weir::when_serving(process).await
}

#[tokio::test]
async fn a_balance_outlasts_a_restart_of_the_embedded_store() {
    let weir = Weir::start(&priced(POLICY), &[]).await;
    weir.tell("credit a credits $10 --id first");
    weir.call("tenant=a | meter=usd #hits=2500000").await;
    let weir = restart(weir, &[]).await;
    weir.tell("credit a credits $10 --id first");
    assert_eq!(dollars_left(&weir, "a").await, "7.50");
}

#[tokio::test]
async fn a_balance_outlasts_an_outage_a_restart_and_a_redis_that_comes_back_empty() {
    let mut redis = RedisServer::start().await;
    let url = redis.url();
    let mut replicas = two_replicas(&url).await;
    credit(&replicas, "a", "10").await;
    for weir in &replicas {
        assert!(weir.call("tenant=a | meter=usd #hits=2000000").await.allowed());
    }
    until_left(&replicas[0], "a", "6").await;

    redis.process.signal(Signal::KILL);
    redis.process.exit_status().await;
    assert!(!replicas[0].call("tenant=a | meter=usd #hits=7000000").await.allowed());
    // Each settlement leaves the input's $0.015 standing, whichever replica writes back first.
    for (lease, reserves, settles) in [("same", 0, 0), ("forth", 0, 1), ("back", 1, 0)] {
        let call = format!("tenant=a model=large-1 lease={lease}");
        let estimate = format!("{call} | meter=input #hits=1000 | meter=output #hits=4000");
        assert!(replicas[reserves].call(&estimate).await.allowed());
        replicas[settles].call(&format!("{call} | spent=output #hits=1000")).await;
    }
    let restarted = restart(replicas.remove(0), &["--redis", &url, "--redis-timeout", "20s"]).await;
    replicas.push(restarted);

    redis.start_again().await;
    until_charged(&replicas, "a", "credits", 4_270_000).await;
    let newcomer = replica(&priced(POLICY), &url).await;
    until_left(&newcomer, "a", "5.73").await;
    assert!(newcomer.tell("credit a credits $10 --id first").contains("so already"));
    let lifetime = format!("PTTL {}", Client::Tenant("a").key("api").as_str());
    eventually("the key has no end", async || redis.ask::<i64>(&lifetime) == -1).await;
}
