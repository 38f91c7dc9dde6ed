//! Pools under a flood, on two replicas and a clock that the test moves.

use futures_util::future::join_all;

use crate::support::{calls::Service, in_process::Stores};

crate::on_each_store!(
    a_noisy_neighbour_takes_only_what_is_spare,
    spare_room_is_anyones_until_the_pool_is_short,
    the_wait_is_true_when_a_refusal_makes_the_pool_short,
);

const TICK: u64 = 4;

/// One client's calls: so many a second, evenly, from a given millisecond on.
#[derive(Clone)]
struct Offer {
    call: String,
    rate: u64,
    from: u64,
}

fn offer(call: &str, rate: u64) -> Offer {
    Offer { call: call.to_owned(), rate, from: 0 }
}

fn nine_quiet_ones(from: u64) -> impl Iterator<Item = Offer> {
    (0..9).map(move |n| Offer { from: from + 2 * n, ..offer(&format!("tenant=quiet{n}"), 50) })
}

/// For each offer, the time of each call and whether it passed.
async fn run(
    stores: &Stores,
    policy: &str,
    offers: &[Offer],
    millis: u64,
) -> Vec<Vec<(u64, bool)>> {
    let replicas = [stores.replica(policy), stores.replica(policy)];
    let mut results = vec![Vec::new(); offers.len()];
    for now in (0..millis).step_by(TICK as usize) {
        let due_by = |offer: &Offer, time: u64| {
            (time.saturating_sub(offer.from) * offer.rate).div_ceil(1000)
        };
        let calls = offers
            .iter()
            .enumerate()
            .flat_map(|(n, offer)| (due_by(offer, now)..due_by(offer, now + TICK)).map(move |_| n));
        let calls = calls
            .zip(replicas.iter().cycle())
            .map(async |(n, weir)| (n, weir.call(&offers[n].call).await.allowed()));
        for (n, allowed) in join_all(calls).await {
            results[n].push((now, allowed));
        }
        stores.wait(TICK);
    }
    results
}

fn passed(results: &[Vec<(u64, bool)>]) -> Vec<u64> {
    let mut times: Vec<u64> =
        results.iter().flatten().filter(|call| call.1).map(|call| call.0).collect();
    times.sort_unstable();
    times
}

fn share_passed(results: &[Vec<(u64, bool)>]) -> f64 {
    passed(results).len() as f64 / results.iter().flatten().count() as f64
}

async fn a_noisy_neighbour_takes_only_what_is_spare(stores: Stores) {
    let offers: Vec<Offer> =
        [offer("tenant=noisy", 10_000)].into_iter().chain(nine_quiet_ones(0)).collect();
    let results =
        run(&stores, "shared: { pool: { rate: 1000/s, fair: true } }", &offers, 4_000).await;
    let times = passed(&results);
    assert!(share_passed(&results[1..]) >= 0.99, "{}", share_passed(&results[1..]));
    assert!(times.len() >= 3_600, "{}", times.len());
    assert!(times.windows(1001).all(|calls| calls[1000] - calls[0] >= 1000));
}

#[tokio::test]
async fn quiet_clients_get_in_while_a_flood_is_under_way() {
    for pool in ["rate: 1000/s", "rate: 1000/s, burst: 500", "quota: 1000/s", "rate: 2000/2s"] {
        let rare = Offer { from: 4_100, ..offer("tenant=rare", 1) };
        let offers: Vec<Offer> = [offer("tenant=noisy", 3_000), rare]
            .into_iter()
            .chain(nine_quiet_ones(5_000))
            .collect();
        let policy = format!("shared: {{ pool: {{ {pool}, fair: true }} }}");
        let results = run(&Stores::embedded(), &policy, &offers, 8_000).await;
        assert!(share_passed(&results[1..]) >= 0.99, "{pool}: {}", share_passed(&results[1..]));
        assert!(passed(&results).len() >= 7_200, "{pool}: {}", passed(&results).len());
    }
}

#[tokio::test]
async fn weights_divide_a_pool_and_payments_have_their_own() {
    let policy = include_str!("../../config/pools.yaml").replace("domain: pools", "");
    let offers = [
        offer("tenant=free", 2_000),
        offer("tenant=pro tier=pro", 2_000),
        offer("tenant=free path=/payments/a", 150),
    ];
    let results = run(&Stores::embedded(), &policy, &offers, 5_000).await;
    let [free, pro] = [0, 1].map(|n| passed(&results[n..=n]).len() as f64);
    assert!((2.5..3.5).contains(&(pro / free)) && free + pro >= 4_500.0, "{free} and {pro}");
    assert_eq!(share_passed(&results[2..]), 1.0);
}

async fn spare_room_is_anyones_until_the_pool_is_short(stores: Stores) {
    let weir = stores.replica("shared: { pool: { rate: 100/hour, fair: true, per: region } }");
    assert_eq!(weir.passes("tenant=alone region=a", 120).await, 100);

    // Neither a refusal of a large amount nor a refund of what was never taken changes that.
    for (call, allowed) in
        [("#hits=60", true), ("#hits=50", false), ("#hits=20", true), ("#hits=20", true)]
    {
        assert_eq!(
            weir.call(&format!("tenant=a region=c {call}")).await.allowed(),
            allowed,
            "{call}"
        );
    }
    assert_eq!(weir.call("tenant=b region=c #refund=50").await.remaining(), 0);
    assert_eq!(weir.call("tenant=a region=c #refund=50").await.remaining(), 50);

    assert_eq!(weir.passes("tenant=light region=b", 2).await, 2);
    assert_eq!(weir.passes("tenant=heavy region=b", 120).await, 93);
    let refusal = weir.call("tenant=heavy region=b").await;
    assert!(refusal.problem()["detail"].as_str().unwrap().contains("above your share"));
    assert_eq!(weir.passes("tenant=light region=b", 3).await, 3);
    assert_eq!(weir.passes("tenant=new region=b", 3).await, 2);
    stores.wait(refusal.retry_after().unwrap() * 1000);
    assert!(weir.call("tenant=heavy region=b").await.allowed());
}

async fn the_wait_is_true_when_a_refusal_makes_the_pool_short(stores: Stores) {
    let weir = stores.replica("shared: { pool: { rate: 100/8s, fair: true } }");
    weir.call("tenant=a #hits=10").await;
    stores.wait(6_500);
    weir.call("tenant=b").await;
    assert_eq!(weir.passes("tenant=a", 84).await, 84);
    stores.wait(weir.call("tenant=a").await.retry_after().unwrap() * 1000);
    assert!(weir.call("tenant=a").await.allowed());
}
