//! All or nothing for a plan whose keys lie in several Cluster slots, where no one script can
//! reach them all. It never admits too much. For an instant it may hold room that it gives back.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;

use super::{Action, Outcome, Plan, Store, StoreError, within};

/// The counters of one slot, by their places in the plan, and how they fared.
struct Part {
    places: Vec<usize>,
    result: Result<Outcome, StoreError>,
}

impl Part {
    fn fitted(&self) -> Option<&Outcome> {
        self.result.as_ref().ok().filter(|outcome| outcome.fits())
    }
}

/// `timeout` bounds each round trip.
pub async fn apply(store: Store, plan: Plan, timeout: Duration) -> Result<Outcome, StoreError> {
    let run = |action: Action, places: Vec<usize>| {
        let counters = places.iter().map(|&place| plan.counters[place]).collect();
        let script = store.run_script(Arc::new(Plan { action, counters }));
        async move { Part { places, result: within(timeout, script).await } }
    };
    let slot_of = |&place: &usize| plan.counters[place].key.slot();
    let mut slots = (0..plan.counters.len()).into_group_map_by(slot_of);

    if plan.action != Action::Charge {
        return merge(
            join_all(slots.into_values().map(|places| run(plan.action.clone(), places))).await,
        );
    }

    // The client goes first, so that a flood which its own limits refuse never occupies a pool.
    // The pools are still read then, because one of them may have the longest wait.
    let client = run(Action::Charge, slots.remove(&slot_of(&0)).unwrap_or_default()).await;
    let charged = client.result.as_ref().map_err(StoreError::clone)?.fits();
    let action = if charged { Action::Charge } else { Action::Look };
    let mut parts = join_all(slots.into_values().map(|places| run(action.clone(), places))).await;
    parts.push(client);

    if charged && parts.iter().any(|part| part.fitted().is_none()) {
        parts = join_all(parts.into_iter().map(|part| async {
            let Some(charge) = part.fitted() else { return part };
            let undone = run(Action::GiveBack(Box::new(charge.clone())), part.places.clone()).await;
            // A give-back that fails leaves the call charged, but must not turn the refusal into
            // an error, which a gateway would let through.
            if undone.result.is_ok() { undone } else { part }
        }))
        .await;
    }
    merge(parts)
}

fn merge(parts: Vec<Part>) -> Result<Outcome, StoreError> {
    let mut now = 0;
    let mut readings = Vec::new();
    for Part { places, result } in parts {
        let outcome = result?;
        now = now.max(outcome.now);
        readings.extend(places.into_iter().zip(outcome.readings));
    }
    readings.sort_unstable_by_key(|&(place, _)| place);
    Ok(Outcome { now, readings: readings.into_iter().map(|(_, reading)| reading).collect() })
}
