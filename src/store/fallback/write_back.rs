//! Tells Redis, once it is back, what was charged without it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use itertools::Itertools;
use tokio::time::sleep;

use super::debts::lose;
use crate::store::{Action, Backend, Clock, Counter, Plan, Redis, Store};

const ROUND_PAUSE: Duration = Duration::from_millis(50);
const ROUNDS_PER_PRUNING: u64 = 20;
/// So that a silent node does not hold up the others for long.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
const PLANS_AT_ONCE: usize = 64;
/// For each node. More would keep it from deciding calls.
const SLOTS_AT_ONCE: usize = 32;
const LAST_ROUND_TIMEOUT: Duration = Duration::from_secs(2);

impl Redis {
    /// Tries once more when `stop` ends.
    pub async fn write_back(&self, stop: impl Future) {
        let store = Backend::Redis(self.clone()).open(Clock::default()).exact();
        let (fallback, debts) = (self.fallback(), metrics::gauge!("weir_debts"));
        lose(0);
        let is_stopping = AtomicBool::new(false);
        let rounds = async {
            for round in 0_u64.. {
                let is_last = is_stopping.load(Relaxed);
                if round.is_multiple_of(ROUNDS_PER_PRUNING) {
                    fallback.debts.lock().prune(fallback.now());
                    fallback.end_quiet_episode();
                }
                self.write_round(&store).await;
                debts.set(fallback.debts.lock().count() as f64);
                if is_last {
                    return;
                }
                sleep(ROUND_PAUSE).await;
            }
        };
        let give_up = async {
            stop.await;
            is_stopping.store(true, Relaxed);
            sleep(LAST_ROUND_TIMEOUT).await;
        };
        tokio::select! {
            () = give_up => {}
            () = rounds => {}
        }
        if let charges @ 1.. = fallback.debts.lock().count() {
            tracing::warn!(charges, "stopping with charges that Redis never got");
        }
    }

    async fn write_round(&self, store: &Store) {
        let fallback = self.fallback();
        let owing = {
            let mut debts = fallback.debts.lock();
            let owing = debts.review();
            fallback.is_holding.store(debts.is_holding(), Relaxed);
            owing
        };
        let by_node = owing.into_iter().into_group_map_by(|sample| self.owner(&sample.key).ok());
        join_all(by_node.into_values().map(|samples| self.write_to_node(store, samples))).await;
    }

    async fn write_to_node(&self, store: &Store, samples: Vec<Counter>) {
        // A write that gets no answer is lost, so the node must first answer a question.
        let probe = Plan { action: Action::Look, counters: samples[..1].to_vec(), once: None };
        if store.apply(Arc::new(probe), Some(PROBE_PATIENCE)).await.is_err() {
            return;
        }
        for samples in samples.chunks(SLOTS_AT_ONCE) {
            let writes = samples.iter().map(|sample| self.write_slot(store, sample.key.slot()));
            if join_all(writes).await.contains(&false) {
                return;
            }
        }
    }

    /// False if Redis failed.
    async fn write_slot(&self, store: &Store, slot: u16) -> bool {
        let mut plans = self.fallback().debts.lock().take(slot).into_iter();
        let (mut unsent, mut is_written) = (Vec::new(), true);
        while is_written && plans.len() > 0 {
            // The queue keeps their order.
            let next = plans.by_ref().take(PLANS_AT_ONCE).map(Arc::new).collect_vec();
            let results = join_all(next.iter().map(|it| store.apply(Arc::clone(it), None))).await;
            for (plan, result) in next.into_iter().zip(results) {
                let Err(error) = result else { continue };
                is_written = false;
                let has_parts = self.is_cluster() && plan.by_slot().len() > 1;
                match error.may_have_run() || has_parts {
                    true => lose(plan.counters.len()),
                    false => unsent.push(Arc::unwrap_or_clone(plan)),
                }
            }
        }
        unsent.extend(plans);
        self.fallback().debts.lock().written(slot, unsent);
        is_written
    }
}
