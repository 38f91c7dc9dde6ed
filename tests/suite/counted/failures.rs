//! Limits with `count`, under which only some responses count.

use futures_util::future::join_all;

use crate::support::{
    calls::Service,
    fleet::{fleet, until_charged},
    in_process::Stores,
    redis::RedisServer,
    weir::Weir,
};

crate::on_each_store!(only_failures_count);

/// Sends a request and then its report, as a gateway does. Says whether it was allowed.
async fn attempt(weir: &impl Service, call: &str, id: &str, status: &str) -> bool {
    let allowed = weir.call(&format!("{call} lease={id}")).await.allowed();
    let status = if allowed { status } else { "429" };
    weir.call(&format!("{call} release={id} status={status}")).await;
    allowed
}

async fn only_failures_count(stores: Stores) {
    let sizes = ["rate: 5/hour", "rate: 1/day, burst: 5", "quota: 5/day"];
    let limits = sizes.into_iter().flat_map(|size| [("limits", size), ("shared", size)]);
    for (number, (layer, size)) in limits.enumerate() {
        let weir = stores.replica(&format!(
            "endpoints: {{ login: POST /login }}
{layer}: {{ it{number}: {{ {size}, endpoint: login, per: [user], count: {{ status: [401, 5xx] }} }} }}"
        ));
        let call = |user| format!("tenant=a method=POST path=/login user={user}");
        let left = async |user| weir.call(&format!("{} #hits=0", call(user))).await.remaining();

        for (id, (status, expected)) in
            [("200", 5), ("403", 5), ("401", 4), ("503", 3), ("0", 2), ("499", 1), ("", 0)]
                .into_iter()
                .enumerate()
        {
            stores.wait(1_000);
            assert!(attempt(&weir, &call("ann"), &id.to_string(), status).await);
            assert_eq!(left("ann").await, expected, "{layer} {size} after {status}");
        }
        // A refused request, a second report, a renewal and a refund all give nothing back.
        assert!(!attempt(&weir, &call("ann"), "2", "200").await);
        for report in
            ["release=0 status=200", "release=3 status=200", "lease=4 #hits=0", "#refund=1"]
        {
            assert!(weir.call(&format!("{} {report}", call("ann"))).await.allowed());
        }
        assert_eq!(left("ann").await, 0, "{layer} {size}");

        let guesses = (0..20).map(async |id| {
            weir.call(&format!("{} lease={id}", call("bob"))).await.allowed().then_some(id)
        });
        let passed: Vec<_> = join_all(guesses).await.into_iter().flatten().collect();
        assert_eq!(passed.len(), 5);
        // A report needs the `per` attributes, and not the endpoint.
        for (attributes, expected) in [("tenant=a", 0), ("tenant=a user=bob", 1)] {
            weir.call(&format!("{attributes} release={} status=200", passed[0])).await;
            assert_eq!(left("bob").await, expected, "{layer} {size} {attributes}");
        }

        // Each request under one ID takes a hit, and only one comes back.
        assert_eq!(weir.passes(&format!("{} lease=same", call("eve")), 9).await, 5);
        weir.passes(&format!("{} release=same status=200", call("eve")), 9).await;
        assert_eq!(left("eve").await, 1, "{layer} {size}");
    }
}

#[tokio::test]
async fn what_calls_lack_is_counted_and_a_reset_forgets_requests_in_flight() {
    let policy = "endpoints: { login: /login }
limits: { guesses: { rate: 3/hour, endpoint: login, per: [user], count: { status: 401 } } }";
    let weir = Weir::start(policy, &[]).await;
    let call = "tenant=a path=/login user=ann";
    assert!(weir.call(&format!("{call} lease=early")).await.allowed());
    assert_eq!(weir.passes(call, 3).await, 2);
    for report in ["tenant=a path=/other", "tenant=a path=/login", "tenant=a"] {
        weir.call(&format!("{report} release=early status=200")).await;
    }
    for (metric, calls) in [("lease", 3.0), ("per", 2.0)] {
        let series = format!(r#"weir_{metric}_missing_total{{domain="api",limit="guesses"}}"#);
        assert_eq!(weir.metric(&series).await, Some(calls), "{series}");
    }
    assert!(weir.run("doctor").1.contains("whatever their status"));
    assert!(weir.tell("tenant show a").contains("counting only status 401"));

    weir.tell("reset a");
    assert_eq!(weir.passes(call, 3).await, 3);
    weir.call(&format!("{call} release=early status=200")).await;
    assert!(!weir.call(call).await.allowed());
}

#[tokio::test]
async fn without_redis_no_report_buys_a_guess_and_only_failures_are_written_back() {
    let mut redis = RedisServer::start().await;
    let policy = "limits: { guesses: { rate: 10/hour, count: { status: 401 } } }";
    let replicas = fleet(2, policy, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    let [one, other] = &replicas[..] else { unreachable!() };
    redis.stop().await;

    for id in 0..12 {
        assert!(attempt(one, "tenant=honest", &id.to_string(), "200").await);
    }
    assert!(attempt(one, "tenant=honest", "typo", "401").await);
    assert!(one.call("tenant=honest lease=moved").await.allowed());
    other.call("tenant=honest release=moved status=200").await;

    // Each request is reported to the replica that did not see it.
    let mut guesses = 0;
    for (id, (asked, told)) in [(one, other), (other, one)].iter().cycle().take(40).enumerate() {
        let allowed = asked.call(&format!("tenant=thief lease={id}")).await.allowed();
        let status = if allowed { 401 } else { 200 };
        told.call(&format!("tenant=thief release={id} status={status}")).await;
        guesses += u64::from(allowed);
    }
    assert_eq!(guesses, 10);

    redis.start_again().await;
    until_charged(&replicas, "honest", "guesses", 1).await;
    until_charged(&replicas, "thief", "guesses", 10).await;
}
