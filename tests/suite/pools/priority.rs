//! Classes that share a pool, on a clock that the test moves.

use crate::{
    fair::{offer, passed, run, share_passed},
    support::{calls::Service, in_process::Stores},
};

crate::on_each_store!(the_lowest_class_is_refused_first);

fn policy(size: &str) -> String {
    format!("shared: {{ pool: {{ {size}, priority: {{ class: [gold, silver] }} }} }}")
}

/// Leaves out the calls of the first two seconds, in which the pool learns what each class needs.
fn settled(mut results: Vec<Vec<(u64, bool)>>) -> Vec<Vec<(u64, bool)>> {
    results.iter_mut().for_each(|calls| calls.retain(|&(time, _)| time >= 2000));
    results
}

async fn the_lowest_class_is_refused_first(stores: Stores) {
    let offers = [offer("class=gold", 60), offer("class=silver", 60), offer("class=other", 280)];
    for size in ["rate: 200/s", "rate: 200/s, burst: 50", "quota: 200/s"] {
        let results = settled(run(&stores, &policy(size), &offers, 4000).await);
        assert!(share_passed(&results[..2]) >= 0.99, "{size}: {}", share_passed(&results[..2]));
        let all = passed(&results).len();
        assert!((320..=404).contains(&all), "{size}: {all}");
        stores.wait(60_000);
    }
}

#[tokio::test]
async fn what_the_higher_classes_leave_is_used() {
    let results = run(&Stores::embedded(), &policy("rate: 200/s"), &[offer("", 400)], 4000).await;
    assert_eq!(passed(&settled(results)).len(), 392);
}

#[tokio::test]
async fn a_higher_class_that_floods_takes_the_pool() {
    let offers = [offer("class=gold", 300), offer("class=other", 300)];
    let results = settled(run(&Stores::embedded(), &policy("rate: 200/s"), &offers, 4000).await);
    assert!(passed(&results[..1]).len() >= 396, "{}", passed(&results[..1]).len());
}

#[tokio::test]
async fn a_fair_pool_is_fair_inside_each_class() {
    let offers = [
        offer("tenant=a class=gold", 80),
        offer("tenant=quiet class=silver", 25),
        offer("tenant=noisy class=silver", 500),
    ];
    let policy = policy("rate: 200/s, fair: true");
    let results = settled(run(&Stores::embedded(), &policy, &offers, 6000).await);
    assert!(share_passed(&results[..2]) >= 0.99, "{}", share_passed(&results[..2]));
    assert!(passed(&results).len() >= 640, "{}", passed(&results).len());
}

#[tokio::test]
async fn leases_keep_places_for_a_higher_class() {
    let weir = Stores::embedded().replica(&policy("concurrent: 100"));
    let mut granted = 0;
    for number in 0..100 {
        granted += usize::from(weir.call(&format!("lease={number}")).await.allowed());
    }
    assert_eq!(granted, 98);
    assert!(weir.call("class=gold lease=first").await.allowed());

    // A place that comes free is kept for the class that has been calling.
    weir.call("release=0").await;
    assert!(!weir.call("lease=next").await.allowed());
    assert!(weir.call("class=gold lease=second").await.allowed());
}

#[tokio::test]
async fn a_quota_keeps_room_for_a_steady_class_from_its_first_period_on() {
    let stores = Stores::embedded();
    stores.set_date("2027-04-01T00:00:00");
    let weir = stores.replica(&policy("quota: 500/month"));
    let (mut gold, mut other) = (0, 0);
    for _ in 0..300 {
        gold += weir.passes("class=gold", 1).await;
        other += weir.passes("", 3).await;
        stores.wait(30 * 86_400_000 / 300);
    }
    assert_eq!(gold, 300);
    assert!(other >= 155, "{other}");
}

#[tokio::test]
async fn what_is_kept_for_a_class_follows_what_it_has_really_spent() {
    let stores = Stores::embedded();
    let weir = stores.replica(&policy("quota: 100000/day, meter: tokens"));
    for id in 0..10 {
        weir.call(&format!("class=gold lease={id} | meter=tokens #hits=8000")).await;
        weir.call(&format!("class=gold lease={id} | spent=tokens #hits=100")).await;
    }
    assert!(weir.call("| meter=tokens #hits=50000").await.allowed());
    weir.call("class=gold | spent=tokens #hits=10000").await;
    assert!(!weir.call("| meter=tokens #hits=1000").await.allowed());
}

#[tokio::test]
async fn a_small_pool_that_is_idle_serves_any_class() {
    let weir = Stores::embedded().replica(&policy("concurrent: 1"));
    assert!(weir.call("class=gold lease=first").await.allowed());
    weir.call("class=gold release=first").await;
    assert!(weir.call("lease=second").await.allowed());
}

#[tokio::test]
async fn a_lower_class_passes_after_its_retry_after() {
    for size in ["quota: 1000/month", "rate: 1000/hour", "rate: 1000/day, burst: 1000"] {
        let stores = Stores::embedded();
        let weir = stores.replica(&policy(size));
        assert!(weir.call("#hits=980").await.allowed());
        for call in ["#hits=1", "#hits=990"] {
            stores.wait(weir.call(call).await.retry_after().unwrap() * 1000);
            assert!(weir.call(call).await.allowed(), "{size}: {call}");
            weir.call("#hits=979").await;
        }
    }
}

#[tokio::test]
async fn an_estimate_of_a_higher_class_sends_no_call_away_for_long() {
    for estimate in [2000, 10000] {
        let weir = Stores::embedded().replica(&policy("quota: 100000/day, meter: tokens"));
        assert!(weir.call("| meter=tokens #hits=80000").await.allowed());
        weir.call(&format!("class=gold lease=a | meter=tokens #hits={estimate}")).await;
        assert_eq!(weir.call("| meter=tokens #hits=5000").await.retry_after(), Some(60));
        weir.call("class=gold lease=a | spent=tokens #hits=1").await;
        assert!(weir.call("| meter=tokens #hits=5000").await.allowed());
    }
}
