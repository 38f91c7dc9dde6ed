//! Tenants and exceptions that change while Weir runs, made with the commands.

mod moving;
mod undoing;

use std::fs;

use futures_util::future::join_all;
use serde_json::{Value, json};
use weir::directory::Client;

use crate::support::{
    calls::Service,
    eventually,
    redis::{Cluster, RedisServer},
    weir::Weir,
};

pub const POLICY: &str = "endpoints: { export: /export, health: /healthz }
default_tier: free
tiers:
  anonymous: { hour: 1/hour }
  free: { hour: 3/hour, monthly: { quota: 100/month } }
  pro:
    hour: { rate: 5/hour, cooldown: 1h }
    each-user: { rate: 2/hour, per: user, match: { user: '*' } }
    jobs: { concurrent: 1, endpoint: export }
shared: { pool: 100000/hour }
tenants:
  initech: { tier: free, keys: [{ key: k-initech, attributes: { user: u } }], limits: { hour: 4/hour } }
allow: { endpoints: [health] }";

pub async fn replica(url: &str) -> Weir {
    Weir::start(POLICY, &["--redis", url, "--redis-timeout", "20s"]).await
}

/// The size of the limit that binds such a call, which is not charged.
pub async fn size(weir: &Weir, call: &str) -> u64 {
    weir.call(&format!("{call} #hits=0"))
        .await
        .header("X-RateLimit-Limit")
        .map_or(0, |it| it.parse().unwrap())
}

