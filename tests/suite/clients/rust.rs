//! What the shared cases leave out of the Rust client.

use std::{convert::Infallible, future::ready, sync::atomic::Ordering::SeqCst, time::Duration};

use futures_util::FutureExt;
use tokio::{
    io::AsyncReadExt,
    net::TcpListener,
    time::{self, timeout},
};
use tower::{Layer, ServiceExt, service_fn};
use weir_client::{Call, Client, Error, RateLimitLayer};

use crate::support::{PATIENCE, eventually, proxy, redis::RedisServer, weir::Weir};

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

#[test]
fn an_address_that_could_never_work_is_an_error_at_once() {
    for address in ["https://127.0.0.1:8081", "127.0.0.1", "127.0.0.1:80811", ""] {
        assert!(matches!(Client::new(address, "api"), Err(Error::Invalid(_))), "{address}");
    }
}

#[tokio::test]
async fn a_connection_outlives_its_first_call_and_is_replaced_if_it_stays_silent() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&listener.local_addr().unwrap().to_string(), "api").unwrap();
    for _ in 0..2 {
        // The call gives up before the connection is made.
        assert!(client.check(&Call::new()).now_or_never().is_none());
        let (mut socket, _) = timeout(PATIENCE, listener.accept()).await.unwrap().unwrap();
        let mut preface = [0; 14];
        timeout(PATIENCE, socket.read_exact(&mut preface)).await.unwrap().unwrap();
        assert_eq!(&preface, b"PRI * HTTP/2.0");

        time::pause();
        time::sleep(Duration::from_secs(11)).await;
        time::resume();
        timeout(PATIENCE, socket.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_lease_is_lost_when_its_renewal_is_refused() {
    let weir =
        Weir::start("limits: { hour: 5/hour, jobs: { concurrent: 2, lease: 1s } }", &[]).await;
    let (client, call) = (client(&weir), Call::new().idempotency_key("k"));
    let _first_try = client.acquire(&call, Duration::ZERO).await.unwrap();
    let mut lease = client.acquire(&call, Duration::ZERO).await.unwrap();
    assert_eq!(used(&client).await, 1);
    let no_place = "domain: api\nlimits: { closed: { concurrent: 0 } }";
    std::fs::write(weir.process.path("weir.yaml"), no_place).unwrap();
    timeout(PATIENCE, lease.lost()).await.unwrap();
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
async fn the_layer_throttles_a_flood_and_charges_no_dry_run() {
    let weir = Weir::start("limits: { hour: 1/hour }", &[]).await;
    let app = service_fn(|_| ready(Ok::<_, Infallible>(http::Response::new(String::new()))));
    let describe = |request: &http::Request<Call>| request.body().clone();
    let service = RateLimitLayer::new(client(&weir).adaptive_throttling(), describe).layer(app);
    let status =
        async |call| service.clone().oneshot(http::Request::new(call)).await.unwrap().status();
    assert_eq!(status(Call::new().dry_run()).await, 200);
    assert_eq!(status(Call::new()).await, 200);
    for _ in 0..500 {
        assert_eq!(status(Call::new()).await, 429);
    }
    assert!(refusals(&weir).await < 250.0);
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
