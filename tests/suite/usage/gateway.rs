//! deploy/envoy/llm/budgets.yaml behind real Envoy, with two replicas and a Cluster.

use std::{collections::BTreeMap, env, fs, ops::Range};

use futures_util::{StreamExt, future::join_all, stream};
use itertools::{Itertools, iproduct};
use rustix::process::Signal;
use serde_json::Value;
use weir::limit::Notation;

use crate::support::{
    eventually,
    gateway::DEPLOY,
    llm::{LlmApi, LlmCall, LlmCost, LlmGateway, ProviderProtocol},
    receiver::WebhookReceiver,
    redis::Cluster,
    weir::Weir,
};

/// No number of calls uses up the limits of these two.
const LARGE_TENANTS: &str = "tenants:
  acme:
    tier: scale
    limits:
      requests: 1G/min
      running: 1M
      unmeasured: 1G/hour
      output: { rate: 1000G/min, where: {} }
      project: $1M/month
      budget: $1M/month
  initech:
    tier: prepaid
    limits: { requests: 1G/min, running: 1M, unmeasured: 1G/hour, output: { rate: 1000G/min, where: {} } }
";

/// Each family's first model has these prices for input and output, in cents for a million tokens.
const FAMILIES: [(&str, u64, u64); 5] = [
    ("nano", 5, 40),
    ("small", 25, 200),
    ("code", 125, 1000),
    ("large", 300, 1500),
    ("reason", 1500, 7500),
];
/// The six models of a family cost so many tenths of that.
const VERSIONS: [u64; 6] = [10, 10, 12, 12, 16, 20];

/// Works out a call's cost in millionths of a dollar. A cached token costs a tenth of one of input.
fn cost_of(call: &LlmCall) -> u64 {
    let (family, version) = call.model.split_once('-').unwrap();
    let (_, input_price, output_price) = FAMILIES.into_iter().find(|it| it.0 == family).unwrap();
    let LlmCost { input, cached, output, .. } = call.cost();
    let tenths = (10 * input + cached) * input_price + 10 * output * output_price;
    (tenths * VERSIONS[version.parse::<usize>().unwrap() - 1]).div_ceil(10 * 10 * 100)
}

/// Makes the calls of these seeds, and adds their costs to those of their keys.
async fn make_calls(gateway: &LlmGateway, seeds: Range<u64>, costs: &mut BTreeMap<String, u64>) {
    let models =
        iproduct!(FAMILIES, 1..=6).map(|((name, ..), version)| format!("{name}-{version}"));
    let models = models.collect_vec();
    let models = models.iter().map(String::as_str).collect_vec();
    let calls =
        seeds.map(|seed| LlmCall::seeded(seed, &["k-web", "k-search", "k-initech"], &models));
    let make = async |call: LlmCall| gateway.call(&call).await.map(|_| call).unwrap();
    let mut made = stream::iter(calls).map(make).buffer_unordered(32);
    while let Some(call) = made.next().await {
        *costs.entry(call.key.clone()).or_default() += cost_of(&call);
    }
}

fn limit_of(weir: &Weir, tenant: &str, name: &str) -> Value {
    let limits = weir.json(&format!("tenant show {tenant}"))["limits"].take();
    limits.as_array().unwrap().iter().find(|limit| limit["name"] == name).unwrap().clone()
}

/// Waits until Redis has every settlement. A settlement also ends its call's lease.
async fn until_settled(replicas: &[Weir]) {
    eventually("the calls are settled", async || {
        let debts = join_all(replicas.iter().map(|weir| weir.metric("weir_debts"))).await;
        let is_idle = |tenant| limit_of(&replicas[0], tenant, "running")["usage"]["used"] == 0;
        debts.iter().all(|it| it.unwrap_or(0.0) == 0.0)
            && ["acme", "initech"].into_iter().all(is_idle)
    })
    .await;
}

