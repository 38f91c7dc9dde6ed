//! Checks Redis about once a second: where its primaries are, whether each can run the script, and
//! whether any has lost data.

use std::{collections::HashSet, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;
use redis::{InfoDict, RedisResult, aio::MultiplexedConnection};
use tokio::time::Instant;

use super::{
    RedisSetupError, Shared,
    dial::{Address, Connections},
    dialect::{Batching, Dialect, Probe},
    discovery::{Discovery, Failure},
    losses::{Loss, Markers},
    topology::{Layout, Primary, Topology},
};
use crate::{limit::Millis, storage::Key};

/// Copies that an older loss has left unmended are not put back.
const MAX_LOSSES: usize = 64;
/// Numbers of losses are below this, so that the script can add them to a counter's id.
const LOSS_NUMBERS: u32 = 1 << 30;

pub struct Monitor {
    discovery: Discovery,
    connections: Connections,
    is_sharded: bool,
}

/// What one check has found of one primary.
struct Finding {
    primary: Primary,
    failure: Option<Failure>,
    /// The markers that it had or has now, which are those of its slots.
    markers: Vec<Markers>,
    losses: Vec<Loss>,
}

impl Monitor {
    pub(super) fn new(discovery: Discovery, connections: Connections, is_sharded: bool) -> Self {
        Self { discovery, connections, is_sharded }
    }

    /// Publishes what it finds as the topology. Fails if no primary can decide, or if one has a
    /// fault that waiting will not mend.
    pub(super) async fn check(&mut self, shared: &Shared) -> Result<(), RedisSetupError> {
        let layout = self.discovery.find_layout(shared).await?;
        if shared.is_peers {
            publish_layout(shared, layout);
            return Ok(());
        }
        let (old, known) = (shared.topology.load_full(), shared.markers.lock().clone());
        let check = Check {
            monitor: self,
            shared,
            layout: &layout,
            old: &old,
            replica_name: shared.replica_name.lock().clone(),
            time: shared.time.now().max(old.checked_at + 1),
        };
        let nodes = layout.nodes();
        let greetings = join_all(nodes.iter().map(|node| check.greet(node))).await;
        let running: HashSet<_> =
            greetings.iter().flatten().filter_map(|(_, info, _)| info.get("run_id")).collect();
        let findings = nodes.iter().zip(greetings).map(|(node, greeting)| {
            let is_here = |markers: &&Markers| layout.node_for(&markers.keys[0]) == Some(node);
            check.primary(node, greeting, known.iter().filter(is_here).cloned().collect(), &running)
        });
        let (findings, checked_at) = (join_all(findings).await, check.time);

        let (mut topology, mut markers, mut failures) =
            (Topology { layout, checked_at, ..Topology::default() }, Vec::new(), Vec::new());
        topology.losses.clone_from(&old.losses);
        for finding in findings {
            if let Some(failure) = finding.failure {
                self.connections.forget(&finding.primary.address);
                failures.push((finding.primary.address.clone(), failure));
            }
            topology.primaries.push(finding.primary);
            topology.losses.extend(finding.losses);
            markers.extend(finding.markers);
        }
        if topology.losses.len() > old.losses.len() {
            shared.is_recovering.store(true, Relaxed);
        }
        topology.losses.drain(..topology.losses.len().saturating_sub(MAX_LOSSES));
        let dialects = topology.primaries.iter().filter_map(|primary| primary.dialect);
        topology.dialect = dialects.reduce(Dialect::common).unwrap_or(old.dialect);
        self.connections.keep_only(&nodes);
        *shared.markers.lock() = markers;
        shared.topology.store(topology.into());

        let has_primary = failures.len() < nodes.len();
        match failures.iter().find(|(_, failure)| matches!(failure, Failure::Lasting(_))) {
            Some((node, cause)) => {
                Err(RedisSetupError::Unusable { node: node.clone(), cause: cause.to_string() })
            }
            None if has_primary => Ok(()),
            None => Err(RedisSetupError::Unreachable(
                failures.iter().map(|(node, cause)| format!("{node}: {cause}")).join("; "),
            )),
        }
    }
}

/// Of another region's Redis, only where its keys lie matters. Its own replicas check the rest.
fn publish_layout(shared: &Shared, layout: Layout) {
    if layout != shared.topology.load().layout {
        let markers = |node: &Address| Markers::new(layout.slots_of(node), false);
        *shared.markers.lock() = layout.nodes().iter().map(markers).collect();
        shared.topology.store(Topology { layout, ..Topology::default() }.into());
    }
}

/// One round of checks.
struct Check<'a> {
    monitor: &'a Monitor,
    shared: &'a Shared,
    layout: &'a Layout,
    old: &'a Topology,
    time: Millis,
    replica_name: String,
}

