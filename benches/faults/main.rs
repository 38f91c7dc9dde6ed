//! Puts two replicas under steady load, makes Redis fail, and reports what that has cost.
//!
//! `cargo bench --bench faults -- --help`

#![allow(clippy::unwrap_used, reason = "the tests' helpers fail by a panic")]
#![allow(
    dead_code,
    reason = "it borrows the load generator and the tests' helpers, and needs only some"
)]

#[path = "../load/caller.rs"]
mod caller;
#[path = "../load/drive.rs"]
mod drive;
mod servers;
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use std::{num::NonZero, rc::Rc, time::Duration};

use anyhow::ensure;
use clap::{Parser, ValueEnum};
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use tokio::time::{Instant, sleep, timeout};
use weir_client::{Call, Client};

use self::{
    caller::Protocol,
    drive::{Load, Pace},
    servers::{Fault, Servers},
    support::{fleet::fleet, weir::Weir},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The first so many tenants make a twentieth of the calls, and reach their limit during the fault.
const HEAVY_TENANTS: usize = 20;
const HEAVY_EVERY: usize = 20;
const HEAVY_LIMIT: u64 = 1_000;
const DEADLINE: Duration = Duration::from_millis(20);
const BEFORE: Duration = Duration::from_secs(10);
const AFTER: Duration = Duration::from_secs(20);
const LONGEST_WRITE_BACK: Duration = Duration::from_secs(180);

#[derive(Parser)]
#[command(about = "Puts two replicas under steady load, makes Redis fail, and reports the cost")]
struct Args {
    /// [default: all]
    faults: Vec<Fault>,
    /// Calls a second, to both replicas together
    #[arg(long, default_value = "30000")]
    rate: NonZero<u32>,
    #[arg(long, default_value_t = 200_000)]
    tenants: usize,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let faults = if args.faults.is_empty() { Fault::value_variants() } else { &args.faults };
    println!(
        "| Fault | Failed | Without Redis | Most admitted of {HEAVY_LIMIT} | Admitted | Charged | Uncertain | p99, ms | Peak, MB | Owing after the last call, s |"
    );
    for &fault in faults {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        tokio::task::LocalSet::new().block_on(&runtime, measure(fault, &args))?;
    }
    Ok(())
}

async fn measure(fault: Fault, args: &Args) -> anyhow::Result<()> {
    let policy = format!(
        "default_tier: usual\ntiers:\n  usual: {{ minute: 1000000/min, hour: {HEAVY_LIMIT}/hour, \
         month: {{ quota: 1000000000/month }} }}"
    );
    let mut servers = Servers::start(fault).await;
    let replicas = fleet(2, &policy, &["--redis", &servers.url()]).await;
    let tenants = (0..args.tenants).map(|number| format!("t{number},usual\n")).join("");
    std::fs::write(replicas[0].process.path("tenants.csv"), format!("tenant,tier\n{tenants}"))?;
    replicas[0].tell("tenant import tenants.csv");

    // Each place in the list is a call, and the calls go round it.
    let tenant_at = |place: usize| match place.is_multiple_of(HEAVY_EVERY) {
        true => place / HEAVY_EVERY % HEAVY_TENANTS,
        false => place.max(HEAVY_TENANTS),
    };
    let descriptor = ["tenant=t{}".to_owned()];
    let bodies =
        (0..args.tenants).map(|place| Protocol::Grpc.body("api", &descriptor, tenant_at(place)));
    let bodies = bodies.collect::<anyhow::Result<Rc<[_]>>>()?;
    let mut callers = Vec::new();
    for weir in &replicas {
        callers.push(Protocol::Grpc.connect(weir.grpc.parse()?, "api", 1, 1_024).await?);
        weir.until_recovered("tenant=warm").await;
    }
    let (first, second) = callers.into_iter().collect_tuple().unwrap();
    let mut load =
        Load::new(first.into_iter().interleave(second).collect(), bodies, Some(DEADLINE));
    sleep(Duration::from_secs(5)).await;

    let seconds = (BEFORE + fault.length() + AFTER).as_secs() as usize;
    // The fault has a thread of its own, since its commands would hold up the generator.
    let trouble = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::sleep(BEFORE);
        runtime.block_on(servers.suffer(fault));
        servers
    });
    // Each millisecond's calls leave together, or the generator would need most of a core.
    let pace = Pace { calls_per_second: args.rate, burst: args.rate.get().div_ceil(1000).into() };
    let tally = load.run(seconds * args.rate.get() as usize, Some(pace)).await?;
    let _servers = trouble.join().unwrap();
    let calls_ended = Instant::now();
    while total(&replicas, "weir_debts").await > 0.0 {
        ensure!(calls_ended.elapsed() < LONGEST_WRITE_BACK, "the debts were not written back");
        sleep(Duration::from_millis(250)).await;
    }
    let write_back = calls_ended.elapsed().as_secs();
    sleep(Duration::from_secs(15)).await;

    let heavy = tally.allowed_by_body.iter().enumerate().step_by(HEAVY_EVERY);
    let heavy = heavy.into_grouping_map_by(|&(place, _)| tenant_at(place));
    let most = heavy.fold(0, |sum, _, (_, allowed)| sum + allowed).into_values().max().unwrap();
    let (degraded, uncertain) = (
        total(&replicas, r#"weir_degraded_total{domain="api"}"#).await,
        total(&replicas, "weir_uncertain_total").await,
    );
    let peak = replicas.iter().map(|weir| weir.process.peak_bytes()).max().unwrap() as f64 / 1e6;
    println!(
        "| {fault:?} | {} | {degraded} | {most} | {} | {} | {uncertain} | {:.1} | {peak:.0} | {write_back} |",
        tally.failed,
        tally.allowed(),
        charged(&replicas[0], args.tenants).await?,
        tally.micros.value_at_quantile(0.99) as f64 / 1e3,
    );
    Ok(())
}

async fn total(replicas: &[Weir], series: &str) -> f64 {
    stream::iter(replicas)
        .then(|weir| weir.metric(series))
        .fold(0.0, async |sum, it| sum + it.unwrap())
        .await
}

/// What Redis has charged all tenants for the month.
async fn charged(weir: &Weir, tenants: usize) -> anyhow::Result<u64> {
    let client = &Client::new(&weir.grpc, "api")?.timeout(Duration::from_secs(10));
    let used = stream::iter(0..tenants).map(async |tenant| {
        let call = Call::new().tenant(format!("t{tenant}"));
        // A replica answers by itself until the others have had as long to write back as it took.
        let exact_usage = async {
            loop {
                match client.usage(&call).await.unwrap() {
                    usage if usage.degraded => sleep(Duration::from_secs(1)).await,
                    usage => return usage,
                }
            }
        };
        let usage = timeout(LONGEST_WRITE_BACK, exact_usage).await.unwrap();
        usage.limits.iter().find(|limit| limit.name == "month").unwrap().used
    });
    Ok(used.buffer_unordered(64).fold(0, async |sum, used| sum + used).await)
}
