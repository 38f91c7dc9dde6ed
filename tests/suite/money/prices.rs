//! What calls are charged on a priced meter.

use serde_json::json;

use super::{dollars_left, priced};
use crate::support::{calls::Service, in_process::Stores, weir::Weir};

crate::on_each_store!(
    a_call_is_charged_its_price_in_the_same_step,
    a_settlement_replaces_the_estimates_of_the_meters_that_it_names,
    seeded_reservations_add_up_to_the_millionth,
);

const BUDGET: &str = "limits: { budget: { quota: $1/month, meter: usd } }";

async fn a_call_is_charged_its_price_in_the_same_step(stores: Stores) {
    let weir = stores.replica(&priced(
        "limits: { budget: { quota: $1/month, meter: usd }, out: { rate: 20k/min, meter: output } }",
    ));
    let ask = |output: u64| {
        format!("tenant=a model=large-2 | meter=input #hits=1000 | meter=output #hits={output}")
    };
    let first = weir.call(&ask(10_000)).await;
    assert_eq!(first.header("X-RateLimit-Remaining-Usd"), Some("0.235"));

    // The tokens would fit, and are not charged.
    let refused = weir.call(&ask(3_000)).await;
    assert_eq!(refused.header("X-RateLimit-Remaining-Output"), Some("10000"));
    assert_eq!(
        refused.problem()["detail"],
        "The limit 'budget' (a quota of $1 per month) has too little left for this call. \
         Try again in 21 d 12 h, at 2027-04-01T00:00:00Z."
    );

    // A fraction of a millionth is rounded up once for the call, and down for a refund.
    weir.call("tenant=b model=small-1 | meter=input #hits=1 | meter=output #hits=1").await;
    assert_eq!(dollars_left(&weir, "b").await, "0.999999");
    weir.call("tenant=b model=small-1 | meter=input #refund=1").await;
    assert_eq!(dollars_left(&weir, "b").await, "0.999999");
    weir.call("tenant=a model=large-2 | meter=output #refund=1000").await;
    assert_eq!(dollars_left(&weir, "a").await, "0.31");

    // An amount of the priced meter itself adds to the price, and a meter with no price is free.
    weir.call("tenant=c model=small-1 | spent=output #hits=100000 | spent=usd #hits=500").await;
    weir.call("tenant=c model=small-1 | spent=cached #hits=100000").await;
    assert_eq!(dollars_left(&weir, "c").await, "0.9695");
}

async fn a_settlement_replaces_the_estimates_of_the_meters_that_it_names(stores: Stores) {
    let weir = stores.replica(&priced(BUDGET));
    let cases: [(&str, &[(&str, &str)]); 4] = [
        ("all", &[("spent=input #hits=2000 | spent=output #hits=100", "0.9625")]),
        (
            "more",
            &[("spent=input #hits=0 | spent=cached #hits=1000 | spent=output #hits=0", "0.9985")],
        ),
        (
            "in-turn",
            &[
                ("spent=cached #hits=1000", "0.6835"),
                ("spent=output #hits=100", "0.976"),
                ("spent=input #hits=2000", "0.961"),
                ("spent=input #hits=2000", "0.931"),
            ],
        ),
        ("in-dollars", &[("spent=usd #hits=10000", "0.99")]),
    ];
    for (tenant, settlements) in cases {
        let call = format!("tenant={tenant} model=large-2 lease=one");
        weir.call(&format!("{call} | meter=input #hits=1000 | meter=output #hits=4000")).await;
        assert_eq!(dollars_left(&weir, tenant).await, "0.685");
        for (spent, left) in settlements {
            weir.call(&format!("{call} | {spent}")).await;
            assert_eq!(dollars_left(&weir, tenant).await, *left, "{tenant}: {spent}");
        }
    }
}

