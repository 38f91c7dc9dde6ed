//! Offers a backend behind Envoy twice what it can serve, takes half of its workers away for a
//! minute, and prints as CSV what each second came to. `envoy` must be on the path.
//!
//! `cargo bench --bench pools -- --help`

#![allow(clippy::unwrap_used, reason = "the tests' helpers fail by a panic")]
#![allow(dead_code, reason = "it borrows the tests' helpers, and needs only some")]

mod backend;
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use std::{fs, process::Command, time::Duration};

use bytes::Bytes;
use clap::Parser;
use http_body_util::Empty;
use hyper::{Request, StatusCode, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use itertools::Itertools;
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use self::{
    backend::Backend,
    support::{
        fleet::fleet,
        gateway::{DEPLOY, run_envoy},
        redis::RedisServer,
        weir::Weir,
    },
};

const REQUESTS_PER_SECOND: f64 = 800.0;
/// This part of the requests are of the top class.
const TOP_PART: f64 = 0.125;
const BEFORE: Duration = Duration::from_secs(15);
const WEAK: Duration = Duration::from_secs(60);
const SECONDS: u64 = 105;
/// Requests are spread over so many connections, which Envoy lets have 1,024 streams each.
const CONNECTIONS: usize = 4;

#[derive(Parser)]
#[command(about = "Shows how a pool protects a backend that loses half of its workers")]
struct Args {
    /// The pool's keys in the policy, besides `priority`
    #[arg(default_value = "rate: 380/s, burst: 40, adapt: { latency: 300ms }")]
    pool: String,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

struct Response {
    /// The second in which the request was sent.
    second: u64,
    is_top: bool,
    status: StatusCode,
    duration: Duration,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let pool = Args::parse().pool;
    let policy = format!("shared: {{ backend: {{ {pool}, priority: {{ path: /jobs/top }} }} }}");
    let (redis, backend) = (RedisServer::start().await, Backend::start().await?);
    let replicas = fleet(1, &policy, &["--redis", &redis.url()]).await;
    let config = fs::read_to_string(format!("{DEPLOY}/envoy/streams.yaml"))?;
    let config = config.replace("domain: jobs", "domain: api");
    let (_envoy, port) =
        run_envoy(&mut Command::new("envoy"), &config, backend.port, &replicas).await;
    sleep(Duration::from_secs(1)).await;

    let weaken = async {
        sleep(BEFORE).await;
        backend.lose_half_for(WEAK).await;
    };
    let (responses, sizes, ()) = tokio::join!(offer(port), watch_size(&replicas[0]), weaken);
    let by_second = responses?.into_iter().into_group_map_by(|response| response.second);
    println!("second,size,served,errors,p95_ms,top_offered,top_served");
    for (second, size) in (0..).zip(sizes) {
        println!("{second},{size},{}", summary(&by_second[&second]));
    }
    Ok(())
}

/// Sends requests at random times, whether or not the earlier ones have been answered.
async fn offer(port: u16) -> anyhow::Result<Vec<Response>> {
    let mut senders = Vec::new();
    for _ in 0..CONNECTIONS {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        senders.push(sender);
    }
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    let (mut due, mut requests) = (Duration::ZERO, JoinSet::new());
    while due.as_secs() < SECONDS {
        sleep_until(start + due).await;
        let (second, is_top, sent) = (due.as_secs(), random.f64() < TOP_PART, Instant::now());
        let url = if is_top { "http://app/jobs/top" } else { "http://app/jobs/other" };
        let request = Request::get(url).body(Empty::<Bytes>::new())?;
        let response = senders[requests.len() % CONNECTIONS].send_request(request);
        requests.spawn(async move {
            let status = response.await?.status();
            anyhow::Ok(Response { second, is_top, status, duration: sent.elapsed() })
        });
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / REQUESTS_PER_SECOND);
    }
    requests.join_all().await.into_iter().collect()
}

/// Reads the pool's size at the end of each second.
async fn watch_size(weir: &Weir) -> Vec<u64> {
    let (start, mut sizes) = (Instant::now(), Vec::new());
    for second in 1..=SECONDS {
        sleep_until(start + Duration::from_secs(second)).await;
        sizes.push(weir.api("GET pools", "").await.unwrap().json()[0]["size"].as_u64().unwrap());
    }
    sizes
}

fn summary(responses: &[Response]) -> String {
    let admitted = responses.iter().filter(|it| it.status != StatusCode::TOO_MANY_REQUESTS);
    let durations = admitted.map(|it| it.duration.as_millis()).sorted().collect_vec();
    let p95 = durations.get(durations.len() * 95 / 100).unwrap_or(&0);
    let served = || responses.iter().filter(|it| it.status == StatusCode::OK);
    let errors = durations.len() - served().count();
    let top_offered = responses.iter().filter(|it| it.is_top).count();
    let top_served = served().filter(|it| it.is_top).count();
    format!("{},{errors},{p95},{top_offered},{top_served}", served().count())
}
