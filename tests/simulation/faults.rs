//! What goes wrong in a story.

use std::time::Duration;

use tokio::time::{advance, sleep};

use crate::{
    fleet::Fleet,
    network::{Condition, Links, World},
    redis::Data,
};

#[derive(Debug)]
pub enum Trouble {
    /// No replica reaches any node while the clients make their calls.
    Outage { is_frozen: bool, lasts_an_hour: bool, restarts_replicas: bool, comes_back: Survives },
    /// One fault follows another while the clients make their calls.
    Faults(Vec<(Duration, Fault)>),
}

/// What a server has when it comes back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Survives {
    All,
    Nothing,
}

#[derive(Debug)]
pub enum Fault {
    /// The links are in this condition for so long.
    Links(Links, Condition, Duration),
    /// A replica of the node stops following it, and after `lag` takes its place.
    Failover {
        node: usize,
        lag: Duration,
        gap: Duration,
    },
    Restart {
        node: usize,
        survives: Survives,
        gap: Duration,
    },
    ReplicaRestart(usize),
}

pub fn millis(most: u64) -> Duration {
    Duration::from_millis(fastrand::u64(1..=most))
}

fn survives() -> Survives {
    if fastrand::u8(..3) == 0 { Survives::Nothing } else { Survives::All }
}

impl Trouble {
    pub fn random(replicas: usize) -> Self {
        if fastrand::bool() {
            let is_frozen = fastrand::u8(..3) == 0;
            return Self::Outage {
                is_frozen,
                lasts_an_hour: !is_frozen && fastrand::u8(..3) == 0,
                restarts_replicas: !is_frozen && fastrand::u8(..3) == 0,
                comes_back: if is_frozen { Survives::All } else { survives() },
            };
        }
        Self::Faults(
            (0..fastrand::u8(1..5)).map(|_| (millis(600), Fault::random(replicas))).collect(),
        )
    }

    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Outage { .. })
    }

    pub fn loses_data(&self) -> bool {
        match self {
            Self::Outage { comes_back, .. } => *comes_back == Survives::Nothing,
            Self::Faults(faults) => faults.iter().any(|(_, fault)| {
                matches!(
                    fault,
                    Fault::Failover { .. } | Fault::Restart { survives: Survives::Nothing, .. }
                )
            }),
        }
    }

    /// Makes the trouble while `calls` runs, and returns when both are over.
    pub async fn around(&self, world: &World, fleet: &Fleet, calls: impl Future) {
        let all = Links::default();
        match *self {
            Self::Outage { is_frozen, lasts_an_hour, restarts_replicas, comes_back } => {
                world.set(all, if is_frozen { Condition::Frozen } else { Condition::Down });
                // In half of the stories, the replicas meet closed connections with calls.
                if !is_frozen && fastrand::bool() {
                    sleep(Duration::from_millis(5)).await;
                }
                let restarts = async {
                    for number in (0..fleet.size()).filter(|_| restarts_replicas) {
                        sleep(millis(200)).await;
                        fleet.restart(number).await;
                    }
                };
                tokio::join!(biased; calls, restarts);
                if lasts_an_hour {
                    advance(Duration::from_secs(3_600)).await;
                }
                for node in (0..world.nodes()).filter(|_| !is_frozen) {
                    world.replace(node, surviving(world, node, comes_back));
                }
                world.set(all, Condition::Good);
            }
            Self::Faults(ref faults) => {
                let faults = async {
                    for (pause, fault) in faults {
                        sleep(*pause).await;
                        fault.happen(world, fleet).await;
                        world.set(all, Condition::Good);
                    }
                };
                tokio::join!(biased; calls, faults);
            }
        }
    }
}

fn surviving(world: &World, node: usize, survives: Survives) -> Data {
    if survives == Survives::All { world.data(node) } else { Data::default() }
}

impl Fault {
    fn random(replicas: usize) -> Self {
        let links = Links {
            replica: fastrand::bool().then(|| fastrand::usize(..replicas)),
            node: fastrand::bool().then_some(0),
        };
        match fastrand::u8(..12) {
            0..3 => Self::Links(links, Condition::Slow(millis(60)), millis(1_500)),
            3..6 => Self::Links(links, Condition::Frozen, millis(1_500)),
            6..8 => Self::Links(links, Condition::Down, millis(800)),
            8..10 => {
                Self::Failover { node: fastrand::usize(..2), lag: millis(1_200), gap: millis(500) }
            }
            10 => {
                Self::Restart { node: fastrand::usize(..2), survives: survives(), gap: millis(500) }
            }
            _ => Self::ReplicaRestart(fastrand::usize(..replicas)),
        }
    }

    async fn happen(&self, world: &World, fleet: &Fleet) {
        let replace = async |node: usize, data: Data, gap: Duration| {
            world.set(Links { replica: None, node: Some(node) }, Condition::Down);
            world.replace(node, data);
            sleep(gap).await;
        };
        match *self {
            Self::Links(links, condition, length) => {
                world.set(links, condition);
                sleep(length).await;
            }
            Self::Failover { node, lag, gap } => {
                let (node, copy) = (node % world.nodes(), world.data(node % world.nodes()));
                sleep(lag).await;
                replace(node, copy, gap).await;
            }
            Self::Restart { node, survives, gap } => {
                let node = node % world.nodes();
                replace(node, surviving(world, node, survives), gap).await;
            }
            Self::ReplicaRestart(number) => fleet.restart(number).await,
        }
    }
}
