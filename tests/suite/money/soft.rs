//! Limits that refuse nothing, and report what goes over them.

use weir::decision::{Amounts, Ask, Call, Intent, UsageReport};

use super::priced;
use crate::support::{calls::Service, in_process::Stores};

crate::on_each_store!(a_soft_limit_counts_everything_and_refuses_nothing);

const POLICY: &str = "on_store_failure: deny
limits:
  budget: { quota: $1/month, meter: usd, soft: true }
  calls: { rate: 3/min, on_store_failure: local }";

async fn goes_over(stores: &Stores) {
    let weir = stores.replica(&priced(POLICY));
    let call = "tenant=a model=large-1 | meter=output #hits=";
    // The second call is larger than the whole limit, and the last is refused by another.
    for (output, passes, left, over) in [
        (10_000, true, "0.25", None),
        (20_000, true, "0", Some("1.25")),
        (0, true, "0", Some("1.25")),
        (10_000, false, "0", Some("1.25")),
    ] {
        let answer = weir.call(&format!("{call}{output}")).await;
        let [remaining, overage] =
            ["Remaining", "Overage"].map(|name| answer.header(&format!("X-RateLimit-{name}-Usd")));
        assert_eq!((answer.allowed(), remaining, overage), (passes, Some(left), over));
    }

    let hard = stores.replica(&priced("limits: { budget: { quota: $1/month, meter: usd } }"));
    assert!(!hard.call("tenant=a").await.allowed());
}

async fn a_soft_limit_counts_everything_and_refuses_nothing(stores: Stores) {
    goes_over(&stores).await;
}

#[tokio::test]
async fn a_soft_limit_refuses_nothing_without_redis() {
    let data = tempfile::tempdir().unwrap();
    goes_over(&Stores::without_redis(data.path()).await).await;
}

#[tokio::test]
async fn a_decision_tells_the_overage_that_its_call_has_added() {
    let weir =
        Stores::embedded().replica("limits: { it: { quota: 100/day, meter: m, soft: true } }");
    let active = weir.active.load_full();
    let domain = active.policy.native_domains().next().unwrap();
    let amount = |amount| Amounts(vec![("m".into(), amount)]);
    let ask = |meters| Intent::Ask(Ask { meters, reservation: Some("r".into()), ..Ask::default() });
    let settle = |spent| {
        Intent::Report(UsageReport { spent, reservation: Some("r".into()), ..Default::default() })
    };
    for (intent, expected) in [
        (ask(amount(70)), (0, 70, 0)),
        (ask(amount(50)), (70, 120, 20)),
        (settle(amount(10)), (120, 80, -20)),
        (settle(amount(45)), (80, 125, 25)),
        (ask(amount(5)), (125, 130, 5)),
    ] {
        let call = Call::new("api", [("tenant", "a")].into_iter().collect(), intent);
        let decision = weir.limiter.decide(domain, active.metrics(0), &call).await.unwrap();
        let state = decision.limits[0];
        assert_eq!((state.used_before(), state.reading.used, state.added_overage()), expected);
    }
}
