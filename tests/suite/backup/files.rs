//! The file: who may have it, what it may replace, and what a bad one does.

use std::{fs, os::unix::fs::PermissionsExt};

use weir::backup::BackupContents;

use super::POLICY;
use crate::support::{
    calls::Service,
    weir::{Weir, command},
};

#[tokio::test]
async fn a_damaged_file_changes_nothing_and_no_other_file_is_replaced() {
    let (old, new) = tokio::join!(Weir::start(POLICY, &[]), Weir::start(POLICY, &[]));
    old.tell("tenant set acme --tier pro");
    let file = old.back_up();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let good = fs::read(&file).unwrap();
    let changed = |place: usize| [&good[..place], &[good[place] ^ 2], &good[place + 1..]].concat();
    for (bytes, cause) in [
        (Vec::new(), "it is not a backup"),
        (b"tenant,tier\nacme,pro\n".to_vec(), "it is not a backup"),
        (changed(12), "a format that this version of Weir does not know"),
        (changed(good.len() / 2), "it is damaged"),
        (changed(good.len() - 1), "it is damaged"),
        (good[..good.len() - 1].to_vec(), "it is cut short"),
    ] {
        fs::write(new.process.path("bad.weir"), bytes).unwrap();
        let (code, said) = new.run("restore bad.weir");
        assert!(
            code == 1 && said.contains("nothing was restored") && said.contains(cause),
            "{said}"
        );
    }
    let is_sound = |file: &[u8]| BackupContents::of(file).is_ok();
    assert!(is_sound(&good) && !is_sound(&[&good[..], b"\n"].concat()));
    assert!((0..good.len()).all(|place| !is_sound(&changed(place)) && !is_sound(&good[..place])));
    assert_eq!(new.api("POST restore", "weir backup 1\n").await.unwrap().status, 400);
    assert!(new.actions("").is_empty() && !new.tell("tenant list").contains("acme"));

    for (name, cause) in [("weir.yaml", "is not a backup"), (".", "not an ordinary file")] {
        let (code, said) = old.run(&format!("backup {name}"));
        assert!(code == 1 && said.contains(cause), "{said}");
    }
    old.tell("tenant set globex --tier pro");
    assert_eq!(new.json(&format!("restore {}", old.back_up()))["records"], 2);
}

#[tokio::test]
async fn only_a_full_token_for_all_domains_may_back_up_or_restore() {
    let tokens = tempfile::NamedTempFile::new().unwrap();
    let roles = ["full", "read", "self-service", "full"];
    let lines = roles.iter().enumerate().map(|(number, role)| {
        format!(
            "user{number} {role} secret-of-sixteen-{number}{}\n",
            if number == 3 { " domain=api" } else { "" }
        )
    });
    fs::write(&tokens, lines.collect::<String>()).unwrap();
    let weir = Weir::start(POLICY, &["--admin-tokens", tokens.path().to_str().unwrap()]).await;
    for number in 0..roles.len() {
        for name in ["backup", "restore"] {
            let mut run = command();
            run.arg(name).arg(weir.process.path("backup.weir")).args(["--admin", &weir.admin]);
            let output =
                run.env("WEIR_ADMIN_TOKEN", format!("secret-of-sixteen-{number}")).output();
            let said = String::from_utf8(output.unwrap().stderr).unwrap();
            assert!(if number == 0 { said.is_empty() } else { said.contains("token") }, "{said}");
        }
    }
    let files = fs::read_dir(&weir.process.folder).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(files.filter(|name| name.to_string_lossy().contains("backup")).count(), 1);
}

#[tokio::test]
async fn a_backup_needs_no_domain_and_takes_none() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), "domain: one\n---\ndomain: two").unwrap();
    let weir = Weir::start_in(folder, &[]).await;
    let file = weir.back_up();
    let (code, said) = weir.run(&format!("restore {file} --domain one"));
    assert!(code != 0 && said.contains("covers all domains"), "{said}");
}

#[tokio::test]
async fn a_backup_in_format_1_opens() {
    let weir = Weir::start(POLICY, &[]).await;
    let sample = hex::decode(include_str!("format_1.hex").replace('\n', "")).unwrap();
    fs::write(weir.process.path("sample.weir"), sample).unwrap();
    let restored = weir.json("restore sample.weir");
    let kinds = ["history_rows", "list_rows", "notified_thresholds", "waiting_webhooks"];
    assert!(kinds.iter().all(|kind| restored[kind].as_u64() > Some(0)), "{restored}");
    assert_eq!(weir.call("api_key=k-acme case=pack #hits=0").await.remaining(), 70);
    assert_eq!(weir.actions("acme"), ["credit", "key add"]);
}
