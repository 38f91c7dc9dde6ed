//! Calendars, costs, meters, paces, leases, cooldowns and shadows, on each store.

use std::{path::Path, time::Duration};

use futures_util::future::join_all;
use weir::{
    api::{Frontend, USABLE_DEADLINE, rls, v1},
    decision::{Attributes, Explanation},
    policy::Domain,
    proto::v1::CheckRequest,
};

use crate::support::{
    calls::{Answer, Service, request},
    eventually,
    in_process::Stores,
};

crate::on_each_store!(
    quotas_follow_a_time_zone_and_a_billing_day,
    an_endpoint_costs_its_highest_weight,
    meters_are_asked_first_and_reported_into_debt,
    a_report_replaces_its_estimate,
    a_pace_spaces_calls_and_a_caller_that_leaves_frees_its_turn,
    a_turn_past_the_deadline_is_refused_with_that_reason,
    a_lease_that_is_lost_while_its_call_is_held_refuses_the_call,
    leases_are_taken_renewed_released_and_expire,
    a_cooldown_is_not_extended_by_calls_meanwhile,
    a_limit_is_tried_then_piloted_then_enforced,
);

async fn quotas_follow_a_time_zone_and_a_billing_day(stores: Stores) {
    let weir = stores.replica(
        "timezone: america/new_york\nlimits: { it: { quota: 1/day } }\n\
         tenants: { billed: { timezone: Asia/Tokyo, cycle_day: 31, limits: { it: 1/month } } }",
    );
    // Midnight in New York, before a day of 23 hours.
    stores.set_date("2027-03-14T05:00:00");
    assert_eq!(weir.passes("tenant=a", 2).await, 1);
    assert_eq!(weir.call("tenant=a").await.retry_after(), Some(23 * 3600));

    // April's last day begins in Tokyo at 15:00 UTC on the 29th.
    for (utc, passes) in [
        ("2027-04-29T14:59:59", 1),
        ("2027-04-29T15:00:00", 1),
        ("2027-05-30T14:59:59", 0),
        ("2027-05-30T15:00:00", 1),
    ] {
        stores.set_date(utc);
        assert_eq!(weir.passes("tenant=billed", 2).await, passes, "{utc}");
    }
}

async fn an_endpoint_costs_its_highest_weight(stores: Stores) {
    let weir = stores.replica(
        "endpoints: { write: POST /**, export: POST /export, free: /free }\n\
         limits: { hour: { rate: 25/hour, cost: { write: 2, export: 10, free: 0 } } }",
    );
    for (call, remaining) in [
        ("path=/a", 24),
        ("method=POST path=/a #hits=2", 20),
        ("method=POST path=/export", 10),
        ("endpoint=export #refund=1", 20),
        ("#hits=15", 5),
    ] {
        assert_eq!(weir.call(call).await.remaining(), remaining, "{call}");
    }
    assert!(!weir.call("endpoint=export #hits=0").await.allowed());
    assert!(!weir.call(&format!("endpoint=export #hits={}", u64::MAX / 5)).await.allowed());
    assert_eq!(weir.passes("", 9).await, 5);
    assert!(weir.call("path=/free").await.allowed());
}

fn tokens_left(answer: &Answer) -> u64 {
    answer.header("X-RateLimit-Remaining-Tokens").unwrap().parse().unwrap()
}