fn limit<'a>(client: &'a Value, name: &str) -> &'a Value {
    client["limits"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

#[tokio::test]
async fn an_upgrade_on_one_replica_holds_on_all_with_the_usage_kept() {
    let cluster = Cluster::start().await;
    let (one, other) = (replica(&cluster.url()).await, replica(&cluster.url()).await);
    one.tell("key add acme k-acme");
    eventually("the key is known", async || size(&other, "api_key=k-acme").await == 3).await;
    assert_eq!(other.passes("api_key=Bearer␣k-acme", 5).await, 3);

    let said = one.tell("tenant set acme --tier PRO --reason paid");
    assert_eq!(said, "acme: tier: pro\n`acme` is in tier `pro`.\n");
    assert_eq!(size(&one, "tenant=acme").await, 5);
    eventually("the upgrade holds", async || size(&other, "tenant=acme").await == 5).await;
    assert_eq!(other.passes("api_key=k-acme", 1).await, 1);
    assert_eq!(replica(&cluster.url()).await.passes("api_key=k-acme", 5).await, 1);

    for node in &cluster.nodes {
        node.tell("CONFIG SET rdbcompression no");
        node.tell("SAVE");
        assert!(
            !String::from_utf8_lossy(&fs::read(node.process.path("dump.rdb")).unwrap())
                .contains("k-acme")
        );
    }
    assert!(!one.process.log().contains("k-acme") && !other.tell("audit").contains("k-acme"));
}

#[tokio::test]
async fn changes_made_at_once_all_survive_and_a_key_gets_one_tenant() {
    let cluster = Cluster::start().await;
    let replicas = [replica(&cluster.url()).await, replica(&cluster.url()).await];
    let add = async |number: usize, tenant: &str, key: &str| {
        let (line, body) = (format!("POST tenants/{tenant}/keys"), json!({ "key": key }));
        replicas[number % 2].api(&line, &body.to_string()).await.unwrap().status
    };
    let own =
        join_all((0..40).map(async |number| add(number, "acme", &format!("k{number}")).await));
    assert_eq!(own.await, [200; 40]);
    let contested =
        join_all((0..10).map(async |number| add(number, &format!("t{number}"), "one").await));
    assert_eq!(contested.await.iter().filter(|&&status| status == 200).count(), 1);
    for weir in &replicas {
        let has_all =
            async || weir.json("tenant show acme")["keys"].as_array().unwrap().len() == 40;
        eventually("it has every key", has_all).await;
        assert_eq!(weir.json("audit acme -n 100").as_array().unwrap().len(), 40);
    }
}

#[tokio::test]
async fn all_of_a_clients_changes_are_found_in_redis() {
    let redis = RedisServer::start().await;
    let weir = replica(&redis.url()).await;
    for size in 1..=120 {
        let body = json!({ "value": size, "reason": format!("ticket-{size}-Größe") }).to_string();
        weir.api("PUT tenants/acme/overrides/hour", &body).await.unwrap();
    }
    weir.tell("block other");
    assert_eq!(weir.json("audit acme -n 200").as_array().unwrap().len(), 120);
    assert_eq!(
        weir.json("audit acme --search ticket-7-grosse")[0]["after"]["override hour"],
        "7/hour"
    );
}

#[tokio::test]
async fn the_directory_lies_over_the_policy_and_says_so() {
    let weir = Weir::start(POLICY, &[]).await;
    let sources =
        |client: &Value| ["tier", "timezone", "cycle_day"].map(|name| client[name]["from"].clone());
    assert_eq!(sources(&weir.json("tenant show initech")), ["policy", "default", "default"]);
    weir.tell("tenant set initech --tier pro --timezone asia/tokyo --cycle-day 15");
    weir.tell("key add initech k-second");
    let client = weir.json("tenant show initech");
    assert_eq!(sources(&client), ["directory"; 3]);
    assert_eq!(
        (&client["timezone"]["value"], &limit(&client, "hour")["from"]),
        (&"Asia/Tokyo".into(), &"tenant initech".into())
    );
    assert_eq!(
        (size(&weir, "api_key=k-initech").await, size(&weir, "api_key=k-second").await),
        (2, 4)
    );

    weir.tell("tenant set initech --tier=");
    weir.call("tenant=initech").await;
    let reset_after =
        limit(&weir.json("tenant show initech"), "monthly")["usage"]["reset_after_ms"]
            .as_i64()
            .unwrap();
    let reset = jiff::Timestamp::now() + jiff::SignedDuration::from_millis(reset_after);
    assert_eq!(reset.in_tz("Asia/Tokyo").unwrap().strftime("%d %H").to_string(), "15 00");

    weir.tell("key revoke k-initech");
    weir.tell("tenant remove initech");
    assert_eq!(
        [size(&weir, "api_key=k-initech").await, size(&weir, "api_key=k-second").await],
        [1, 1]
    );
    assert_eq!(
        weir.json("tenant list"),
        json!([{ "tenant": "initech", "tier": "free", "from": "policy" }])
    );
    weir.tell("key add initech k-initech");
    assert_eq!(size(&weir, "api_key=k-initech").await, 4);

    for (line, cause) in [
        ("tenant set acme --tier por", "did you mean `pro`?"),
        ("tenant set acme --timezone Berlin", "did you mean `Europe/Berlin`?"),
        ("tenant set acme --cycle-day 32", "not a day of the month"),
        ("tenant set 192.0.2.1", "write `tenant:192.0.2.1`"),
        ("tenant remove nobody", "no tenant `nobody`"),
        ("key add acme k-initech", "tenant `initech`'s"),
        ("key revoke k-unknown", "no tenant has this key"),
        ("override acme huor 5/hour", "did you mean `hour`?"),
        ("override acme pool 5/hour", "shared limit"),
        ("override initech jobs 5", "has no limit `jobs`"),
        ("override acme hour 5/month", "fixed length"),
        ("override acme hour 5 --for ever", "`ever`"),
        ("block --tier gold", "unknown tier"),
        ("block acme --endpoint exprt", "did you mean `export`?"),
        ("block 10.0.0.0/4", "is too wide"),
        ("block key:12", "does not name one client"),
        ("unblock acme", "has no block"),
        ("reset acme pool", "shared by all clients"),
        ("tenant show acme --tier gold", "unknown tier `gold`"),
        ("tenant show ", "this name is empty"),
        ("top --domain other", "no domain `other`"),
    ] {
        let (code, said) = weir.run(line);
        assert!(code == 1 && said.contains(cause), "{line}: {said}");
    }
    assert_eq!(weir.json("audit acme"), json!([]));
}

#[tokio::test]
async fn a_temporary_override_ends_by_itself_and_leaves_the_lasting_one() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("override acme hour 10");
    weir.tell("override acme hour 20/hour --for 1h --reason sale␣week");
    assert_eq!(
        [size(&weir, "tenant=acme").await, size(&weir, "tenant=acme tier=pro").await],
        [20, 20]
    );
    assert_eq!(weir.call("tenant=acme tier=pro user=a").await.limit(), Some("each-user"));
    let change = &weir.json("audit")[0];
    assert_eq!(
        [&change["who"], &change["action"], &change["subject"], &change["reason"]],
        ["local", "override", "acme", "sale week"]
    );
    assert!(
        change["before"] == json!({})
            && change["after"]["temporary override hour"]
                .as_str()
                .unwrap()
                .starts_with("20/hour until 20")
    );

    weir.tell("override acme hour --end");
    weir.tell("override acme hour unlimited --for 1s");
    eventually("it has ended", async || size(&weir, "tenant=acme").await == 10).await;
    assert_eq!(weir.json("exceptions")["overrides"].as_array().unwrap().len(), 1);
    assert_eq!(
        weir.tell("override acme hour --end"),
        "acme: override hour removed, was 10/hour\nFor `acme`, `hour` is what its tier gives.\n"
    );
    assert_eq!(size(&weir, "tenant=acme").await, 3);
}

