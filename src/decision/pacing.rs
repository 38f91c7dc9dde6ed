//! Holds a paced call until its turn.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use crate::{
    counters::{Counter, Outcome, Plan, Store},
    limit::{Kind, MAX_HOLD, Millis},
    storage::StoreError,
};

/// A worker holds at most this many calls. Past that, a paced call passes only if its turn is now.
const MAX_HELD: usize = 10_000;

/// Bounds the paced calls that one worker holds.
pub struct WaitingRoom(Semaphore);

impl WaitingRoom {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_HELD))
    }

    /// Tells each pace among the counters how long the call can wait. Keep the permit while it
    /// does.
    pub fn admit(
        &self,
        counters: &mut [Counter],
        timeout: Option<Duration>,
    ) -> Option<SemaphorePermit<'_>> {
        let paces =
            counters.iter_mut().filter(|counter| matches!(counter.limit.kind, Kind::Pace { .. }));
        let mut paces = paces.filter_map(|counter| counter.extras.as_mut()).peekable();
        paces.peek()?;
        let permit = self.0.try_acquire().ok();
        let timeout =
            timeout.map_or(MAX_HOLD, |timeout| MAX_HOLD.min(timeout.as_millis() as Millis));
        paces.for_each(|pace| pace.max_delay = if permit.is_some() { timeout } else { 0 });
        permit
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
    let held_calls = metrics::gauge!("weir_held_calls");
    held_calls.increment(1);
    let mut guard =
        HoldGuard { store, held_calls, unused: Some((Arc::clone(&plan), outcome.clone())) };
    let left = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    // A slow store has used some of the time that the turn was meant to fit in.
    let delay = Duration::from_millis(outcome.delay()).min(left().unwrap_or(Duration::MAX));
    tokio::time::sleep(delay).await;

    // A lease's time runs from when the work begins.
    let is_lease = |counter: &Counter| counter.limit.kind == Kind::Concurrent;
    let leases: Vec<Counter> =
        plan.counters.iter().filter(|counter| is_lease(counter)).cloned().collect();
    if !leases.is_empty() {
        let renewed = store.apply(Arc::new(Plan::applying(leases)), left()).await?;
        let readings = outcome.readings.iter_mut().zip(&plan.counters);
        let old = readings.filter(|(_, counter)| is_lease(counter));
        old.zip(renewed.readings).for_each(|((old, _), new)| *old = new);
    }
    guard.unused.take_if(|_| outcome.fits());
    Ok(outcome)
}

/// Counts a call as held, and gives back what it took if the hold does not end well.
struct HoldGuard<'a> {
    store: &'a Store,
    held_calls: metrics::Gauge,
    unused: Option<(Arc<Plan>, Outcome)>,
}

impl Drop for HoldGuard<'_> {
    fn drop(&mut self) {
        self.held_calls.decrement(1);
        let Some((plan, outcome)) = self.unused.take() else { return };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let plan = plan.giving_back(outcome);
            let store = self.store.clone();
            runtime.spawn(async move { store.apply(Arc::new(plan), None).await });
        }
    }
}