async fn meters_are_asked_first_and_reported_into_debt(stores: Stores) {
    let weir = stores.replica(
        "limits:\n  requests: 10/min\n  tpm: { rate: 1000/min, meter: tokens }\n  \
         tpd: { quota: 2000/day, meter: tokens }\n  bytes: { rate: 100/s, burst: 100, meter: bytes }",
    );
    let both = weir.call("tenant=a | meter=tokens #hits=300").await;
    assert_eq!((both.limit(), both.remaining(), tokens_left(&both)), (Some("requests"), 9, 700));
    let too_many = weir.call("tenant=a | meter=tokens #hits=701 | meter=bytes #hits=5").await;
    assert_eq!(
        (too_many.limit(), too_many.remaining(), tokens_left(&too_many)),
        (Some("tpm"), 9, 700)
    );
    assert_eq!(too_many.header("X-RateLimit-Remaining-Bytes"), Some("100"));

    assert!(weir.call("tenant=a spent=tokens #hits=1500").await.allowed());
    for call in ["tenant=a", "tenant=a meter=tokens #hits=0"] {
        assert_eq!(weir.call(call).await.problem()["limit"], "tpm", "{call}");
    }
    assert!(weir.call("tenant=a meter=bytes #hits=100").await.allowed());
    stores.wait(60_000);
    assert_eq!(tokens_left(&weir.call("tenant=a").await), 200);
    assert_eq!(tokens_left(&weir.call("tenant=a meter=tokens #refund=500").await), 700);

    // A bucket's debt is paid off by its refill, and no debt wraps.
    weir.call("tenant=a spent=bytes #hits=1099").await;
    assert_eq!(weir.call("tenant=a").await.retry_after(), Some(10));
    assert_eq!(
        weir.passes(&format!("tenant=b spent=tokens spent=bytes #hits={}", 1_u64 << 53), 3).await,
        3
    );
    assert!(!weir.call("tenant=b").await.allowed());
}

async fn a_report_replaces_its_estimate(stores: Stores) {
    for (n, limit) in
        ["rate: 1000/hour", "quota: 1000/day", "rate: 1/day, burst: 1000"].iter().enumerate()
    {
        for place in ["limits", "shared"] {
            let weir =
                stores.replica(&format!("{place}: {{ {place}{n}: {{ {limit}, meter: tokens }} }}"));
            for (call, left) in [
                ("meter=tokens lease=one #hits=400", 600),
                ("meter=tokens lease=two #hits=300", 300),
                ("spent=tokens lease=one #hits=100", 600),
                ("spent=tokens lease=two #hits=350", 550),
                ("spent=tokens lease=unheard-of #hits=20 | spent=tokens #hits=30", 500),
                // An ID that is used again gets nothing for free.
                ("meter=tokens lease=job #hits=200", 300),
                ("meter=tokens lease=job #hits=200", 100),
                ("spent=tokens lease=job #hits=0", 300),
            ] {
                stores.wait(150_000);
                assert_eq!(tokens_left(&weir.call(call).await), left, "{place}, {limit}: {call}");
            }
        }
    }

    // An estimate from the last period gives nothing to this one.
    let weir = stores.replica("limits: { minute: { quota: 1000/min, meter: tokens } }");
    weir.call("meter=tokens lease=old #hits=900").await;
    stores.wait(60_000);
    weir.call("meter=tokens #hits=800").await;
    assert_eq!(tokens_left(&weir.call("spent=tokens lease=old #hits=0").await), 200);
}

/// How long a call would be held. None if it would be refused.
async fn next_turn(weir: &Frontend) -> Option<u64> {
    let dry_run = CheckRequest { domain: "api".into(), dry_run: true, ..CheckRequest::default() };
    let answer = v1::check(weir, dry_run, None).await.unwrap();
    answer.allowed.then_some(answer.delay_ms)
}

async fn a_pace_spaces_calls_and_a_caller_that_leaves_frees_its_turn(stores: Stores) {
    let weir =
        stores.replica("limits: { slow: { pace: 1/min, queue: 3 } }\nshared: { pool: 9/hour }");
    let until_next_turn_is =
        async |turn| eventually("the queue changes", async || next_turn(&weir).await == turn).await;
    let pool = stores.replica("shared: { pool: 9/hour }");
    let until_pool_has = async |left| {
        eventually("the pool changes", async || pool.call("#hits=0").await.remaining() == left)
            .await
    };

    assert!(weir.call("").await.allowed());
    let mut held = Vec::new();
    for (turn_after, left) in [(Some(120_000), 7), (Some(180_000), 6), (None, 5)] {
        let mut call = Box::pin(weir.call(""));
        tokio::select! {
            _ = &mut call => panic!("it was not held"),
            () = until_pool_has(left) => until_next_turn_is(turn_after).await,
        }
        // Lets the call read its outcome and begin to wait.
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut call).await.is_err());
        held.push(call);
    }
    let refusal = weir.call("").await;
    assert_eq!(refusal.retry_after(), Some(60));
    assert!(refusal.problem()["detail"].as_str().unwrap().contains("has a full queue"));

    // The last one's place comes off the end. The first one's becomes a gap, and nobody moves up.
    drop(held.pop());
    until_next_turn_is(Some(180_000)).await;
    drop(held.remove(0));
    until_next_turn_is(Some(60_000)).await;
    until_pool_has(7).await;
    stores.wait(60_000);
    assert!(weir.call("").await.allowed());
    assert_eq!(next_turn(&weir).await, Some(120_000));
}

