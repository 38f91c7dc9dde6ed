//! A changed policy comes into force, and a bad one does not.

use std::{cell::Cell, fs, os::unix::fs::symlink, path::Path};

use rustix::process::Signal;

use crate::support::{calls::Service, eventually, weir::Weir};

fn policy(size: u64) -> String {
    format!("domain: api\nlimits:\n  hour: {size}/hour\n")
}

async fn until_size_is(weir: &Weir, size: u64) {
    let size = size.to_string();
    let is_in_force =
        async || weir.call("tenant=probe #hits=0").await.header("X-RateLimit-Limit") == Some(&size);
    eventually(&format!("the limit is {size}"), is_in_force).await;
}

/// As the kubelet does it: the files are links through `..data`, which is swapped by a rename.
fn project_config_map(folder: &Path, size: u64) {
    let version = format!("..{size}");
    fs::create_dir(folder.join(&version)).unwrap();
    fs::write(folder.join(&version).join("weir.yaml"), policy(size)).unwrap();
    let old = fs::read_link(folder.join("..data"));
    symlink(&version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    match old {
        Ok(old) => fs::remove_dir_all(folder.join(old)).unwrap(),
        Err(_) => symlink("..data/weir.yaml", folder.join("weir.yaml")).unwrap(),
    }
}

#[tokio::test]
async fn edits_and_renames_lose_no_call_and_no_usage() {
    let weir = Weir::start("limits: { hour: 1000000/hour }", &[]).await;
    let (file, scratch) = (weir.process.path("weir.yaml"), weir.process.path("scratch"));
    let (done, mut passed) = (Cell::new(false), 0);
    let traffic = async {
        while !done.get() {
            assert_eq!(weir.passes_at_once("tenant=a", 8, 8).await, 8);
            passed += 8;
        }
    };
    let edits = async {
        for round in 1..=3 {
            fs::write(&file, policy(2_000_000 + round)).unwrap();
            until_size_is(&weir, 2_000_000 + round).await;
            fs::write(&scratch, policy(3_000_000 + round)).unwrap();
            fs::rename(&scratch, &file).unwrap();
            until_size_is(&weir, 3_000_000 + round).await;
        }
        done.set(true);
    };
    tokio::join!(traffic, edits);
    assert_eq!(weir.call("tenant=a #hits=0").await.remaining(), 3_000_003 - passed);
}

#[tokio::test]
async fn a_config_map_swap_is_seen_as_a_file_and_as_a_folder() {
    for path in ["weir.yaml", "."] {
        let folder = tempfile::tempdir().unwrap();
        project_config_map(folder.path(), 1);
        let weir = Weir::start_in(folder, &["--policy", path]).await;
        for size in 2..=4 {
            project_config_map(weir.process.folder.path(), size);
            until_size_is(&weir, size).await;
        }
    }
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_policy_in_force() {
    let weir = Weir::start("limits: { hour: 5/hour }", &[]).await;
    let file = weir.process.path("weir.yaml");
    let failures =
        async || weir.metric(r#"weir_policy_reloads_total{result="failed"}"#).await.unwrap();
    for (earlier, text) in
        [Some("domain: api\nlimits: { hour: 9/huor }"), Some(""), None].into_iter().enumerate()
    {
        text.map_or_else(|| fs::remove_file(&file), |text| fs::write(&file, text)).unwrap();
        eventually("the reload fails", async || failures().await > earlier as f64).await;
        assert_eq!(weir.metric("weir_policy_load_ok").await, Some(0.0));
        assert_eq!(weir.call("tenant=a").await.remaining(), 4 - earlier as u64);
    }
    let logged = weir.events().into_iter().find(|event| event["level"] == "ERROR").unwrap();
    assert_eq!((&logged["file"], &logged["line"]), (&"weir.yaml".into(), &2.into()));
    assert_eq!(logged["suggestion"], "did you mean `hour`?");

    fs::write(&file, policy(9)).unwrap();
    until_size_is(&weir, 9).await;
    assert_eq!(weir.metric("weir_policy_load_ok").await, Some(1.0));
}

#[tokio::test]
async fn the_log_says_which_limits_changed_or_went() {
    let weir =
        Weir::start("limits: { gone: 1/s, raised: 5/hour, same: 7/day, slower: 1/s }", &[]).await;
    let reloads = async |count: f64| {
        eventually("it reloads", async || {
            weir.metric(r#"weir_policy_reloads_total{result="ok"}"#).await == Some(count)
        })
        .await;
    };
    weir.process.signal(Signal::HUP);
    reloads(1.0).await;
    let policy =
        "domain: api\nlimits: { raised: 9/hour, same: 7/day, slower: 1/min }\nshared: { new: 2/s }";
    fs::write(weir.process.path("weir.yaml"), policy).unwrap();
    reloads(2.0).await;

    let messages: Vec<_> =
        weir.events().into_iter().map(|event| event["message"].clone()).collect();
    assert_eq!(
        messages[2..],
        [
            "policy reloaded",
            "limit slower (api, limits) changed from 1 in any second to 1 in any minute; its count starts afresh",
            "limit gone (api, limits) removed; it was 1 in any second",
            "limit raised (api, limits) changed from 5 in any hour to 9 in any hour",
            "limit new (api, shared) added: 2 in any second, across all clients",
            "policy reloaded",
        ]
    );
}

/// Puts this policy in force, and returns the warnings that the reload logged.
async fn reload(weir: &Weir, policy: &str) -> Vec<String> {
    let earlier = weir.events().len();
    fs::write(weir.process.path("weir.yaml"), policy).unwrap();
    let events = || weir.events().into_iter().skip(earlier);
    eventually("it reloads", async || events().any(|it| it["message"] == "policy reloaded")).await;
    let warnings = events().filter(|event| event["level"] == "WARN");
    warnings.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn an_edit_that_loses_usage_is_warned_of_with_the_way_back() {
    let weir = Weir::start("limits: { budget: 9/hour }", &[]).await;
    assert_eq!(weir.passes("tenant=a", 4).await, 4);
    for (edited, warning, repaired) in [
        (
            "domain: API\nlimits: { budget: 9/hour }",
            "write api again",
            "domain: api\nlimits: { Budget: 9/hour }",
        ),
        (
            "domain: api\nlimits: { hourly: 9/hour }",
            "if hourly is its new name, give that `formerly: [budget]`",
            "domain: api\nlimits: { hourly: { rate: 9/hour, formerly: [budget] } }",
        ),
    ] {
        let warnings = reload(&weir, edited).await;
        assert!(warnings.iter().any(|it| it.contains(warning)), "{warnings:?}");
        reload(&weir, repaired).await;
        assert_eq!(weir.call("tenant=a #hits=0").await.remaining(), 5);
    }
}

#[tokio::test]
async fn a_renamed_limit_keeps_its_usage_and_its_overrides() {
    let policy = |own: &str, pool: &str| {
        let (name, _) = own.split_once(':').unwrap();
        format!(
            "default_tier: free\ntiers:\n  free: {{ {name}: 10/hour }}\n  pro: {{ {own} }}\n\
             shared: {{ {pool} }}"
        )
    };
    let weir = Weir::start(&policy("budget: 20/hour", "pool: 100/hour"), &[]).await;
    weir.tell("override a budget 5");
    for (call, calls) in [("tenant=a", 2), ("tenant=b", 3), ("tenant=c tier=pro", 4)] {
        assert_eq!(weir.passes(call, calls).await, calls);
    }
    let pool = "all: { rate: 100/hour, formerly: pool, match: { tenant: '*' } }";
    for own in [
        "hourly: { rate: 20/hour, formerly: budget }",
        "plan: { rate: 20/hour, formerly: [budget, hourly] }",
    ] {
        let warnings = reload(&weir, &format!("domain: api\n{}", policy(own, pool))).await;
        assert_eq!(warnings, [""; 0]);
        for (call, left) in [("tenant=a", 3), ("tenant=b", 7), ("tenant=c tier=pro", 16)] {
            let answer = weir.call(&format!("{call} #hits=0")).await;
            assert_eq!((answer.limit(), answer.remaining()), (own.split(':').next(), left));
        }
    }
    let only_the_pool = format!("domain: api\nshared: {{ {pool} }}");
    reload(&weir, &only_the_pool).await;
    assert_eq!(weir.call("tenant=b #hits=0").await.remaining(), 91);
}

#[tokio::test]
async fn a_file_that_comes_in_a_subfolder_is_seen() {
    let weir = Weir::start("", &["--policy", "."]).await;
    fs::create_dir(weir.process.path("team")).unwrap();
    fs::remove_file(weir.process.path("weir.yaml")).unwrap();
    fs::write(weir.process.path("team/b.yaml"), policy(7)).unwrap();
    until_size_is(&weir, 7).await;
}