/// An open connection to a primary, what the primary says of itself, and how long it took to say
/// so.
type Greeting = (MultiplexedConnection, InfoDict, Duration);

impl Check<'_> {
    async fn greet(&self, node: &Address) -> RedisResult<Greeting> {
        let (mut connection, began) = (self.monitor.connections.to(node).await?, Instant::now());
        let info = redis::cmd("INFO").query_async(&mut connection).await?;
        Ok((connection, info, began.elapsed()))
    }

    /// Checks one primary. `running` has the run IDs of all primaries that answer.
    async fn primary(
        &self,
        node: &Address,
        greeting: RedisResult<Greeting>,
        markers: Vec<Markers>,
        running: &HashSet<String>,
    ) -> Finding {
        let primary = self.old.primary(node).cloned().unwrap_or_else(|| Primary::new(node.clone()));
        let mut finding = Finding { primary, failure: None, markers, losses: Vec::new() };
        let checked = async { self.examine(&mut finding, greeting?, running).await }.await;
        finding.failure = checked.err();
        finding.primary.fault = finding.failure.as_ref().map(Failure::to_string);
        finding
    }

    async fn examine(
        &self,
        finding: &mut Finding,
        (mut connection, info, round_trip): Greeting,
        running: &HashSet<String>,
    ) -> Result<(), Failure> {
        let (primary, run_id) = (&mut finding.primary, info.get::<String>("run_id"));
        let (node, prefix) = (primary.address.clone(), &*self.shared.key_prefix);
        let is_only_node = self.layout.nodes().len() == 1;
        let dialect = match primary.dialect.filter(|_| primary.run_id == run_id) {
            Some(dialect) => dialect,
            None => {
                // A Cluster of one node is how some services present shards that they hide, and
                // there an undeclared key could be read on the wrong shard.
                let wanted = match self.layout.is_cluster {
                    _ if self.monitor.is_sharded => Batching::BySlot,
                    true if is_only_node => Batching::BySlot,
                    true => Batching::Undeclared,
                    false => Batching::Any,
                };
                let is_owned = |slot| self.layout.node_of_slot(slot) == Some(&node);
                let probe = Probe {
                    connection: &mut connection,
                    commands: &self.shared.script,
                    now: self.time,
                };
                probe.dialect(wanted, is_owned).await?
            }
        };
        // One slow answer says little, so the measure rises slowly and falls at once.
        primary.round_trip = match primary.dialect {
            Some(_) => round_trip.min(2 * primary.round_trip + Duration::from_millis(1)),
            None => round_trip,
        };

        let slots = self.layout.slots_of(&node);
        let kept = finding.markers.iter().find(|it| it.slots == slots).cloned();
        let hides_shards = is_only_node && dialect.batching == Batching::BySlot;
        let mut current = kept.unwrap_or_else(|| Markers::new(slots, hides_shards));
        let trial = dialect.trial(&[prefix, current.keys[0].as_str()].concat());
        match trial.exec_async(&mut connection).await {
            // The marker's slot may be moving, and that is no fault of the node's.
            Err(error) if error.redirect_node().is_none() => return Err(error.into()),
            _ => {}
        }

        let losses = self.find_losses(&finding.markers, &mut connection, &info, running).await?;
        if let Some(since) = losses.iter().map(|loss| loss.survived_until).min() {
            report_loss(&node, since, self.time);
            (finding.primary.replaced_at, current.written) = (self.time, 0);
        }
        current.run_id.clone_from(&run_id);
        let servers = finding.markers.iter().flat_map(|markers| &markers.servers).copied();
        current.servers = servers.chain([server_number(&info)]).unique().tail(MAX_LOSSES).collect();
        (finding.primary.run_id, finding.primary.dialect) = (run_id, Some(dialect));
        (finding.losses, finding.markers) = (losses, vec![current]);

        // What is sent from now on has the time of this check or of the one before.
        let time = if self.old.checked_at > 0 { self.old.checked_at } else { self.time };
        let written = finding.markers[0].write(&mut connection, self.names(), time).await;
        Ok(unless_refused(written).map(drop)?)
    }

    async fn find_losses(
        &self,
        known: &[Markers],
        connection: &mut MultiplexedConnection,
        info: &InfoDict,
        running: &HashSet<String>,
    ) -> RedisResult<Vec<Loss>> {
        let (run_id, server) = (info.get::<String>("run_id"), server_number(info));
        let mut losses = Vec::new();
        for markers in known {
            let found = unless_refused(markers.read(connection, self.names()).await)?;
            // Slots that have moved from a server that still runs have lost nothing.
            let is_replaced = markers.run_id != run_id
                && markers.run_id.as_ref().is_some_and(|old| !running.contains(old));
            if is_replaced || found.is_some_and(|found| found < markers.written) {
                // All replicas number a loss by the server that they find. But a copy from an
                // earlier use of that server includes what was put back under that number.
                let is_new_server = !markers.servers.contains(&server);
                losses.push(Loss {
                    slots: markers.slots.clone(),
                    survived_until: found.unwrap_or(0),
                    found_at: self.time,
                    number: if is_new_server { server } else { fastrand::u32(..LOSS_NUMBERS) },
                    went_unnoticed: !is_replaced,
                    empty_at: empty_start(info, self.time)
                        .filter(|_| is_replaced && is_new_server && found == Some(0)),
                });
            }
        }
        Ok(losses)
    }

    /// Returns the prefix of all keys, and this replica's name.
    fn names(&self) -> (&str, &str) {
        (&self.shared.key_prefix, &self.replica_name)
    }
}

