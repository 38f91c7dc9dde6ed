//! All or nothing for a plan whose keys lie in several Cluster slots, where no one script can
//! reach them all. It never admits too much. For an instant it may hold room that it gives back.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;

use super::{Action, Counter, Op, Outcome, Plan, Reading, Store, StoreError, within};

/// The counters of one slot, by their places in the plan, and how they fared.
struct Part {
    places: Vec<usize>,
    result: Result<Outcome, StoreError>,
}

/// `timeout` bounds each round trip, and the caller waits for `patience` in all.
pub async fn apply(
    store: Store,
    plan: Arc<Plan>,
    timeout: Duration,
    patience: Duration,
) -> Result<Outcome, StoreError> {
    let run_within = |timeout: Duration, action: Action, places: Vec<usize>| {
        let counters = places.iter().map(|&place| apart(&plan.counters[place])).collect();
        let script = store.run_script(Arc::new(Plan { action, counters, once: plan.once.clone() }));
        async move { Part { places, result: within(timeout, script).await } }
    };
    let run = |action: Action, places: Vec<usize>| run_within(timeout, action, places);
    let slot_of = |&place: &usize| plan.counters[place].key.slot();
    let mut slots = (0..plan.counters.len()).into_group_map_by(slot_of);

    if plan.action != Action::Apply || !plan.asks() {
        let parts = slots.into_values().map(|places| run(narrowed(&plan.action, &places), places));
        return merge(&plan, &join_all(parts).await);
    }

    // The client goes first, so that a flood which its own limits refuse never occupies a pool.
    // The pools are still read then, because one of them may have the longest wait.
    let mut client = None;
    if plan.counters.iter().all(|counter| counter.op != Op::Tally) {
        client = Some(run(Action::Apply, slots.remove(&slot_of(&0)).unwrap_or_default()).await);
    }
    let charged = client.as_ref().map_or(Ok(true), |client| {
        client.result.as_ref().map(Outcome::fits).map_err(StoreError::clone)
    })?;
    let others = slots.into_values().map(|places| match charged {
        true => run(Action::Apply, places),
        // The refusal must get out in time even if a pool's node is silent.
        false => run_within(patience / 2, Action::Look, places),
    });
    let mut parts = join_all(others).await;
    parts.extend(client);

    let outcome = merge(&plan, &parts);
    if !charged || outcome.as_ref().is_ok_and(Outcome::fits) {
        return outcome;
    }
    join_all(parts.iter_mut().map(|Part { places, result }| async {
        let Some(charge) = result.as_mut().ok().filter(|outcome| outcome.fits()) else { return };
        let undone = run(Action::GiveBack(Box::new(charge.clone())), places.clone()).await;
        // A give-back that fails leaves the call charged, but must not turn the refusal into
        // an error, which a gateway would let through.
        let readings = undone.result.into_iter().flat_map(|outcome| outcome.readings);
        for (old, new) in charge.readings.iter_mut().zip(readings) {
            *old = Reading { fit: old.fit, ..new };
        }
    }))
    .await;
    merge(&plan, &parts)
}

/// No one slot sees all of a call's alternatives, so each is only in shadow there.
fn apart(counter: &Counter) -> Counter {
    let mut counter = counter.clone();
    if let Some(extras) = &mut counter.extras {
        extras.alternative = false;
    }
    counter
}

fn narrowed(action: &Action, places: &[usize]) -> Action {
    let Action::GiveBack(charge) = action else { return action.clone() };
    let readings = places.iter().map(|&place| charge.readings[place]).collect();
    Action::GiveBack(Box::new(Outcome { readings }))
}

/// One refusal decides the call, whatever became of the other parts.
fn merge(plan: &Plan, parts: &[Part]) -> Result<Outcome, StoreError> {
    let refused =
        parts.iter().any(|part| part.result.as_ref().is_ok_and(|outcome| !outcome.fits()));
    let mut readings = vec![Reading::default(); plan.counters.len()];
    for Part { places, result } in parts {
        let known = match result {
            Ok(outcome) => &outcome.readings,
            Err(_) if refused => continue,
            Err(error) => return Err(error.clone()),
        };
        for (&place, &reading) in places.iter().zip(known) {
            let alternative = plan.counters[place].extras.as_ref().is_some_and(|it| it.alternative);
            readings[place] = Reading { alternative, ..reading };
        }
    }
    Ok(Outcome { readings })
}
