//! Fills a store with usage history, to measure its size and how long an export takes.

use std::{path::Path, time::Instant};

use compact_str::{ToCompactString, format_compact};
use jiff::tz::TimeZone;
use weir::{
    counters::RedisCounters,
    storage::{RedisSettings, system_time},
    usage::{Day, MeterSums, RowKey, UsageRow, UsageStore, UsageSums},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Seeding the usage history")]
pub struct SeedArgs {
    /// Write so many days of history up to today for --clients tenants of --domain, and stop
    #[arg(long, value_name = "DAYS", requires = "seed_store")]
    pub seed_days: Option<i32>,
    /// The URL of a Redis, or the --data of a service that is not running
    #[arg(long, value_name = "STORE")]
    seed_store: Option<String>,
    /// Name the tenants by UUIDs, and give each two models and four meters, as an LLM API has
    #[arg(long)]
    seed_llm: bool,
}

pub async fn seed(args: &SeedArgs, domain: &str, tenants: usize) -> anyhow::Result<()> {
    let (started, place) = (Instant::now(), args.seed_store.clone().unwrap_or_default());
    let store = if place.contains("://") {
        let settings = RedisSettings { redis: vec![place], ..RedisSettings::default() };
        UsageStore::in_redis(RedisCounters::connect(&settings).await?.redis())
    } else {
        UsageStore::in_folder(Path::new(&place))?
    };
    let (today, mut random) = (Day::at(system_time(), &TimeZone::UTC), fastrand::Rng::with_seed(1));
    let keys: Vec<RowKey> = (0..tenants).flat_map(|it| keys_of(it, args, &mut random)).collect();
    let (mut rows, mut requests) = (0, 0);
    for age in 0..args.seed_days.unwrap_or(0) {
        let row = |key: &RowKey| UsageRow { key: key.clone(), sums: sums(args, &mut random) };
        let of_day: Vec<UsageRow> = keys.iter().map(row).collect();
        rows += of_day.len();
        requests += of_day.iter().map(|row| row.sums.requests).sum::<i64>();
        store.write(domain, today.plus(-age), of_day).await?;
    }
    println!("{rows} rows with {requests} requests in {:.1?}", started.elapsed());
    Ok(())
}

fn keys_of(tenant: usize, args: &SeedArgs, random: &mut fastrand::Rng) -> Vec<RowKey> {
    if !args.seed_llm {
        return vec![RowKey::of(&format_compact!("client-{tenant}"))];
    }
    let tenant = uuid::Uuid::from_u128(random.u128(..)).to_compact_string();
    let key = |model: &str| RowKey {
        tenant: tenant.clone(),
        attributes: vec![("model".into(), model.into())],
    };
    vec![key("large-2"), key("small-2")]
}

/// Most tenants make few requests a day, and some make a hundred thousand.
fn sums(args: &SeedArgs, random: &mut fastrand::Rng) -> UsageSums {
    let requests = 100_000_f64.powf(random.f64()) as i64;
    let refusals = if random.u8(..20) == 0 { random.i64(0..=requests) } else { 0 };
    let names = if args.seed_llm { &["input", "cached", "output", "usd"][..] } else { &[] };
    let meters = names.iter().map(|name| {
        MeterSums::new(name, if *name == "usd" { 6 } else { 0 }, random.i64(1..requests * 2_000))
    });
    UsageSums { requests, refusals, overage: 0, meters: meters.collect() }
}
