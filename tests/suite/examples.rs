//! The programs in clients/rust/examples/, run as their comments say.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::{
    eventually, free_port, get,
    process::{Process, output_of},
    weir::Weir,
};

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_weir")).with_file_name("examples").join(name)
}

#[tokio::test]
async fn the_axum_service_answers_429_and_outlives_weir() {
    let weir = Weir::with_examples(&[]).await;
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = Command::new(example("axum_service"));
    let service =
        Process::start(command.args([&weir.grpc, &address]), tempfile::tempdir().unwrap());
    eventually("it listens", async || std::net::TcpStream::connect(&address).is_ok()).await;

    let url = format!("http://{address}/");
    for left in (0..10).rev() {
        let answer = get(&url).await;
        assert_eq!(
            (&*answer.body, answer.number("x-ratelimit-remaining")),
            ("Hello\n", Some(left))
        );
    }
    let refusal = get(&url).await;
    assert_eq!((refusal.status, &refusal.json()["limit"]), (429, &"minute".into()));
    assert_eq!(refusal.headers["content-type"], "application/problem+json");
    assert!(refusal.number("retry-after").is_some());

    drop(weir);
    for _ in 0..2 {
        assert_eq!(get(&url).await.body, "Hello\n");
    }
    assert_eq!(service.log().matches("Weir is unavailable").count(), 1);
}

#[tokio::test]
async fn the_import_is_paced_and_loses_no_row() {
    let weir = Weir::with_examples(&[]).await;
    let printed = output_of(Command::new(example("paced_import")).arg(&weir.grpc));
    let times: Vec<u64> =
        printed.lines().map(|line| line.split(' ').nth(3).unwrap().parse().unwrap()).collect();
    assert!(
        times.len() == 10 && (0..).zip(&times).all(|(row, &at)| at + 1 >= row * 200),
        "{printed}"
    );
}
