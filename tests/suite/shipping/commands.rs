//! `weir demo` and `weir completions`.

use std::{fs, net::TcpListener};

use rustix::process::Signal;
use serde_json::Value;

use super::{free_address, items, run, shell, text, try_run};
use crate::support::{eventually, process::Process, redis::RedisServer, try_http, weir::command};

#[tokio::test]
async fn the_demo_fills_each_list_and_leaves_nothing() {
    let (redis, temporary) = (RedisServer::start().await, tempfile::tempdir().unwrap());
    let mut demo = command();
    demo.args(["demo", "--grpc=127.0.0.1:0", "--http=127.0.0.1:0", "--admin=127.0.0.1:0"]);
    demo.env("WEIR_REDIS", redis.url()).env("TMPDIR", temporary.path());
    let mut demo = Process::start(&mut demo, tempfile::tempdir().unwrap());

    eventually("the demo says how to stop it", async || demo.log().contains("Ctrl-C")).await;
    let welcome = demo.log();
    let link = welcome.split_whitespace().find_map(|word| word.strip_prefix("http://")).unwrap();
    let (admin, token) = link.split_once("/#token=").unwrap();
    let (url, bearer) = (format!("http://{admin}/api/audit"), format!("Bearer {token}"));
    let answer = try_http("GET", &url, &[("authorization", bearer.as_bytes())], b"").await;
    assert_eq!(answer.unwrap().status, 200);

    let typed = |line: &str| run(shell(line).env("WEIR_ADMIN", admin));
    for (list, client) in [("refused", "scraper"), ("shadow", "globex"), ("near", "initech")] {
        eventually(&format!("{client} is on the list `{list}`"), async || {
            let top = typed(&format!("weir top {list} --json"));
            let top: Value = serde_json::from_str(&top).unwrap();
            let clients: Vec<&str> = items(&top).map(|row| text(&row["client"])).collect();
            assert!(list != "refused" || clients.iter().all(|&it| it == client), "{top}");
            clients.contains(&client)
        })
        .await;
    }
    let suggested = welcome.lines().map(str::trim).filter(|line| line.starts_with("weir "));
    let said: String = suggested.map(|line| run(&mut shell(line))).collect();
    assert!(said.contains("870000 of 1000000") && said.contains("scraper: block"), "{said}");

    demo.signal(Signal::INT);
    assert!(demo.exit_status().await.success());
    assert_eq!(redis.ask::<u64>("DBSIZE"), 0);
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    assert_eq!(fs::read_dir(&demo.folder).unwrap().count(), 1, "only its log is left");
}

#[test]
fn the_demo_sends_nothing_to_a_service_that_has_its_port() {
    let other = TcpListener::bind(free_address()).unwrap();
    let line = format!("weir demo --grpc {}", other.local_addr().unwrap());
    let said = try_run(&mut shell(&line)).unwrap_err();
    assert!(said.contains("choose another address with --grpc"), "{said}");
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
}

#[test]
fn bash_completes_commands_flags_and_values() {
    for (typed, offered) in
        [("weir va", "validate"), ("weir serve --pol", "--policy"), ("weir top --window 24", "24h")]
    {
        let script = format!(
            r#"source <(weir completions bash)
            COMP_WORDS=({typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _weir weir "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(run(&mut shell(&script)).trim(), offered);
    }
}

#[test]
fn other_shells_get_a_script_and_an_unknown_one_is_told_which() {
    assert!(run(&mut shell("weir completions zsh")).starts_with("#compdef weir"));
    assert!(run(&mut shell("weir completions fish")).contains("complete -c weir"));
    assert!(try_run(&mut shell("weir completions csh")).unwrap_err().contains("bash"));
    assert_eq!(run(&mut shell("set -o pipefail; weir completions bash | head -c 1")), "_");
}
