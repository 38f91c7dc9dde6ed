//! Puts three regions that are 40 to 150 ms apart under load, and reports how well they agree.
//!
//! `cargo bench --bench regions -- --help`

#![allow(clippy::unwrap_used, reason = "the tests' helpers fail by a panic")]
#![allow(
    dead_code,
    reason = "it borrows the load generator and the tests' helpers, and needs only some"
)]

#[path = "../load/caller.rs"]
mod caller;
#[path = "../load/drive.rs"]
mod drive;
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use std::{num::NonZero, rc::Rc, time::Duration};

use anyhow::ensure;
use clap::{Parser, ValueEnum};
use futures_util::future::{join_all, try_join_all};
use itertools::Itertools;
use rustix::process::Signal;
use tokio::{
    runtime::Builder,
    time::{Instant, sleep},
};

use self::{
    caller::Protocol,
    drive::{Load, Pace, Tally},
    support::{
        regions::{Network, until_all_hear},
        weir::{Weir, replica},
    },
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const POLICY: &str = "limits: { minute: 1000/min, month: { quota: 1000000000/month } }";
const DEADLINE: Duration = Duration::from_millis(20);
const DELAYS: [([usize; 2], u64); 3] = [([0, 1], 40), ([1, 2], 100), ([0, 2], 150)];
/// Each region gets so many calls a second.
const RATE: NonZero<u32> = NonZero::new(1_000).unwrap();
/// A region's calls repeat after three seconds.
const ROUND: usize = 3 * RATE.get() as usize;
/// These tenants make so many of a round's calls in each region. 50 calls are the limit's rate.
const WATCHED: [(&str, [usize; 3]); 5] = [
    ("even", [50, 50, 50]),
    ("two-far-apart", [75, 0, 75]),
    ("mostly-one", [7, 8, 135]),
    ("only-one", [150, 0, 0]),
    ("within-limit", [16, 16, 16]),
];
const OTHER_TENANTS: usize = 1_000;

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Three minutes of steady traffic, at three times a limit and within it
    Steady,
    /// Latency with and without peers, in turns
    Latency,
    /// A replica is killed while it applies charges, and a region is then cut off for a minute
    Partition,
}

#[derive(Parser)]
#[command(about = "Puts three regions under load, and reports how well they agree")]
struct Args {
    /// [default: all]
    scenarios: Vec<Scenario>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let Args { scenarios, .. } = Args::parse();
    for scenario in if scenarios.is_empty() { Scenario::value_variants() } else { &scenarios } {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        tokio::task::LocalSet::new().block_on(&runtime, async {
            let network = Network::start(3).await;
            DELAYS.iter().for_each(|&(between, millis)| network.set_delay(between, millis));
            match scenario {
                Scenario::Steady => steady(&network).await,
                Scenario::Latency => latency(&network).await,
                Scenario::Partition => partition(&network).await,
            }
        })?;
    }
    Ok(())
}

/// The calls to the three regions.
struct Traffic {
    loads: Vec<Load>,
    /// For each region, the tenant of each call in a round.
    tenants: Vec<Vec<String>>,
}

impl Traffic {
    async fn connect(replicas: &[Weir]) -> anyhow::Result<Self> {
        let mut traffic = Self { loads: Vec::new(), tenants: Vec::new() };
        for (region, weir) in replicas.iter().enumerate() {
            let watched = WATCHED.iter().flat_map(|(name, calls)| vec![*name; calls[region]]);
            let others = (0..OTHER_TENANTS).cycle().map(|number| format!("t{number}"));
            let mut tenants = watched.map(str::to_owned).chain(others).take(ROUND).collect_vec();
            fastrand::Rng::with_seed(region as u64).shuffle(&mut tenants);
            let body = |tenant| Protocol::Grpc.body("api", &[format!("tenant={tenant}")], 0);
            let bodies = tenants.iter().map(body).collect::<anyhow::Result<Rc<[_]>>>()?;
            let callers = Protocol::Grpc.connect(weir.grpc.parse()?, "api", 1, 64).await?;
            weir.until_recovered("tenant=warm").await;
            traffic.loads.push(Load::new(callers, bodies, Some(DEADLINE)));
            traffic.tenants.push(tenants);
        }
        Ok(traffic)
    }

