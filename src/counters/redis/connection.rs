//! Sends pipelines of script runs over one open connection, and answers their jobs.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use redis::{
    ErrorKind, InfoDict, Pipeline, RedisError, ServerErrorKind, Value, aio::MultiplexedConnection,
};
use tokio::{
    sync::Notify,
    task::yield_now,
    time::{Instant, sleep},
};

use super::RedisCounters;
use crate::{
    counters::{
        queue::Progress,
        script::{Batch, Job, Packed},
    },
    limit::Millis,
    storage::{
        Clock, StoreError,
        redis::{Address, Batching, Dialect, RunOptions, address_seen_from, failure},
    },
};

/// How many counters may be in flight for each millisecond of the way to Redis and back. More
/// would only wait in Redis, where Weir's own queue would pass for a slow Redis.
const COUNTERS_PER_MILLISECOND: usize = 768;
const MAX_COUNTERS_IN_FLIGHT: usize = 16_384;
/// A pipeline counts as at least this many counters, so that few small ones are in flight. When
/// Redis gets busy, calls then gather into larger batches, which cost it less.
const MIN_PIPELINE_COUNTERS: usize = 384;
/// A reply is awaited this long after its calls were decided without it, since only the reply
/// can tell what Redis charged.
const LATEST_REPLY: Duration = Duration::from_secs(180);
/// How long a healthy Redis may take before its silence is measured.
const FIRST_CHECK: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SendMode {
    /// Calls share a run, as far as the server allows it.
    Usual,
    /// Each call has a run of its own, because the slot of one of them may be on the move.
    Alone,
    /// Each call goes alone, to the node that is taking its slot over.
    Asking,
}

struct Run {
    batch: Batch,
    packed: Packed,
    has_undeclared_keys: bool,
}

pub struct Connection {
    counters: RedisCounters,
    address: Address,
    connection: MultiplexedConnection,
    progress: Arc<Progress>,
    dialect: Dialect,
    /// The time of the last check of Redis that found this node a primary.
    checked_at: AtomicU64,
    /// Why it is no longer used.
    fault: OnceLock<StoreError>,
    /// The next run carries the script's text, which Redis then remembers.
    needs_script: AtomicBool,
    counters_in_flight: AtomicUsize,
    max_counters_in_flight: usize,
    has_changed: Notify,
}

impl Connection {
    /// Connects, and fails if the node turns out to have lost data. The calls that are waiting have
    /// then not had their counters put back.
    pub async fn open(
        counters: &RedisCounters,
        address: &Address,
        progress: Arc<Progress>,
    ) -> Result<Arc<Self>, StoreError> {
        let redis = counters.redis();
        let began = redis.topology().checked_at;
        let greeting = async {
            let mut connection = redis.dialer().dial(address).await?;
            let info: InfoDict = redis::cmd("INFO").query_async(&mut connection).await?;
            Ok((connection, info))
        };
        let (mut connection, info) = greeting.await.map_err(|cause| {
            redis.doubt_topology();
            refusal(address, &cause)
        })?;
        connection.set_response_timeout(LATEST_REPLY);
        redis.until_checked(address, &info).await?;

        let (topology, run_id) = (redis.topology(), info.get::<String>("run_id"));
        let primary = topology.primary(address);
        // Only a Cluster can send a call to a node that no check has found yet. Elsewhere this is an
        // old primary that has come back, and what it was charged would be lost.
        if primary.is_none() && !topology.layout.is_cluster {
            return Err(replaced(address));
        }
        if let Some(primary) = primary {
            if primary.replaced_at > began {
                return Err(replaced(address));
            }
            if let Some(cause) = primary.fault.as_ref().filter(|_| primary.run_id != run_id) {
                return Err(StoreError::unavailable(format_args!("Redis at {address}: {cause}")));
            }
        }
        let distance = primary.map_or(0, |it| it.round_trip.as_millis() as usize);
        Ok(Arc::new(Self {
            counters: counters.clone(),
            address: address.clone(),
            connection,
            progress,
            dialect: topology.dialect,
            checked_at: topology.checked_at.into(),
            fault: OnceLock::new(),
            needs_script: AtomicBool::new(true),
            counters_in_flight: AtomicUsize::new(0),
            max_counters_in_flight: (COUNTERS_PER_MILLISECOND * (distance + 1))
                .min(MAX_COUNTERS_IN_FLIGHT),
            has_changed: Notify::new(),
        }))
    }

