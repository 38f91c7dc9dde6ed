//! Holds a paced call until its turn.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    limit::{Kind, MAX_HOLD, Millis},
    store::{Action, Counter, Outcome, Plan, Store},
};

/// For each worker. Past it, a paced call passes only if its turn is now.
const MAX_HELD: usize = 10_000;

pub struct WaitingRoom(Semaphore);

impl WaitingRoom {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_HELD))
    }

    /// Tells each pace among the counters how long the call can wait, and keeps the call a seat.
    pub fn admit(
        &self,
        counters: &mut [Counter],
        patience: Option<Duration>,
    ) -> Option<SemaphorePermit<'_>> {
        let paces =
            counters.iter_mut().filter(|counter| matches!(counter.limit.kind, Kind::Pace { .. }));
        let mut paces = paces.filter_map(|counter| counter.extras.as_mut()).peekable();
        paces.peek()?;
        let seat = self.0.try_acquire().ok();
        let patience =
            patience.map_or(MAX_HOLD, |patience| MAX_HOLD.min(patience.as_millis() as Millis));
        paces.for_each(|pace| pace.max_delay = if seat.is_some() { patience } else { 0 });
        seat
    }
}

/// If the caller leaves meanwhile, all that the call took is given back.
pub async fn hold(store: &Store, plan: Arc<Plan>, outcome: Outcome, delay: Millis) {
    let held = metrics::gauge!("weir_held_calls");
    held.increment(1);
    let mut turn = Turn { store, held, unused: Some((plan, outcome)) };
    tokio::time::sleep(Duration::from_millis(delay)).await;
    turn.unused = None;
}

struct Turn<'a> {
    store: &'a Store,
    held: metrics::Gauge,
    unused: Option<(Arc<Plan>, Outcome)>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.held.decrement(1);
        let Some((plan, outcome)) = self.unused.take() else { return };
        // A retry of a call that is still held took nothing, and must not undo the first.
        if outcome.took_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let plan =
                Plan { action: Action::GiveBack(Box::new(outcome)), ..Arc::unwrap_or_clone(plan) };
            let store = self.store.clone();
            runtime.spawn(async move { store.apply(Arc::new(plan), None).await });
        }
    }
}
