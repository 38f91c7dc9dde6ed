//! Real replicas on real Redis: exactness, round trips, and stored data.

use std::{cell::Cell, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use rustix::process::Signal;
use weir::storage::Key;

use crate::support::{
    calls::{Service, request},
    eventually, free_port,
    in_process::Stores,
    redis::{Cluster, RedisServer},
    weir::{Weir, replica},
};

const THREE_KINDS: &str =
    "limits: { hour: 100/hour, bucket: { rate: 1/day, burst: 200 }, quota: { quota: 300/year } }";

#[tokio::test]
async fn exactly_100_of_5000_pass_through_two_replicas_on_a_cluster() {
    let cluster = Cluster::start().await;
    for limits in [
        "limits: { window: 100/hour }",
        "limits: { bucket: { rate: 1/day, burst: 100 } }",
        "limits: { quota: { quota: 100/10years } }",
        "limits: { roomy: 9999/hour }\nshared: { pool: 100/hour }",
    ] {
        let replicas = [
            replica(limits, &cluster.nodes[0].url()).await,
            replica(limits, &cluster.nodes[2].url()).await,
        ];
        let passed =
            join_all(replicas.iter().map(|weir| weir.passes_at_once("tenant=a", 2_500, 128))).await;
        assert_eq!(passed.iter().sum::<usize>(), 100, "{limits}");
    }
}

#[tokio::test]
async fn five_descriptors_and_five_limits_take_one_script_run() {
    let cluster = Cluster::start().await;
    let policy = "endpoints: { a: /a }\nlimits:\n  a: 9/hour\n  b: { quota: 9/day }\n  c: { rate: 9/hour, endpoint: a }\n  \
                  d: { rate: 9/hour, per: user }\n  e: { rate: 9/hour, per: [user, project] }";
    let weir = replica(policy, &cluster.url()).await;
    let runs_at_the_start = cluster.script_runs();
    for tenant in 0..30 {
        assert!(
            weir.call(&format!("tenant={tenant} | path=/a | user=u | project=p | method=GET"))
                .await
                .allowed()
        );
    }
    assert_eq!(cluster.script_runs() - runs_at_the_start, 30);
    assert!(cluster.nodes.iter().all(|node| !node.keys().is_empty()));
}

#[tokio::test]
async fn every_counter_has_an_expiry_when_the_service_is_killed() {
    let redis = RedisServer::start().await;
    let weir = replica(
        &format!("{THREE_KINDS}\nshared: {{ each: {{ rate: 9/hour, per: user }} }}"),
        &redis.url(),
    )
    .await;
    let calls = stream::iter(0..100_000)
        .map(|n| weir.send(request(&format!("tenant={} user={n}", n % 500))));
    let mut answers = calls.buffer_unordered(64).enumerate();
    while let Some((answered, Ok(_))) = answers.next().await {
        if answered == 1_000 {
            weir.process.signal(Signal::KILL);
        }
    }
    // The usage history has no expiry, since Weir deletes its old days itself.
    let keys = redis.ask::<Vec<String>>("KEYS *");
    let mut lifetimes = redis::pipe();
    keys.iter().filter(|key| !key.contains(":usage:")).for_each(|key| _ = lifetimes.pttl(key));
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let lifetimes: Vec<i64> = lifetimes.query(&mut connection).unwrap();
    assert!(lifetimes.len() > 1_000 && !lifetimes.contains(&-1), "{lifetimes:?}");
}

/// A change that fails this test needs a new format version and a migration.
#[tokio::test]
async fn stored_format_1_opens() {
    const KEY: &str = "weir:1:{Ya7gH70xXwYb9zqjK8U}";
    // THREE_KINDS after 3 hits at noon and 4 more ten minutes later.
    const VALUE: &str = "023de337af8640888f2fa40107000400000001008060862fa401030000000000\
                         000457ed3ce9b900f65b53a40107000000c0270900405c0324000002b2050cc4\
                         4400003d26aa010700000000000000";
    let stores = Stores::redis().await;
    let mut connection =
        redis::Client::open(stores.servers[0].url()).unwrap().get_connection().unwrap();
    redis::cmd("SETEX")
        .arg(KEY)
        .arg(600)
        .arg(hex::decode(VALUE).unwrap())
        .exec(&mut connection)
        .unwrap();

    stores.set_date("2027-03-10T13:05:00");
    for (limit, remaining) in [
        ("hour: 100/hour", 96),
        ("bucket: { rate: 1/day, burst: 200 }", 193),
        ("quota: { quota: 300/year }", 293),
    ] {
        let weir = stores.replica(&format!("limits: {{ {limit} }}"));
        assert_eq!(weir.call("tenant=acme #hits=0").await.remaining(), remaining, "{limit}");
    }
}

#[tokio::test]
async fn a_busy_window_stays_small_whatever_its_size() {
    let stores = Stores::redis().await;
    let weir = stores.replica("limits: { hour: 1000000/hour }");
    for _ in 0..400 {
        assert!(weir.call("tenant=a #hits=2000").await.allowed());
        stores.wait(18_000);
    }
    let redis = &stores.servers[0];
    assert!(redis.ask::<u64>(&format!("STRLEN {}", redis.keys()[0])) < 500);
}

#[tokio::test]
async fn a_flushed_script_cache_fails_no_call() {
    let redis = RedisServer::start().await;
    let weir = replica(THREE_KINDS, &redis.url()).await;
    for _ in 0..5 {
        assert_eq!(weir.passes_at_once("tenant=a", 10, 10).await, 10);
        redis.tell("SCRIPT FLUSH");
    }
    assert_eq!(weir.call("tenant=a").await.remaining(), 49);
}

#[tokio::test]
async fn a_slot_that_moves_under_load_stays_exact() {
    let cluster = Cluster::start().await;
    let weir = replica(
        "limits: { hour: 1000000/hour, each: { rate: 2000000/hour, per: user } }",
        &cluster.url(),
    )
    .await;
    let slot = Key::new(["api", "tenant", "a"]).slot();
    let (done, passed) = (Cell::new(false), Cell::new(0));
    let traffic = async {
        while !done.get() {
            for call in ["tenant=a", "tenant=a user=u"] {
                assert_eq!(weir.passes_at_once(call, 4, 4).await, 4);
                passed.set(passed.get() + 4);
            }
        }
    };
    let more_calls_pass = async || {
        let before = passed.get();
        eventually("calls pass", async || passed.get() > before + 16).await;
    };
    let moves = async {
        for _ in 0..3 {
            more_calls_pass().await;
            let owner = cluster.nodes.iter().position(|node| !node.keys().is_empty()).unwrap();
            let (from, to) = (&cluster.nodes[owner], &cluster.nodes[(owner + 1) % 3]);
            to.tell(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", from.node_id()));
            from.tell(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.node_id()));
            // Between the two keys' moves, a call that needs both is told to try again.
            for key in from.keys() {
                from.tell(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            more_calls_pass().await;
            for node in [to, from, &cluster.nodes[(owner + 2) % 3]] {
                node.tell(&format!("CLUSTER SETSLOT {slot} NODE {}", to.node_id()));
            }
        }
        done.set(true);
    };
    tokio::join!(traffic, moves);
    assert_eq!(weir.call("tenant=a #hits=0").await.remaining(), 1_000_000 - passed.get());
    let errors: String =
        cluster.nodes.iter().map(|node| node.ask::<String>("INFO errorstats")).collect();
    assert!(errors.contains("errorstat_ASK") && errors.contains("errorstat_TRYAGAIN"), "{errors}");
}

#[tokio::test]
async fn a_give_back_survives_the_callers_leaving() {
    let cluster = Cluster::start().await;
    let weir = replica("limits: { own: 5/hour }\nshared: { pool: 1/hour }", &cluster.url()).await;
    let pool_only = replica("shared: { pool: 1/hour }", &cluster.url()).await;
    assert!(pool_only.call("").await.allowed());
    let (pool_node, others): (Vec<_>, Vec<_>) =
        cluster.nodes.iter().partition(|node| !node.keys().is_empty());
    let client_keys = || others.iter().map(|node| node.keys().len()).sum::<usize>();

    pool_node[0].process.signal(Signal::STOP);
    let calls = join_all((0..12).map(async |tenant| weir.call(&format!("tenant={tenant}")).await));
    tokio::select! {
        _ = calls => panic!("the pool's node is stopped"),
        () = eventually("clients are charged", async || client_keys() > 0) => {}
    }
    // This is answered only after the resets of those calls have been read.
    weir.send(request("#hits=1 | #refund=1")).await.unwrap_err();
    pool_node[0].process.signal(Signal::CONT);
    eventually("the charges are given back", async || client_keys() == 0).await;
}

#[tokio::test]
async fn a_client_stays_refused_while_a_pools_node_is_silent() {
    let cluster = Cluster::start().await;
    let flags = ["--redis", &cluster.url(), "--redis-timeout", "4s"];
    let weir = Weir::start("limits: { own: 1/hour }\nshared: { pool: 100/hour }", &flags).await;
    let pool = cluster.owner(Key::new(["api", "shared", "pool"]));
    let pool_node = &cluster.nodes[pool];
    let tenant = (0..).find(|n| cluster.owner(Key::new(["api", "tenant", &n.to_string()])) != pool);
    let call = format!("tenant={}", tenant.unwrap());

    assert!(weir.call(&call).await.allowed());
    pool_node.process.signal(Signal::STOP);
    assert_eq!(weir.call(&call).await.problem()["limit"], "own");
}

#[tokio::test]
async fn all_replicas_stay_on_the_primary_that_was_used_first() {
    let (port, second) = (free_port(), RedisServer::start().await);
    let urls = format!("127.0.0.1:{port},{}", second.url());
    let early = replica(THREE_KINDS, &urls).await;
    assert_eq!(early.call("tenant=a").await.remaining(), 99);
    let first = RedisServer::start_on(port, &[]).await;
    let late = replica(THREE_KINDS, &urls).await;
    assert_eq!(late.call("tenant=a").await.remaining(), 98);
    assert_eq!((early.call("tenant=a").await.remaining(), first.script_runs()), (97, 0));
}

#[tokio::test]
async fn the_manual_lists_all_that_the_redis_user_needs() {
    let manual = include_str!("../../docs/guides/redis.md");
    let rules = manual[manual.find("~weir:*").unwrap()..].split("```").next().unwrap();
    let redis = RedisServer::start().await;
    redis.tell(&format!("ACL SETUSER weir on >pw {}", rules.trim().replace('\n', " ")));
    let url = format!("weir:pw@127.0.0.1:{}/2", redis.port);
    let receiver = crate::support::receiver::WebhookReceiver::start().await;
    let flags = [["--redis", &url], ["--redis-timeout", "20s"], receiver.flags()].concat();
    let policy = "limits: { hour: { rate: 2/hour, per: user, notify: 100% } }";
    let mut weir = Weir::start(policy, &flags).await;
    assert_eq!(weir.passes("tenant=a user=u", 3).await, 2);
    receiver.until_it_has(1).await;
    for command in ["block b", "unblock b", "reset a", "audit", "top", "refusals a", "usage"] {
        weir.tell(command);
    }
    let for_backups = manual.split("`weir backup` also needs `").nth(1).unwrap();
    redis.tell(&format!("ACL SETUSER weir {}", for_backups.split('`').next().unwrap()));
    weir.tell("backup all.weir");
    weir.tell("restore all.weir");
    weir.process.signal(Signal::TERM);
    weir.process.exit_status().await;
    let denied = format!("{:?}", redis.ask::<Vec<redis::Value>>("ACL LOG"));
    // The redis crate names itself where it may.
    assert_eq!(
        denied.matches("reason").count(),
        denied.matches("\"client|setinfo").count(),
        "{denied}"
    );
}
