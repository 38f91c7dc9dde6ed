//! The examples of the installed packages, and the tests that are written in their languages.

use std::{fs, process::Command};

use super::{Language, ROOT, python};
use crate::support::{
    calls::Service,
    eventually, free_port, get,
    process::{Process, output_of},
    weir::Weir,
};

const POLICY: &str = "limits: { hour: 100/hour, jobs: { concurrent: 5, lease: 1hour } }
--- { domain: paced, limits: { turns: { pace: 1/min, queue: 5 } } }
--- { domain: tokens, limits: { tokens: { rate: 100/hour, meter: tokens } } }
--- { domain: adapting, shared: { backend: { rate: 100/s, adapt: { latency: 1s } } } }
---
domain: guesses
limits:
  guesses:
    rate: 1/hour
    count: { status: [401] }
    match: { method: POST, path: /grpc.health.v1.Health/Check, remote_address: 127.0.0.1 }";

/// Makes the command that serves a language's example on this port.
async fn example(language: Language, port: &str) -> Command {
    let mut command;
    match language {
        Language::Python => {
            command = python();
            command.args(["-m", "uvicorn", "fastapi_service:app", "--port", port, "--app-dir"]);
            command.arg(language.project().await)
        }
        Language::TypeScript => {
            command = language.command("express-service.mjs").await;
            command.arg(port)
        }
        Language::Go => {
            command = language.command("bin/service").await;
            command.arg(format!("127.0.0.1:{port}"))
        }
    };
    command
}

/// Runs a language's example before a new Weir. Returns false, having checked nothing, if the machine
/// was so busy that Weir missed the client's usual deadline.
async fn try_example(language: Language) -> bool {
    let port = free_port().to_string();
    let mut command = example(language, &port).await;
    let weir = Weir::with_examples(&["--workers=1"]).await;
    weir.call("tenant=warm").await;
    command.env("WEIR_URL", format!("http://{}", weir.http));
    let service = Process::start(&mut command, tempfile::tempdir().unwrap());
    let address = format!("127.0.0.1:{port}");
    eventually("it listens", async || std::net::TcpStream::connect(&address).is_ok()).await;

    let (url, mut remaining) = (format!("http://{address}/"), Vec::new());
    for _ in 0..10 {
        remaining.push(get(&url).await.number("x-ratelimit-remaining"));
    }
    let refusal = get(&url).await;
    if service.log().contains("Weir is unavailable") {
        return false;
    }
    assert_eq!(remaining, (0..10).rev().map(Some).collect::<Vec<_>>());
    assert_eq!(refusal.json()["status"], 429);
    drop(weir);
    for _ in 0..2 {
        assert_eq!(get(&url).await.json(), "Hello");
    }
    assert_eq!(service.log().matches("Weir is unavailable").count(), 1);
    true
}

#[tokio::test]
async fn each_example_service_answers_429_and_outlives_weir() {
    for language in [Language::Python, Language::TypeScript, Language::Go] {
        eventually("Weir answers the example in time", async || try_example(language).await).await;
    }
}

#[test]
fn each_example_needs_at_most_five_lines_and_the_guide_shows_them() {
    let read = |path: &str| fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let guide = read("docs/guides/services.md");
    for example in [
        "clients/python/examples/fastapi_service.py",
        "clients/typescript/examples/express-service.mjs",
        "clients/go/examples/service/main.go",
    ] {
        let text = read(example);
        let code = text[text.find("\nimport ").unwrap()..].lines().map(str::trim);
        let lines: Vec<&str> = code.filter(|line| line.contains("weir")).collect();
        assert!((3..=5).contains(&lines.len()), "{lines:?}");
        assert!(lines.iter().all(|line| guide.contains(line)), "{lines:?}");
    }
}

#[tokio::test]
async fn the_python_client_works_with_threads_forks_and_event_loops() {
    let weir = Weir::start(POLICY, &[]).await;
    let mut tests = python();
    tests.args(["-m", "unittest", "test_python"]).current_dir(Language::Python.project().await);
    output_of(tests.env("WEIR_URL", format!("http://{}", weir.http)));
}

#[tokio::test]
async fn grpc_go_calls_weir_and_the_interceptors_limit_a_grpc_server() {
    let weir = Weir::start(POLICY, &[]).await;
    let mut tests = Language::Go.command("bin/driver.test").await;
    tests.env("WEIR_GRPC", &weir.grpc).env("WEIR_URL", format!("http://{}", weir.http));
    tests.env("STOPPED_WEIR_URL", format!("http://127.0.0.1:{}", free_port()));
    assert_eq!(output_of(tests.arg("-test.v")).matches("--- PASS").count(), 10);
}

#[tokio::test]
async fn grpcio_calls_weir_with_stubs_from_our_proto() {
    let (weir, stubs) = (Weir::with_examples(&[]).await, tempfile::tempdir().unwrap());
    let outputs = ["--python_out", "--grpc_python_out"]
        .map(|flag| format!("{flag}={}", stubs.path().display()));
    let protoc = ["-m", "grpc_tools.protoc", "-I", "proto", "weir/v1/weir.proto"];
    output_of(python().args(protoc).args(outputs).current_dir(ROOT));

    let caller = format!("{ROOT}/tests/clients/grpcio_caller.py");
    let printed = output_of(python().args([&caller, &weir.grpc]).env("PYTHONPATH", stubs.path()));
    let lines: Vec<&str> = printed.lines().collect();
    assert_eq!(lines[..2], ["ONE", "TWO"]);
    assert!(lines[2].starts_with("refused: The limit 'tokens-a-minute'"), "{printed}");
    assert_eq!(lines[3..5], ["requests: 2 of 20", "tokens-a-minute: 500 of 1000"]);
}
