//! What a `self-service` token can do, and that it never gets a tenant more than operators give.

use std::{fs, path::Path};

use serde_json::json;
use weir::{
    directory::{Baseline, Direction, Override, OverrideTarget},
    policy::{Domain, PerValue, Selector},
};

use super::{POLICY, values_of};
use crate::{
    admin::documented_routes,
    support::{calls::Service, weir::Weir},
};

const OWN: &str = "dashboard-token-of-16";
const FULL: &str = "operator-token-of-16";

async fn start() -> Weir {
    start_with(POLICY).await
}

async fn start_with(policy: &str) -> Weir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), format!("domain: api{policy}")).unwrap();
    fs::write(folder.path().join("tokens"), format!("ops full {FULL}\nportal self-service {OWN}"))
        .unwrap();
    Weir::start_in(folder, &["--admin-tokens", "tokens"]).await
}

/// Makes each call, as a token, a line and a body, and expects its status.
async fn expect(weir: &Weir, calls: &[(&str, &str, &str, u16)]) {
    for &(token, line, body, status) in calls {
        let answer = weir.api_as(token, line, body).await;
        assert_eq!(answer.status, status, "{line} {body}: {}", answer.body);
    }
}

#[tokio::test]
async fn it_may_use_only_the_routes_that_are_meant_for_it() {
    let weir = start().await;
    let mut allowed = Vec::new();
    for (method, path) in documented_routes().into_iter().chain([("GET".into(), "/later".into())]) {
        if weir.api_as(OWN, &format!("{method} {}", &path[1..]), "").await.status != 403 {
            allowed.push(format!("{method} {path}"));
        }
    }
    let expected = [
        "GET /status",
        "GET /clients/x",
        "GET /tenants/x",
        "POST /tenants/x/keys",
        "POST /keys/revoke",
        "PUT /tenants/x/overrides/x",
        "DELETE /tenants/x/overrides/x",
        "GET /openapi.yaml",
    ];
    assert_eq!(allowed, expected);

    expect(
        &weir,
        &[
            (OWN, "GET clients/192.0.2.1", "", 403),
            (OWN, "GET usage?tenant=acme", "", 200),
            (OWN, "GET usage?tenant=anonymous", "", 403),
            (FULL, "PUT tenants/acme/overrides/total", r#"{"value":700,"reason":"hush"}"#, 200),
            (FULL, "PUT tenants/acme/overrides/secret", r#"{"value":700}"#, 200),
            (FULL, "POST block", r#"{"client":"acme","reason":"hush"}"#, 200),
        ],
    )
    .await;
    let seen = weir.api_as(OWN, "GET tenants/acme", "").await;
    assert_eq!(values_of(&seen.json(), "project"), ["project=listed 0/100"]);
    for hidden in ["hush", "secret", "regions"] {
        assert!(!seen.body.contains(hidden), "{hidden}: {}", seen.body);
    }
}

#[tokio::test]
async fn it_caps_a_budget_in_money_and_chooses_no_price() {
    let policy = r#"
meters: { usd: { symbol: $, decimals: 2, by: model, prices: { "*": { input: 3/1M } } } }
limits:
  budget: { quota: $100/month, meter: usd, per: [project], where: { project=web: $50/month } }
  prepaid: { balance: usd }
tenants: { acme: { keys: k-policy } }
"#;
    let weir = start_with(policy).await;
    let budget = "PUT tenants/acme/overrides/budget";
    expect(
        &weir,
        &[
            (OWN, budget, r#"{"value":"$20/month","where":"project=app"}"#, 200),
            (OWN, budget, r#"{"value":"$50.01","where":"project=web"}"#, 403),
            (OWN, "PUT tenants/acme/overrides/prepaid", r#"{"value":"unlimited"}"#, 403),
            (OWN, "POST tenants/acme/keys", r#"{"key":"k-1","attributes":"model=small"}"#, 403),
        ],
    )
    .await;
    let seen = weir.api_as(OWN, "GET tenants/acme", "").await.json();
    assert_eq!(values_of(&seen, "budget"), ["project=app 0/2000", "project=web 0/5000"]);
}

#[tokio::test]
async fn it_lowers_limits_and_leaves_those_of_operators_alone() {
    let weir = start().await;
    let [project, output] =
        ["project", "output"].map(|it| format!("PUT tenants/acme/overrides/{it}"));
    let end = "DELETE tenants/acme/overrides/project?where=project=web";
    expect(
        &weir,
        &[
            (OWN, &project, r#"{"value":101}"#, 403),
            (OWN, &project, r#"{"value":"unlimited","where":"project=web"}"#, 403),
            (OWN, &project, r#"{"value":"100/month"}"#, 403),
            (OWN, &project, r#"{"value":"1/2years"}"#, 403),
            (OWN, &project, r#"{"value":101,"self_service":false}"#, 403),
            (OWN, &project, r#"{"value":5,"where":{}}"#, 400),
            (OWN, &output, r#"{"value":9,"where":"model=large-1"}"#, 403),
            (OWN, "PUT tenants/acme/overrides/secret", r#"{"value":1}"#, 403),
            (OWN, &output, r#"{"value":40,"where":"model=*"}"#, 200),
            (OWN, &project, r#"{"value":30}"#, 200),
            (OWN, &project, r#"{"value":80,"where":{"project":"web"}}"#, 200),
        ],
    )
    .await;
    let size = async |call: &str| weir.size_for(&format!("tenant=acme {call}")).await;
    for (call, expected) in
        [("model=large-1", 8), ("model=vip", 40), ("project=app", 30), ("project=web", 80)]
    {
        assert_eq!(size(call).await, expected, "{call}");
    }

    expect(
        &weir,
        &[
            (FULL, &project, r#"{"value":20,"where":"project=web"}"#, 200),
            (OWN, &project, r#"{"value":21,"where":"project=web","for":"1h"}"#, 403),
            (OWN, end, "", 200),
            (OWN, end, "", 404),
        ],
    )
    .await;
    assert_eq!(size("project=web").await, 20);

    // What it has set under a raise does not outlast that raise.
    expect(
        &weir,
        &[
            (FULL, &project, r#"{"value":500,"where":"project=big","for":"1h"}"#, 200),
            (OWN, &project, r#"{"value":400,"where":"project=big"}"#, 200),
            (OWN, "DELETE tenants/acme/overrides/project", "", 200),
        ],
    )
    .await;
    assert_eq!(size("project=big").await, 400);
    expect(&weir, &[(FULL, "DELETE tenants/acme/overrides/project?where=project=big", "", 200)])
        .await;
    assert_eq!(size("project=big").await, 100);
    let audit = weir.api_as(FULL, "GET audit?search=portal+big", "").await.json();
    assert_eq!(
        audit[0]["after"],
        json!({ "self-service override project where project=big": "400/year" })
    );
}

#[tokio::test]
async fn its_keys_spare_a_call_no_limit() {
    let weir = start().await;
    let add = "POST tenants/acme/keys";
    expect(
        &weir,
        &[
            (FULL, add, r#"{"key":"k-set","attributes":{"project":"capped"}}"#, 200),
            (OWN, add, r#"{"key":"k-set","attributes":{}}"#, 403),
            (OWN, add, r#"{"key":"k-policy","attributes":{"project":"other"}}"#, 403),
            (OWN, "POST keys/revoke", r#"{"key":"k-set","tenant":"other"}"#, 404),
            (OWN, "POST keys/revoke", r#"{"key":"k-set","tenant":"acme"}"#, 200),
            (OWN, add, r#"{"key":"k-set"}"#, 403),
            (OWN, "POST tenants/minted/keys", r#"{"key":"k-1"}"#, 403),
            (OWN, add, r#"{"key":"k-1","attributes":{"tier":"pro"}}"#, 400),
            (OWN, add, r#"{"key":"k-1","attributes":{"model":"vip"}}"#, 403),
            (OWN, add, r#"{"key":"k-1","attributes":{"region":"eu"}}"#, 403),
            (OWN, add, r#"{"key":"k-1","attributes":{"model":"small"}}"#, 200),
            (OWN, add, r#"{"key":"k-2","attributes":{"project":"web","internal":"yes"}}"#, 200),
            (
                OWN,
                "PUT tenants/acme/overrides/project",
                r#"{"value":3,"where":"project=web"}"#,
                200,
            ),
        ],
    )
    .await;
    assert_eq!(weir.passes("api_key=k-1 model=large-1", 10).await, 8);
    assert_eq!(weir.passes("api_key=k-2", 2).await, 2);
    assert_eq!(weir.passes("api_key=k-2 project=other", 2).await, 1);
    let verdict = &weir.api_as(FULL, "GET tenants/acme", "").await.json()["verdict"];
    let cause =
        verdict["causes"].as_array().unwrap().iter().find(|it| it["limit"] == "project").unwrap();
    assert_eq!(cause["remedies"], json!(["reset"]));
    assert!(cause["detail"].as_str().unwrap().ends_with("through self-service."), "{cause}");
}

#[test]
fn no_mix_of_overrides_lets_self_service_give_more_than_operators_do() {
    let policy = r#"domain: api
limits:
  it: { rate: 50/min, burst: 90, per: [model, user], where: { "model=a*": 10, user=b: 200, user=ab: unlimited } }"#;
    let domain = Domain::parse(Path::new("weir.yaml"), policy).unwrap();
    let baseline = Baseline { domain: &domain, policy_entry: None, tier: None, is_of_pools: false };
    let selectors =
        ["", "", "model=a", "model=*", "model=*b", "user=b", "user=a*", "model=ab,user=b"];
    let sizes =
        ["0", "5", "10", "40", "50", "100", "300", "unlimited", "60/hour", "1/s", "4000/hour"];
    let mut random = fastrand::Rng::with_seed(18);
    let mut lowered = 0;
    for _ in 0..400 {
        let overrides: Vec<Override> = (0..random.usize(1..7))
            .map(|_| {
                let selector = Selector::parse(random.choice(selectors).unwrap()).ok();
                let target =
                    OverrideTarget { limit: "it".into(), selector, is_self_service: random.bool() };
                let direction =
                    random.choice([None, Some(Direction::Cap), Some(Direction::Raise)]).unwrap();
                Override {
                    direction,
                    ..Override::new(target, random.choice(sizes).unwrap().into(), None, "")
                }
            })
            .collect();
        let of_operators = overrides.iter().filter(|it| !it.target.is_self_service);
        let [with, without] = [baseline.apply(&overrides), baseline.apply(of_operators)]
            .map(|mut it| it.rules.pop().unwrap_or_else(|| baseline.rule("it").unwrap().clone()));
        for (model, user) in itertools::iproduct!(["a", "ab", "b", "c"], ["a", "ab", "b", "c"]) {
            let values = [("model", model), ("user", user)]
                .map(|(name, it)| PerValue::of_shown(&domain, name, it));
            let [with, without] = [&with, &without].map(|rule| rule.for_values(&values));
            assert!(
                with.fits_within(without),
                "{model} {user}: {with}, not {without}: {overrides:#?}"
            );
            lowered += usize::from(!without.fits_within(with));
        }
    }
    assert!(lowered > 1_000, "{lowered}");
}