    /// Says why the connection can no longer be used, if it cannot.
    pub fn fault(&self) -> Option<&StoreError> {
        let topology = self.counters.redis().topology();
        match topology.primary(&self.address) {
            // The address may lead to another server by now.
            Some(primary) if primary.replaced_at > self.checked_at.load(Relaxed) => {
                self.fault.get_or_init(|| StoreError::failed("Redis has been replaced"));
            }
            Some(_) => self.checked_at.store(topology.checked_at, Relaxed),
            None => {}
        }
        self.fault.get()
    }

    /// Waits until more may be sent, or until the connection has failed.
    pub async fn until_it_has_room(&self) {
        while self.counters_in_flight.load(Relaxed) >= self.max_counters_in_flight
            && self.fault.get().is_none()
        {
            self.has_changed.notified().await;
        }
    }

    /// Sends the jobs as one pipeline, or a ping if there are none, and answers them in a task.
    pub fn send(self: Arc<Self>, mut jobs: Vec<Job>, mode: SendMode, clock: &Clock) {
        let by_slot = self.dialect.batching == Batching::BySlot;
        if by_slot {
            jobs.sort_by_cached_key(|job| job.plan.slot());
        }
        let batches = Batch::group(jobs, |first, job| {
            mode == SendMode::Usual && (!by_slot || first.plan.slot() == job.plan.slot())
        });
        let counters =
            batches.iter().map(Batch::counters).sum::<usize>().max(MIN_PIPELINE_COUNTERS);
        let (pipeline, runs) = self.pipeline(batches, mode, clock);
        let checked_at = self.checked_at.load(Relaxed);
        self.counters_in_flight.fetch_add(counters, Relaxed);
        tokio::spawn(async move {
            self.exchange(pipeline, runs, checked_at).await;
            self.counters_in_flight.fetch_sub(counters, Relaxed);
            self.has_changed.notify_one();
        });
    }

    /// Makes one command for each batch, with ASKING before it where needed.
    fn pipeline(&self, batches: Vec<Batch>, mode: SendMode, clock: &Clock) -> (Pipeline, Vec<Run>) {
        let (mut pipeline, mut runs) = (Pipeline::with_capacity(batches.len()), Vec::new());
        pipeline.ignore_errors();
        if batches.is_empty() {
            pipeline.cmd("PING");
        }
        for batch in batches {
            if mode == SendMode::Asking {
                pipeline.cmd("ASKING").ignore();
            }
            let has_undeclared_keys =
                self.dialect.batching == Batching::Undeclared && batch.spans_slots();
            let (packed, script) =
                (batch.pack(clock, Some(self.counters.redis())), self.counters.redis().script());
            let with_source = self.needs_script.swap(false, Relaxed);
            let options = RunOptions { undeclared: has_undeclared_keys, with_source };
            pipeline.add_command(script.run(self.dialect, &packed.keys, &packed.bytes, options));
            runs.push(Run { batch, packed, has_undeclared_keys });
        }
        (pipeline, runs)
    }

    fn give_up(&self, fault: StoreError) -> StoreError {
        self.fault.get_or_init(|| fault.clone());
        self.has_changed.notify_one();
        self.counters.redis().doubt_topology();
        fault
    }

