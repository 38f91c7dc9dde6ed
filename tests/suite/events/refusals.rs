//! `weir refusals`, and the same calls in the log.

use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use weir::{
    activity::{
        Activity, Leaderboards,
        history::History,
        refusals::{ClientClass, RefusalDetails, RefusalTopic},
    },
    counters::RedisCounters,
    storage::{Key, RedisSettings},
};

use super::{replicas, restart};
use crate::{
    on_each_store,
    support::{PATIENCE, calls::Service, eventually, in_process::Stores, weir::Weir},
};

on_each_store!(refusals_are_listed_or_summed, floods_push_out_nobodys_evidence);

const POLICY: &str = "
endpoints: { search: /search }
limits:
  each-user: { rate: 2/day, per: [user], endpoint: search }
  each-key: { rate: 1/day, per: [api_key, account], match: { account: '*' } }
  tokens: { quota: 100/month, meter: tokens }
shared:
  networks: { rate: 0/day, per: [remote_address/24], match: { remote_address: '*' } }
tenants: { acme: { keys: [hush-key] } }";

fn rows(list: &Value) -> &Vec<Value> {
    list["refusals"].as_array().unwrap()
}

async fn refusals_are_listed_or_summed(stores: Stores) {
    let flags = ["--secret-keys=Account", "--log-refusals"];
    let fleet = replicas(&stores, POLICY, &flags).await;
    let (first, last) = (&fleet[0], fleet.last().unwrap());
    assert_eq!(first.passes("tenant=acme path=/search user=bob", 2).await, 2);
    let refusal = last.call("tenant=acme path=/search user=ann user=bob request_id=r-1").await;
    assert_eq!(refusal.problem()["request_id"], "r-1");
    assert_eq!(first.passes("api_key=hush-key account=hush-me request_id=a␣b", 2).await, 1);
    assert!(!first.call("tenant=acme meter=tokens #hits=101").await.allowed());
    first.tell("block acme");
    assert!(!first.call("tenant=acme request_id=r-4").await.allowed());
    assert!(!first.call("remote_address=192.0.2.7").await.allowed());
    for weir in &fleet {
        assert_eq!(weir.passes_at_once("remote_address=198.51.100.1", 300, 16).await, 0);
    }

    let weir = restart(fleet, &stores, &flags).await;
    let mut list = weir.json("refusals hush-key");
    assert!(!list.to_string().contains("hush"), "{list}");
    for row in list["refusals"].as_array_mut().unwrap() {
        row.as_object_mut().unwrap().remove("at").unwrap();
    }
    let usage = |used, size, text| json!({ "used": used, "size": size, "text": text });
    let hashed =
        |secret: &str| format!("sha256:{}", weir::policy::KeyHash::of(secret.as_bytes()).short());
    let expected = json!([
        { "calls": 1, "limit": "block", "request_id": "r-4" },
        { "calls": 1, "limit": "tokens", "usage": usage(0, 100, "0 of 100 tokens, too large a call") },
        { "calls": 1, "limit": "each-key", "usage": usage(1, 1, "1 of 1"),
          "per": { "account": hashed("hush-me"), "api_key": hashed("hush-key") } },
        { "calls": 1, "limit": "each-user", "endpoint": "search", "usage": usage(2, 2, "2 of 2"),
          "per": { "user": "bob" }, "request_id": "r-1" },
    ]);
    assert_eq!((&list["refusals"], &list["notes"]), (&expected, &json!([])));
    let found = weir.tell("refusals acme --request-id r-1").split_whitespace().skip(8).join(" ");
    assert_eq!(found, "1 each-user search 2 of 2 user=bob r-1");
    for client in ["192.0.2.7", "192.0.2.0/24"] {
        let list = weir.json(&format!("refusals {client}"));
        assert_eq!(rows(&list)[0]["per"], json!({ "remote_address/24": "192.0.2.0/24" }));
    }

    let flood = weir.json("refusals 198.51.100.1 -n 1000");
    assert_eq!(flood["calls"], if stores.servers.is_empty() { 300 } else { 600 });
    assert!(rows(&flood).len() < 210 && rows(&flood).iter().any(|row| row["until"].is_string()));
    let said = weir.tell("refusals 198.51.100.1 -n 2");
    assert!(said.contains("only in sums") && said.contains("raise -n"), "{said}");
}

