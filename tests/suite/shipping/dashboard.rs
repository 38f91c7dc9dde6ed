//! Each query of deploy/grafana/weir.json, against a Prometheus that scraped real traffic.

use std::{
    collections::BTreeMap,
    fs,
    ops::RangeInclusive,
    process::Command,
    time::{Duration, SystemTime},
};

use itertools::Itertools;
use regex_lite::{Captures, Regex};
use serde_json::{Value, json};
use weir::proto::envoy::RateLimitRequest;

use super::{document, free_address, items, text};
use crate::support::{
    calls::{Service, request},
    eventually,
    process::Process,
    prometheus::{Prometheus, escaped},
    redis::RedisServer,
    weir::Weir,
};

const POLICY: &str = "
endpoints: { login: POST /login }
limits: { login: { rate: 2/hour, endpoint: login } }
default_tier: free
tiers:
  anonymous: { hour: 100/hour }
  free: { hour: 10/hour }
  pro: { large: 20/hour, trial: { rate: 15/hour, shadow: true } }
tenants: { acme: { tier: pro } }
---
domain: edge
descriptors: [{ key: user, rate_limit: { unit: year, requests_per_unit: 10 } }]
";
const REGIONAL_POLICY: &str = "
limits: { hour: 1000000/hour }
shared: { backend: { rate: 1000/s, adapt: { errors: 5%, floor: 20% } } }
";
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// The dashboard as someone has set it.
#[derive(Clone)]
struct View<'a> {
    prometheus: &'a Prometheus,
    job: &'a str,
    domain: &'a str,
    /// Both the time range and a bar's width.
    window: String,
    at: SystemTime,
}

impl View<'_> {
    fn filled_in(&self, query: &Value) -> String {
        let query = text(query).replace("$job", self.job).replace("$domain", self.domain);
        let windows = ["$__range", "$__interval", "$__rate_interval"];
        windows.iter().fold(query, |query, variable| query.replace(variable, &self.window))
    }

    /// The values of all of a panel's queries, by their legends.
    async fn panel(&self, title: &str) -> BTreeMap<String, f64> {
        let panel = panels().into_iter().find(|panel| panel["title"] == title).unwrap();
        let (label, mut rows) = (Regex::new(r"\{\{(\w+)\}\}").unwrap(), BTreeMap::new());
        for target in items(&panel["targets"]) {
            let query = self.filled_in(&target["expr"]);
            for (labels, value) in self.prometheus.query(&query, self.at).await {
                let value_of = |name: &Captures| text(&labels[&name[1]]).to_owned();
                let legend = label.replace_all(text(&target["legendFormat"]), value_of);
                assert_eq!(rows.insert(legend.into_owned(), value), None, "{title}");
            }
        }
        rows
    }

    /// Returns the title.
    async fn shows<'t>(&self, title: &'t str, rows: &[(&str, RangeInclusive<f64>)]) -> &'t str {
        let shown = self.panel(title).await;
        let is_shown = |(legend, range): &(&str, RangeInclusive<f64>)| {
            shown.get(*legend).is_some_and(|value| range.contains(value))
        };
        assert!(shown.len() == rows.len() && rows.iter().all(is_shown), "{title}: {shown:?}");
        title
    }

    /// The choices of one of the dashboard's variables.
    async fn choices(&self, name: &str) -> Value {
        let dashboard = document("deploy/grafana/weir.json");
        let variable = items(&dashboard["templating"]["list"]).find(|it| it["name"] == name);
        let query = self.filled_in(&variable.unwrap()["query"]);
        let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        self.prometheus.api(&format!("label/{label}/values?match[]={}", escaped(series))).await
    }
}

fn panels() -> Vec<Value> {
    let dashboard = document("deploy/grafana/weir.json");
    items(&dashboard["panels"]).filter(|it| it["targets"].is_array()).cloned().collect()
}

fn exactly(value: impl Into<f64> + Copy) -> RangeInclusive<f64> {
    value.into()..=value.into()
}

/// `increase` stretches what it saw to the ends of its window.
fn about(value: f64) -> RangeInclusive<f64> {
    value..=value * 2.0
}

