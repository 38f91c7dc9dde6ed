//! What goes wrong between regions, and in one of them.

use std::time::Duration;

use itertools::Itertools;
use tokio::time::{sleep, timeout};

use super::{Excuse, RECOVERY, Regions, client::Client};
use crate::{
    faults::millis,
    network::{Condition, Links},
};

/// A replica that has had no call for this long has sent all its charges, if the streams have room.
const SENDING_TIME: Duration = Duration::from_millis(800);

#[derive(Debug)]
pub enum Fault {
    Partition {
        /// In each pair, the first region does not hear the second.
        cuts: Vec<(usize, usize)>,
        condition: Condition,
        length: Duration,
        flood: Box<Client>,
        /// This region's replicas restart in order, with whatever they have yet to send.
        restarts: Option<usize>,
    },
    /// Some replies to the region's appends (EXEC), to its peers' reads (XREAD) or to the runs that
    /// apply its peers' charges (EVALSHA) are lost.
    LostReplies { region: usize, command: &'static str, length: Duration },
    /// A replica is killed after Redis has applied some charges of a peer, and before it learns so.
    /// Until then the region has heard no peer for `deaf_for`, so that much may wait to be applied.
    Kill { region: usize, deaf_for: Option<Duration> },
    /// Neither the region nor its peers reach its Redis.
    Outage { region: usize, condition: Condition, length: Duration },
}

impl Fault {
    pub fn random(regions: usize) -> Self {
        let region = fastrand::usize(..regions);
        let condition = if fastrand::bool() { Condition::Down } else { Condition::Frozen };
        match fastrand::u8(..10) {
            0..4 => Self::Partition {
                cuts: random_cuts(regions),
                condition,
                length: match fastrand::u8(..8) {
                    0 => Duration::from_secs(60) + millis(15_000),
                    1 | 2 => millis(4_000),
                    _ => Duration::from_secs(6) + millis(3_000),
                },
                flood: Client::flooding(regions).into(),
                restarts: (fastrand::u8(..3) == 0).then_some(region),
            },
            4..7 => {
                let command = fastrand::choice(["EXEC", "XREAD", "EVALSHA"]).unwrap();
                Self::LostReplies { region, command, length: millis(3_000) }
            }
            7..9 => Self::Kill { region, deaf_for: fastrand::bool().then(|| millis(4_000)) },
            _ => Self::Outage { region, condition, length: millis(7_000) },
        }
    }

    pub fn flood(&self) -> Option<&Client> {
        let Self::Partition { flood, .. } = self else { return None };
        Some(flood)
    }

    pub async fn happen(&self, regions: &Regions<'_>) {
        match *self {
            Self::Partition { ref cuts, condition, length, ref flood, restarts } => {
                let deaf = cuts.iter().map(|(deaf, _)| deaf).unique();
                let is_known_to_all = deaf.count() == regions.fleets.len();
                let flood = async {
                    tokio::join!(biased; flood.flood(regions, length, is_known_to_all), sleep(length));
                    regions.count(
                        "full streams",
                        regions.fleets.iter().any(|it| it.has_full_stream()),
                    );
                };
                let restart = async {
                    let Some(fleet) = restarts.map(|it| &regions.fleets[it]) else { return };
                    for number in 0..fleet.size() {
                        sleep(length / 4).await;
                        fleet.restart(number).await;
                    }
                };
                regions.cut(cuts, condition, async { tokio::join!(biased; flood, restart) }).await;
                let is_one_way = cuts.iter().any(|&(one, other)| !cuts.contains(&(other, one)));
                regions.count("one-way partitions", is_one_way);
                regions.count("partitions over a minute", length.as_secs() >= 60);
            }
            Self::LostReplies { region, command, length } => {
                lose_replies(regions, region, command, length).await
            }
            Self::Kill { region, deaf_for } => kill(regions, region, deaf_for).await,
            Self::Outage { region, condition, length } => {
                let world = &regions.fleets[region].world;
                regions.may_be_degraded.set(Excuse::OPEN_ENDED);
                world.set(Links::default(), condition);
                regions.cut(&regions.links_to(region), condition, sleep(length)).await;
                world.set(Links::default(), Condition::Good);
                regions.may_be_degraded.set(Excuse::for_time(RECOVERY));
            }
        }
    }
}

fn pairs(regions: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..regions).cartesian_product(0..regions).filter(|(one, other)| one != other)
}

