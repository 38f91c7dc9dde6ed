//! The simulated servers, and the links that lead to them from each replica.

use std::{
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
    sync::{Notify, mpsc},
    task::AbortHandle,
    time::{Instant, sleep_until},
};
use weir::storage::{Clock, Network};

use crate::{
    redis::{Bytes, Data, Server, Shape},
    resp::take_command,
};

/// Noon on 10 March 2027, far from the end of a day or a month.
const START: u64 = 1_804_680_000_000;

/// Which links a fault is on. None stands for all.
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Good,
    /// Each way takes this long.
    Slow(Duration),
    /// Commands wait, and run when the link is good again.
    Frozen,
    /// Connections are closed, and new ones are refused.
    Down,
}

#[derive(Clone)]
pub struct World {
    pub shape: Shape,
    pub clock: Clock,
    servers: Arc<[Mutex<Server>]>,
    fault: Arc<Mutex<(Links, Condition)>>,
    fault_changed: Arc<Notify>,
    /// Each open connection's replica and node, and the task that serves it.
    connections: Arc<Mutex<Vec<(usize, usize, AbortHandle)>>>,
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
            servers: shape.slots().iter().map(|_| Server::with(Data::default()).into()).collect(),
            fault: Arc::new(Mutex::new((Links::default(), Condition::Good))),
            fault_changed: Arc::default(),
            connections: Arc::default(),
            has_failed: Arc::default(),
        }
    }

    /// Fails if a server has met a command or a script error, which only ends its own task.
    pub fn assert_no_server_failed(&self) {
        assert!(!self.has_failed.load(Relaxed), "a simulated server has failed");
    }

    pub fn nodes(&self) -> usize {
        self.servers.len()
    }

    /// Puts these links in a condition, and makes all others good.
    pub fn set(&self, links: Links, condition: Condition) {
        *self.fault.lock() = (links, condition);
        self.fault_changed.notify_waiters();
        if condition == Condition::Down {
            self.connections.lock().retain(|(replica, node, task)| {
                if links.include(*replica, *node) {
                    task.abort();
                }
                !task.is_finished()
            });
        }
    }

    pub fn data(&self, node: usize) -> Data {
        self.servers[node].lock().data.clone()
    }

    /// Puts a new server in a node's place. The node must be down.
    pub fn replace(&self, node: usize, data: Data) {
        *self.servers[node].lock() = Server::with(data);
    }

    fn condition(&self, replica: usize, node: usize) -> Condition {
        let (links, condition) = *self.fault.lock();
        if links.include(replica, node) { condition } else { Condition::Good }
    }

    /// The network as one replica sees it. A node's address is `redis:NODE`.
    pub fn network(&self, replica: usize) -> Network {
        let world = self.clone();
        Arc::new(move |address| {
            let node = address.strip_prefix("redis:").unwrap().parse().unwrap();
            if world.condition(replica, node) == Condition::Down {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let (near, far) = duplex(1 << 20);
            let task = tokio::spawn(world.clone().serve(far, replica, node));
            world.connections.lock().push((replica, node, task.abort_handle()));
            Ok(near)
        })
    }

    async fn serve(self, stream: DuplexStream, replica: usize, node: usize) {
        let (mut reader, mut writer) = split(stream);
        let (inbound, mut commands) = mpsc::unbounded_channel();
        let (outbound, mut replies) = mpsc::unbounded_channel::<(Instant, Bytes)>();
        let world = &self;
        let arrival = || match world.condition(replica, node) {
            Condition::Slow(delay) => Instant::now() + delay,
            _ => Instant::now(),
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
            while let Some((at, command)) = commands.recv().await {
                wait_until(at).await;
                while world.condition(replica, node) == Condition::Frozen {
                    world.fault_changed.notified().await;
                }
                let reply =
                    world.servers[node].lock().run(&command, world.shape, world.clock.local_time());
                let _ = outbound.send((arrival(), reply));
            }
        };
        let answer = async move {
            while let Some((at, reply)) = replies.recv().await {
                wait_until(at).await;
                let _ = writer.write_all(&reply).await;
            }
        };
        let served = AssertUnwindSafe(async { tokio::join!(biased; receive, run, answer) });
        self.has_failed.fetch_or(served.catch_unwind().await.is_err(), Relaxed);
    }
}

/// Tokio's timers would round even no wait up to the next millisecond.
async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