async fn seeded_reservations_add_up_to_the_millionth(stores: Stores) {
    let weir = stores.replica(&priced("limits: { budget: { rate: $1000/day, meter: usd } }"));
    let (mut random, mut millionths) = (fastrand::Rng::with_seed(18), 0);
    for lease in 0..40 {
        // These prices are in thousandths of a millionth.
        let models = [("large-1", [15_000, 75_000]), ("small-1", [75, 300])];
        let (model, [of_input, of_output]) = models[random.usize(..2)];
        let call = format!("tenant=a model={model} lease={lease}");
        for verb in ["meter", "spent"] {
            let [input, output] = [(); 2].map(|()| random.u64(..20_000));
            let amounts = format!("{verb}=input #hits={input} | {verb}=output #hits={output}");
            assert!(weir.call(&format!("{call} | {amounts}")).await.allowed());
            if verb == "spent" {
                millionths += (input * of_input + output * of_output).div_ceil(1_000);
            }
        }
    }
    let status = weir.call("tenant=a #hits=0").await;
    let (whole, fraction) =
        status.header("X-RateLimit-Remaining-Usd").unwrap().split_once('.').unwrap();
    assert_eq!(format!("{whole}{fraction:0<6}").parse(), Ok(1_000_000_000 - millionths));
}

#[tokio::test]
async fn a_client_cannot_choose_a_lower_price() {
    let policy = r#"meters:
  usd: { symbol: $, by: model, prices: { large: { output: 0.10 }, "*": { output: 0.01 } } }
tenants: { bound: { keys: [{ key: k, attributes: { model: large } }] } }
"#;
    let weir = Stores::embedded().replica(&format!("{policy}{BUDGET}"));
    for call in [
        "tenant=first model=small model=large",
        "tenant=last model=large model=small",
        "tenant=spelt model=LARGE␣",
        "api_key=k model=small",
    ] {
        let answer = weir.call(&format!("{call} | meter=output")).await;
        assert_eq!(answer.header("X-RateLimit-Remaining-Usd"), Some("0.90"), "{call}");
    }
}

#[tokio::test]
async fn a_call_with_no_price_is_refused_and_its_report_pays_the_highest() {
    let policy = priced(&format!("{BUDGET}\ntenants: {{ trial: {{ shadow: true }}, idle: }}"));
    let weir = Weir::start(&policy, &[]).await;
    for call in ["model=odd", "model=small-1 model=odd | meter=input", "| meter=input"] {
        let problem = weir.call(&format!("tenant=a {call}")).await.problem();
        assert_eq!(problem["limit"], "no-price", "{call}");
        assert_eq!(
            problem["detail"],
            "There is no price for this call's 'model'. Name one that is offered."
        );
    }
    assert!(weir.call("tenant=a").await.allowed());
    for report in ["model=odd | spent=output #hits=1000", "| spent=output #hits=1000"] {
        assert!(weir.call(&format!("tenant=a {report}")).await.allowed());
    }
    assert_eq!(dollars_left(&weir, "a").await, "0.85");
    weir.call("tenant=a | meter=output #refund=1000").await;
    assert_eq!(dollars_left(&weir, "a").await, "0.8503");

    assert!(weir.call("tenant=trial model=odd | meter=output #hits=1000").await.allowed());
    assert_eq!(weir.used("trial", "budget").await.0, 75_000);
    let is_in_shadow =
        |line: &str| line.starts_with("weir_shadow_total{") && line.contains("no-price");
    assert!(weir.metrics().await.lines().any(is_in_shadow));

    assert_eq!(weir.json("tenant show idle")["verdict"]["state"], "allowed");
    let verdict = &weir.json("tenant show a")["verdict"];
    assert_eq!(verdict["state"], "was_refused");
    assert_eq!(verdict["causes"][0]["limit"], "no-price");

    // No limit has `input` or `output`, and yet they are known.
    assert_eq!(weir.metric("weir_unknown_meter_total").await.unwrap_or_default(), 0.0);
}

#[tokio::test]
async fn prices_for_any_number_of_units_are_exact_and_never_overflow() {
    let policy =
        "meters: { usd: { symbol: $, prices: { seconds: 2/3600, images: $0.04, bytes: 0.09/1G } } }
limits: { budget: { quota: $1M/month, meter: usd } }";
    let weir = Weir::start(policy, &[]).await;
    let meters = json!({ "meters": { "seconds": 1800, "images": 3, "bytes": 2_000_000_000 } });
    let answer = weir.v1("check", "a", meters, "30s").await;
    assert_eq!(answer["limits"][0]["written"]["used"], "$1.30");

    let huge = json!({ "meters": { "images": 1_u64 << 53 } });
    assert_eq!(weir.v1("check", "a", huge.clone(), "30s").await["refusedBy"], "budget");
    weir.v1("settle", "a", huge, "30s").await;
    assert_eq!(weir.used("a", "budget").await.0, 1 << 53);
}
