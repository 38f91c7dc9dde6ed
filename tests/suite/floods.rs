//! A client that keeps calling while it is refused, and a flood of new ones.

use futures_util::{StreamExt, stream};

use crate::support::{calls::Service, in_process::Stores, weir::Weir};

#[tokio::test]
async fn a_flood_hardly_reaches_redis_and_its_answers_stay_true() {
    let stores = Stores::redis().await;
    let weir = stores.replica("limits: { minute: 10/min }");
    assert_eq!(weir.passes("tenant=a", 10).await, 10);
    for elapsed in (0..60_000).step_by(10) {
        let wait = weir.call("tenant=a").await.retry_after();
        assert_eq!(wait, Some((60_000_u64 - elapsed).div_ceil(1000)));
        assert_eq!(weir.passes(&format!("tenant=a request_id={elapsed}"), 5).await, 0);
        stores.wait(10);
    }
    assert!(stores.servers[0].script_runs() < 360);
    assert_eq!(weir.passes("tenant=a", 20).await, 10);
}

#[tokio::test]
async fn room_that_is_made_ends_a_remembered_refusal() {
    let stores = Stores::redis().await;
    let (weir, other) =
        (stores.replica("limits: { a: 5/min }"), stores.replica("limits: { a: 5/min }"));
    assert_eq!(weir.passes("tenant=a", 100).await, 5);
    other.call("tenant=a #refund=2").await;
    assert_eq!(weir.passes("tenant=a", 100).await, 2);

    // As another process would.
    stores.servers[0].tell(&format!("DEL {}", stores.servers[0].keys()[0]));
    stores.wait(250);
    assert_eq!(weir.passes("tenant=a", 100).await, 5);
}

#[tokio::test]
async fn newcomers_cannot_wipe_the_usage_of_heavy_clients() {
    let weir = Weir::start("limits: { hour: 5/hour }", &["--max-memory", "1MiB"]).await;
    let heavy: Vec<String> = (0..50).map(|client| format!("tenant=heavy{client}")).collect();
    for call in &heavy {
        assert_eq!(weir.passes(call, 6).await, 5);
    }
    let newcomer = async |client| assert!(weir.call(&format!("tenant={client}")).await.allowed());
    stream::iter(0..20_000).for_each_concurrent(64, newcomer).await;
    for call in &heavy {
        assert!(!weir.call(call).await.allowed());
    }
    assert!(weir.metric("weir_evicted_total").await.unwrap() > 14_000.0);
    assert!(weir.metric("weir_embedded_keys").await.unwrap() < 6_000.0);
}
