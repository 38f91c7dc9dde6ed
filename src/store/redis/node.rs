//! One connection to one node: sends what is queued as a pipeline of script runs, and connects
//! afresh when the connection is no longer to be trusted. While the node is down, calls fail at once.

use std::{
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use redis::{
    Cmd, ErrorKind, Pipeline, RedisError, RedisResult, Script, ServerErrorKind, Value,
    aio::MultiplexedConnection,
};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{
    Redis,
    dial::{Address, address_seen_from},
};
use crate::store::{
    Clock, Key, StoreError,
    queue::{Backlog, Queue, queue},
    script::{self, Batch},
};

/// Past this, calls gather in the queue and go in larger batches.
const MAX_PIPELINES_IN_FLIGHT: usize = 16;
/// A ping finds a connection that has closed before a call does, since a call is not resent.
const PING_WHEN_IDLE: Duration = Duration::from_millis(500);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

/// The shebang makes Redis refuse the script outright on a replica or when memory is full.
static SOURCE: LazyLock<String> =
    LazyLock::new(|| format!("#!lua flags=allow-cross-slot-keys\n{}", script::SOURCE));
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&SOURCE));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Manner {
    /// Calls share a run, on a Cluster even those of different slots.
    Usual,
    /// Each call in a run of its own, for when one of them may be on the move.
    Alone,
    /// Alone, to the node that is taking the slot over.
    Asking,
}

pub fn start(redis: Redis, address: Address, manner: Manner, clock: Clock) -> Queue {
    let (queue, backlog) = queue();
    tokio::spawn(Node { redis, address, manner, clock, link: None }.serve(backlog));
    queue
}

struct Run {
    batch: Batch,
    keys: Vec<Key>,
    spans_slots: bool,
}

struct Node {
    redis: Redis,
    address: Address,
    manner: Manner,
    clock: Clock,
    link: Option<Arc<Link>>,
}

impl Node {
    async fn serve(mut self, mut backlog: Backlog) {
        let in_flight = Arc::new(Semaphore::new(MAX_PIPELINES_IN_FLIGHT));
        while let Ok(permit) = Arc::clone(&in_flight).acquire_owned().await {
            let mut jobs = match timeout(PING_WHEN_IDLE, backlog.take()).await {
                Ok(Some(jobs)) => jobs,
                Ok(None) => return,
                Err(_idle) => Vec::new(),
            };
            // An idle node that has lost its link is left alone until a call needs it.
            if jobs.is_empty() && self.link.as_ref().is_none_or(|link| link.is_broken()) {
                continue;
            }
            let link = match self.link().await {
                Ok(link) => link,
                Err(error) => {
                    jobs.into_iter().for_each(|job| job.answer(Err(error.clone())));
                    self.link = self.outlast_outage(&mut backlog, error).await;
                    continue;
                }
            };
            backlog.dispatch(&mut jobs);
            let batches = Batch::group(jobs, |_, _| self.manner == Manner::Usual);
            let (pipeline, runs) = self.pipeline(batches, &link);
            tokio::spawn(async move {
                link.exchange(pipeline, runs).await;
                drop(permit);
            });
        }
    }

    async fn link(&mut self) -> Result<Arc<Link>, StoreError> {
        match self.link.as_ref().map(|link| (link, link.fault.get())) {
            Some((link, None)) => Ok(Arc::clone(link)),
            // To connect to a node that is silent would take as long again.
            Some((_, Some(StoreError::TimedOut))) => {
                Err(StoreError::unavailable(format_args!("Redis at {} is silent", self.address)))
            }
            _ => Ok(Arc::clone(self.link.insert(self.dial().await?))),
        }
    }

    async fn dial(&self) -> Result<Arc<Link>, StoreError> {
        let connection = self.redis.0.dialer.dial(&self.address).await.map_err(|cause| {
            self.redis.doubt_topology();
            refusal(&self.address, &cause)
        })?;
        Ok(Arc::new(Link {
            redis: self.redis.clone(),
            address: self.address.clone(),
            connection,
            fault: OnceLock::new(),
            needs_script: AtomicBool::new(true),
        }))
    }

    /// Turns jobs away until the node is back. None if it is no longer wanted.
    async fn outlast_outage(&self, backlog: &mut Backlog, error: StoreError) -> Option<Arc<Link>> {
        let turn_away = async {
            while let Some(jobs) = backlog.take().await {
                jobs.into_iter().for_each(|job| job.answer(Err(error.clone())));
            }
        };
        let redial = async {
            loop {
                match self.dial().await {
                    Ok(link) => return Some(link),
                    Err(_) if self.redis.is_primary(&self.address) => sleep(REDIAL_PAUSE).await,
                    Err(_) => return None,
                }
            }
        };
        tokio::select! {
            () = turn_away => None,
            link = redial => link,
        }
    }

