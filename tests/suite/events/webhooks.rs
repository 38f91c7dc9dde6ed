//! `notify` and its webhooks.

use std::{fs, sync::atomic::Ordering::SeqCst};

use futures_util::future::join_all;
use itertools::Itertools;
use rustix::process::Signal;
use serde_json::json;
use weir::webhooks::Secrets;

use super::{replicas, restart};
use crate::{
    on_each_store,
    support::{
        calls::Service,
        eventually,
        fleet::{fleet, until_charged},
        in_process::Stores,
        receiver::WebhookReceiver,
        redis::RedisServer,
        weir::{SERVING, Weir, command},
    },
};

on_each_store!(
    each_threshold_notifies_once,
    a_webhook_is_retried_and_survives_a_restart,
    a_balance_notifies_each_time_that_it_runs_out
);

const POLICY: &str = "
limits:
  month: { quota: 10/month, notify: [100%, 80 %], except: { case: '*' } }
  tokens: { quota: 100/month, meter: tokens, per: [project], notify: [80%, 100%] }
  bytes: { rate: 100/10s, meter: bytes, notify: 50% }
  second: { quota: 1/s, match: { case: second }, notify: 100% }
  trial: { quota: 1/month, shadow: true, notify: 100% }
shared:
  pool: { quota: 2/month, match: { case: pool }, notify: 100% }";

/// Sends one more webhook through each replica, so that any that was due has come before. Then it
/// sums up the others.
async fn all_sent(replicas: &[Weir], receiver: &WebhookReceiver) -> Vec<String> {
    for (number, weir) in replicas.iter().enumerate() {
        let tenant = format!("last-{number}");
        weir.call(&format!("tenant={tenant} #hits=8")).await;
        let has_come =
            async || receiver.posts().iter().any(|it| it.body["data"]["client"] == tenant);
        eventually("the last webhook comes", has_come).await;
    }
    let lines = receiver.posts().into_iter().map(|post| {
        let fields = ["client", "limit", "threshold", "size"].map(|name| &post.body["data"][name]);
        fields.iter().join(" ").replace('"', "")
    });
    lines.filter(|line| !line.starts_with("last-")).sorted().collect()
}

async fn each_threshold_notifies_once(stores: Stores) {
    let receiver = WebhookReceiver::start().await;
    let fleet = replicas(&stores, POLICY, &receiver.flags()).await;
    let (weir, other) = (&fleet[0], fleet.last().unwrap());

    join_all(fleet.iter().map(|weir| weir.passes_at_once("tenant=busy", 30, 8))).await;
    weir.call("tenant=busy #refund=5").await;
    assert_eq!(weir.passes("tenant=busy", 6).await, 5);
    receiver.until_it_has(2).await;
    weir.tell("override busy month 20");
    assert_eq!(weir.passes("tenant=busy", 6).await, 6);
    receiver.until_it_has(3).await;
    // A smaller size is news only for the threshold that has not been reached at a larger one.
    weir.tell("override busy month 15");
    weir.call("tenant=busy").await;

    weir.call("tenant=lowered #hits=5").await;
    weir.tell("override lowered month 4");
    assert!(!weir.call("tenant=lowered").await.allowed());

    let tokens =
        async |weir: &Weir, call: &str| weir.call(&format!("case=x project=p {call}")).await;
    assert!(tokens(weir, "tenant=estimated lease=1 | meter=tokens #hits=90").await.allowed());
    tokens(other, "tenant=estimated lease=1 | spent=tokens #hits=10").await;
    assert!(!tokens(weir, "tenant=estimated | meter=tokens #hits=95").await.allowed());
    tokens(other, "tenant=reported project=q | spent=tokens #hits=85").await;
    assert!(tokens(weir, "tenant=short | meter=tokens #hits=60").await.allowed());
    assert!(!tokens(other, "tenant=short | meter=tokens #hits=60").await.allowed());
    assert!(tokens(weir, "tenant=unsettled lease=2 | meter=bytes #hits=60").await.allowed());
    weir.call("tenant=one case=pool").await;
    other.call("tenant=two case=pool").await;

    let expected = [
        "busy month 100 10",
        "busy month 100 15",
        "busy month 80 10",
        "busy month 80 20",
        "lowered month 100 4",
        "lowered month 80 4",
        "null pool 100 2",
        "reported tokens 80 100",
        "reported tokens 80 100",
        "short tokens 100 100",
        "unsettled bytes 50 100",
    ];
    let posts = receiver.until_it_has(expected.len()).await;
    assert_eq!(all_sent(&fleet, &receiver).await, expected);
    assert!(posts.iter().map(|post| &post.id).all_unique());
    let body = &posts.iter().find(|post| post.body["data"]["per"]["project"] == "q").unwrap().body;
    let month_end = &posts[0].body["data"]["period_end"];
    assert!(month_end.as_str().unwrap().ends_with("-01T00:00:00Z"));
    let data = json!({
        "domain": "api", "client": "reported", "tier": null, "limit": "tokens", "meter": "tokens",
        "per": { "project": "q" }, "threshold": 80, "period_end": month_end,
        "used": 85, "used_text": "85", "size": 100, "size_text": "100",
    });
    assert_eq!((&body["type"], &body["data"]), (&json!("limit.threshold"), &data));
}

