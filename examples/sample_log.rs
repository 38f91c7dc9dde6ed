//! Writes two weeks of an API's access log, in nginx's combined format with the tenant as the user.
//!
//!     cargo run --release --example sample_log | gzip -9n > examples/access.log.gz
//!     cargo run --release --example sample_log -- --lines 10000000 --clients 5000 > /tmp/big.log
//!
//! Three clients abuse the API: the tenant `scraper` floods it for an hour, the tenant
//! `retry-storm` for a minute at a time, and 203.0.113.66 guesses passwords.

use std::io::{self, BufWriter, Write};

use clap::Parser;
use fastrand::Rng;
use jiff::Timestamp;

const START: i64 = 1_796_601_600_000; // Monday, 7 December 2026
const HOUR: u64 = 3_600_000;
const HOURS: u64 = 14 * 24;
const LOGIN: &str = "POST /v1/login";
/// The more often one stands here, the busier it is. `#` becomes an ID.
const REQUESTS: [&str; 10] = [
    "GET /v1/orders",
    "GET /v1/orders",
    "GET /v1/orders/#",
    "GET /v1/orders/#",
    "GET /v1/orders/#",
    "GET /v1/products/#",
    "GET /v1/products/#",
    "GET /v1/search?q=#",
    "POST /v1/orders",
    "POST /v1/exports",
];

#[derive(Parser)]
struct Args {
    /// About how many lines to write
    #[arg(long, default_value_t = 6_000)]
    lines: u64,

    /// How many ordinary clients there are
    #[arg(long, default_value_t = 60)]
    clients: usize,

    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Write JSON Lines with times to the millisecond
    #[arg(long)]
    json: bool,
}

struct Client {
    address: String,
    tenant: Option<String>,
}

struct Call<'a> {
    /// From the start, as is `logged`, which is later by what the call took.
    at: u64,
    logged: u64,
    client: &'a Client,
    request: &'static str,
}

fn main() -> io::Result<()> {
    let args = Args::parse();
    let mut random = Rng::with_seed(args.seed);
    // A third have no account.
    let ordinary: Vec<Client> = (0..args.clients)
        .map(|number| Client {
            address: format!("10.{}.{}.{}", number >> 16, number >> 8 & 255, number & 255),
            tenant: (number % 3 > 0).then(|| format!("shop-{number}")),
        })
        .collect();
    let weights: Vec<f64> = (ordinary.iter())
        .scan(0.0, |sum, client| {
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            *sum += (0.8 * normal).exp() * if client.tenant.is_some() { 4.0 } else { 1.0 };
            Some(*sum)
        })
        .collect();
    let [scraper, storm, guesser] =
        [(64, Some("scraper")), (65, Some("retry-storm")), (66, None)].map(|(host, tenant)| {
            Client { address: format!("203.0.113.{host}"), tenant: tenant.map(String::from) }
        });

    // The abusers keep their lead over the others at any size.
    let scale = 1 + args.lines / args.clients.max(1) as u64 / 500;
    let abuse = |hour: u64| match hour {
        82 => Some((&scraper, "GET /v1/products/#", 600 * scale, HOUR)),
        134 | 255 => Some((&storm, "POST /v1/orders", 200 * scale, HOUR / 60)),
        195 => Some((&guesser, LOGIN, 300 * scale, HOUR)),
        _ => None,
    };
    let abusive: u64 = (0..HOURS).filter_map(abuse).map(|(_, _, calls, _)| calls).sum();
    let per_unit =
        args.lines.saturating_sub(abusive) as f64 / (0..HOURS).map(busyness).sum::<f64>();

    let mut out = BufWriter::new(io::stdout().lock());
    let mut due = 0.0;
    for hour in 0..HOURS {
        let mut calls = Vec::new();
        due += per_unit * busyness(hour);
        while due >= 1.0 && !ordinary.is_empty() {
            let pick = random.f64() * weights[weights.len() - 1];
            let client = &ordinary[weights.partition_point(|&sum| sum < pick)];
            let mut at = hour * HOUR + random.u64(..HOUR - 60_000);
            for step in 0..random.u64(1..10) {
                let signs_in = step == 0 && random.u8(..4) == 0;
                let request =
                    if signs_in { LOGIN } else { REQUESTS[random.usize(..REQUESTS.len())] };
                calls.push(Call { at, logged: at + duration(&mut random), client, request });
                at += random.u64(..6_000);
                due -= 1.0;
            }
        }
        if let Some((client, request, count, within)) = abuse(hour) {
            let times = (0..count).map(|_| hour * HOUR + random.u64(..within));
            calls.extend(times.map(|at| Call { at, logged: at, client, request }));
        }
        calls.sort_by_key(|call| call.logged);
        calls.iter().try_for_each(|call| write(&mut out, call, args.json, &mut random))?;
    }
    out.flush()
}

/// Afternoons are busy, and nights and weekends quiet.
fn busyness(hour: u64) -> f64 {
    let of_day = 1.0 - 0.7 * (((hour % 24) as f64 - 2.0) / 24.0 * std::f64::consts::TAU).cos();
    of_day * if hour / 24 % 7 >= 5 { 0.5 } else { 1.0 }
}

/// One call in a hundred takes minutes, and so is logged out of order.
fn duration(random: &mut Rng) -> u64 {
    let longest = if random.u8(..100) == 0 { 180_000 } else { 300 };
    random.u64(..longest)
}

fn write(out: &mut impl Write, call: &Call<'_>, json: bool, random: &mut Rng) -> io::Result<()> {
    let time = Timestamp::from_millisecond(START + call.at as i64).map_err(io::Error::other)?;
    let (address, tenant) = (&call.client.address, call.client.tenant.as_deref().unwrap_or("-"));
    let request = call.request.replace('#', &random.u32(1000..100_000).to_string());
    let bytes = random.u32(80..9_000);
    if json {
        return writeln!(
            out,
            r#"{{"time":"{time}","remote_addr":"{address}","tenant":"{tenant}","request":"{request} HTTP/1.1","status":200,"bytes":{bytes},"agent":"shop-sdk/2.4"}}"#
        );
    }
    let time = time.strftime("%d/%b/%Y:%H:%M:%S +0000");
    writeln!(
        out,
        r#"{address} - {tenant} [{time}] "{request} HTTP/1.1" 200 {bytes} "-" "shop-sdk/2.4""#
    )
}