#[tokio::test]
async fn a_new_reason_for_the_same_override_is_kept() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("override initech hour 10 --reason asked");
    let said = weir.tell("override initech hour 10 --reason approved");
    assert_eq!(said, "initech: a new reason\nFor `initech`, `hour` is 10/hour.\n");
    assert_eq!(weir.tell("override initech hour 10"), "It was so already.\n");
    assert_eq!(weir.json("exceptions")["overrides"][0]["reason"], "approved");
    assert_eq!(weir.json("audit")[0]["reason"], "approved");
}

#[tokio::test]
async fn any_name_reaches_its_tenant_and_an_unlisted_one_gets_a_note() {
    let weir = Weir::start(POLICY, &[]).await;
    for name in [".", "..", "a/b?c%20"] {
        weir.tell(&format!("tenant set {name} --tier pro"));
        assert_eq!(size(&weir, &format!("tenant={name}")).await, 5, "{name}");
    }
    for line in ["override NAME hour 9", "reset NAME", "block NAME"] {
        assert!(weir.tell(&line.replace("NAME", "Initech")).contains("check its spelling"));
        assert!(!weir.tell(&line.replace("NAME", "initech")).contains("note"));
    }
    assert!(!weir.tell("block 192.0.2.1").contains("note"));
}

#[test]
fn a_tenant_named_like_another_client_is_found_as_it_is_shown() {
    for name in ["10.0.0.1/64", "[::1]/64", "::1/64/64", "10.0.0.1:80", "key:a", "anonymous"] {
        let tenant = Client::Tenant(name);
        assert_eq!(Client::parse(&tenant.shown()), Ok(tenant));
    }
}

#[tokio::test]
async fn a_block_covers_its_client_or_tier_and_endpoint_and_costs_nothing() {
    let weir = Weir::start(&format!("unknown_keys: default_tier\n{POLICY}"), &[]).await;
    weir.tell("block --tier Free --endpoint export --for 1h --reason hush");
    weir.tell("block --tier anonymous");
    let refusal = weir.call("tenant=a path=/export").await;
    assert!((3500..=3601).contains(&refusal.retry_after().unwrap()));
    assert!(
        refusal.problem()["limit"] == "block" && !refusal.problem().to_string().contains("hush")
    );
    assert_eq!(weir.call("remote_address=192.0.2.1").await.retry_after(), None);
    for call in [
        "tenant=a path=/other",
        "tenant=a tier=pro path=/export",
        "path=/healthz",
        "tenant=tier:anonymous",
    ] {
        assert!(weir.call(call).await.allowed(), "{call}");
    }
    assert_eq!(weir.passes("tenant=a", 5).await, 1);
    weir.tell("unblock --tier anonymous");

    assert_eq!(weir.passes("api_key=made-up", 4).await, 3);
    let of_key = async || {
        weir.json("top")
            .as_array()
            .unwrap()
            .iter()
            .find_map(|it| it["client"].as_str()?.strip_prefix("key:").map(String::from))
    };
    eventually("it is listed", async || of_key().await.is_some()).await;
    for (client, call) in [
        (format!("key:{}", of_key().await.unwrap()), "api_key=made-up"),
        ("2001:db8::7".into(), "remote_address=2001:db8::8"),
        ("tenant:192.0.2.9".into(), "tenant=192.0.2.9"),
    ] {
        weir.tell(&format!("reset {client}"));
        weir.tell(&format!("block {client}"));
        assert!(!weir.call(&format!("{call} path=/healthz")).await.allowed(), "{client}");
        assert!(weir.call("remote_address=192.0.2.9 #hits=0").await.allowed());
        weir.tell(&format!("unblock {client}"));
        weir.tell(&format!("block {client} --for 1s"));
        eventually("the block has ended", async || weir.call(call).await.allowed()).await;
    }
}

async fn a_reset_forgets_one_limit_or_all(weir: Weir) {
    weir.tell("tenant set acme --tier pro");
    assert_eq!(weir.passes("tenant=other", 3).await, 3);
    assert_eq!(weir.passes("tenant=acme user=a", 3).await, 2);
    assert_eq!(weir.passes("tenant=acme path=/export lease=1", 1).await, 1);
    assert_eq!(weir.passes("tenant=acme", 4).await, 2);
    let usage = limit(&weir.json("tenant show acme"), "hour")["usage"].clone();
    assert_eq!((&usage["used"], &usage["exceeded"]), (&5.into(), &true.into()));

    assert_eq!(weir.tell("reset acme HOUR"), "acme: hour: 5 used → 0 used\n");
    for (call, passes) in [("user=a", 0), ("path=/export lease=2", 0), ("user=b", 1)] {
        assert_eq!(weir.passes(&format!("tenant=acme {call}"), 1).await, passes, "{call}");
    }
    weir.tell("reset acme");
    assert_eq!(weir.passes("tenant=acme user=a", 3).await, 2);
    assert_eq!(weir.passes("tenant=acme path=/export lease=2", 9).await, 3);
    assert_eq!(weir.passes("tenant=other", 1).await, 0);
}

