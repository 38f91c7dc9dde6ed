//! What every store must do, through `ShouldRateLimit` and on a clock that the test moves.

use futures_util::future::join_all;

use crate::support::{calls::Service, in_process::Stores};

crate::on_each_store!(
    a_refused_call_costs_nothing,
    usage_survives_a_change_of_size_or_tier,
    a_call_that_can_never_fit_says_so,
    limits_with_different_names_count_apart,
    zero_hits_look_without_charging,
    a_refund_stops_at_what_was_used,
    large_amounts_are_exact,
    months_are_real_months,
    a_tenants_limit_overrides_its_tiers,
    a_window_slides,
    a_bucket_bursts_then_refills_evenly,
    a_clock_that_steps_back_grants_nothing,
    per_counts_each_value_inside_a_client_or_across_them,
    a_pool_and_a_client_are_charged_together_or_not_at_all,
    the_longest_wait_binds_even_when_it_is_a_pools,
    replicas_with_different_policies_keep_each_others_counters,
    concurrent_calls_are_exact,
    the_largest_calls_fit_the_script,
);

async fn a_refused_call_costs_nothing(stores: Stores) {
    let weir = stores.replica("limits: { second: 2/s, daily: { quota: 10/day } }");
    assert_eq!(weir.passes_at_once("tenant=a", 50, 50).await, 2);
    let daily = stores.replica("limits: { daily: { quota: 10/day } }");
    assert_eq!(daily.call("tenant=a #hits=0").await.remaining(), 8);
}

async fn usage_survives_a_change_of_size_or_tier(stores: Stores) {
    for (client, limit) in
        ["SIZE/hour", "{ quota: SIZE/hour }", "{ rate: SIZE/hour, burst: SIZE }"].iter().enumerate()
    {
        let [three, five, six] = ["3", "5", "6"].map(|size| limit.replace("SIZE", size));
        let call = format!("tenant={client}");
        assert_eq!(
            stores.replica(&format!("limits: {{ hour: {three} }}")).passes(&call, 20).await,
            3
        );
        assert_eq!(
            stores.replica(&format!("limits: {{ hour: {five} }}")).passes(&call, 20).await,
            2
        );
        let upgraded =
            stores.replica(&format!("default_tier: pro\ntiers: {{ pro: {{ hour: {six} }} }}"));
        assert_eq!(upgraded.passes(&call, 20).await, 1);

        let lowered = stores.replica(&format!("limits: {{ hour: {three} }}"));
        let refusal = lowered.call(&call).await;
        assert_eq!((refusal.allowed(), refusal.remaining()), (false, 0));
        stores.wait(refusal.retry_after().unwrap() * 1000);
        assert!(lowered.call(&call).await.allowed());
    }
}

async fn a_call_that_can_never_fit_says_so(stores: Stores) {
    let weir = stores.replica(
        "limits: { hour: 10/hour, closed: { rate: 0/min, burst: 5, match: { closed: yes } } }",
    );
    assert!(weir.call("tenant=a #hits=4").await.allowed());
    for call in ["tenant=a #hits=20", "tenant=a closed=yes"] {
        let refusal = weir.call(call).await;
        assert_eq!((refusal.allowed(), refusal.retry_after()), (false, None));
        assert!(refusal.problem()["detail"].as_str().unwrap().contains("can never fit"));
    }
    assert!(weir.call("tenant=a #hits=6").await.allowed());
}

async fn limits_with_different_names_count_apart(stores: Stores) {
    let weir = stores.replica(
        "endpoints: { a: /a, b: /b }\n\
         limits: { on-a: { rate: 2/hour, endpoint: a }, on-b: { rate: 2/hour, endpoint: b } }",
    );
    assert_eq!(weir.passes("tenant=t path=/a", 3).await, 2);
    assert_eq!(weir.passes("tenant=t path=/b", 3).await, 2);
}

async fn zero_hits_look_without_charging(stores: Stores) {
    let weir = stores.replica("limits: { hour: 1/hour }\nshared: { pool: 1/hour }");
    assert_eq!(weir.passes("tenant=a #hits=0", 3).await, 3);
    assert!(stores.servers.iter().all(|server| server.keys().is_empty()));
    assert_eq!(weir.passes("tenant=a", 2).await, 1);
    assert!(!weir.call("tenant=a #hits=0").await.allowed());
}

