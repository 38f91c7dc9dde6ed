//! Who may use the admin port, and the console in a browser.

mod doctor;
mod verdict;

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    HttpAnswer, eventually, get,
    process::Process,
    try_http,
    weir::{HOME, SERVING, Weir, command},
};

const POLICY: &str = "limits: { hour: 5/hour }";

/// Each as a method and a path, with `x` for every parameter.
pub fn documented_routes() -> Vec<(String, String)> {
    let api: Value =
        serde_saphyr::from_str(include_str!("../../docs/reference/openapi.yaml")).unwrap();
    let parameter = regex_lite::Regex::new(r"\{\w+\}").unwrap();
    let paths = api["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        let path = parameter.replace_all(path, "x").into_owned();
        let methods = item.as_object().unwrap().keys().filter(|name| *name != "parameters");
        methods.map(move |method| (method.to_uppercase(), path.clone()))
    });
    paths.collect()
}

async fn status_with(weir: &Weir, token: &str) -> HttpAnswer {
    let (url, header) = (format!("http://{}/api/status", weir.admin), format!("Bearer {token}"));
    try_http("GET", &url, &[("authorization", header.as_bytes())], b"").await.unwrap()
}

#[tokio::test]
async fn every_documented_route_exists_and_needs_the_right_token() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tokens");
    let hashed = weir::policy::KeyHash::of(b"billing-secret-of-16");
    fs::write(
        &file,
        format!(
            "\u{feff}# Who may.\r\nsupport\tREAD  support-secret-of-16\r\n\r\nbilling full {hashed}\r\n"
        ),
    )
    .unwrap();
    let weir = Weir::start(POLICY, &["--admin-tokens", file.to_str().unwrap()]).await;
    let routes = documented_routes();
    assert_eq!(routes.len(), 33);
    for (method, path) in routes {
        let url = format!("http://{}/api{path}", weir.admin);
        let ask = async |token: &str| {
            let header = format!("bearer {token}");
            try_http(&method, &url, &[("authorization", header.as_bytes())], b"").await.unwrap()
        };
        assert_eq!(try_http(&method, &url, &[], b"").await.unwrap().status, 401, "{method} {path}");
        assert_eq!(
            ask("support-secret-of-16").await.status,
            match (&*method, &*path) {
                ("GET", "/backup") => 403,
                ("GET", _) => 200,
                (_, "/search") => 400,
                _ => 403,
            },
            "{method} {path}"
        );
        let answer = ask("billing-secret-of-16").await;
        assert!(
            [200, 400, 404].contains(&answer.status) && !answer.body.contains("no such route"),
            "{method} {path}"
        );
        assert!(!answer.headers.keys().any(|name| name.as_str().starts_with("access-control")));
    }

    for wrong in ["", "support", &hashed.to_string()] {
        assert_eq!(status_with(&weir, wrong).await.status, 401);
    }
    assert!(weir.run("audit").1.contains("set WEIR_ADMIN_TOKEN"));
    let mut audit = command();
    audit.args(["audit", "--admin", &weir.admin]).env("WEIR_ADMIN_TOKEN", "support-secret-of-16");
    assert!(
        String::from_utf8(audit.output().unwrap().stdout).unwrap().contains("billing  tenant set")
    );
    assert!(!weir.process.log().contains("secret"));
}

#[tokio::test]
async fn loopback_gets_a_token_that_only_its_user_can_read() {
    let mut weir = Weir::start(POLICY, &[]).await;
    assert_eq!(get(&format!("http://{}/api/status", weir.admin)).await.status, 401);
    let file = format!("{HOME}/.local/state/weir/{}.token", weir.admin);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let link = format!("http://{}/#token={}", weir.admin, fs::read_to_string(&file).unwrap());
    assert_eq!(weir.tell("console").trim(), link);
    let log = weir.process.log();
    assert!(!log.contains(&weir.local_token()) && log.contains("`weir console --admin "), "{log}");

    weir.process.signal(Signal::TERM);
    assert!(weir.process.exit_status().await.success() && !fs::exists(file).unwrap());
}

#[tokio::test]
async fn a_terminal_gets_the_link_with_the_token() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), "domain: api").unwrap();
    // `script` gives the command a terminal, which hangs up when the test ends.
    let serve = format!("exec timeout 60 {:?} serve", env!("CARGO_BIN_EXE_weir"));
    let mut script = Command::new("script");
    script.args(["-qfc", &serve, "/dev/null"]).envs(SERVING).env("HOME", folder.path());
    let mut script = Process::start(&mut script, folder);
    eventually("the link is printed", async || script.log().contains("/#token=")).await;
    script.signal(Signal::TERM);
    script.exit_status().await;
}

#[tokio::test]
async fn wrong_tokens_are_slowed_down_and_a_right_one_is_not() {
    let weir = Weir::start(POLICY, &[]).await;
    let guesses =
        join_all((0..60).map(async |it| status_with(&weir, &format!("guess-{it}")).await));
    let guesses = guesses.await;
    let (answered, slowed): (Vec<_>, Vec<_>) = guesses.iter().partition(|it| it.status == 401);
    assert!((10..30).contains(&answered.len()), "{}", answered.len());
    assert!(slowed.iter().all(|it| (it.status, it.number("retry-after")) == (429, Some(1))));
    for _ in 0..20 {
        assert_eq!(status_with(&weir, &weir.local_token()).await.status, 200);
    }
}