async fn a_balance_notifies_each_time_that_it_runs_out(stores: Stores) {
    let policy = "meters: { usd: { symbol: $, prices: { output: 1/1k } } }
limits:
  credits: { balance: usd }
  budget: { quota: $2/month, meter: usd, soft: true, notify: 125% }";
    let receiver = WebhookReceiver::start().await;
    let fleet = replicas(&stores, policy, &receiver.flags()).await;
    let weir = &fleet[0];
    assert!(!weir.call("tenant=never-credited").await.allowed());
    weir.tell("credit acme credits $1 --id first");
    assert!(weir.call("tenant=acme | meter=output #hits=900").await.allowed());
    assert_eq!(weir.passes("tenant=acme | meter=output #hits=200", 3).await, 0);
    receiver.until_it_has(1).await;
    weir.tell("credit acme credits $1 --id second");
    assert!(weir.call("tenant=acme lease=1 | meter=output #hits=200").await.allowed());
    weir.call("tenant=acme lease=1 | spent=output #hits=1600").await;

    let posts = receiver.until_it_has(3).await.into_iter().map(|post| {
        let texts =
            ["client", "left_text", "used_text", "size_text"].map(|it| &post.body["data"][it]);
        [&post.body["type"]].into_iter().chain(texts).filter_map(|it| it.as_str()).join(" ")
    });
    let expected =
        ["balance.empty acme $0.10", "balance.empty acme -$0.50", "limit.threshold acme $2.50 $2"];
    assert_eq!(posts.sorted().collect_vec(), expected);
    assert_eq!(weir.json("refusals acme")["refusals"][0]["usage"]["text"], "$0.90 of $1");
}