    async fn exchange(&self, pipeline: Pipeline, runs: Vec<Run>, checked_at: Millis) {
        let (sent, mut connection) = (Instant::now(), self.connection.clone());
        let note_silence = |length| {
            if self.fault.get().is_none() {
                self.progress.note_silence(length);
                if length >= self.counters.redis().dialer().timeout {
                    self.give_up(StoreError::TimedOut);
                }
            }
        };
        let mut query = pin!(pipeline.query_async(&mut connection));
        let replies: Result<Vec<Value>, _> =
            match poll_fn(|it| Poll::Ready(query.as_mut().poll(it))).await {
                // The crate fails at once, having sent nothing, if it has seen the connection
                // close.
                Poll::Ready(replies) => replies.map_err(|_| StoreError::Closed),
                Poll::Pending => {
                    let replies = watch_for_silence(query, note_silence).await;
                    replies.map_err(|cause| failure(&self.address, &cause))
                }
            };
        if self.fault.get().is_none() {
            self.progress.note_reply();
        }
        let replies = match replies {
            Ok(replies) => replies,
            Err(error) => {
                let error = self.give_up(error);
                return runs.into_iter().for_each(|run| run.batch.fail(&error));
            }
        };
        for (Run { batch, packed, has_undeclared_keys }, reply) in runs.into_iter().zip(replies) {
            match reply {
                Value::Array(parts) => {
                    let parts: Vec<Vec<u8>> = parts.into_iter().map_while(into_bytes).collect();
                    if let Some((reply, jobs)) = batch.read(&packed, &parts) {
                        let fallback = self.counters.fallback();
                        self.counters.redis().time().correct(reply.now, sent.elapsed());
                        fallback.learn_and_answer(
                            reply,
                            jobs,
                            checked_at,
                            &self.counters.redis().topology().losses,
                        );
                    }
                }
                Value::ServerError(error) => {
                    batch.fail(&self.explain(&error.into(), has_undeclared_keys));
                }
                _ => batch.fail(&StoreError::failed("the script's reply is not a list")),
            }
        }
    }

    fn explain(&self, error: &RedisError, has_undeclared_keys: bool) -> StoreError {
        let target = error.redirect_node().and_then(|(target, _slot)| {
            let (host, port) = target.rsplit_once(':')?;
            Some(address_seen_from(&self.address, host, port.parse().ok()?))
        });
        match (error.kind(), target) {
            // The redirect is for one of the calls only.
            (_, Some(_)) if has_undeclared_keys => StoreError::TryAgain,
            (ErrorKind::Server(ServerErrorKind::Moved), Some(node)) => StoreError::Moved { node },
            (ErrorKind::Server(ServerErrorKind::Ask), Some(node)) => StoreError::Ask { node },
            (ErrorKind::Server(ServerErrorKind::TryAgain), _) => StoreError::TryAgain,
            (ErrorKind::Server(ServerErrorKind::NoScript), _) => {
                self.needs_script.store(true, Relaxed);
                StoreError::NoScript
            }
            (ErrorKind::Server(ServerErrorKind::ReadOnly | ServerErrorKind::MasterDown), _) => {
                // The same name may lead to the new primary by now.
                self.give_up(refusal(&self.address, error))
            }
            // The script writes last, and if its first write passes then all do.
            _ => refusal(&self.address, error),
        }
    }
}

/// Awaits an answer from Redis, and meanwhile reports for how long Redis has certainly been silent.
///
/// A busy worker is slow to write a request and to read its reply, and that time must not be
/// blamed on Redis. So each measurement counts only after the worker has gone through all of its
/// ready tasks and sockets a few times, and still has no answer.
pub async fn watch_for_silence<Answer>(
    answer: impl Future<Output = Answer>,
    mut report: impl FnMut(Duration),
) -> Answer {
    let let_others_run = || async {
        for _ in 0..3 {
            yield_now().await;
        }
    };
    let measure = async {
        sleep(FIRST_CHECK).await;
        let_others_run().await;
        let (written, mut silence) = (Instant::now(), FIRST_CHECK);
        loop {
            sleep(silence / 32).await;
            silence = FIRST_CHECK + written.elapsed();
            let_others_run().await;
            report(silence);
        }
    };
    tokio::select! {
        biased;
        answer = answer => answer,
        never = measure => never,
    }
}

fn into_bytes(part: Value) -> Option<Vec<u8>> {
    let Value::BulkString(bytes) = part else { return None };
    Some(bytes)
}

fn replaced(address: &str) -> StoreError {
    StoreError::unavailable(format_args!("Redis at {address} has just been replaced"))
}

fn refusal(address: &str, cause: &RedisError) -> StoreError {
    StoreError::unavailable(format_args!("Redis at {address}: {cause}"))
}