#[tokio::test]
async fn any_other_listener_keeps_the_api_off_until_it_has_a_token() {
    let folder = tempfile::tempdir().unwrap();
    let socket = format!("unix:{}", folder.path().join("admin").display());
    let weir = Weir::start(POLICY, &["--admin", &socket]).await;
    assert!(weir.run("top").1.contains("the admin API is off"));
    drop(weir);

    let _weir =
        Weir::start(POLICY, &["--admin", &socket, "--admin-token", "a-secret-of-sixteen"]).await;
    let mut top = command();
    assert!(
        top.args(["top", "--admin", &socket])
            .env("WEIR_ADMIN_TOKEN", "a-secret-of-sixteen")
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[tokio::test]
async fn a_billing_system_gets_what_it_asks_for_or_an_error() {
    let weir = Weir::start(crate::directory::POLICY, &[]).await;
    for (line, body, status, cause) in [
        ("PATCH tenants/a?tier=pro", "", 400, "put it in the JSON body"),
        ("PATCH tenants/a", r#"{"tier":"pro"} {"tier":"free"}"#, 400, "not one JSON object"),
        ("PATCH tenants/a", r#"["pro"]"#, 400, "not one JSON object"),
        ("PATCH tenants/a", r#"{"teir":"pro"}"#, 400, "unknown field `teir`"),
        ("PATCH tenants/a", r#"{"cycle_day":true}"#, 400, "cycle_day: expected a number"),
        ("PATCH tenants/%ff", "", 400, "UTF-8"),
        ("PUT tenants/a", "", 405, "another method"),
        ("GET clients/a?tier=gold", "", 400, "unknown tier `gold`"),
        ("GET traffic?client=x", "", 400, "no parameter `client`; it takes `domain`, `window`"),
        ("GET top?search=x", "", 400, "no parameter `search`"),
        ("POST tenants", r#"{"tenant":"initech"}"#, 409, "exists already"),
        ("POST unblock", r#"{"client":"a","for":"1h"}"#, 400, "leave out `for`"),
    ] {
        let answer = weir.api(line, body).await.unwrap();
        assert_eq!(answer.status, status, "{line} {body}");
        assert!(answer.json()["error"].as_str().unwrap().contains(cause), "{}", answer.body);
    }
    assert_eq!(weir.json("audit"), json!([]));

    for (line, body, fact, value) in [
        (
            "PATCH tenants/a?reason=why",
            r#"{"cycle_day":"5","reason":null}"#,
            "cycle_day",
            json!("5"),
        ),
        (
            "PUT tenants/a/overrides/hour?reason=why",
            r#"{"value":9}"#,
            "override hour",
            json!("9/hour"),
        ),
        ("DELETE tenants/a/overrides/hour", r#"{"reason":"why"}"#, "override hour", Value::Null),
        ("DELETE tenants/a", r#"{"reason":"why"}"#, "tenant", Value::Null),
    ] {
        let change = &weir.api(line, body).await.unwrap().json()[0];
        assert_eq!((&change["reason"], &change["after"][fact]), (&json!("why"), &value), "{line}");
    }
}

#[tokio::test]
async fn a_token_may_hold_punctuation_and_its_file_any_line_ends() {
    let (folder, token) = (tempfile::tempdir().unwrap(), "a+b%41cdefghijklmn");
    let file = folder.path().join("tokens");
    fs::write(&file, format!("# Who may.\rsupport full {token}\r")).unwrap();
    let weir = Weir::start(POLICY, &["--admin-tokens", file.to_str().unwrap()]).await;
    let say = |name: &str| {
        let mut command = command();
        command.args([name, "--admin", &weir.admin]).env("WEIR_ADMIN_TOKEN", token);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };
    assert_eq!(say("audit"), "Nothing has been changed.\n");
    assert_eq!(say("console"), format!("http://{}/#token=a%2Bb%2541cdefghijklmn\n", weir.admin));
}

#[test]
fn a_mistake_among_the_tokens_stops_the_start_and_shows_none() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), "domain: api").unwrap();
    for (text, cause) in [
        ("a hush", "tokens:1"),
        (
            "a read hush-hush-hush-hush\nb full hush-hush-hush-hush",
            "tokens:2: this token is given twice",
        ),
        ("a full hush", "tokens:1: an admin token needs at least 16 characters"),
        ("a full hushé", "tokens:1: this token is not ASCII"),
        ("", "no token"),
    ] {
        fs::write(folder.path().join("tokens"), text).unwrap();
        let mut serve = command();
        serve.args(["serve", "--admin-tokens", "tokens"]).envs(SERVING);
        let said = String::from_utf8(serve.current_dir(&folder).output().unwrap().stderr).unwrap();
        assert!(said.contains(cause) && !said.contains("hush"), "{said}");
    }
    let mut serve = command();
    serve.args(["serve", "--admin-token", "a"]).envs(SERVING).current_dir(&folder);
    assert!(String::from_utf8(serve.output().unwrap().stderr).unwrap().contains("at least 16"));
}

#[test]
fn the_console_works_in_chromium() {
    let mut npm = Command::new("npm");
    npm.arg("test").env("WEIR", env!("CARGO_BIN_EXE_weir"));
    npm.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/console"));
    let output = npm.output().expect("tests/run installs npm");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}
