//! deploy/systemd/weir.service: checked by systemd, and its commands run as plain processes.

use std::{fs, process::Command};

use super::{WEIR, read, run, shell, try_run};
use crate::support::{
    calls::Service,
    process::Process,
    weir::{SERVING, Weir},
};

fn unit() -> String {
    read("deploy/systemd/weir.service").replace("/usr/local/bin/weir", WEIR)
}

#[test]
fn systemd_finds_no_fault_in_the_unit() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("weir.service");
    fs::write(&file, unit()).unwrap();
    // A key that it does not know is only a warning.
    let output = Command::new("systemd-analyze").arg("verify").arg(file).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !said.contains("weir.service"), "{said}");
}

#[tokio::test]
async fn the_unit_serves_takes_its_tokens_and_reloads_only_a_good_policy() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path().to_str().unwrap().to_owned();
    let unit = ["/etc/weir", "%S", "%d"].iter().fold(unit(), |it, path| it.replace(path, &here));
    let values = |key| unit.lines().filter_map(move |line| line.strip_prefix(key));
    let command = |line: &str| {
        let mut command = shell(line);
        command.envs(values("Environment=").map(|pair| pair.split_once('=').unwrap()));
        command
    };
    run(shell("weir init && echo 'ops full hush-hush-hush-hush' > admin-tokens")
        .current_dir(&folder));

    let start = values("ExecStart=").next().unwrap();
    let mut start = command(&format!("echo $$ > pid; exec {start}"));
    let weir = Weir::when_serving(Process::start(start.envs(SERVING), folder)).await;
    assert!(weir.call("tenant=acme").await.allowed());
    run(shell("weir audit")
        .envs([("WEIR_ADMIN", &*weir.admin), ("WEIR_ADMIN_TOKEN", "hush-hush-hush-hush")]));
    assert!(!weir.process.log().contains("#token="), "the journal would hold a token");

    let pid = fs::read_to_string(weir.process.path("pid")).unwrap();
    let reload = itertools::join(values("ExecReload="), " && ");
    run(command(&reload).env("MAINPID", &pid));
    fs::write(weir.process.path("weir.yaml"), "domain: api\nlimits: { a: 5/minuet }").unwrap();
    assert!(try_run(command(&reload).env("MAINPID", &pid)).unwrap_err().contains("minuet"));
    assert!(weir.call("tenant=acme").await.allowed());
}
