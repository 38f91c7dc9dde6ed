//! All or nothing for a plan whose keys lie in several Cluster slots, where no one script can
//! reach them all. It never admits too much. For an instant it may hold room that it gives back.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;

use super::{Action, Outcome, Plan, Reading, Store, StoreError, within};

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

/// `timeout` bounds each round trip, and the caller waits for `patience` in all.
pub async fn apply(
    store: Store,
    plan: Arc<Plan>,
    timeout: Duration,
    patience: Duration,
) -> Result<Outcome, StoreError> {
    let run_within = |timeout: Duration, action: Action, places: Vec<usize>| {
        let counters = places.iter().map(|&place| plan.counters[place].clone()).collect();
        let script = store.run_script(Arc::new(Plan { action, counters, once: plan.once.clone() }));
        async move { Part { places, result: within(timeout, script).await } }
    };
    let run = |action: Action, places: Vec<usize>| run_within(timeout, action, places);
    let slot_of = |&place: &usize| plan.counters[place].key.slot();
    let mut slots = (0..plan.counters.len()).into_group_map_by(slot_of);

    if plan.action != Action::Apply || !plan.asks() {
        let parts = slots.into_values().map(|places| run(narrowed(&plan.action, &places), places));
        return merge(join_all(parts).await);
    }

    // The client goes first, so that a flood which its own limits refuse never occupies a pool.
    // The pools are still read then, because one of them may have the longest wait.
    let client = run(Action::Apply, slots.remove(&slot_of(&0)).unwrap_or_default()).await;
    let charged = client.result.as_ref().map_err(StoreError::clone)?.fits();
    let pools = slots.into_values().map(|places| match charged {
        true => run(Action::Apply, places),
        // The refusal must get out in time even if a pool's node is silent.
        false => run_within(patience / 2, Action::Look, places),
    });
    let mut parts = join_all(pools).await;
    parts.push(client);

    if charged && parts.iter().any(|part| part.fitted().is_none()) {
        parts = join_all(parts.into_iter().map(|part| async {
            let Some(charge) = part.fitted() else {
                return part;
            };
            let undone = run(Action::GiveBack(Box::new(charge.clone())), part.places.clone()).await;
            // A give-back that fails leaves the call charged, but must not turn the refusal into
            // an error, which a gateway would let through.
            if undone.result.is_ok() { undone } else { part }
        }))
        .await;
    }
    merge(parts)
}

fn narrowed(action: &Action, places: &[usize]) -> Action {
    let Action::GiveBack(charge) = action else { return action.clone() };
    let readings = places.iter().map(|&place| charge.readings[place]).collect();
    Action::GiveBack(Box::new(Outcome { readings }))
}

/// One refusal decides the call, whatever became of the other parts.
fn merge(parts: Vec<Part>) -> Result<Outcome, StoreError> {
    let refused =
        parts.iter().any(|part| part.result.as_ref().is_ok_and(|outcome| !outcome.fits()));
    let mut readings = Vec::new();
    for Part { places, result } in parts {
        let known = if refused {
            result.map(|outcome| outcome.readings).unwrap_or_default()
        } else {
            result?.readings
        };
        readings.extend(
            places.into_iter().zip(known.into_iter().chain(std::iter::repeat(Reading::default()))),
        );
    }
    readings.sort_unstable_by_key(|&(place, _)| place);
    Ok(Outcome { readings: readings.into_iter().map(|(_, reading)| reading).collect() })
}
