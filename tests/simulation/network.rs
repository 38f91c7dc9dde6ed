//! The simulated servers of one region, and the links that lead to them from each of its replicas
//! and from the other regions.

use std::{
    collections::BTreeMap,
    io,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::BytesMut;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split},
    sync::{Notify, mpsc, watch},
    task::AbortHandle,
    time::{Instant, sleep_until, timeout_at},
};
use weir::storage::{Clock, Network};

use crate::{
    redis::{Bytes, Data, NO_LIST, Server, Shape, Transaction, blocking_time},
    resp::take_command,
};

/// Noon on 10 March 2027, far from the end of a day or a month.
const START: u64 = 1_804_680_000_000;
/// The clocks of two regions differ by less than so many milliseconds.
const MAX_CLOCK_DIFFERENCE: u64 = 100;

/// Which of a region's own links a fault is on. None stands for all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Links {
    pub replica: Option<usize>,
    pub node: Option<usize>,
}

impl Links {
    fn include(self, replica: usize, node: usize) -> bool {
        self.replica.is_none_or(|it| it == replica) && self.node.is_none_or(|it| it == node)
    }
}

/// Where a connection comes from, and the node that it leads to.
#[derive(Clone, Copy)]
struct Link {
    region: usize,
    replica: usize,
    node: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Good,
    /// Each way takes this long.
    Slow(Duration),
    /// Commands and replies wait, and go on when the link is good again.
    Frozen,
    /// Connections are closed, and new ones are refused.
    Down,
    /// One in so many commands of this name is run, and then its connection closes with no reply.
    Losing {
        command: &'static str,
        one_in: u8,
    },
}

#[derive(Clone)]
pub struct World {
    pub shape: Shape,
    pub clock: Clock,
    pub region: usize,
    /// How long the way from each region takes.
    pub distances: Arc<[Duration]>,
    servers: Arc<[Mutex<Server>]>,
    fault: Arc<Mutex<(Links, Condition)>>,
    /// The condition of the links from each other region.
    peer_faults: Arc<Mutex<BTreeMap<usize, Condition>>>,
    fault_changed: Arc<Notify>,
    stream_grew: Arc<Notify>,
    /// This has the replica that has last lost a reply.
    lost_reply: watch::Sender<usize>,
    /// Each open connection, and the task that serves it.
    connections: Arc<Mutex<Vec<(Link, AbortHandle)>>>,
    has_failed: Arc<AtomicBool>,
}

impl World {
    pub fn new() -> Self {
        let shapes = [Shape::Single, Shape::Single, Shape::Cluster, Shape::Cluster, Shape::Sharded];
        let shape = fastrand::choice(shapes).unwrap();
        Self {
            shape,
            clock: Clock::Simulated {
                origin: Instant::now(),
                time: START + fastrand::u64(..60_000),
            },
            region: 0,
            distances: [Duration::ZERO].into(),
            servers: shape.slots().iter().map(|_| Server::with(Data::default()).into()).collect(),
            fault: Arc::new(Mutex::new((Links::default(), Condition::Good))),
            peer_faults: Arc::default(),
            fault_changed: Arc::default(),
            stream_grew: Arc::default(),
            lost_reply: watch::Sender::new(0),
            connections: Arc::default(),
            has_failed: Arc::default(),
        }
    }

    /// Makes the worlds of several regions. Each way between two of them takes 40 to 150 ms.
    pub fn of_regions(count: usize) -> Vec<Self> {
        let (origin, start) = (Instant::now(), START + fastrand::u64(..60_000));
        let world = |region| {
            let millis = |from| if from == region { 0 } else { fastrand::u64(40..=150) };
            let distances = (0..count).map(millis).map(Duration::from_millis).collect();
            let time = start + fastrand::u64(..MAX_CLOCK_DIFFERENCE);
            Self { region, distances, clock: Clock::Simulated { origin, time }, ..Self::new() }
        };
        (0..count).map(world).collect()
    }

    /// Fails if a server has met a command or a script error, which only ends its own task.
    pub fn assert_no_server_failed(&self) {
        assert!(!self.has_failed.load(Relaxed), "a simulated server has failed");
    }

    pub fn nodes(&self) -> usize {
        self.servers.len()
    }

    /// Puts these links in a condition, and makes the region's others good.
    pub fn set(&self, links: Links, condition: Condition) {
        *self.fault.lock() = (links, condition);
        self.apply_faults();
    }

    /// Puts the links by which another region hears this one in a condition.
    pub fn set_for_peer(&self, peer: usize, condition: Condition) {
        self.peer_faults.lock().insert(peer, condition);
        self.apply_faults();
    }

