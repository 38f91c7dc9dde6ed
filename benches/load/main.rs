//! Drives any running `ShouldRateLimit` service, and reports its speed and CPU.
//!
//! `cargo bench --bench load -- --help`

mod caller;
mod cpu;
mod drive;
mod mix;
mod seed;

use std::{
    net::SocketAddr,
    num::NonZero,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use bytes::Bytes;
use clap::Parser;

use self::{
    caller::Protocol,
    cpu::Process,
    drive::{Load, Pace},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about = "Drives a running ShouldRateLimit service, and reports its speed and CPU")]
struct Args {
    /// The service's address. For JSON and forward auth, give that of its HTTP port. May be
    /// repeated, for several replicas
    #[arg(long = "target", default_value = "127.0.0.1:8081")]
    targets: Vec<SocketAddr>,
    #[arg(long, default_value = "grpc")]
    protocol: Protocol,
    #[arg(long, default_value = "api")]
    domain: String,
    /// KEY=VALUE[,KEY=VALUE], where {} is the client's number. May be repeated
    #[arg(long = "descriptor", default_value = "tenant=client-{}")]
    descriptors: Vec<String>,
    /// Send traffic like a real API's: skewed clients, API keys, paths, 5% refused and a shared pool
    #[arg(long, conflicts_with = "descriptors")]
    mix: bool,
    /// Print the policy that --mix needs, and stop
    #[arg(long)]
    print_mix_policy: bool,
    /// Without --mix, calls go to the clients in turn
    #[arg(long, default_value = "10000")]
    clients: NonZero<usize>,
    /// For each run
    #[arg(long, default_value = "200000")]
    calls: NonZero<usize>,
    #[arg(long, default_value = "3")]
    runs: NonZero<usize>,
    /// Calls to make, unmeasured, before the first run
    #[arg(long, default_value_t = 20_000)]
    warm_up: usize,
    /// For each replica
    #[arg(long, default_value = "4")]
    connections: NonZero<usize>,
    /// Across all connections. Over HTTP/1, each has a connection of its own
    #[arg(long, default_value = "256")]
    in_flight: NonZero<usize>,
    /// Calls a second, each timed from when it was due. Without it, a call goes as soon as another
    /// is answered
    #[arg(long)]
    rate: Option<NonZero<u32>>,
    /// As Envoy does, send this timeout with each gRPC call, and cancel one that outlasts it
    #[arg(long, value_name = "TIME", value_parser = weir::policy::parse_timeout)]
    deadline: Option<Duration>,
    /// NAME=PID[,PID]: processes whose CPU and memory to report (Linux). May be repeated
    #[arg(long = "process")]
    processes: Vec<Process>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(flatten)]
    seed: seed::SeedArgs,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if args.print_mix_policy {
        println!("{}", mix::policy(args.clients.get()));
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if args.seed.seed_days.is_some() {
        return runtime.block_on(seed::seed(&args.seed, &args.domain, args.clients.get()));
    }
    tokio::task::LocalSet::new().block_on(&runtime, measure(args))
}

/// Encodes the calls, which are then sent round and round.
fn bodies(args: &Args) -> anyhow::Result<Rc<[Bytes]>> {
    let (protocol, domain, clients) = (args.protocol, &args.domain, args.clients.get());
    if !args.mix {
        return (0..clients)
            .map(|client| protocol.body(domain, &args.descriptors, client))
            .collect();
    }
    ensure!(clients >= mix::MIN_TENANTS, "--mix needs at least {} clients", mix::MIN_TENANTS);
    mix::descriptors(clients).into_iter().map(|call| protocol.body(domain, &[call], 0)).collect()
}

async fn measure(mut args: Args) -> anyhow::Result<()> {
    args.processes.push(format!("generator={}", std::process::id()).parse()?);
    let bodies = bodies(&args)?;
    let (mut callers, in_flight) = (Vec::new(), args.in_flight.get().div_ceil(args.targets.len()));
    for &target in &args.targets {
        let connections = args.connections.get();
        callers.extend(args.protocol.connect(target, &args.domain, connections, in_flight).await?);
    }
    // At a fixed rate the callers take turns, and so must not be sorted by replica.
    fastrand::Rng::with_seed(1).shuffle(&mut callers);
    let mut load = Load::new(callers, bodies, args.deadline);
    load.run(args.warm_up, None).await?;

    let mut runs = Vec::new();
    let mut failed = 0;
    for _ in 0..args.runs.get() {
        let cpu_before = args.processes.iter().map(Process::cpu).collect::<Result<Vec<_>, _>>()?;
        let started = Instant::now();
        let tally = load.run(args.calls.get(), args.rate.map(Pace::even)).await?;
        let (elapsed, calls) = (started.elapsed(), args.calls.get() as f64);

        let speed = calls / elapsed.as_secs_f64();
        let [p50, p99, p999] =
            [0.5, 0.99, 0.999].map(|q| tally.micros.value_at_quantile(q) as f64 / 1e3);
        let mut line = format!(
            "{speed:.0} calls/s | p50 {p50:.2} p99 {p99:.2} p99.9 {p999:.2} ms | {} ok {} over {} failed",
            tally.allowed(),
            tally.refused,
            tally.failed
        );
        for (process, before) in args.processes.iter().zip(cpu_before) {
            let cpu = process.cpu()?.saturating_sub(before);
            let (each, cores) = (cpu.as_secs_f64() * 1e6 / calls, cpu.div_duration_f64(elapsed));
            let megabytes = process.resident_bytes()? as f64 / 1e6;
            line += &format!(
                " | {} {each:.1} µs/call, {cores:.2} cores, {megabytes:.0} MB",
                process.name
            );
        }
        println!("run:    {line}");
        failed += tally.failed;
        runs.push((if args.rate.is_some() { p99 } else { speed }, line));
    }
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    println!("median: {}", runs[runs.len() / 2].1);
    ensure!(failed == 0, "{failed} calls got no decision, so these figures mislead");
    Ok(())
}