    async fn run(&mut self, seconds: usize) -> anyhow::Result<Vec<Tally>> {
        let (calls, pace) = (seconds * RATE.get() as usize, Some(Pace::even(RATE)));
        try_join_all(self.loads.iter_mut().map(|load| load.run(calls, pace))).await
    }

    fn admitted(&self, tallies: &[Tally], tenant: &str) -> u64 {
        let allowed = tallies.iter().flat_map(|tally| &tally.allowed_by_body);
        let calls = self.tenants.iter().flatten().zip(allowed);
        calls.filter(|(name, _)| *name == tenant).map(|(_, allowed)| allowed).sum()
    }
}

fn failed(tallies: &[Tally]) -> u64 {
    tallies.iter().map(|tally| tally.failed).sum()
}

async fn steady(network: &Network) -> anyhow::Result<()> {
    let replicas = network.one_replica_each(POLICY, &[]).await;
    let mut traffic = Traffic::connect(&replicas).await?;
    let names = WATCHED.iter().map(|(name, _)| name).join(" | ");
    println!("| Admitted in minute | {names} | Failed |");
    for minute in 1..=3 {
        let tallies = traffic.run(60).await?;
        let admitted = WATCHED.iter().map(|(name, _)| traffic.admitted(&tallies, name)).join(" | ");
        println!("| {minute} | {admitted} | {} |", failed(&tallies));
    }
    Ok(())
}

async fn latency(network: &Network) -> anyhow::Result<()> {
    println!("| Peers | p50, ms | p99, ms | Failed |");
    for has_peers in [false, true].repeat(3) {
        network.servers.iter().for_each(|server| server.tell("FLUSHALL"));
        let urls = network.servers.iter().map(|server| server.url()).collect_vec();
        let replicas = match has_peers {
            true => network.one_replica_each(POLICY, &[]).await,
            false => join_all(urls.iter().map(|url| alone(url))).await,
        };
        let mut traffic = Traffic::connect(&replicas).await?;
        traffic.run(3).await?;
        let tallies = traffic.run(12).await?;
        let micros = tallies.iter().map(|tally| tally.micros.clone()).reduce(|a, b| a + b).unwrap();
        let [p50, p99] = [0.5, 0.99].map(|it| micros.value_at_quantile(it) as f64 / 1e3);
        println!("| {has_peers} | {p50:.2} | {p99:.2} | {} |", failed(&tallies));
    }
    Ok(())
}

async fn alone(url: &str) -> Weir {
    Weir::start(POLICY, &["--redis", url, "--workers=1"]).await
}

async fn partition(network: &Network) -> anyhow::Result<()> {
    let mut replicas = network.one_replica_each(POLICY, &[]).await;
    // This one has been alone in its region, so it is the one that applies the peers' charges.
    let killed = std::mem::replace(&mut replicas[1], network.replica(1, POLICY, &[]).await);
    until_all_hear(&replicas, 2).await;
    let mut traffic = Traffic::connect(&replicas).await?;

    let trouble = async {
        sleep(Duration::from_secs(5)).await;
        killed.process.signal(Signal::KILL);
        sleep(Duration::from_secs(5)).await;
        network.set_cut_off(2, true);
        sleep(Duration::from_secs(60)).await;
        network.set_cut_off(2, false);
        let healed = Instant::now();
        until_all_hear(&replicas, 2).await;
        healed.elapsed()
    };
    let (tallies, catch_up) = tokio::join!(traffic.run(90), trouble);
    let tallies = tallies?;
    let admitted: u64 = tallies.iter().map(Tally::allowed).sum();
    println!("Admitted {admitted}, failed {}, caught up in {catch_up:.1?}", failed(&tallies));

    sleep(Duration::from_secs(15)).await;
    for server in &network.servers {
        let reader = replica(POLICY, &server.url()).await;
        let (mut charged, mut wrong) = (0, 0);
        for tenant in traffic.tenants.iter().flatten().unique() {
            let (used, is_exact) = reader.used(tenant, "month").await;
            ensure!(is_exact, "Redis did not answer");
            charged += used;
            wrong += usize::from(used != traffic.admitted(&tallies, tenant));
        }
        println!("A region has charged {charged}, and differs for {wrong} tenants");
    }
    Ok(())
}