/// Returns a number that stands for one server since its last start or promotion.
fn server_number(info: &InfoDict) -> u32 {
    let names =
        ["run_id", "master_replid2"].map(|name| info.get::<String>(name).unwrap_or_default());
    Key::new(names.iter().map(String::as_str)).short_hash() % LOSS_NUMBERS
}

/// Gives the time at which the server started, if it has loaded no file and copied no other server.
fn empty_start(info: &InfoDict, now: Millis) -> Option<Millis> {
    let signs = [("rdb_last_load_keys_loaded", 0), ("aof_enabled", 0), ("second_repl_offset", -1)];
    let uptime = info.get::<Millis>("uptime_in_seconds")? + 1;
    let is_empty = signs.iter().all(|&(name, value)| info.get::<i64>(name) == Some(value));
    is_empty.then(|| now.saturating_sub(uptime * 1000))
}

/// Gives None where the server has refused the command. Decisions do not depend on markers, and a
/// marker's slot may be moving.
fn unless_refused<T>(result: RedisResult<T>) -> RedisResult<Option<T>> {
    match result {
        Err(error) if error.is_io_error() => Err(error),
        result => Ok(result.ok()),
    }
}

fn report_loss(node: &Address, survived_until: Millis, now: Millis) {
    metrics::counter!("weir_store_losses_total").increment(1);
    let what = match survived_until {
        0 => "has come back empty".to_owned(),
        since => {
            format!("may lack the last {} s of usage", now.saturating_sub(since).div_ceil(1000))
        }
    };
    tracing::warn!("Redis at {node} {what}; putting back the usage that this replica knows");
}
