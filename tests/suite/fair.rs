//! Pools under a flood, on two replicas and a clock that the test moves.

use futures_util::future::join_all;

use crate::support::{calls::Service, in_process::Stores};

crate::on_each_store!(
    a_noisy_neighbour_takes_only_what_is_spare,
    a_flood_leaves_the_others_their_day,
    newcomers_find_room_after_a_flood,
    what_goes_unused_is_lent_as_the_period_passes,
    a_large_call_leaves_room_and_a_refund_returns_only_ones_own,
    a_client_that_reports_what_it_spent_keeps_to_its_share,
);

const TICK: u64 = 4;

/// One client's calls: so many a second, evenly, from a given millisecond on.
#[derive(Clone)]
pub struct Offer {
    call: String,
    rate: u64,
    from: u64,
}

pub fn offer(call: &str, rate: u64) -> Offer {
    Offer { call: call.to_owned(), rate, from: 0 }
}

fn nine_quiet_ones(from: u64) -> impl Iterator<Item = Offer> {
    (0..9).map(move |n| Offer { from: from + 2 * n, ..offer(&format!("tenant=quiet{n}"), 50) })
}

/// For each offer, the time of each call and whether it passed.
pub async fn run(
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

pub fn passed(results: &[Vec<(u64, bool)>]) -> Vec<u64> {
    let mut times: Vec<u64> =
        results.iter().flatten().filter(|call| call.1).map(|call| call.0).collect();
    times.sort_unstable();
    times
}

pub fn share_passed(results: &[Vec<(u64, bool)>]) -> f64 {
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
    for pool in [
        "rate: 1000/s",
        "rate: 1000/s, burst: 500",
        "rate: 1000/s, burst: 12",
        "quota: 1000/s",
        "rate: 2000/2s",
    ] {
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

async fn a_flood_leaves_the_others_their_day(stores: Stores) {
    let weir = stores.replica("shared: { pool: { quota: 6000/day, fair: true } }");
    for time in ["10T00:00:00", "20T12:00:00", "30T23:50:00"] {
        stores.set_date(&format!("2027-03-{time}"));
        for quiet in 0..9 {
            assert!(weir.call(&format!("tenant={quiet}")).await.allowed());
        }
        let flood = weir.passes_at_once("tenant=flood", 700, 50).await;
        assert!((530..=540).contains(&flood), "{time}: {flood}");
        for quiet in 0..9 {
            let passed = weir.passes_at_once(&format!("tenant={quiet}"), 100, 50).await;
            assert_eq!(passed, 100, "{time}");
        }
    }
}

async fn newcomers_find_room_after_a_flood(stores: Stores) {
    for pool in ["rate: 600/min", "rate: 600/min, burst: 600", "quota: 600/min"] {
        let weir = stores.replica(&format!("shared: {{ pool: {{ {pool}, fair: true }} }}"));
        assert_eq!(weir.passes_at_once("tenant=flood", 600, 50).await, 269, "{pool}");
        let refusal = weir.call("tenant=flood").await;
        assert!(refusal.problem()["detail"].as_str().unwrap().contains("above your share"));
        for newcomer in 0..9 {
            assert_eq!(weir.passes(&format!("tenant={newcomer}"), 10).await, 10, "{pool}");
        }
    }
}

async fn what_goes_unused_is_lent_as_the_period_passes(stores: Stores) {
    let weir = stores.replica("shared: { pool: { quota: 1000/day, fair: true } }");
    for quiet in 0..9 {
        weir.call(&format!("tenant={quiet}")).await;
    }
    // It is noon, so half a day is left for the whole quota.
    let mut taken = Vec::new();
    for _ in 0..48 {
        taken.push(weir.passes_at_once("tenant=flood", 100, 50).await);
        stores.wait(15 * 60_000);
    }
    assert!(taken[1..].iter().all(|&at_once| at_once <= 42), "{taken:?}");
    assert!(taken.iter().sum::<usize>() >= 900, "{taken:?}");
}

async fn a_large_call_leaves_room_and_a_refund_returns_only_ones_own(stores: Stores) {
    let weir = stores.replica("shared: { pool: { rate: 100/hour, fair: true, per: region } }");
    assert!(weir.call("tenant=alone region=a #hits=100").await.allowed());
    assert_eq!(weir.call("tenant=other region=a #refund=50").await.remaining(), 0);
    assert_eq!(weir.call("tenant=alone region=a #refund=50").await.remaining(), 50);

    for quiet in 0..9 {
        weir.call(&format!("tenant={quiet} region=b")).await;
    }
    stores.wait(600_000);
    let refusal = weir.call("tenant=large region=b #hits=80").await;
    assert!(weir.call("tenant=large region=b #hits=30").await.allowed());
    stores.wait(refusal.retry_after().unwrap() * 1000 + 600_000);
    assert!(weir.call("tenant=large region=b #hits=80").await.allowed());
}

async fn a_client_that_reports_what_it_spent_keeps_to_its_share(stores: Stores) {
    for pool in ["rate: 1k/min", "rate: 1k/min, burst: 1k", "quota: 1k/min"] {
        let weir = stores.replica(&format!("shared: {{ p: {{ {pool}, meter: t, fair: true }} }}"));
        weir.call("tenant=quiet spent=t").await;
        let mut spent = 0;
        while weir.call("tenant=flood").await.allowed() {
            weir.call("tenant=flood spent=t #hits=50").await;
            spent += 50;
        }
        assert_eq!(spent, 450, "{pool}");
        assert!(weir.call("tenant=quiet meter=t #hits=400").await.allowed(), "{pool}");
    }
}

#[tokio::test]
async fn a_pool_of_one_call_serves_its_clients_in_turn() {
    let stores = Stores::embedded();
    let weir = stores.replica("shared: { pool: { rate: 10/s, burst: 1, fair: true } }");
    for tenant in ["a", "b", "a", "c"] {
        assert_eq!(weir.passes(&format!("tenant={tenant}"), 2).await, 1, "{tenant}");
        stores.wait(100);
    }
}

/// A Cluster keeps a call that a client's own limit refuses away from the pool.
#[tokio::test]
async fn all_stores_agree_on_a_pool_behind_a_clients_own_limits() {
    let stores = [Stores::embedded(), Stores::redis().await, Stores::cluster().await];
    let policy =
        "limits: { own: { quota: 9/min }, closed: { rate: 0/min, match: { tenant: ['6', '7'] } } }
shared: { pool: { rate: 40/min, fair: true } }";
    let [embedded, others @ ..] = stores.each_ref().map(|it| it.replica(policy));
    let (mut random, mut refused_by_pool) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..1000 {
        let pause = [0, 0, 1, 40, 900, 4000][random.usize(..6)];
        stores.iter().for_each(|it| it.wait(pause));
        let call = format!("tenant={} #hits={}", random.u8(..8), random.u8(1..3));
        let expected = embedded.call(&call).await;
        refused_by_pool += usize::from(!expected.allowed() && expected.limit() == Some("pool"));
        for other in &others {
            assert_eq!(other.call(&call).await.0, expected.0, "{call}");
        }
    }
    assert!(refused_by_pool > 50, "{refused_by_pool}");
}
