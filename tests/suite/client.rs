//! The Rust client, against the real service.

use std::{convert::Infallible, sync::atomic::Ordering::SeqCst, time::Duration};

use rustix::process::Signal;
use tower::{Layer, ServiceExt, service_fn};
use weir_client::{Call, Client, Error, OnFailure, RateLimitLayer};

use crate::support::{PATIENCE, eventually, free_port, proxy, redis::RedisServer, weir::Weir};

fn client(weir: &Weir) -> Client {
    Client::new(&weir.grpc, "api").unwrap().timeout(PATIENCE)
}

async fn used(client: &Client) -> u64 {
    client.usage(&Call::new()).await.unwrap().limits[0].used
}

async fn refusals(weir: &Weir) -> f64 {
    weir.metric(
        r#"weir_decisions_total{domain="api",tier="none",endpoint="none",result="limited"}"#,
    )
    .await
    .unwrap()
}

#[tokio::test]
async fn waiting_honours_the_retry_time_and_gives_up_where_it_cannot_help() {
    let weir = Weir::start("limits: { brief: 1/2s, hour: 2/hour }", &[]).await;
    let (client, call) = (client(&weir), Call::new());
    for _ in 0..2 {
        client.wait_until_allowed(&call, PATIENCE).await.unwrap();
    }
    assert!(refusals(&weir).await <= 1.0);

    for (call, patience) in
        [(call.clone(), Duration::from_secs(3000)), (call.hits(5), Duration::MAX)]
    {
        let Err(Error::Refused(refusal)) = client.wait_until_allowed(&call, patience).await else {
            panic!()
        };
        assert!(!refusal.allowed && !refusal.detail.is_empty());
    }
}

#[tokio::test]
async fn a_retry_after_a_lost_answer_is_charged_once() {
    let redis = RedisServer::start().await;
    let (url, faults) = proxy::start(redis.port).await;
    let weir =
        Weir::start("limits: { hour: 5/hour }\non_store_failure: deny", &["--redis", &url]).await;
    faults.cut_next_reply.store(true, SeqCst);
    client(&weir).wait_until_allowed(&Call::new(), PATIENCE).await.unwrap();
    let lost_answers = weir.metric("weir_uncertain_total").await;
    assert_eq!((lost_answers, used(&client(&weir)).await), (Some(1.0), 1));
}

#[tokio::test]
async fn an_estimate_is_settled_and_a_charge_refunded() {
    let weir = Weir::start("limits: { tokens: { rate: 100/hour, meter: tokens } }", &[]).await;
    let (client, tokens) = (client(&weir), |amount| Call::new().meter("tokens", amount));
    let reserved = client.reserve(&tokens(80)).await.unwrap();
    assert!(matches!(client.check(&tokens(30).dry_run()).await, Err(Error::Refused(_))));
    client.settle(&reserved, &tokens(30)).await.unwrap();
    client.refund(&tokens(10)).await.unwrap();
    assert_eq!(used(&client).await, 20);
}

#[tokio::test]
async fn a_lease_guard_renews_releases_and_tells_of_its_loss() {
    let weir = Weir::start("limits: { jobs: { concurrent: 1, lease: 3s } }", &[]).await;
    let (client, call) = (client(&weir), Call::new());
    let first = client.acquire(&call, Duration::ZERO).await.unwrap();
    assert!(matches!(client.acquire(&call, Duration::from_secs(4)).await, Err(Error::Refused(_))));

    let (second, ()) = tokio::join!(client.acquire(&call, PATIENCE), async { drop(first) });
    second.unwrap().release().await.unwrap();
    assert_eq!(used(&client).await, 0);

    let mut third = client.acquire(&call, Duration::ZERO).await.unwrap();
    let no_place = "domain: api\nlimits: { closed: { concurrent: 0 } }";
    std::fs::write(weir.process.path("weir.yaml"), no_place).unwrap();
    tokio::time::timeout(PATIENCE, third.lost()).await.unwrap();
}

#[tokio::test]
async fn a_lease_that_cannot_be_renewed_is_lost() {
    let weir =
        Weir::start("limits: { hour: 5/hour, jobs: { concurrent: 2, lease: 1s } }", &[]).await;
    let (client, call) = (client(&weir), Call::new().idempotency_key("k"));
    let _first_try = client.acquire(&call, Duration::ZERO).await.unwrap();
    let mut lease = client.acquire(&call, Duration::ZERO).await.unwrap();
    assert_eq!(used(&client).await, 1);
    drop(weir);
    tokio::time::timeout(PATIENCE, lease.lost()).await.unwrap();
}

#[tokio::test]
async fn it_fails_open_or_closed_but_never_hides_a_mistake() {
    let (weir, call) = (Weir::start("", &[]).await, Call::new());
    let misspelt =
        Client::new(&weir.grpc, "shpo").unwrap().timeout(PATIENCE).on_failure(OnFailure::Open);
    assert!(matches!(misspelt.check(&call).await, Err(Error::Invalid(_))));

    weir.process.signal(Signal::STOP);
    for address in [weir.grpc.clone(), format!("127.0.0.1:{}", free_port())] {
        let closed = Client::new(&address, "api").unwrap().timeout(Duration::from_millis(200));
        assert!(matches!(closed.check(&call).await, Err(Error::Unavailable(_))));
        let open = closed.on_failure(OnFailure::Open);
        assert!(open.check(&call).await.unwrap().allowed);
        assert!(matches!(open.refund(&call).await, Err(Error::Unavailable(_))));
        let lease = open.acquire(&call, Duration::ZERO).await.unwrap();
        assert!(matches!(lease.release().await, Err(Error::Unavailable(_))));
    }
}

#[tokio::test]
async fn adaptive_throttling_spares_weir_a_flood() {
    let weir = Weir::start("limits: { hour: 1/hour }", &[]).await;
    let client = client(&weir).adaptive_throttling();
    let mut passed = 0;
    for _ in 0..2_000 {
        match client.check(&Call::new()).await {
            Err(Error::Refused(refusal)) => {
                assert!(refusal.headers["Retry-After"].parse::<u32>().unwrap() > 3000)
            }
            answer => passed += u32::from(answer.unwrap().allowed),
        }
    }
    assert!(passed == 1 && refusals(&weir).await < 500.0);
    client.check(&Call::new().tenant("another")).await.unwrap();
}

#[tokio::test]
async fn the_layer_answers_503_when_it_fails_closed() {
    let nobody = Client::new(&format!("127.0.0.1:{}", free_port()), "api").unwrap();
    let app =
        service_fn(|_| std::future::ready(Ok::<_, Infallible>(http::Response::new(String::new()))));
    let service = RateLimitLayer::new(nobody, Call::for_request::<()>).layer(app);
    assert_eq!(service.oneshot(http::Request::new(())).await.unwrap().status(), 503);
}

#[tokio::test]
async fn a_paced_caller_that_hangs_up_is_no_longer_held() {
    let weir = Weir::start("limits: { slow: { pace: 3/min, queue: 5 } }", &[]).await;
    let (client, call) = (client(&weir), Call::new());
    let until_held = async |calls| {
        eventually("the count changes", async || {
            weir.metric("weir_held_calls").await == Some(calls)
        })
        .await
    };
    client.check(&call).await.unwrap();
    tokio::select! {
        _ = client.check(&call) => panic!("it was not held"),
        () = until_held(1.0) => {}
    }
    until_held(0.0).await;
    eventually("the turn is back", async || used(&client).await == 1).await;
}