async fn a_turn_past_the_deadline_is_refused_with_that_reason(stores: Stores) {
    let weir = stores.replica("limits: { slow: { pace: 1/min, queue: 3 } }");
    let within_10s = async || {
        let timeout = Duration::from_secs(10).mul_f64(USABLE_DEADLINE);
        Answer(rls::should_rate_limit(&weir, &request(""), Some(timeout)).await.unwrap())
    };
    assert!(within_10s().await.allowed());
    let refusal = within_10s().await;
    assert_eq!(refusal.retry_after(), Some(51));
    assert!(refusal.problem()["detail"].as_str().unwrap().contains("past its deadline"));
    assert_eq!(next_turn(&weir).await, Some(60_000));
}

async fn a_lease_that_is_lost_while_its_call_is_held_refuses_the_call(stores: Stores) {
    let jobs = "jobs: { concurrent: 1, lease: 1min }";
    let weir = stores.replica(&format!("limits: {{ {jobs}, slow: {{ pace: 1/2s }} }}"));
    let unpaced = stores.replica(&format!("limits: {{ {jobs} }}"));
    assert!(weir.call("").await.allowed());
    let (held, ()) = tokio::join!(weir.call("lease=held"), async {
        eventually("it is held", async || next_turn(&weir).await.is_none()).await;
        stores.wait(60_000);
        assert!(unpaced.call("lease=other").await.allowed());
    });
    assert_eq!(held.problem()["limit"], "jobs");
}

async fn leases_are_taken_renewed_released_and_expire(stores: Stores) {
    let weir = stores.replica(
        "endpoints: { export: /export }\n\
         limits: { jobs: { concurrent: 2, lease: 1min, endpoint: export }, hour: 8/hour }\n\
         shared: { all-jobs: { concurrent: 3, lease: 1min } }",
    );
    let take = async |tenant: &str, lease: &str| {
        weir.call(&format!("tenant={tenant} path=/export lease={lease}")).await
    };
    for (lease, allowed) in [("a", true), ("a", true), ("b", true), ("c", false)] {
        assert_eq!(take("t", lease).await.allowed(), allowed, "{lease}");
    }
    assert!(weir.call("tenant=t path=/export").await.allowed());

    // A refusal by the pool leaves the client's own places free.
    let others = join_all(["x", "y", "z"].map(|lease| take("other", lease))).await;
    assert_eq!(others.iter().filter(|answer| answer.allowed()).count(), 1);

    assert_eq!(weir.passes("tenant=t release=a", 2).await, 2);
    assert!(take("t", "c").await.allowed());
    assert_eq!(take("t", "d").await.retry_after(), Some(60));

    // `b` is renewed although the hour is used up. The holder of `c` has crashed.
    stores.wait(40_000);
    assert_eq!(weir.passes("tenant=t", 9).await, 3);
    assert!(weir.call("tenant=t path=/export lease=b #hits=0").await.allowed());
    stores.wait(20_000);
    assert!(weir.call("tenant=t path=/export lease=d #hits=0").await.allowed());
    assert_eq!(weir.call("tenant=t path=/export lease=e #hits=0").await.retry_after(), Some(40));

    let longer = stores.replica("limits: { jobs: { concurrent: 2, lease: 1hour } }");
    assert!(!longer.call("tenant=t lease=e").await.allowed());
    longer.call("tenant=t release=b").await;
    assert!(longer.call("tenant=t lease=e").await.allowed());
}

