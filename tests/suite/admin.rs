//! Who may use the admin port, and the console in a browser.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{
    get, try_http,
    weir::{HOME, Weir, command},
};

const POLICY: &str = "limits: { hour: 5/hour }";

/// Each as a method and a path, with `x` for every parameter.
fn documented_routes() -> Vec<(String, String)> {
    let api: Value = serde_saphyr::from_str(include_str!("../../docs/openapi.yaml")).unwrap();
    let parameter = regex_lite::Regex::new(r"\{\w+\}").unwrap();
    let paths = api["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        let path = parameter.replace_all(path, "x").into_owned();
        let methods = item.as_object().unwrap().keys().filter(|name| *name != "parameters");
        methods.map(move |method| (method.to_uppercase(), path.clone()))
    });
    paths.collect()
}

#[tokio::test]
async fn every_documented_route_exists_and_needs_the_right_token() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tokens");
    let hashed = weir::policy::KeyHash::of(b"billing-secret");
    fs::write(
        &file,
        format!(
            "\u{feff}# Who may.\r\nsupport\tREAD  support-secret\r\n\r\nbilling full {hashed}\r\n"
        ),
    )
    .unwrap();
    let weir = Weir::start(POLICY, &["--admin-tokens", file.to_str().unwrap()]).await;
    let routes = documented_routes();
    assert_eq!(routes.len(), 20);
    for (method, path) in routes {
        let url = format!("http://{}/api{path}", weir.admin);
        let ask = async |token: &str| {
            let header = format!("bearer {token}");
            try_http(&method, &url, &[("authorization", header.as_bytes())], b"").await.unwrap()
        };
        for wrong in ["", "support", &hashed.to_string()] {
            assert_eq!(ask(wrong).await.status, 401, "{method} {path}");
        }
        assert_eq!(
            ask("support-secret").await.status,
            if method == "GET" { 200 } else { 403 },
            "{method} {path}"
        );
        let answer = ask("billing-secret").await;
        assert!(
            [200, 400, 404].contains(&answer.status) && !answer.body.contains("no such route"),
            "{method} {path}"
        );
        assert!(!answer.headers.keys().any(|name| name.as_str().starts_with("access-control")));
    }

    assert!(weir.run("audit").1.contains("set WEIR_ADMIN_TOKEN"));
    let mut audit = command();
    audit.args(["audit", "--admin", &weir.admin]).env("WEIR_ADMIN_TOKEN", "support-secret");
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
    assert!(weir.process.log().contains(&link));

    weir.process.signal(Signal::TERM);
    assert!(weir.process.exit_status().await.success() && !fs::exists(file).unwrap());
}

#[tokio::test]
async fn any_other_listener_keeps_the_api_off_until_it_has_a_token() {
    let folder = tempfile::tempdir().unwrap();
    let socket = format!("unix:{}", folder.path().join("admin").display());
    let weir = Weir::start(POLICY, &["--admin", &socket]).await;
    assert!(weir.run("top").1.contains("the admin API is off"));
    drop(weir);

    let _weir = Weir::start(POLICY, &["--admin", &socket, "--admin-token", "secret"]).await;
    let mut top = command();
    assert!(
        top.args(["top", "--admin", &socket])
            .env("WEIR_ADMIN_TOKEN", "secret")
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
fn a_mistake_among_the_tokens_stops_the_start_and_shows_none() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), "domain: api").unwrap();
    for (text, cause) in [
        ("a hush", "tokens:1"),
        ("a read hush\nb full hush", "tokens:2: this token is given twice"),
        ("", "no token"),
    ] {
        fs::write(folder.path().join("tokens"), text).unwrap();
        let mut serve = command();
        serve.args(["serve", "--admin-tokens", "tokens"]).envs(crate::support::weir::SERVING);
        let said = String::from_utf8(serve.current_dir(&folder).output().unwrap().stderr).unwrap();
        assert!(said.contains(cause) && !said.contains("hush"), "{said}");
    }
}

#[test]
fn the_console_works_in_chromium() {
    let mut npm = Command::new("npm");
    npm.arg("test").env("WEIR", env!("CARGO_BIN_EXE_weir")).current_dir(env!("CARGO_MANIFEST_DIR"));
    let output = npm.output().expect("tests/run installs npm");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}
