//! What is changed in one region holds in all, and usage covers them all.

use super::{PATIENT, POLICY};
use crate::support::{calls::Service, eventually, regions::Network, weir::Weir};

async fn until_it_says(weir: &Weir, command: &str, words: &str) {
    let says = async || weir.run(command).1.contains(words);
    eventually(&format!("`{command}` says `{words}`"), says).await;
}

async fn until_allowed(weir: &Weir, call: &str, is_allowed: bool) {
    let holds = async || weir.call(&format!("{call} #hits=0")).await.allowed() == is_allowed;
    eventually(&format!("`{call}` is allowed: {is_allowed}"), holds).await;
}

#[tokio::test]
async fn a_change_in_any_region_holds_in_all() {
    let network = Network::start(3).await;
    let all = network.one_replica_each(POLICY, &PATIENT).await;
    let [eu, us, asia] = [&all[0], &all[1], &all[2]];

    eu.tell("tenant add acme --tier pro");
    until_it_says(us, "tenant list", "acme").await;
    let key = us.json("key new acme")["key"].as_str().unwrap().to_owned();
    until_it_says(asia, "tenant list", "acme").await;
    asia.tell("override acme month 77");
    asia.tell("override --shared pool 5000 --for 1hour");
    let by_key = format!("api_key={key}");
    for weir in &all {
        let has_both = async || weir.call(&format!("{by_key} #hits=0")).await.remaining() == 77;
        eventually("the key and the override hold", has_both).await;
        until_it_says(weir, "exceptions", "(shared)").await;
    }

    eu.tell("block acme");
    until_allowed(asia, &by_key, false).await;
    asia.tell("block acme --end");
    until_allowed(eu, &by_key, true).await;
    until_allowed(us, &by_key, true).await;

    // The audit log and the usage history have every region's part.
    let audit = us.tell("audit");
    assert!(["tenant", "key", "override", "block"].iter().all(|it| audit.contains(it)), "{audit}");
    for (weir, calls) in all.iter().zip([3, 4, 5]) {
        assert_eq!(weir.passes(&by_key, calls).await, calls);
    }
    until_it_says(eu, "usage --csv --by tenant", "acme,12,").await;

    us.tell("tenant remove acme");
    for weir in &all {
        eventually("the tenant is gone", async || !weir.tell("tenant list").contains("acme")).await;
    }
}