#[tokio::test]
async fn a_reset_when_embedded() {
    a_reset_forgets_one_limit_or_all(Weir::start(POLICY, &[]).await).await;
}

#[tokio::test]
async fn a_reset_on_a_cluster() {
    let cluster = Cluster::start().await;
    let flags = ["--redis", &cluster.url(), "--redis-timeout", "20s", "--redis-prefix", "[a*]"];
    a_reset_forgets_one_limit_or_all(Weir::start(POLICY, &flags).await).await;
}

#[tokio::test]
async fn a_tenant_whose_tier_is_gone_is_reported_and_limited() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("tenant set acme --tier pro");
    weir.tell("override acme jobs 3");
    let renamed = format!("domain: api\n{}", POLICY.replace("  pro:", "  gold:"));
    fs::write(weir.process.path("weir.yaml"), renamed).unwrap();
    let gauge = r#"weir_tenants_without_tier{domain="api"}"#;
    eventually("it is reported", async || weir.metric(gauge).await == Some(1.0)).await;
    assert_eq!(weir.passes("tenant=acme tier=gold", 9).await, 3);
    let shown = weir.tell("tenant show acme");
    assert!(
        shown.contains("no longer has its tier `pro`") && shown.contains("`jobs` has no effect"),
        "{shown}"
    );
    assert!(weir.api("GET status", "").await.unwrap().body.contains("1 tenant has tier `pro`"));
    eventually("it is logged", async || weir.events().iter().any(|event| event["tier"] == "pro"))
        .await;
}

async fn those_who_hurt_are_listed(replicas: &[Weir]) {
    let weir = &replicas[0];
    for (number, replica) in replicas.iter().cycle().take(2).enumerate() {
        replica.passes("tenant=loud path=/export", 20).await;
        replica.passes("tenant=close tier=pro", 2).await;
        replica.passes("tenant=trial", 1 + number).await;
        replica.passes("tenant=\u{1b}[2J\"", 3).await;
    }
    let rows = |line: &str| -> Vec<String> {
        let row = |it: &Value| {
            format!("{} {} {} {}", it["client"], it["endpoint"], it["limit"], it["value"])
        };
        weir.json(line).as_array().unwrap().iter().map(row).collect()
    };
    for window in ["5m", "1h", "24h", "30d"] {
        let totals = async || {
            let traffic =
                weir.api(&format!("GET traffic?window={window}"), "").await.unwrap().json();
            let points = traffic["points"].as_array().unwrap();
            ["allowed", "limited", "shadow"]
                .map(|name| points.iter().map(|it| it[name].as_u64().unwrap()).sum::<u64>())
        };
        eventually("all calls are reported", async || totals().await == [11, 40, 2]).await;
        let expected = [r#""loud" "export" "hour" 37"#, r#""\u001b[2J\"" null "hour" 3"#];
        eventually("the refusals are listed", async || {
            rows(&format!("top --window {window}")) == expected
        })
        .await;
    }
    assert_eq!(rows("top shadow"), [r#""trial" null "strict" 2"#]);
    assert!(rows("top near").contains(&r#""close" null "hour" 80"#.to_owned()));
    assert_eq!(weir.json("tenant show loud")["refusals"][0]["value"], 37);
    assert!(!weir.tell("top").contains('\u{1b}'));
}

const IN_SHADOW: &str =
    "limits: { strict: { rate: 1/hour, shadow: true, match: { tenant: trial } } }";

#[tokio::test]
async fn the_lists_cover_all_replicas() {
    let (redis, policy) = (RedisServer::start().await, format!("{POLICY}\n{IN_SHADOW}"));
    let flags = ["--redis", &redis.url(), "--redis-timeout", "20s"];
    those_who_hurt_are_listed(&[
        Weir::start(&policy, &flags).await,
        Weir::start(&policy, &flags).await,
    ])
    .await;
    assert!(
        redis
            .ask::<Vec<String>>("KEYS *")
            .iter()
            .all(|key| key.contains(":usage:") || redis.ask::<i64>(&format!("PTTL {key}")) > 0)
    );
}

#[tokio::test]
async fn the_lists_work_when_embedded() {
    those_who_hurt_are_listed(&[Weir::start(&format!("{POLICY}\n{IN_SHADOW}"), &[]).await]).await;
}
