//! Runs the store logic of several real replicas on a paused clock, against a simulated Redis that
//! is slow, frozen, cut off, restarted, emptied and failed over. Each seed makes one story, which is
//! checked against the promises in docs/reference/reliability.md. The stories of `regions` have
//! several such fleets, which share their limits.
//!
//! `WEIR_SEEDS=17` prints that seed's story of each kind, and `WEIR_SEEDS=0..100000` runs a range.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod client;
mod faults;
mod fleet;
mod model;
mod network;
mod redis;
mod regions;
#[path = "../suite/support/resp.rs"]
mod resp;
mod uncertain;

use std::{
    num::NonZero,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{task::LocalSet, time::sleep};

use self::{client::Client, faults::Trouble, fleet::Fleet, network::World, uncertain::Uncertain};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USUAL_SEEDS: Range<u64> = 0..200;
/// Long enough for every replica to reconnect, write back and settle.
const QUIET: Duration = Duration::from_secs(8);

/// What all stories have met together. A simulation that met nothing would pass too.
#[derive(Debug, Default)]
struct Totals {
    calls: AtomicU64,
    degraded: AtomicU64,
    refused: AtomicU64,
    exact_stories: AtomicU64,
}

async fn story(is_verbose: bool, totals: &Totals) {
    let uncertain = Uncertain::default();
    let _recording = metrics::set_default_local_recorder(&uncertain);
    let replicas = *fastrand::choice(&[1, 2, 2, 3, 3, 3, 5, 10, 12]).unwrap();
    let (world, trouble) = (World::new(), Trouble::random(replicas));
    let clients: Vec<Client> =
        (0..fastrand::usize(2..5)).map(|n| Client::random(n, replicas)).collect();
    let policy: String = clients.iter().map(Client::policy).collect();
    if is_verbose {
        println!("{replicas} replicas on {:?}\n{trouble:?}", world.shape);
    }
    let fleet = Fleet::start(&world, replicas, &policy).await;

    join_all(clients.iter().map(|client| client.before_trouble(&fleet))).await;
    let calls = join_all(clients.iter().map(|it| it.during_trouble(&fleet, trouble.is_outage())));
    trouble.around(&world, &fleet, calls).await;
    join_all(clients.iter().map(|client| client.after_trouble(&fleet))).await;
    sleep(QUIET).await;
    world.assert_no_server_failed();

    for client in &clients {
        if is_verbose {
            println!("{client:?}");
        }
        client.check(&fleet, &trouble, uncertain.count()).await;
        let model = client.model.borrow();
        totals.calls.fetch_add(model.calls.len() as u64, Relaxed);
        totals
            .degraded
            .fetch_add(model.calls.iter().filter(|it| it.is_degraded).count() as u64, Relaxed);
        totals
            .refused
            .fetch_add(model.calls.iter().filter(|it| !it.is_admitted).count() as u64, Relaxed);
    }
    totals.exact_stories.fetch_add((uncertain.count() == 0).into(), Relaxed);
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("WEIR_SEEDS") else { return usual };
    let number = |text: &str| text.parse::<u64>().expect("WEIR_SEEDS is a seed, or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// Runs a story for each seed, and returns how many those were. A story is told whether it is the
/// only one, and so should print itself.
fn run_stories(usual_seeds: Range<u64>, story: impl AsyncFn(bool) + Sync) -> u64 {
    let (seeds, failed) = (seeds(usual_seeds), Mutex::new(Vec::new()));
    let (count, next) = (seeds.end - seeds.start, AtomicU64::new(seeds.start));
    let run = |seed| {
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, story(count == 1));
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|it| *it < seeds.end)
                {
                    // A thread of its own, so that nothing is left over from the story before.
                    if thread::scope(|scope| scope.spawn(|| run(seed)).join()).is_err() {
                        println!("That was seed {seed}.");
                        failed.lock().push(seed);
                    }
                }
            });
        }
    });
    assert_eq!(*failed.lock(), [0; 0], "repeat one of these seeds with WEIR_SEEDS=N");
    count
}

#[test]
fn the_promises_hold_in_every_story() {
    let totals = Totals::default();
    let count = run_stories(USUAL_SEEDS, async |is_verbose| story(is_verbose, &totals).await);
    println!("{count} stories: {totals:?}");
    let [calls, degraded, refused, exact] =
        [totals.calls, totals.degraded, totals.refused, totals.exact_stories]
            .map(|it| it.into_inner());
    assert!(count < 100 || degraded > calls / 4 && refused > calls / 10 && exact > count / 2);
}