    fn apply_faults(&self) {
        self.fault_changed.notify_waiters();
        self.connections.lock().retain(|(link, task)| {
            if self.condition(*link) == Condition::Down {
                task.abort();
            }
            !task.is_finished()
        });
    }

    /// Waits until a reply is lost, and gives the replica that it was for.
    pub async fn next_lost_reply(&self) -> usize {
        let mut lost = self.lost_reply.subscribe();
        lost.changed().await.unwrap();
        *lost.borrow()
    }

    pub fn data(&self, node: usize) -> Data {
        self.servers[node].lock().data.clone()
    }

    /// Puts a new server in a node's place. The node must be down.
    pub fn replace(&self, node: usize, data: Data) {
        *self.servers[node].lock() = Server::with(data);
    }

    fn condition(&self, Link { region, replica, node }: Link) -> Condition {
        if region != self.region {
            return self.peer_faults.lock().get(&region).copied().unwrap_or(Condition::Good);
        }
        let (links, condition) = *self.fault.lock();
        if links.include(replica, node) { condition } else { Condition::Good }
    }

    /// The address of the region's first node.
    pub fn address(&self) -> String {
        format!("redis-{}:0", self.region)
    }

    /// The network as one of this region's replicas sees it. `worlds` has all regions, and a node's
    /// address is `redis-REGION:NODE`.
    pub fn network(&self, replica: usize, worlds: &[Self]) -> Network {
        let (region, worlds) = (self.region, worlds.to_vec());
        Arc::new(move |address| {
            let (world, node) = address.strip_prefix("redis-").unwrap().split_once(':').unwrap();
            let world = &worlds[world.parse::<usize>().unwrap()];
            let link = Link { region, replica, node: node.parse().unwrap() };
            if world.condition(link) == Condition::Down {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let (near, far) = duplex(1 << 20);
            let task = tokio::spawn(world.clone().serve(far, link));
            world.connections.lock().push((link, task.abort_handle()));
            Ok(near)
        })
    }

    async fn serve(self, stream: DuplexStream, link: Link) {
        let (mut reader, mut writer) = split(stream);
        let (inbound, mut commands) = mpsc::unbounded_channel();
        let (outbound, mut replies) = mpsc::unbounded_channel::<(Instant, Bytes)>();
        let world = &self;
        let arrival = || match world.condition(link) {
            Condition::Slow(delay) => Instant::now() + world.distances[link.region] + delay,
            _ => Instant::now() + world.distances[link.region],
        };
        let receive = async move {
            let mut buffer = BytesMut::with_capacity(1 << 16);
            while reader.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
                while let Some(command) = take_command(&mut buffer) {
                    let _ = inbound.send((arrival(), command));
                }
            }
        };
        // As in Redis, commands that have come are run even if their sender has closed meanwhile.
        let run = async move {
            let mut transaction = Transaction::default();
            while let Some((at, command)) = commands.recv().await {
                world.travel(link, at).await;
                let reply = world.run(link.node, &command, &mut transaction).await;
                if world.loses_reply(link, &command) {
                    world.lost_reply.send_replace(link.replica);
                    return;
                }
                let _ = outbound.send((arrival(), reply));
            }
        };
        let answer = async move {
            while let Some((at, reply)) = replies.recv().await {
                world.travel(link, at).await;
                let _ = writer.write_all(&reply).await;
            }
            let _ = writer.shutdown().await;
        };
        let served = AssertUnwindSafe(async { tokio::join!(biased; receive, run, answer) });
        self.has_failed.fetch_or(served.catch_unwind().await.is_err(), Relaxed);
    }

    /// Waits until the time of a message's arrival, and then for as long as its link is frozen.
    async fn travel(&self, link: Link, arrival: Instant) {
        wait_until(arrival).await;
        while self.condition(link) == Condition::Frozen {
            self.fault_changed.notified().await;
        }
    }

    async fn run(&self, node: usize, command: &[Bytes], transaction: &mut Transaction) -> Bytes {
        let deadline = blocking_time(command).map(|time| Instant::now() + time);
        loop {
            let now = self.clock.local_time();
            let reply = self.servers[node].lock().run(command, transaction, self.shape, now);
            if matches!(&command[0][..], b"XADD" | b"EXEC") {
                self.stream_grew.notify_waiters();
            }
            let Some(deadline) = deadline.filter(|_| reply == NO_LIST) else { return reply };
            if timeout_at(deadline, self.stream_grew.notified()).await.is_err() {
                return reply;
            }
        }
    }

    fn loses_reply(&self, link: Link, words: &[Bytes]) -> bool {
        let Condition::Losing { command, one_in } = self.condition(link) else { return false };
        words[0] == command.as_bytes() && fastrand::u8(..one_in) == 0
    }
}

/// Tokio's timers would round even no wait up to the next millisecond.
async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