async fn a_refund_stops_at_what_was_used(stores: Stores) {
    let weir = stores.replica(
        "limits: { window: 5/hour, quota: { quota: 5/hour }, bucket: { rate: 5/hour, burst: 5 } }\n\
         shared: { pool: 5/hour }",
    );
    assert!(weir.call("tenant=a #refund=100").await.allowed());
    assert_eq!(weir.passes("tenant=a", 6).await, 5);
    assert_eq!(weir.call("tenant=a #refund=2").await.remaining(), 2);
    assert_eq!(weir.passes("tenant=a", 6).await, 2);
    assert_eq!(weir.call(&format!("tenant=a #refund={}", 1_u64 << 53)).await.remaining(), 5);
    assert!(stores.servers.iter().all(|server| server.keys().is_empty()));
}

async fn large_amounts_are_exact(stores: Stores) {
    let weir = stores.replica("limits: { month: { quota: 5_000_000_000/month } }");
    let first = weir.call("tenant=a #hits=1").await;
    assert_eq!((first.remaining(), first.status().limit_remaining), (4_999_999_999, u32::MAX));
    assert_eq!(first.status().current_limit.as_ref().unwrap().requests_per_unit, u32::MAX);
    assert_eq!(weir.passes("tenant=b #hits=4000000000", 2).await, 1);

    let most = 1_u64 << 53;
    let weir = stores.replica(&format!(
        "limits: {{ w: {most}/day, q: {{ quota: {most}/day }}, b: {{ rate: {most}/day, burst: {most} }} }}"
    ));
    for too_many in [most + 1, u64::MAX] {
        assert!(!weir.call(&format!("tenant=c #hits={too_many}")).await.allowed());
    }
    assert_eq!(weir.call(&format!("tenant=c #hits={}", most - 1)).await.remaining(), 1);
    assert!(!weir.call("tenant=c #hits=2").await.allowed());
    assert_eq!(weir.passes("tenant=c", 2).await, 1);
}

async fn months_are_real_months(stores: Stores) {
    let weir = stores.replica("limits: { month: { quota: 1/month } }");
    stores.set_date("2027-01-31T23:59:59");
    assert!(weir.call("tenant=a").await.allowed());
    stores.set_date("2027-02-01T00:00:00");
    assert!(weir.call("tenant=a").await.allowed());
    stores.set_date("2027-02-28T00:00:00");
    let refusal = weir.call("tenant=a").await;
    assert_eq!((refusal.allowed(), refusal.retry_after()), (false, Some(86_400)));
    assert_eq!(refusal.header("X-RateLimit-Reset"), Some("1803859200"));
}

async fn a_tenants_limit_overrides_its_tiers(stores: Stores) {
    let weir = stores.replica(
        "default_tier: free\ntiers: { free: { minute: 2/min } }\ntenants: { acme: { limits: { minute: 5/min } } }",
    );
    assert_eq!(weir.passes("tenant=acme", 9).await, 5);
    assert_eq!(weir.passes("tenant=other", 9).await, 2);
}

async fn a_window_slides(stores: Stores) {
    let weir = stores.replica("limits: { minute: 10/min }");
    assert_eq!(weir.passes("tenant=a", 4).await, 4);
    stores.wait(50_000);
    assert_eq!(weir.passes("tenant=a", 10).await, 6);
    stores.wait(9_999);
    assert_eq!(weir.call("tenant=a").await.retry_after(), Some(1));
    stores.wait(1);
    assert_eq!(weir.passes("tenant=a", 10).await, 4);
    assert_eq!(weir.call("tenant=a").await.retry_after(), Some(50));
    assert_eq!(weir.call("tenant=a #hits=7").await.retry_after(), Some(60));
}

async fn a_bucket_bursts_then_refills_evenly(stores: Stores) {
    let weir = stores.replica("limits: { minute: { rate: 120/min, burst: 30 } }");
    assert_eq!(weir.passes("tenant=a", 40).await, 30);
    for _ in 0..4 {
        stores.wait(499);
        assert_eq!(weir.passes("tenant=a", 2).await, 0);
        stores.wait(1);
        assert_eq!(weir.passes("tenant=a", 2).await, 1);
    }
    let faster = stores.replica("limits: { minute: { rate: 1200/min, burst: 30 } }");
    stores.wait(500);
    assert_eq!(faster.passes("tenant=a", 40).await, 10);
    stores.wait(3_600_000);
    assert_eq!(weir.passes("tenant=a", 40).await, 30);
}

