//! The script that holds all of Weir's arithmetic, and how calls get into and out of it.

mod wire;

use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::oneshot;

pub use self::wire::{Packer, Reply, usage};
use super::{Clock, Key, Outcome, Plan, StoreError};
use crate::limit::Millis;

/// A Redis script cannot load another, so each file becomes a function of the one script.
macro_rules! with_modules {
    ($($name:literal),*) => {
        concat!(
            "local modules = {}\n",
            $("modules.", $name, " = function(...)\n", include_str!(concat!($name, ".lua")), "end\n",)*
            include_str!("decide.lua"),
        )
    };
}

pub const SOURCE: &str = with_modules!("records", "kinds", "steps", "fair", "restore");

/// Keeps one run to a few milliseconds, and its keys and its reply each within the 8,000 values
/// that Lua can unpack.
pub const MAX_BATCH_COUNTERS: usize = 512;

/// A plan on its way to the script.
pub struct Job {
    pub plan: Arc<Plan>,
    /// The store's time, where an earlier try showed that ours is too far from it.
    pub store_time: Option<Millis>,
    /// Its place in its queue.
    pub ticket: u64,
    pub reply: oneshot::Sender<Result<Outcome, StoreError>>,
}

impl Job {
    pub fn answer(self, result: Result<Outcome, StoreError>) {
        // The caller may have left.
        let _ = self.reply.send(result);
    }
}

/// The jobs of one run.
pub struct Batch {
    jobs: Vec<Job>,
    counters: usize,
}

impl Batch {
    /// Groups jobs in order, starting a new batch wherever `may_share` says no.
    pub fn group(
        jobs: impl IntoIterator<Item = Job>,
        may_share: impl Fn(&Job, &Job) -> bool,
    ) -> Vec<Self> {
        let mut batches: Vec<Self> = Vec::new();
        for job in jobs {
            let counters = job.plan.counters.len();
            match batches.last_mut() {
                Some(batch)
                    if batch.counters + counters <= MAX_BATCH_COUNTERS
                        && may_share(&batch.jobs[0], &job) =>
                {
                    batch.counters += counters;
                    batch.jobs.push(job);
                }
                _ => batches.push(Self { jobs: vec![job], counters }),
            }
        }
        batches
    }

    pub fn spans_slots(&self) -> bool {
        !self.jobs.iter().map(|job| job.plan.slot()).all_equal()
    }

    /// The script's keys and its last argument.
    pub fn pack(&self, clock: &Clock, echo: bool) -> (Vec<Key>, Vec<u8>) {
        let mut packer = Packer::new(clock.manual_time(), echo, self.jobs.len(), self.counters);
        for job in &self.jobs {
            packer.add(&job.plan, job.store_time);
        }
        packer.finish()
    }

    /// `learn` sees the reply before any caller does.
    pub fn answer(self, reply: &[u8], learn: impl FnOnce(&Reply<'_>)) {
        match Reply::new(reply, self.jobs.iter().map(|job| &*job.plan)) {
            Ok(mut reply) => {
                learn(&reply);
                for job in self.jobs {
                    let outcome = reply.next_outcome(&job.plan);
                    job.answer(outcome);
                }
            }
            Err(error) => self.fail(&error),
        }
    }

    pub fn fail(self, error: &StoreError) {
        for job in self.jobs {
            job.answer(Err(error.clone()));
        }
    }
}