/// Parts all regions, or one from the others, or cuts some of the ways between them.
fn random_cuts(regions: usize) -> Vec<(usize, usize)> {
    let (shape, first) =
        (fastrand::u8(..3), fastrand::choice(pairs(regions).collect_vec()).unwrap());
    let is_cut = |&(one, other): &(usize, usize)| match shape {
        0 => true,
        1 => one == first.0 || other == first.0,
        _ => (one, other) == first || fastrand::u8(..3) == 0,
    };
    pairs(regions).filter(is_cut).collect()
}

async fn lose_replies(
    regions: &Regions<'_>,
    region: usize,
    command: &'static str,
    length: Duration,
) {
    let (world, losing) = (&regions.fleets[region].world, Condition::Losing { command, one_in: 3 });
    let count_losses = timeout(length + SENDING_TIME, async {
        loop {
            world.next_lost_reply().await;
            regions.count("lost replies", true);
        }
    });
    // A call whose own reply is lost has an unknown fate, so only the peers' charges may run.
    if command == "EVALSHA" {
        regions.drain(region).await;
    }
    world.set(Links::default(), losing);
    regions.cut(&regions.links_to(region), losing, count_losses).await;
    world.set(Links::default(), Condition::Good);
    regions.drained.set(None);
}

async fn kill(regions: &Regions<'_>, region: usize, deaf_for: Option<Duration>) {
    let fleet = &regions.fleets[region];
    // A killed replica loses the charges that it has yet to send, so it must have none.
    regions.drain(region).await;
    if let Some(length) = deaf_for {
        let cuts = pairs(regions.fleets.len()).filter(|(one, _)| *one == region).collect_vec();
        regions.cut(&cuts, Condition::Down, sleep(length)).await;
    }
    fleet.world.set(Links::default(), Condition::Losing { command: "EVALSHA", one_in: 1 });
    let applying = timeout(RECOVERY, fleet.world.next_lost_reply()).await;
    let replica = applying.expect("no replica applies the peers' charges");
    fleet.kill(replica).await;
    // The next replica begins a recovery afresh. Otherwise a kill must not cut any region off.
    if regions.may_be_cut_off.get().holds() {
        regions.may_be_cut_off.set(Excuse::for_time(RECOVERY));
    }
    regions.drained.set(None);
    regions.count("kills while applying", true);
    sleep(Duration::from_millis(100) + millis(2_000)).await;
    fleet.world.set(Links::default(), Condition::Good);
    fleet.restart(replica).await;
}

impl Regions<'_> {
    /// Lists the pairs by which the other regions hear this one.
    fn links_to(&self, region: usize) -> Vec<(usize, usize)> {
        pairs(self.fleets.len()).filter(|(_, other)| *other == region).collect()
    }

    /// Keeps the links from each first region to the second in a condition while `work` runs.
    async fn cut(&self, cuts: &[(usize, usize)], condition: Condition, work: impl Future) {
        let set = |condition| {
            for &(deaf, unheard) in cuts {
                self.fleets[unheard].world.set_for_peer(deaf, condition);
            }
        };
        self.may_be_cut_off.set(Excuse::OPEN_ENDED);
        set(condition);
        work.await;
        set(Condition::Good);
        self.may_be_cut_off.set(Excuse::for_time(RECOVERY));
    }

    /// Sends a region's calls to the others, and waits until it has passed all its charges on.
    async fn drain(&self, region: usize) {
        self.drained.set(Some(region));
        sleep(SENDING_TIME).await;
        let has_sent = async {
            while self.fleets[region].has_full_stream() || self.may_be_degraded.get().holds() {
                sleep(SENDING_TIME).await;
            }
        };
        timeout(2 * RECOVERY, has_sent).await.expect("a stream stays full");
        sleep(SENDING_TIME).await;
    }
}
