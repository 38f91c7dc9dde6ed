//! The Redis servers of each fault, and the fault itself.

use std::time::Duration;

use rustix::process::Signal;
use tokio::time::sleep;

use crate::support::redis::{Cluster, RedisServer, Sentinel};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Fault {
    /// Nothing goes wrong with one Redis
    None,
    /// One of a Cluster's three primaries freezes for 10 s
    FrozenShard,
    /// One Redis is down for 60 s
    Outage,
    /// Sentinel is told to fail over
    SentinelFailover,
    /// One of a Cluster's three primaries is killed, and its replica takes over
    ClusterFailover,
    /// One Redis is killed, and comes back empty a second later
    EmptyRestart,
}

impl Fault {
    pub fn length(self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Outage) { 60 } else { 10 })
    }
}

/// The first is the one that Weir is given, and the last is the one that the fault strikes.
pub struct Servers(Vec<RedisServer>);

impl Servers {
    pub async fn start(fault: Fault) -> Self {
        Self(match fault {
            Fault::FrozenShard => Cluster::start().await.nodes,
            Fault::ClusterFailover => {
                let mut nodes = Cluster::with_replicas().await.nodes;
                nodes.swap(2, 5);
                nodes
            }
            Fault::SentinelFailover => {
                let Sentinel { sentinel, primary, replica } = Sentinel::with_pair().await;
                vec![sentinel, replica, primary]
            }
            _ => vec![RedisServer::start().await],
        })
    }

    pub fn url(&self) -> String {
        self.0[0].url()
    }

    pub async fn suffer(&mut self, fault: Fault) {
        let victim = self.0.last_mut().unwrap();
        match fault {
            Fault::None => {}
            Fault::FrozenShard => {
                victim.process.signal(Signal::STOP);
                sleep(fault.length()).await;
                victim.process.signal(Signal::CONT);
            }
            Fault::Outage => {
                victim.stop().await;
                sleep(fault.length()).await;
                victim.start_again().await;
            }
            Fault::SentinelFailover => self.0[0].tell("SENTINEL FAILOVER main"),
            Fault::ClusterFailover => victim.process.signal(Signal::KILL),
            Fault::EmptyRestart => {
                victim.process.signal(Signal::KILL);
                sleep(Duration::from_secs(1)).await;
                victim.start_again().await;
            }
        }
    }
}
