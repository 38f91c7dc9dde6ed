//! Holds a paced call until its turn.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use crate::{
    counters::{Action, Counter, Outcome, Plan, Store},
    limit::{Kind, MAX_HOLD, Millis},
    storage::StoreError,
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
        timeout: Option<Duration>,
    ) -> Option<SemaphorePermit<'_>> {
        let paces =
            counters.iter_mut().filter(|counter| matches!(counter.limit.kind, Kind::Pace { .. }));
        let mut paces = paces.filter_map(|counter| counter.extras.as_mut()).peekable();
        paces.peek()?;
        let seat = self.0.try_acquire().ok();
        let timeout =
            timeout.map_or(MAX_HOLD, |timeout| MAX_HOLD.min(timeout.as_millis() as Millis));
        paces.for_each(|pace| pace.max_delay = if seat.is_some() { timeout } else { 0 });
        seat
    }
}

/// Returns the call's outcome as of its turn. If the caller leaves meanwhile, or its lease has
/// ended and another has the place, all that the call took is given back.
pub async fn hold(
    store: &Store,
    plan: Arc<Plan>,
    mut outcome: Outcome,
    deadline: Option<Instant>,
) -> Result<Outcome, StoreError> {
    let held = metrics::gauge!("weir_held_calls");
    held.increment(1);
    let mut turn = Turn { store, held, unused: Some((Arc::clone(&plan), outcome.clone())) };
    let left = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    // A slow store has used some of the time that the turn was meant to fit in.
    let delay = Duration::from_millis(outcome.delay()).min(left().unwrap_or(Duration::MAX));
    tokio::time::sleep(delay).await;

    // A lease's time runs from when the work begins.
    let is_lease = |counter: &Counter| counter.limit.kind == Kind::Concurrent;
    let leases: Vec<Counter> =
        plan.counters.iter().filter(|counter| is_lease(counter)).cloned().collect();
    if !leases.is_empty() {
        let renewed = store
            .apply(
                Arc::new(Plan { action: Action::Apply, counters: leases, idempotency_key: None }),
                left(),
            )
            .await?;
        let old = outcome
            .readings
            .iter_mut()
            .zip(&plan.counters)
            .filter(|(_, counter)| is_lease(counter));
        old.zip(renewed.readings).for_each(|((old, _), new)| *old = new);
    }
    turn.unused.take_if(|_| outcome.fits());
    Ok(outcome)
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
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let plan =
                Plan { action: Action::GiveBack(Box::new(outcome)), ..Arc::unwrap_or_clone(plan) };
            let store = self.store.clone();
            runtime.spawn(async move { store.apply(Arc::new(plan), None).await });
        }
    }
}