/// Of `region`, which is a job of its own, only the metrics of regions and pools are kept.
fn scrape(replicas: &[Weir], region: &Weir) -> (Process, Prometheus) {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let targets = replicas.iter().map(|weir| &weir.admin).collect_vec();
    let job =
        format!("job_name: weir, scrape_interval: 1s, static_configs: [targets: {targets:?}]");
    let regional_job = format!(
        "job_name: eu, scrape_interval: 1s, static_configs: [targets: [{:?}]], metric_relabel_configs: \
         [{{ action: keep, source_labels: [__name__], regex: 'weir_(region|pool)_.*' }}]",
        region.admin
    );
    let config = format!("scrape_configs: [{{ {job} }}, {{ {regional_job} }}]");
    fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    command.args(["--web.listen-address", &address]);
    (Process::start(&mut command, folder), Prometheus { address })
}

/// Waits until each replica has been scraped this many times more.
async fn more_scrapes(prometheus: &Prometheus, count: u32) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let all = "count_over_time(weir_store_up[1h])";
    let before = format!("count_over_time(weir_store_up[1h] @ {now:.3})");
    prometheus.until(&format!("count({all} - {before} >= {count}) == 2")).await;
}

/// As the replicas' own pages have it.
async fn store_errors(replicas: &[Weir; 2]) -> f64 {
    let pages = replicas[0].metrics().await + &replicas[1].metrics().await;
    let lines = pages.lines().filter(|line| line.starts_with("weir_store_errors_total{"));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Starts the regions eu and us, each with its Redis.
async fn two_regions() -> [(Weir, RedisServer); 2] {
    let (eu_redis, us_redis) = tokio::join!(RedisServer::start(), RedisServer::start());
    let peers = format!("eu={},us={}", eu_redis.url(), us_redis.url());
    let start = async |name, redis: RedisServer| {
        let flags =
            ["--redis", &redis.url(), "--redis-timeout", "20s", "--region", name, "--peer", &peers];
        (Weir::start(REGIONAL_POLICY, &flags).await, redis)
    };
    let (eu, us) = tokio::join!(start("eu", eu_redis), start("us", us_redis));
    [eu, us]
}

/// Reports errors until the pool has shrunk to its floor.
async fn shrink_the_pool(weir: &Weir) {
    eventually("the pool has shrunk", async || {
        for lease in std::iter::repeat_with(|| fastrand::u64(..)).take(10) {
            weir.passes(&format!("tenant=a lease={lease}"), 1).await;
            weir.passes(&format!("tenant=a release={lease} status=503"), 1).await;
        }
        weir.api("GET pools", "").await.unwrap().json()[0]["size"] == 200
    })
    .await;
}

#[tokio::test]
async fn every_query_shows_what_happened_and_a_first_burst_shows_whole() {
    let redis = RedisServer::start().await;
    let flags = ["--redis", &redis.url(), "--redis-timeout", "20s"];
    let replicas = [Weir::start(POLICY, &flags).await, Weir::start(POLICY, &flags).await];
    let [one, other] = &replicas;
    let [(eu, _eu_redis), us] = two_regions().await;
    let (_process, prometheus) = scrape(&replicas, &eu);
    prometheus.until("sum(weir_store_up) == 2 and min(weir_replicas) == 2").await;
    let of_eu = |window: &str| View {
        prometheus: &prometheus,
        job: "eu",
        domain: ".*",
        window: window.into(),
        at: SystemTime::now(),
    };
    let is_heard = async || of_eu("2s").panel("Regions heard").await.get("us") == Some(&1.0);
    eventually("us is shown as heard", is_heard).await;
    shrink_the_pool(&eu).await;
    drop(us);
    assert_eq!(eu.passes("tenant=b", 1).await, 1);

    assert_eq!(
        one.passes("tenant=scraper", 40).await + other.passes("tenant=scraper", 30).await,
        10
    );
    assert_eq!(other.passes("tenant=acme", 21).await, 20);
    assert_eq!(one.passes("remote_address=192.0.2.1 method=POST path=/login", 9).await, 2);
    for _ in 0..10 {
        let call = RateLimitRequest { domain: "edge".into(), ..request("user=ada") };
        assert!(one.send(call).await.unwrap().allowed());
    }
    more_scrapes(&prometheus, 2).await;

    let all = View {
        prometheus: &prometheus,
        job: "weir",
        domain: ".*",
        window: "1h".into(),
        at: SystemTime::now(),
    };
    assert_eq!(all.choices("job").await, json!(["weir"]));
    assert_eq!(all.choices("domain").await, json!(["api", "edge"]));
    let api = View { domain: "api", ..all.clone() };
    let offenders = [
        ("scraper api none hour", exactly(60)),
        ("192.0.2.1 api login login", exactly(7)),
        ("acme api none large", exactly(1)),
    ];
    let by = |legends: [&'static str; 3]| {
        legends.into_iter().zip(offenders.clone().map(|(_, count)| count)).collect_vec()
    };
    let results = [("allowed", exactly(37)), ("limited", exactly(68)), ("shadow", exactly(5))];
    let near = [
        ("scraper api hour", exactly(3)),
        ("acme api large", exactly(5)),
        ("acme api trial", exactly(4)),
        ("192.0.2.1 api login", exactly(1)),
        ("user=ada edge user", exactly(3)),
    ];
    let within_the_buckets = ["p50", "p99"].map(|legend| (legend, 1e-5..=1.0));
    let mut checked = vec![
        api.shows("Decisions", &[("all", exactly(100))]).await,
        all.shows("429s", &[("all", exactly(68))]).await,
        api.shows("Share refused", &[("all", exactly(0.68))]).await,
        all.shows("Clients refused", &[("all", exactly(3))]).await,
        all.shows("Top offenders", &offenders).await,
        all.shows("429s by client", &by(["scraper", "192.0.2.1", "acme"])).await,
        all.shows("429s by tier", &by(["free", "anonymous", "pro"])).await,
        all.shows("429s by limit", &by(["hour", "login", "large"])).await,
        all.shows("429s by endpoint", &[("none", exactly(61)), ("login", exactly(7))]).await,
        all.shows("Decisions by result", &results).await,
        all.shows("429s against last week", &[("now", exactly(68))]).await,
        all.shows("Near the limit", &near).await,
        all.shows("Shadow refusals", &[("acme api none trial", exactly(5))]).await,
        all.shows("Time to decide", &within_the_buckets).await,
        all.shows("Wait for the store", &within_the_buckets).await,
    ];
    let latency = all.panel("Time to decide").await;
    assert!(latency["p50"] < latency["p99"]);
    let replica_lines = |reach: u8, have: u8| {
        [
            ("scraped", exactly(2)),
            ("reach the store", exactly(reach)),
            ("have the policy", exactly(have)),
            ("known to Redis", exactly(2)),
        ]
    };
    all.shows("Replicas", &replica_lines(2, 2)).await;

    // A later window holds only what came in it.
    more_scrapes(&prometheus, 2).await;
    assert_eq!(one.passes("tenant=scraper", 5).await, 0);
    more_scrapes(&prometheus, 2).await;
    let now = SystemTime::now();
    let window = format!("{}ms", now.duration_since(all.at).unwrap().as_millis());
    let later = View { window, at: now, ..all.clone() };
    later.shows("429s by client", &[("scraper", about(5.0))]).await;
    let next_week = View { at: now + WEEK, ..later };
    next_week.shows("429s against last week", &[("a week before", about(5.0))]).await;

    drop(redis);
    fs::write(other.process.path("weir.yaml"), "domain: [").unwrap();
    prometheus.until("sum(weir_store_up) == 0 and sum(weir_policy_load_ok) == 1").await;
    assert_eq!(one.passes("tenant=newcomer", 3).await, 3);
    let errors_before = store_errors(&replicas).await;
    more_scrapes(&prometheus, 2).await;
    let outage = View { at: SystemTime::now(), ..all };
    let errors = errors_before..=*about(store_errors(&replicas).await).end();
    let trouble = [("degraded", about(3.0)), ("shed", exactly(0)), ("store errors", errors)];
    checked.push(outage.shows("Replicas", &replica_lines(0, 1)).await);
    checked.push(outage.shows("Calls in trouble", &trouble).await);

    prometheus.until("weir_region_backlog_bytes > 0 and weir_region_up == 0").await;
    let cut_off = of_eu("1h");
    let pool = [("api backend", exactly(200)), ("api backend in full", exactly(1000))];
    let charges = [("us held", exactly(0)), ("us lost", exactly(0))];
    checked.extend([
        cut_off.shows("Pool size", &pool).await,
        cut_off.shows("Regions heard", &[("us", exactly(0))]).await,
        cut_off.shows("Lag", &[("us", 2.0..=600.0)]).await,
        cut_off.shows("Backlog", &[("us", 2.0..=600.0), ("us size", 1.0..=1e6)]).await,
        cut_off.shows("Charges held or lost", &charges).await,
    ]);

    let titles = panels().into_iter().map(|panel| text(&panel["title"]).to_owned());
    assert_eq!(titles.sorted().collect_vec(), checked.into_iter().sorted().collect_vec());
}
