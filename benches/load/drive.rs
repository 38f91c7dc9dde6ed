//! Keeps callers busy, in a closed loop or at a fixed rate.

use std::{
    cell::{Cell, RefCell},
    num::NonZero,
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use hyper::header::HeaderValue;
use tokio::sync::{Mutex, mpsc};
use weir::proto::envoy::rate_limit_response::Code;

use crate::caller::Caller;

/// A run ends by itself, even against a service that has hung.
const LONGEST_RUN: Duration = Duration::from_secs(900);

pub struct Tally {
    pub micros: Histogram<u64>,
    /// For each of the bodies, how many of its calls were allowed.
    pub allowed_by_body: Vec<u64>,
    pub refused: u64,
    pub failed: u64,
}

impl Tally {
    pub fn allowed(&self) -> u64 {
        self.allowed_by_body.iter().sum()
    }
}

pub struct Load {
    callers: Vec<Caller>,
    bodies: Rc<[Bytes]>,
    sent: Rc<Cell<usize>>,
    deadline: Option<Duration>,
}

/// Hands out the times from which calls are measured.
enum Schedule {
    Closed { left: Cell<usize> },
    Fixed(Mutex<mpsc::UnboundedReceiver<Instant>>),
}

/// A fixed rate of calls.
#[derive(Clone, Copy)]
pub struct Pace {
    pub calls_per_second: NonZero<u32>,
    /// So many calls are due at the same moment.
    pub burst: u64,
}

impl Pace {
    pub fn even(calls_per_second: NonZero<u32>) -> Self {
        Self { calls_per_second, burst: 1 }
    }
}

impl Schedule {
    fn new(calls: usize, pace: Option<Pace>) -> Self {
        let Some(Pace { calls_per_second, burst }) = pace else {
            return Self::Closed { left: Cell::new(calls) };
        };
        let (ticks, receiver) = mpsc::unbounded_channel();
        // This is a thread, because Tokio's timers are no finer than a millisecond.
        thread::spawn(move || {
            let start = Instant::now();
            (0..calls as u64).try_for_each(|call| {
                let due = start + Duration::from_secs(call - call % burst) / calls_per_second.get();
                thread::sleep(due.saturating_duration_since(Instant::now()));
                ticks.send(due)
            })
        });
        Self::Fixed(Mutex::new(receiver))
    }

    async fn next(&self) -> Option<Instant> {
        match self {
            Self::Closed { left } => {
                left.set(left.get().checked_sub(1)?);
                Some(Instant::now())
            }
            Self::Fixed(ticks) => ticks.lock().await.recv().await,
        }
    }
}

impl Load {
    pub fn new(callers: Vec<Caller>, bodies: Rc<[Bytes]>, deadline: Option<Duration>) -> Self {
        Self { callers, bodies, sent: Rc::default(), deadline }
    }

    pub async fn run(&mut self, calls: usize, pace: Option<Pace>) -> anyhow::Result<Tally> {
        let schedule = Rc::new(Schedule::new(calls, pace));
        let tally = Rc::new(RefCell::new(Tally {
            micros: Histogram::new(3)?,
            allowed_by_body: vec![0; self.bodies.len()],
            refused: 0,
            failed: 0,
        }));
        let deadline = self.deadline;
        let timeout = deadline.map(|it| HeaderValue::try_from(format!("{}m", it.as_millis())));
        let timeout = timeout.transpose()?;
        let tasks = self.callers.drain(..).map(|mut caller| {
            let (schedule, tally, bodies, sent) =
                (schedule.clone(), tally.clone(), self.bodies.clone(), self.sent.clone());
            let timeout = timeout.clone();
            tokio::task::spawn_local(async move {
                while let Some(due) = schedule.next().await {
                    let place = sent.replace(sent.get() + 1) % bodies.len();
                    let body = bodies[place].clone();
                    let call = caller.call(body, timeout.as_ref());
                    let code = match deadline {
                        None => call.await?,
                        Some(it) => {
                            tokio::time::timeout(it, call).await.unwrap_or(Ok(Code::Unknown))?
                        }
                    };
                    let mut tally = tally.borrow_mut();
                    tally.micros.record(due.elapsed().as_micros() as u64)?;
                    match code {
                        Code::Ok => tally.allowed_by_body[place] += 1,
                        Code::OverLimit => tally.refused += 1,
                        Code::Unknown => tally.failed += 1,
                    }
                }
                anyhow::Ok(caller)
            })
        });
        let callers = tokio::time::timeout(LONGEST_RUN, try_join_all(tasks))
            .await
            .context("the run took too long")??;
        self.callers = callers.into_iter().collect::<Result<_, _>>()?;
        Ok(Rc::into_inner(tally).context("a caller is still running")?.into_inner())
    }
}