    /// One command for each batch, with ASKING before it where needed. A ping if there are none.
    fn pipeline(&self, batches: Vec<Batch>, link: &Link) -> (Pipeline, Vec<Run>) {
        let (mut pipeline, mut runs) = (Pipeline::with_capacity(batches.len()), Vec::new());
        pipeline.ignore_errors();
        if batches.is_empty() {
            pipeline.cmd("PING");
        }
        let mut name = self.redis.0.key_prefix.clone();
        for batch in batches {
            if self.manner == Manner::Asking {
                pipeline.cmd("ASKING").ignore();
            }
            let spans_slots = self.redis.is_cluster() && batch.spans_slots();
            let (keys, packed) = batch.pack(&self.clock, true);
            let mut command =
                Cmd::with_capacity(4 + keys.len(), 64 + 48 * keys.len() + packed.len());
            if link.needs_script.swap(false, Ordering::Relaxed) {
                command.arg("EVAL").arg(&*SOURCE);
            } else {
                command.arg("EVALSHA").arg(SCRIPT.get_hash());
            }
            // Some managed services refuse a script that declares no key.
            let sample = keys.first().filter(|_| spans_slots);
            command.arg(if spans_slots { 1 } else { keys.len() });
            for key in sample.into_iter().chain(&keys) {
                name.replace_range(self.redis.0.key_prefix.len().., key.as_str());
                command.arg(&name);
            }
            command.arg(&packed[..]);
            pipeline.add_command(command);
            runs.push(Run { batch, keys, spans_slots });
        }
        (pipeline, runs)
    }
}

struct Link {
    redis: Redis,
    address: Address,
    connection: MultiplexedConnection,
    /// Why it is no longer used.
    fault: OnceLock<StoreError>,
    /// The next run carries the script's text, which Redis then remembers.
    needs_script: AtomicBool,
}

impl Link {
    fn is_broken(&self) -> bool {
        self.fault.get().is_some()
    }

    fn give_up(&self, fault: StoreError) -> StoreError {
        self.fault.get_or_init(|| fault.clone());
        self.redis.doubt_topology();
        fault
    }

    async fn exchange(&self, pipeline: Pipeline, runs: Vec<Run>) {
        let replies: RedisResult<Vec<Value>> =
            pipeline.query_async(&mut self.connection.clone()).await;
        match replies {
            Ok(replies) => {
                for (Run { batch, keys, spans_slots }, reply) in runs.into_iter().zip(replies) {
                    match reply {
                        Value::BulkString(reply) => {
                            batch.answer(&reply, |reply| self.redis.0.fallback.learn(&keys, reply))
                        }
                        Value::ServerError(error) => {
                            batch.fail(&self.explain(&error.into(), spans_slots))
                        }
                        _ => batch.fail(&StoreError::failed("the script's reply is not a string")),
                    }
                }
            }
            Err(cause) => {
                let error = self.give_up(failure(&self.address, &cause));
                runs.into_iter().for_each(|run| run.batch.fail(&error));
            }
        }
    }

    fn explain(&self, error: &RedisError, spans_slots: bool) -> StoreError {
        let target = error.redirect_node().and_then(|(target, _slot)| {
            let (host, port) = target.rsplit_once(':')?;
            Some(address_seen_from(&self.address, host, port.parse().ok()?))
        });
        match (error.kind(), target) {
            // The redirect is for one of the calls only.
            (_, Some(_)) if spans_slots => StoreError::TryAgain,
            (ErrorKind::Server(ServerErrorKind::Moved), Some(node)) => StoreError::Moved { node },
            (ErrorKind::Server(ServerErrorKind::Ask), Some(node)) => StoreError::Ask { node },
            (ErrorKind::Server(ServerErrorKind::TryAgain), _) => StoreError::TryAgain,
            (ErrorKind::Server(ServerErrorKind::NoScript), _) => {
                self.needs_script.store(true, Ordering::Relaxed);
                StoreError::NoScript
            }
            (ErrorKind::Server(ServerErrorKind::ReadOnly | ServerErrorKind::MasterDown), _) => {
                // The same name may lead to the new primary by now.
                self.give_up(refusal(&self.address, error))
            }
            // The script writes last, and nothing that it does then can fail.
            _ => refusal(&self.address, error),
        }
    }
}

fn refusal(address: &str, cause: &RedisError) -> StoreError {
    StoreError::unavailable(format_args!("Redis at {address}: {cause}"))
}

pub fn failure(address: &str, cause: &RedisError) -> StoreError {
    if cause.is_timeout() {
        StoreError::TimedOut
    } else {
        StoreError::failed(format_args!("Redis at {address}: {cause}"))
    }
}
