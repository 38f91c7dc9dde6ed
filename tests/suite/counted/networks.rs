//! Limits and blocks of whole networks.

use serde_json::json;

use crate::support::{
    calls::Service,
    eventually,
    in_process::Stores,
    redis::RedisServer,
    weir::{Weir, replica},
};

crate::on_each_store!(a_network_has_one_counter);

const POLICY: &str = "endpoints: { login: /login }
limits: { own: 100/hour }
shared: { networks: { rate: 3/hour, per: [remote_address/24], cooldown: 2hours } }";

async fn a_network_has_one_counter(stores: Stores) {
    let weir =
        |per| stores.replica(&format!("shared: {{ it: {{ rate: 1/hour, per: ['{per}'] }} }}"));
    for (per, address, is_new) in [
        ("remote_address/24", "198.51.100.1", true),
        ("remote_address/24", "198.51.100.255:443", false),
        ("remote_address/24", "::ffff:198.51.100.2", false),
        ("remote_address/24", "64:ff9b::198.51.100.3", false),
        ("Remote_Address / 24 / 48", "198.51.100.4", false),
        ("remote_address/24", "198.51.101.1", true),
        ("remote_address/24", "2001:db8:1:1::1", true),
        ("remote_address/24", "2001:db8:1:ffff::1", false),
        ("remote_address/24", "2001:db8:2::1", true),
        ("remote_address/24/56", "2001:db8:3:100::1", true),
        ("remote_address/24/56", "2001:db8:3:1ff::1", false),
        ("remote_address/24/56", "2001:db8:3:200::1", true),
    ] {
        let answer = weir(per).call(&format!("remote_address={address}")).await;
        assert_eq!(answer.allowed(), is_new, "{per} {address}");
    }
}

async fn passes_from(weir: &Weir, addresses: &[&str]) -> usize {
    let mut passed = 0;
    for address in addresses {
        passed += weir.passes(&format!("remote_address={address}"), 1).await;
    }
    passed
}

#[tokio::test]
async fn a_network_is_listed_shown_and_reset_and_stays_limited_without_redis() {
    let mut redis = RedisServer::start().await;
    let weir = replica(POLICY, &redis.url()).await;
    let addresses =
        ["198.51.100.1", "198.51.100.2", "198.51.100.3", "198.51.100.4", "198.51.100.5"];
    assert_eq!(passes_from(&weir, &addresses).await, 3);
    let series = r#"weir_limited_total{domain="api",client="198.51.100.0/24",endpoint="none",limit="networks"}"#;
    assert_eq!(weir.metric(series).await, Some(2.0));
    eventually("the network is listed", async || weir.json("top")[0]["value"] == 2).await;
    assert_eq!(weir.json("top")[0]["client"], "198.51.100.0/24");

    let shown = weir.json("tenant show 198.51.100.77/24");
    let (limits, cause) = (shown["limits"].as_array().unwrap(), &shown["verdict"]["causes"][0]);
    assert_eq!((limits.len(), &limits[0]["usage"]["used"]), (1, &json!(3)), "{shown}");
    assert_eq!((&cause["limit"], &cause["remedies"]), (&json!("networks"), &json!(["reset"])));
    assert!(weir.tell("tenant show 198.51.100.4").contains("`networks` has put it in a cooldown"));

    // Only the network's own reset clears its counter, and the cooldowns of its addresses too.
    weir.tell("reset 198.51.100.4");
    assert!(weir.run("reset 198.51.0.0/16").1.contains("no limit has one counter"));
    assert_eq!(passes_from(&weir, &addresses[..1]).await, 0);
    weir.tell("reset 198.51.100.0/24");
    for client in ["198.51.100.0/24", "198.51.100.4"] {
        assert!(weir.tell(&format!("tenant show {client}")).contains("not being refused now"));
    }
    assert_eq!(passes_from(&weir, &addresses[3..]).await, 2);

    weir.tell("block 203.0.113.0/24");
    redis.stop().await;
    assert_eq!(passes_from(&weir, &["203.0.113.9", "198.51.100.8", "198.51.100.9"]).await, 1);
}

#[tokio::test]
async fn a_block_of_a_network_refuses_every_address_in_it() {
    let weir = Weir::start(POLICY, &[]).await;
    assert!(weir.tell("block 198.51.100.9/24").contains("`198.51.100.0/24` is blocked"));
    weir.tell("block 2001:db8:1::/48 --for 1h");
    weir.tell("block 10.0.0.0/8 --endpoint login");
    weir.tell("block 192.0.2.1/32");
    for (call, is_blocked) in [
        ("remote_address=198.51.100.200", true),
        ("remote_address=198.51.100.200 tenant=acme", true),
        ("remote_address=64:ff9b::198.51.100.3", true),
        ("remote_address=198.51.101.0", false),
        ("remote_address=2001:db8:1:2::3", true),
        ("remote_address=2001:db8:2::3", false),
        ("remote_address=10.9.8.7 path=/login", true),
        ("remote_address=10.9.8.7", false),
        ("remote_address=192.0.2.1", true),
        ("tenant=198.51.100.0/24", false),
    ] {
        assert_eq!(weir.call(call).await.allowed(), !is_blocked, "{call}");
    }
    for client in ["198.51.100.7", "198.51.100.16/28"] {
        let shown = weir.json(&format!("tenant show {client}"));
        assert_eq!(shown["blocks"][0]["subject"], "198.51.100.0/24");
        assert!(shown["verdict"]["headline"].as_str().unwrap().contains("that network is blocked"));
    }
    for network in ["198.51.100.0/2", "2001:db8::/96"] {
        assert!(weir.run(&format!("block {network}")).1.contains("write /8 to /32"));
    }

    weir.tell("block 198.51.100.7");
    assert!(weir.tell("unblock 198.51.100.7").contains("`198.51.100.0/24` is blocked"));
    weir.tell("unblock 198.51.100.0/24");
    assert!(weir.call("remote_address=198.51.100.7").await.allowed());
}
