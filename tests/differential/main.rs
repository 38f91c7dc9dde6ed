//! Sends the same seeded calls to a running envoyproxy/ratelimit and a running Weir, and compares
//! the answers. Both must watch the folder that the configs are written to.
//!
//! `cargo test --test differential -- --help`

mod generate;

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, ensure};
use clap::Parser;
use fastrand::Rng;
use serde_json::json;
use tonic::transport::Channel;
use weir::proto::envoy::{
    Entry, RateLimitDescriptor, RateLimitRequest, RateLimitResponse, RateLimitServiceClient,
    rate_limit_response::Code,
};

const CALLS_PER_CONFIG: usize = 250;
const RELOAD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Args {
    /// envoyproxy/ratelimit's gRPC address
    #[arg(long)]
    peer: String,
    /// Weir's gRPC address
    #[arg(long)]
    weir: String,
    /// The config folder of both. A folder of configs is moved into it, so Weir needs --all-files
    #[arg(long)]
    folder: PathBuf,
    #[arg(long, default_value_t = 100_000)]
    calls: usize,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

struct Service(RateLimitServiceClient<Channel>);

impl Service {
    async fn connect(address: &str) -> anyhow::Result<Self> {
        let channel = Channel::from_shared(format!("http://{address}"))?.connect().await;
        Ok(Self(RateLimitServiceClient::new(channel.with_context(|| address.to_owned())?)))
    }

    async fn ask(&mut self, request: &RateLimitRequest) -> anyhow::Result<RateLimitResponse> {
        Ok(self.0.should_rate_limit(request.clone()).await?.into_inner())
    }

    async fn until_it_has(&mut self, domain: &str) -> anyhow::Result<()> {
        let entries = vec![Entry::new("loaded", "")];
        let descriptors = vec![RateLimitDescriptor { entries, ..RateLimitDescriptor::default() }];
        let request = RateLimitRequest { domain: domain.into(), descriptors, hits_addend: 0 };
        let started = Instant::now();
        while !self.ask(&request).await.is_ok_and(|it| it.statuses[0].limit_remaining > 0) {
            ensure!(started.elapsed() < RELOAD_TIMEOUT, "a service did not load the configs");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let (mut peer, mut weir) =
        (Service::connect(&args.peer).await?, Service::connect(&args.weir).await?);
    let mut rng = Rng::with_seed(args.seed);
    // New names for each run, so that counts start at 0.
    let run = now();
    let domains: Vec<String> = (0..args.calls.div_ceil(CALLS_PER_CONFIG))
        .map(|number| format!("run{run}-{number}"))
        .collect();
    let loaded =
        (format!("run{run}"), json!([{ "key": "loaded", "rate_limit": { "unlimited": true } }]));
    let configs = domains.iter().map(|domain| (domain.clone(), generate::descriptors(&mut rng)));
    // All at once, since the peer loads every file again for each that appears.
    let staged = args.folder.with_file_name(&loaded.0);
    fs::create_dir(&staged)?;
    for (domain, descriptors) in configs.chain([loaded.clone()]) {
        let config = json!({ "domain": domain, "descriptors": descriptors });
        fs::write(staged.join(format!("{domain}.yaml")), format!("{config:#}"))?;
    }
    fs::rename(staged, args.folder.join(&loaded.0))?;
    peer.until_it_has(&loaded.0).await?;
    weir.until_it_has(&loaded.0).await?;

    let (mut refused, mut limited) = (0, 0);
    for number in 0..args.calls {
        // An hour must not end between the two answers.
        if now() % 3600 >= 3598 {
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
        let request = generate::call(&mut rng, &domains[number / CALLS_PER_CONFIG]);
        let (theirs, ours) = (peer.ask(&request).await?, weir.ask(&request).await?);
        let free = free_hits(&request, &theirs);
        compare(&request, &theirs, &ours, &free).with_context(|| {
            let [theirs, ours] = [&theirs, &ours].map(|answer| json!(answer));
            format!("call {number}: {}\ntheirs: {theirs}\nours:   {ours}", json!(request))
        })?;
        // The peer has charged these, so Weir is made to catch up.
        for (descriptor, _) in request.descriptors.iter().zip(&free).filter(|(_, free)| **free) {
            let descriptors = vec![descriptor.clone()];
            weir.ask(&RateLimitRequest { descriptors, ..request.clone() }).await?;
        }
        refused += usize::from(ours.overall_code() == Code::OverLimit);
        limited += ours.statuses.iter().filter(|status| status.current_limit.is_some()).count();
    }
    println!(
        "{} calls on {} configs agree: {refused} were refused, and {limited} descriptors met a limit",
        args.calls,
        domains.len()
    );
    Ok(())
}

/// The one intended difference: which descriptors are single hits of a refused call.
fn free_hits(request: &RateLimitRequest, theirs: &RateLimitResponse) -> Vec<bool> {
    let statuses = request.descriptors.iter().zip(&theirs.statuses);
    let is_free = statuses.map(|(descriptor, status)| {
        let hits = descriptor.hits_addend.map_or(request.hits_addend.max(1).into(), |it| it.value);
        theirs.overall_code() == Code::OverLimit && hits == 1 && status.current_limit.is_some()
    });
    is_free.collect()
}

fn compare(
    request: &RateLimitRequest,
    theirs: &RateLimitResponse,
    ours: &RateLimitResponse,
    free: &[bool],
) -> anyhow::Result<()> {
    ensure!(theirs.overall_code == ours.overall_code, "the overall codes differ");
    ensure!(theirs.statuses.len() == ours.statuses.len(), "the numbers of statuses differ");
    for (place, (their, our)) in theirs.statuses.iter().zip(&ours.statuses).enumerate() {
        ensure!(their.code == our.code, "the codes of descriptor {place} differ");
        ensure!(
            their.current_limit == our.current_limit,
            "the limits of descriptor {place} differ"
        );
        let [their_reset, our_reset] =
            [their, our].map(|it| it.duration_until_reset.map(|it| it.seconds));
        let is_near = |(theirs, ours): (i64, i64)| (0..=1).contains(&(theirs - ours));
        ensure!(
            their_reset == our_reset || their_reset.zip(our_reset).is_some_and(is_near),
            "the resets of descriptor {place} differ"
        );
        // Earlier descriptors with an equal limit may be on the same counter.
        let may_share = |&other: &usize| {
            free[other] && theirs.statuses[other].current_limit == their.current_limit
        };
        let spared = i64::from(free[place] && their.limit_remaining > 0)
            ..=(0..=place).filter(may_share).count() as i64;
        ensure!(
            spared.contains(&(i64::from(our.limit_remaining) - i64::from(their.limit_remaining))),
            "what remains of descriptor {place} differs"
        );
    }
    let metadata = |answer: &RateLimitResponse| {
        Some(answer.dynamic_metadata.as_ref()?.fields.get("metadata").cloned())
    };
    // The peer loses a rule's metadata where its pattern reaches into a key, as `a_x*` into `a_x`.
    let mut entries = request.descriptors.iter().flat_map(|descriptor| &descriptor.entries);
    let may_be_lost = entries.any(|entry| entry.key.contains(&b'_'));
    ensure!(may_be_lost || metadata(theirs) == metadata(ours), "the metadata differs");
    let headers = |answer: &RateLimitResponse| {
        answer.response_headers_to_add.iter().take(2).cloned().collect::<Vec<_>>()
    };
    ensure!(free.contains(&true) || headers(theirs) == headers(ours), "the headers differ");
    Ok(())
}
