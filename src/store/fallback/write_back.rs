//! Tells Redis, once it is back, what was charged without it.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use itertools::Itertools;
use tokio::time::{sleep, timeout};

use super::{Fallback, debts::lose};
use crate::store::{Action, Backend, Clock, Counter, Plan, Redis, Store};

const ROUND_PAUSE: Duration = Duration::from_millis(50);
const ROUNDS_PER_PRUNING: u64 = 20;
/// So that a silent node does not hold up the others for long.
const PROBE_PATIENCE: Duration = Duration::from_millis(250);
/// For each node. More would keep it from deciding calls.
const SLOTS_AT_ONCE: usize = 32;
const LAST_ROUND_TIMEOUT: Duration = Duration::from_secs(2);

impl Redis {
    /// Tries once more when `stop` ends.
    pub async fn write_back(&self, stop: impl Future) {
        let store = Backend::Redis(self.clone()).open(Clock::default()).exact();
        let (fallback, debts) = (self.fallback(), metrics::gauge!("weir_debts"));
        lose(0);
        let rounds = async {
            for round in 0_u64.. {
                sleep(ROUND_PAUSE).await;
                if round.is_multiple_of(ROUNDS_PER_PRUNING) {
                    fallback.debts.lock().prune(fallback.now());
                    fallback.end_quiet_episode();
                }
                self.write_round(&store).await;
                debts.set(fallback.debts.lock().count() as f64);
            }
        };
        tokio::select! {
            _ = stop => {}
            () = rounds => {}
        }
        let _ = timeout(LAST_ROUND_TIMEOUT, self.write_round(&store)).await;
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
        join_all(by_node.into_values().map(|samples| fallback.write_to_node(store, samples))).await;
    }
}

impl Fallback {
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
        let mut plans = VecDeque::from(self.debts.lock().take(slot));
        let mut is_written = true;
        while is_written && let Some(plan) = plans.pop_front() {
            let result = store.apply(Arc::new(plan.clone()), None).await;
            is_written = result.is_ok();
            match result {
                Ok(_) => {}
                Err(error) if error.may_have_run() => lose(plan.counters.len()),
                Err(_) => plans.push_front(plan),
            }
        }
        self.debts.lock().written(slot, plans.into());
        is_written
    }
}