async fn a_cooldown_is_not_extended_by_calls_meanwhile(stores: Stores) {
    for place in ["limits", "shared"] {
        let weir =
            stores.replica(&format!("{place}: {{ {place}: {{ rate: 2/s, cooldown: 30s }} }}"));
        assert_eq!(weir.passes("tenant=a", 2).await, 2);
        for harmless in ["tenant=a #hits=0", "tenant=a #hits=3"] {
            assert!(weir.call(harmless).await.retry_after() < Some(30));
        }
        assert_eq!(weir.call("tenant=a").await.retry_after(), Some(30));
        stores.wait(29_000);
        let refusal = weir.call("tenant=a").await;
        assert_eq!(refusal.retry_after(), Some(1));
        assert!(refusal.problem()["detail"].as_str().unwrap().contains("cooling down"));
        assert!(weir.call("tenant=b").await.allowed());
        stores.wait(1_000);
        assert_eq!(weir.passes("tenant=a", 2).await, 2);
    }

    let weir = stores.replica("limits: { tokens: { rate: 2/s, meter: tokens, cooldown: 30s } }");
    weir.call("spent=tokens #hits=2").await;
    assert_eq!(weir.call("meter=tokens #hits=0").await.retry_after(), Some(1));
    assert_eq!(weir.call("").await.retry_after(), Some(30));
}

async fn a_limit_is_tried_then_piloted_then_enforced(stores: Stores) {
    let trial = stores.replica("limits: { new: { rate: 2/hour, shadow: true }, old: 5/hour }");
    assert_eq!(trial.call("tenant=a").await.remaining(), 4);
    assert_eq!(trial.passes("tenant=a", 9).await, 4);
    // It counted what it would have let through, and no more.
    assert_eq!(stores.replica("limits: { new: 3/hour }").passes("tenant=a", 9).await, 1);

    for (n, (policy, pilot, other)) in [
        ("limits: { it: { rate: 1/hour, shadow: true, enforce_for: [pilotN] } }", 1, 3),
        ("shadow: true\nenforce_for: pilotN\nlimits: { it: 1/hour }", 1, 3),
        ("shadow: true\nlimits: { it: 1/hour, kept: { rate: 2/hour, shadow: false } }", 2, 2),
        ("shadow: true\nlimits: { it: 1/hour }\ntenants: { pilotN: { shadow: false } }", 1, 3),
        ("limits: { it: 1/hour }\ntenants: { otherN: { shadow: true } }", 1, 3),
        ("shared: { it: { rate: 0/hour, shadow: true } }\nlimits: { own: 2/hour }", 2, 2),
    ]
    .into_iter()
    .enumerate()
    {
        let weir = stores.replica(&policy.replace('N', &n.to_string()));
        assert_eq!(weir.passes(&format!("tenant=pilot{n}"), 3).await, pilot, "{policy}");
        assert_eq!(weir.passes(&format!("tenant=other{n}"), 3).await, other, "{policy}");
    }
}

#[test]
fn explain_says_where_a_period_of_several_units_begins() {
    let text = "domain: api\ntimezone: Asia/Tokyo\nlimits: { a: { quota: 5/10year }, b: { quota: 5/day } }";
    let domain = Domain::parse(Path::new("weir.yaml"), text).unwrap();
    let attributes = Attributes::default();
    let notes = Explanation::new(&domain, &attributes, weir::storage::system_time()).notes;
    let year = jiff::Timestamp::now().in_tz("Asia/Tokyo").unwrap().year() / 10 * 10;
    let period = format!("from {year}-01-01 00:00:00 JST to {}-01-01 00:00:00 JST.", year + 10);
    assert!(notes[0].starts_with("`a`") && notes[0].ends_with(&period), "{notes:?}");
    assert_eq!(notes[1..], ["Its quotas follow Asia/Tokyo time."]);
}
