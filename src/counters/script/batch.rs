//! Groups the plans that wait for the script into runs of it.

use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::oneshot;

use super::{Packed, Packer, Reply};
use crate::{
    counters::{Outcome, Plan},
    limit::Millis,
    storage::{Clock, Redis, StoreError},
};

/// This keeps one run to a few milliseconds, and its keys within the 8,000 values that Lua can
/// unpack.
pub const MAX_BATCH_COUNTERS: usize = 512;

/// A plan on its way to the script.
pub struct Job {
    pub plan: Arc<Plan>,
    /// The store's time, where an earlier try showed that ours is too far from it.
    pub store_time: Option<Millis>,
    /// The job's number in its queue.
    pub ticket: u64,
    pub reply: oneshot::Sender<Result<Outcome, StoreError>>,
}

impl Job {
    pub fn fail(self, error: &StoreError) {
        // The caller may have left.
        let _ = self.reply.send(Err(error.clone()));
    }

    /// Returns the plan and its outcome if the caller has left.
    pub fn answer(self, result: Result<Outcome, StoreError>) -> Option<(Arc<Plan>, Outcome)> {
        Some((self.plan, self.reply.send(result).err()?.ok()?))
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

    pub fn counters(&self) -> usize {
        self.counters
    }

    /// Packs the jobs for this Redis, or with None for this process.
    pub fn pack(&self, clock: &Clock, redis: Option<&Redis>) -> Packed {
        let is_manual = clock.manual_time().is_some();
        let mut packer = Packer::new(clock.local_time(), is_manual, self.jobs.len());
        if let Some((redis, regions)) = redis.and_then(|redis| Some((redis, redis.regions()?))) {
            packer.use_regions(regions.cut_off(redis.time().now()));
        }
        for job in &self.jobs {
            packer.add(&job.plan, job.store_time);
        }
        packer.finish()
    }

    /// Reads the script's reply. This fails all jobs and returns None if the reply is too short.
    pub fn read<'a>(
        self,
        packed: &'a Packed,
        reply: &'a [Vec<u8>],
    ) -> Option<(Reply<'a>, Vec<Job>)> {
        match Reply::new(packed, reply) {
            Ok(reply) => Some((reply, self.jobs)),
            Err(error) => {
                self.fail(&error);
                None
            }
        }
    }

    pub fn fail(self, error: &StoreError) {
        self.jobs.into_iter().for_each(|job| job.fail(error));
    }
}
