//! What is changed in one region holds in all, and usage covers them all.

use itertools::Itertools;

use super::{PATIENT, POLICY, network};
use crate::support::{calls::Service, eventually, scaled, weir::Weir};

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
    let network = network(3).await;
    let all = network.one_replica_each(POLICY, &PATIENT).await;
    let [eu, us, asia] = [&all[0], &all[1], &all[2]];

    eu.tell("tenant set acme --tier pro");
    until_it_says(us, "tenant list", "acme").await;
    us.tell("key add acme k-acme");
    until_it_says(asia, "tenant list", "acme").await;
    asia.tell("override acme month 77");
    asia.tell("override --shared pool 5000 --for 1hour");
    let by_key = "api_key=k-acme";
    for weir in &all {
        let has_both = async || weir.call(&format!("{by_key} #hits=0")).await.remaining() == 77;
        eventually("the key and the override hold", has_both).await;
        until_it_says(weir, "exceptions", "(shared)").await;
    }

    eu.tell("block acme");
    until_allowed(asia, by_key, false).await;
    asia.tell("unblock acme");
    until_allowed(eu, by_key, true).await;
    until_allowed(us, by_key, true).await;

    // The audit log and the usage history have every region's part.
    let audit = us.tell("audit");
    assert!(["tenant", "key", "override", "block"].iter().all(|it| audit.contains(it)), "{audit}");
    for (weir, calls) in all.iter().zip([3, 4, 5]) {
        assert_eq!(weir.passes(by_key, calls).await, calls);
    }
    until_it_says(eu, "usage --csv --by tenant", "acme,12,").await;

    us.tell("tenant remove acme");
    for weir in &all {
        eventually("the tenant is gone", async || !weir.tell("tenant list").contains("acme")).await;
    }
}

#[tokio::test]
async fn regions_agree_after_seeded_changes_on_both_sides_of_a_partition() {
    const CHANGES: [&str; 11] = [
        "tenant set TENANT --tier pro",
        "tenant set TENANT --tier free --cycle-day 1NUMBER",
        "tenant remove TENANT",
        "key add TENANT k-TENANT-NUMBER",
        "key revoke k-TENANT-NUMBER",
        "override TENANT month 7NUMBER",
        "override TENANT month 9NUMBER --for 1hour",
        "override TENANT month --end",
        "block TENANT --for 1NUMBERhours",
        "unblock TENANT",
        "credit TENANT credits 1NUMBER --id order-NUMBER",
    ];
    let network = network(3).await;
    let all = network.one_replica_each(POLICY, &PATIENT).await;
    let mut random = fastrand::Rng::with_seed(20);
    for _ in 0..scaled(1) {
        network.set_cut_off(0, true);
        let mut made = 0;
        while made < 40 {
            let change = random.choice(CHANGES).unwrap();
            let change = change.replace("TENANT", random.choice(["a", "b"]).unwrap());
            let change = change.replace("NUMBER", &random.u8(..3).to_string());
            // A change is refused if it does not suit what its region has.
            made += usize::from(random.choice(&all).unwrap().run(&change).0 == 0);
        }
        network.set_cut_off(0, false);

        let state = |weir: &Weir| {
            let exceptions = weir.tell("exceptions").lines().sorted().join("\n");
            weir.tell("tenant export").lines().sorted().join("\n") + &exceptions
        };
        eventually("all regions agree", async || all.iter().map(state).all_equal()).await;
    }
}