async fn a_clock_that_steps_back_grants_nothing(stores: Stores) {
    for (client, limit) in
        ["4/min", "{ quota: 4/min }", "{ rate: 4/min, burst: 4 }"].iter().enumerate()
    {
        let (weir, call) =
            (stores.replica(&format!("limits: {{ minute: {limit} }}")), format!("tenant={client}"));
        let start = stores.now();
        assert_eq!(weir.passes(&call, 2).await, 2);
        stores.set_time(start - 3_600_000);
        assert_eq!(weir.passes(&call, 4).await, 2, "{limit}");
        // The bucket would have its first token back a second later.
        stores.wait(14_000);
        assert_eq!(weir.passes(&call, 4).await, 0, "{limit}");
    }
}

async fn per_counts_each_value_inside_a_client_or_across_them(stores: Stores) {
    let weir = stores.replica(
        "limits: { each-user: { rate: 2/hour, per: [user] } }\nshared: { by-user: { rate: 3/hour, per: [user] } }",
    );
    assert_eq!(weir.passes("tenant=a user=ann", 5).await, 2);
    assert_eq!(weir.passes("tenant=a user=bob", 1).await, 1);
    assert_eq!(weir.passes("tenant=b user=ann", 5).await, 1);
    // With no user, each client is counted alone, and none uses up another's.
    assert_eq!(weir.passes("tenant=a", 5).await, 2);
    assert_eq!(weir.passes("tenant=b", 5).await, 2);
    // Two users in one call are both charged, or neither.
    assert_eq!(weir.passes("tenant=a user=bob | user=cy", 5).await, 1);
    assert_eq!(weir.passes("tenant=a user=cy", 5).await, 1);
}

async fn a_pool_and_a_client_are_charged_together_or_not_at_all(stores: Stores) {
    let own =
        "limits: { window: 3/hour, quota: { quota: 3/hour }, bucket: { rate: 3/hour, burst: 3 } }";
    let weir =
        stores.replica(&format!("{own}\nshared: {{ small: 4/hour, large: {{ quota: 10/day }} }}"));
    assert_eq!(weir.passes_at_once("tenant=flood", 100, 20).await, 3);
    assert_eq!(weir.passes("tenant=b", 10).await, 1);
    assert_eq!(weir.call("tenant=b").await.limit(), Some("small"));

    assert_eq!(stores.replica(own).passes("tenant=b", 10).await, 2);
    assert_eq!(
        stores.replica("shared: { large: { quota: 10/day } }").passes("tenant=c", 10).await,
        6
    );
}

async fn the_longest_wait_binds_even_when_it_is_a_pools(stores: Stores) {
    let weir = stores
        .replica("limits: { second: 1/s, minute: 1/min, roomy: 9/day }\nshared: { pool: 1/hour }");
    assert!(weir.call("tenant=a").await.allowed());
    let refusal = weir.call("tenant=a").await;
    assert_eq!((refusal.limit(), refusal.retry_after()), (Some("pool"), Some(3600)));
    stores.wait(3_600_000);
    assert!(weir.call("tenant=a").await.allowed());
}

async fn replicas_with_different_policies_keep_each_others_counters(stores: Stores) {
    let (old, new) =
        (stores.replica("limits: { day: 3/day }"), stores.replica("limits: { second: 3/s }"));
    assert_eq!(old.passes("tenant=a", 2).await, 2);
    assert_eq!(new.passes("tenant=a", 2).await, 2);
    for server in &stores.servers {
        assert!(server.keys().iter().all(|key| server.ask::<u64>(&format!("TTL {key}")) > 86_000));
    }
    assert_eq!(old.passes("tenant=a", 5).await, 1);
}

async fn concurrent_calls_are_exact(stores: Stores) {
    let policy = "limits: { hour: 40/hour }\nshared: { pool: { quota: 100/day } }";
    let replicas = [stores.replica(policy), stores.replica(policy)];
    let clients = ["tenant=a", "tenant=b", "tenant=c"];
    let floods = clients.map(async |client| {
        join_all(replicas.iter().map(|weir| weir.passes_at_once(client, 200, 100)))
            .await
            .iter()
            .sum::<usize>()
    });
    let passed = join_all(floods).await;
    assert_eq!(passed.iter().sum::<usize>(), 100);

    let own = stores.replica("limits: { hour: 40/hour }");
    for (client, passed) in clients.iter().zip(passed) {
        assert_eq!(own.call(&format!("{client} #hits=0")).await.remaining(), 40 - passed as u64);
    }
}

async fn the_largest_calls_fit_the_script(stores: Stores) {
    let weir = stores
        .replica("limits: { each: { rate: 3/hour, meter: tokens, per: user, cooldown: 1s } }");
    let users: String = (0..256).map(|user| format!("user={user} ")).collect();
    assert_eq!(weir.passes_at_once(&format!("{users} meter=tokens lease=a"), 8, 8).await, 3);
}