/// `WEIR_LLM_CALLS=100000` makes more calls.
#[tokio::test]
async fn the_gateway_holds_budgets_and_its_costs_agree_through_a_restart_and_an_outage() {
    let policy = fs::read_to_string(format!("{DEPLOY}/envoy/llm/budgets.yaml")).unwrap();
    assert!(policy.lines().count() < 100);
    let (mut cluster, receiver) = tokio::join!(Cluster::start(), WebhookReceiver::start());
    let url = cluster.url();
    let flags =
        [["--redis", &url], ["--redis-timeout", "20s"], ["--workers", "1"], receiver.flags()];
    let flags = flags.concat();
    let replica = async || {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("weir.yaml"), format!("{policy}{LARGE_TENANTS}")).unwrap();
        let weir = Weir::start_in(folder, &flags).await;
        weir.until_it_counts(2).await;
        weir
    };
    let replicas: [Weir; 2] = tokio::join!(replica(), replica()).into();
    for command in [
        "key add acme k-web --attribute project=web",
        "key add acme k-search --attribute project=search",
        "key add initech k-initech",
        "credit initech credits 100000usd --id invoice-1",
        "tenant set globex --tier build",
        "key add globex k-globex",
        "key add globex k-capped --attribute project=web",
        "override globex project 0.10usd --where project=web",
        "override globex budget 1usd",
    ] {
        replicas[0].tell(command);
    }
    let is_known = async || limit_of(&replicas[1], "globex", "budget")["size"] == 1_000_000;
    eventually("the other replica has the changes", is_known).await;
    let gateway = LlmGateway::start(&replicas, ProviderProtocol::Http2).await;
    hold_to_budgets(&gateway, &receiver).await;

    let third =
        env::var("WEIR_LLM_CALLS").map_or(300, |calls| calls.parse::<u64>().unwrap()).div_ceil(3);
    let mut costs = BTreeMap::new();
    make_calls(&gateway, 0..third, &mut costs).await;
    until_settled(&replicas).await;
    let [first, second] = replicas;
    let address = first.grpc.clone();
    let same_port = ["--grpc", &address];
    let replicas = [first.restart(Signal::TERM, &[&flags[..], &same_port].concat()).await, second];
    replicas[0].until_it_counts(2).await;
    for node in &mut cluster.nodes {
        node.stop().await;
    }
    make_calls(&gateway, third..2 * third, &mut costs).await;
    let come_back = join_all(cluster.nodes.iter_mut().map(|node| node.start_again()));
    tokio::join!(come_back, make_calls(&gateway, 2 * third..3 * third, &mut costs));
    until_settled(&replicas).await;

    let [web, search, initech] = ["k-web", "k-search", "k-initech"].map(|key| costs[key]);
    let weir = &replicas[1];
    assert_eq!(limit_of(weir, "acme", "budget")["usage"]["used"], web + search);
    assert_eq!(limit_of(weir, "initech", "credits")["usage"]["used"], initech);
    // The list of a limit's values is written beside the calls, a moment after them.
    eventually("each project has its cost", async || {
        let projects = limit_of(weir, "acme", "project")["values"].take();
        let used = projects.as_array().unwrap().iter().map(|it| it["usage"]["used"].as_u64());
        used.eq([web.max(search), web.min(search)].map(Some))
    })
    .await;

    let dollars = |cost| Notation { symbol: "$".into(), decimals: 6 }.number(cost);
    let expected = [("acme,search", search), ("acme,web", web), ("initech,", initech)];
    eventually("the export has the same costs", async || {
        let csv = weir.run("usage --csv --by tenant,project").1;
        let column = csv.lines().next().and_then(|head| head.split(',').position(|it| it == "usd"));
        expected.iter().all(|&(row, cost)| {
            let line = csv.lines().find(|line| line.starts_with(&format!("{row},")));
            line.zip(column).and_then(|(line, it)| line.split(',').nth(it)) == Some(&dollars(cost))
        })
    })
    .await;
    assert_eq!(receiver.posts().iter().unique_by(|post| &post.id).count(), 1);
}

/// globex has a budget of $1, and a project that is capped at 10 cents.
async fn hold_to_budgets(gateway: &LlmGateway, receiver: &WebhookReceiver) {
    let call = |key: &str, model: &str| LlmCall {
        key: key.into(),
        model: model.into(),
        max_tokens: 11_000,
        usage: LlmCost { input: 1_000, output: 11_000, ..LlmCost::default() },
        ..LlmCall::new(LlmApi::Chat)
    };
    let refused_by = async |key, model| {
        gateway.call(&call(key, model)).await.map(drop).unwrap_err().json()["limit"].take()
    };
    assert_eq!(refused_by("k-globex", "reason-7").await, "no-price");
    assert_eq!(refused_by("k-capped", "reason-1").await, "project");

    gateway.call(&call("k-globex", "reason-1")).await.map(drop).unwrap();
    let data = receiver.until_it_has(1).await[0].body["data"].clone();
    let told = ["client", "limit", "threshold", "used_text"].map(|field| data[field].to_string());
    assert_eq!(told.join(" "), r#""globex" "budget" 80 "$0.84""#);
}
