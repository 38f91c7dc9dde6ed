//! Costs and overage in the history.

use std::fs;

use serde_json::json;

use crate::support::{calls::Service, eventually, weir::Weir};

const POLICY: &str = "
meters:
  usd: { symbol: $, decimals: 6, prices: { input: 15/1M, output: 75/1M } }
limits:
  budget: { quota: $1/year, meter: usd, soft: true }
  larger: { quota: $2/year, meter: usd, soft: true }
  calls: { quota: 2/year, soft: true }";

#[tokio::test]
async fn costs_and_overage_agree_with_the_counters_and_read_as_money() {
    let weir = Weir::start(POLICY, &[]).await;
    // The input is never settled, so its estimate of $0.015 stays beside the output's $2.25.
    weir.call("tenant=acme lease=1 | meter=input #hits=1000 | meter=output #hits=40000").await;
    weir.call("tenant=acme lease=1 | spent=output #hits=30000").await;
    weir.call("tenant=acme #hits=4 | meter=requests #hits=1").await;
    assert_eq!(weir.used("acme", "budget").await.0, 2_265_000);
    weir.call("tenant=refunded meter=usd #hits=5").await;
    weir.call("tenant=refunded | meter=input #refund=2").await;

    let header =
        "tenant,requests,refusals,input,output,meter:requests,usd,requests_overage,usd_overage";
    let lines = [header, "acme,5,0,1000,30000,1,2.265,3,1.265", "refunded,0,0,-2,0,0,0,0,0"];
    weir.until_usage("--by tenant", &lines).await;
    let table = weir.tell("usage acme --by tenant");
    assert!(
        table.lines().nth(1).unwrap().ends_with("  $2.265                 3       $1.265"),
        "{table}"
    );
    let answer = weir.json("usage acme");
    assert_eq!(answer["columns"][5], json!({ "name": "usd", "symbol": "$", "decimals": 6 }));
    assert_eq!(answer["rows"][0]["usd"], 2_265_000);

    // What was counted in millionths keeps its worth when the meter comes to count cents.
    let in_cents = format!(
        "domain: api\nhistory: {{ days: 7 }}{}",
        POLICY.replace("decimals: 6", "decimals: 2")
    );
    fs::write(weir.process.path("weir.yaml"), in_cents).unwrap();
    let change = "from 90 days by tenant to 7 days by tenant, so its older days are deleted";
    eventually("the policy is reloaded", async || weir.process.log().contains(change)).await;
    weir.call("tenant=acme | spent=usd #hits=150").await;
    assert_eq!(weir.json("usage acme --by tenant")["rows"][0]["usd"], 3_765_000);
}