async fn a_webhook_is_retried_and_survives_a_restart(stores: Stores) {
    let receiver = WebhookReceiver::start().await;
    let fleet = replicas(&stores, POLICY, &receiver.flags()).await;
    receiver.status.store(307, SeqCst);
    fleet[0].call("tenant=acme #hits=8").await;
    receiver.until_it_has(1).await;
    receiver.status.store(0, SeqCst);
    receiver.until_it_has(2).await;
    // The receiver holds the second try, while calls are decided and the replicas stop.
    assert!(fleet[0].call("tenant=acme").await.allowed());
    let ages = join_all(fleet.iter().map(|weir| weir.metric("weir_webhook_oldest_seconds"))).await;
    assert!(ages.iter().any(|&age| age >= Some(1.0)), "{ages:?}");

    receiver.status.store(200, SeqCst);
    let weir = [restart(fleet, &stores, &receiver.flags()).await];
    let posts = receiver.until_it_has(3).await;
    assert!(posts.iter().map(|post| (&post.id, &post.body, &post.path)).all_equal());
    weir[0].call("tenant=acme #hits=0").await;
    assert_eq!(all_sent(&weir, &receiver).await, ["acme month 80 10"; 3]);
    let is_done = async || {
        weir[0].metric(r#"weir_webhooks_total{result="delivered"}"#).await == Some(2.0)
            && weir[0].metric("weir_webhooks_waiting").await == Some(0.0)
    };
    eventually("the outbox is empty", is_done).await;
}

#[tokio::test]
async fn a_threshold_that_is_crossed_without_redis_is_judged_by_what_all_replicas_admitted() {
    let (receiver, redis) = tokio::join!(WebhookReceiver::start(), RedisServer::start());
    let url = format!("--redis={}", redis.url());
    let fleet =
        fleet(2, POLICY, &[&receiver.flags()[..], &[&url, "--redis-timeout=100ms"]].concat()).await;
    redis.process.signal(Signal::STOP);
    // Each replica presumes that the other admits as much, which is true only of one tenant.
    for (weir, tenant) in [(&fleet[0], "both"), (&fleet[1], "both"), (&fleet[0], "one")] {
        assert!(weir.call(&format!("tenant={tenant} #hits=4")).await.allowed());
    }
    redis.process.signal(Signal::CONT);
    assert_eq!(receiver.until_it_has(1).await[0].body["data"]["used"], 8);
    until_charged(&fleet, "one", "month", 4).await;
    assert_eq!(all_sent(&fleet, &receiver).await, ["both month 80 10"]);
}

#[tokio::test]
async fn an_id_is_the_same_on_another_store_and_new_in_another_period() {
    let receiver = WebhookReceiver::start().await;
    let flags = receiver.flags();
    let (here, there) = tokio::join!(Weir::start(POLICY, &flags), Weir::start(POLICY, &flags));
    here.call("tenant=acme #hits=8").await;
    there.call("tenant=acme #hits=9").await;
    assert!(receiver.until_it_has(2).await.iter().map(|post| &post.id).all_equal());

    for _ in 0..2 {
        let passes = async || here.call("tenant=acme case=second").await.allowed();
        eventually("a period begins", passes).await;
    }
    let posts = receiver.until_it_has(4).await;
    assert_ne!(posts[2].id, posts[3].id);
}

#[test]
fn a_signature_is_that_of_the_specifications_test_vector_however_the_file_is_saved() {
    const SECRET: &str = "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
    const SIGNATURE: &str = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let file = tempfile::NamedTempFile::new().unwrap();
    let sign = |text: String| {
        fs::write(&file, text).unwrap();
        let secrets = Secrets::read(file.path()).unwrap();
        secrets.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, r#"{"test": 2432232314}"#)
    };
    assert_eq!(sign(format!("whsec_{SECRET}")), SIGNATURE);
    assert_eq!(sign(format!("\u{feff}# Ours.\r\n\r\n {SECRET} \r\n")), SIGNATURE);
    let both = sign(format!("whsec_{}=\nwhsec_{SECRET}\n", "A".repeat(43)));
    assert!(matches!(both.split(' ').collect_vec()[..], [new, SIGNATURE] if new != SIGNATURE));
}

#[tokio::test]
async fn mistakes_in_the_settings_are_named_and_no_secret_is() {
    let weir = Weir::start(POLICY, &[]).await;
    assert!(weir.process.log().contains("limits have `notify`, but no webhook will be sent"));
    fs::write(weir.process.path("short"), "whsec_hush").unwrap();
    fs::write(weir.process.path("empty"), "\n").unwrap();
    for (flags, cause) in [
        ("--webhook=http://127.0.0.1/hush", "--webhook-secret-file"),
        ("--webhook=127.0.0.1/hush --webhook-secret-file=short", "--webhook is not a URL"),
        (
            "--webhook=http://127.0.0.1/hush --webhook-secret-file=short",
            "short:1: a webhook secret",
        ),
        ("--webhook=http://127.0.0.1/hush --webhook-secret-file=empty", "holds no webhook secret"),
    ] {
        let mut serve = command();
        serve.args(["serve", "--data=other"]).args(flags.split(' ')).envs(SERVING);
        let output = serve.current_dir(&weir.process.folder).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && said.contains(cause) && !said.contains("hush"),
            "{said}"
        );
    }
}