#[tokio::test]
async fn a_time_is_read_as_people_write_it() {
    let weir = Weir::start("limits: { none: 0/day }", &[]).await;
    weir.call("tenant=a").await;
    let at: Timestamp = rows(&weir.json("refusals a"))[0]["at"].as_str().unwrap().parse().unwrap();
    let (day, later) = (at.strftime("%F"), (at + SignedDuration::from_secs(1)).strftime("%F␣%T"));
    for (range, calls) in [
        (format!("--from {day} --to {day}"), 1),
        (format!("--from {at}"), 1),
        (format!("--to {at}"), 0),
        (format!("--to {later}"), 1),
        (format!("--from {}", at.strftime("%FT%T-01:00")), 0),
        ("--from Yesterday --to today".into(), 1),
        ("--from 3h --to 2␣hours␣ago".into(), 0),
    ] {
        assert_eq!(weir.json(&format!("refusals a {range}"))["calls"], calls, "{range}");
    }
    assert!(weir.tell("refusals a --from 30d").contains("are no longer kept"));
    assert!(weir.run("refusals a --from 03/09").1.contains("`03/09` is not a time"));
    assert!(weir.run("refusals a --from 1h --to 2h").1.contains("must be later"));
}

#[tokio::test]
async fn the_log_has_each_refusal_once_in_a_bounded_number_of_lines() {
    let weir = Weir::start("limits: { none: 0/day }", &["--log-refusals=10"]).await;
    let started = Timestamp::now();
    weir.call("tenant=acme request_id=r-1").await;
    weir.passes_at_once("tenant=loud", 199, 16).await;
    for address in 0..200 {
        weir.call(&format!("remote_address=192.0.2.{address}")).await;
    }
    let lines = || weir.events().into_iter().filter(|line| line["calls"].is_u64()).collect_vec();
    let calls = || lines().iter().map(|line| line["calls"].as_u64().unwrap()).sum::<u64>();
    eventually("all calls are in the log", async || calls() == 400).await;

    let lines = lines();
    assert!(lines.len() as i64 <= 10 * (Timestamp::now().as_second() - started.as_second() + 1));
    let of = |client: &str| lines.iter().rfind(|line| line["client"] == client).unwrap();
    assert_eq!(
        (&of("acme")["message"], &of("acme")["request_id"]),
        (&json!("refusal"), &json!("r-1"))
    );
    assert!(lines.iter().any(|it| it["client"] == "loud" && it["message"] == "refusals summed"));
}

/// `WEIR_FLOOD` sets the number of addresses.
async fn floods_push_out_nobodys_evidence(stores: Stores) {
    let folder = tempfile::tempdir().unwrap();
    let history = History::new(match stores.servers.first() {
        None => Leaderboards::in_folder(folder.path()).unwrap(),
        Some(server) => {
            let settings = RedisSettings {
                redis: vec![server.url()],
                redis_timeout: PATIENCE,
                ..RedisSettings::default()
            };
            Leaderboards::in_redis(RedisCounters::connect(&settings).await.unwrap().redis())
        }
    });
    let (activity, domain) = (Activity::default(), Arc::from("api"));
    let refuse = |class, client: &str| {
        let topic = RefusalTopic { domain: &domain, class, client, limit: "a", endpoint: None };
        activity.refusal_recorder.add(topic, RefusalDetails::default);
    };
    let shard = |name: &str| Key::new([name]).slot() % 8;
    let names = (0..).map(|number| format!("loud-{number}"));
    let neighbours = names.filter(|name| shard(name) == shard("acme")).take(32).collect_vec();

    (0..5).for_each(|_| refuse(ClientClass::Tenant, "acme"));
    let addresses = std::env::var("WEIR_FLOOD").map_or(1_000, |count| count.parse().unwrap());
    let rounds = 4.max(addresses / 5_000);
    for round in 0..rounds {
        for address in (round..addresses).step_by(rounds) {
            refuse(ClientClass::Stranger, &std::net::Ipv4Addr::from(address as u32).to_string());
        }
        for loud in neighbours.iter().cycle().take(32 * 60) {
            refuse(ClientClass::Tenant, loud);
        }
        activity.refusal_recorder.hurry();
        history.report(&activity).await.unwrap();
    }

    let read = async |whose| {
        history.refusals("api", whose, Timestamp::UNIX_EPOCH..Timestamp::MAX).await.unwrap()
    };
    let acme = read((ClientClass::Tenant, "acme")).await;
    assert_eq!(
        (acme.entries.iter().map(|it| it.calls).collect_vec(), acme.gaps),
        (vec![1; 5], vec![])
    );
    // The board of calls has been cut, and the sums make up for it.
    let loud = read((ClientClass::Tenant, &neighbours[0])).await.entries;
    assert_eq!(loud.iter().map(|it| it.calls).sum::<u64>(), 60 * rounds as u64);
    assert!((20..100).contains(&loud.len()), "{}", loud.len());
    assert!(!read((ClientClass::Stranger, "0.0.3.231")).await.gaps.is_empty());
    for server in &stores.servers {
        let keys = server.ask::<Vec<String>>("KEYS *");
        let bytes =
            keys.iter().map(|key| server.ask::<u64>(&format!("MEMORY USAGE {key} SAMPLES 0")));
        let bytes: u64 = bytes.sum();
        println!("Redis holds {bytes} bytes");
        assert!(bytes < 4 << 20);
    }
}
