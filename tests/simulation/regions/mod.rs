//! Stories of two or three regions that share their limits, each with its own Redis and replicas.
//!
//! Steady clients call all the while, and one fault follows another. Each partition also has a
//! client that floods every region. In the end, every region must have counted each charge once.

mod client;
mod faults;

use std::{cell::Cell, collections::BTreeMap, ops::Range, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::{client::Client, faults::Fault};
use crate::{
    QUIET, faults::millis, fleet::Fleet, network::World, run_stories, uncertain::Uncertain,
};

const USUAL_SEEDS: Range<u64> = 0..8;
/// After this long, all regions have heard each other, or know how a new client calls them.
const WARM_UP: Duration = Duration::from_millis(2_500);
/// After a fault, it may take this long until no region holds a client to its share.
const RECOVERY: Duration = Duration::from_secs(5);

/// How often all stories together have met each thing. A simulation that met nothing would pass too.
type Totals = Mutex<BTreeMap<&'static str, u64>>;

/// How long something is excused, because of a fault.
#[derive(Clone, Copy)]
struct Excuse(Option<Instant>);

impl Excuse {
    const OPEN_ENDED: Self = Self(None);

    fn for_time(length: Duration) -> Self {
        Self(Some(Instant::now() + length))
    }

    fn holds(self) -> bool {
        self.0.is_none_or(|end| Instant::now() < end)
    }
}

struct Regions<'a> {
    fleets: Vec<Fleet>,
    /// This region gets no new calls.
    drained: Cell<Option<usize>>,
    /// Some region may not hear another.
    may_be_cut_off: Cell<Excuse>,
    /// Some region may be without its own Redis.
    may_be_degraded: Cell<Excuse>,
    totals: &'a Totals,
}

impl Regions<'_> {
    fn count(&self, what: &'static str, times: impl Into<u64>) {
        *self.totals.lock().entry(what).or_default() += times.into();
    }
}

async fn story(is_verbose: bool, totals: &Totals) {
    let uncertain = Uncertain::default();
    let _recording = metrics::set_default_local_recorder(&uncertain);
    let count = *fastrand::choice(&[2, 3, 3]).unwrap();
    let worlds = World::of_regions(count);
    let steady = (0..fastrand::u8(1..=3)).map(|_| Client::steady(count)).collect_vec();
    let faults = (0..fastrand::u8(1..=3)).map(|_| Fault::random(count)).collect_vec();
    let floods = || faults.iter().filter_map(Fault::flood);
    let policy: String = steady.iter().chain(floods()).map(Client::policy).collect();
    let max_stream_bytes = fastrand::bool().then(|| fastrand::u64(1..2_000));
    let replicas = (0..count).map(|_| *fastrand::choice(&[2, 2, 3]).unwrap()).collect_vec();
    if is_verbose {
        for (World { shape, distances, .. }, replicas) in worlds.iter().zip(&replicas) {
            println!("{replicas} replicas on {shape:?}, {distances:?} from the regions");
        }
        println!(
            "max_stream_bytes: {max_stream_bytes:?}\n{}",
            faults.iter().map(|it| format!("{it:?}")).join("\n")
        );
    }
    let fleets = worlds.iter().zip(replicas).map(|(world, replicas)| {
        Fleet::start_region(world, &worlds, replicas, &policy, max_stream_bytes)
    });
    let regions = Regions {
        fleets: join_all(fleets).await,
        drained: Cell::default(),
        may_be_cut_off: Excuse::for_time(Duration::ZERO).into(),
        may_be_degraded: Excuse::for_time(Duration::ZERO).into(),
        totals,
    };

    let is_over = Cell::new(false);
    let calls = join_all(steady.iter().map(|client| client.call_until(&regions, &is_over)));
    let trouble = async {
        join_all(floods().map(|client| client.warm_up(&regions))).await;
        sleep(WARM_UP).await;
        for fault in &faults {
            sleep(millis(2_000)).await;
            fault.happen(&regions).await;
        }
        sleep(RECOVERY + Duration::from_secs(1)).await;
        is_over.set(true);
    };
    tokio::join!(biased; calls, trouble);
    sleep(QUIET - RECOVERY).await;
    worlds.iter().for_each(World::assert_no_server_failed);

    for client in steady.iter().chain(floods()) {
        if is_verbose {
            println!("{client:?}");
        }
        client.check_accounts(&regions, uncertain.count()).await;
    }
    regions.count("exact stories", uncertain.count() == 0);
}

#[test]
fn regions_count_each_charge_once() {
    let totals = Totals::default();
    let count = run_stories(USUAL_SEEDS, async |is_verbose| story(is_verbose, &totals).await);
    let totals = totals.into_inner();
    println!("{count} stories of regions: {totals:?}");
    if count >= USUAL_SEEDS.end {
        let wanted = [
            "calls that had to pass",
            "refunds",
            "settlements elsewhere",
            "whole floods",
            "one-way partitions",
            "partitions over a minute",
            "full streams",
            "lost replies",
            "kills while applying",
        ];
        let missed = wanted.iter().filter(|it| totals.get(*it).is_none_or(|times| *times == 0));
        assert_eq!(missed.collect_vec(), [&""; 0], "no story has met these");
        assert!(totals["exact stories"] > count * 3 / 4);
    }
}
