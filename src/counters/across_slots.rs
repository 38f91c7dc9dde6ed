//! Charges a plan whose keys lie in several Cluster slots, which no one run of the script can
//! reach. Each slot is charged by itself, and if one refuses, the others give their charges back.
//! This never admits too much, but for an instant it may hold room that it gives back.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::timeout_at;

use super::{Action, Op, Outcome, Plan, Reading, Store, queue::Wait};
use crate::storage::StoreError;

/// The counters of one slot, by their places in the plan, and how they fared.
struct Part {
    places: Vec<usize>,
    result: Result<Outcome, StoreError>,
}

/// Carries out the plan. The caller waits for `wait` in all, but a give-back goes on for as long as
/// it takes.
pub async fn apply(store: &Store, plan: &Plan, wait: Wait) -> Result<Outcome, StoreError> {
    let mut slots = plan.by_slot();
    let run = |action: Option<Action>, places: Vec<usize>, wait: Wait| {
        let (store, part) = (store.clone(), apart(plan, &places, action));
        async move { Part { result: store.run_in_redis(&part, wait).await, places } }
    };

    if plan.action != Action::Apply || !plan.asks() {
        let parts = slots.into_values().map(|places| run(None, places, wait));
        return merge(plan, &join_all(parts).await);
    }

    // The client goes first, so that a flood which its own limits refuse never occupies a pool.
    // The pools are still read then, because one of them may have the longest wait.
    let mut client = None;
    if plan.counters.iter().all(|counter| counter.op != Op::Tally) {
        let places = plan.slot().and_then(|slot| slots.remove(&slot)).unwrap_or_default();
        // A silent node must leave the pools some time.
        client = Some(run(None, places, store.router().wait(wait.length * 2 / 3)).await);
    }
    let charged = client.as_ref().map_or(Ok(true), |client| {
        client.result.as_ref().map(Outcome::fits).map_err(StoreError::clone)
    })?;
    let action = (!charged).then_some(Action::Look);
    let others = slots.into_values().map(|places| run(action.clone(), places, wait.rest()));
    let mut parts = join_all(others).await;
    parts.extend(client);

    let outcome = merge(plan, &parts);
    if !charged || outcome.as_ref().is_ok_and(Outcome::fits) {
        return outcome;
    }
    join_all(parts.iter_mut().map(|Part { places, result }| async {
        let Some(charge) = result.as_mut().ok().filter(|outcome| outcome.fits()) else { return };
        let action = Some(Action::GiveBack(Box::new(charge.clone())));
        let undoing = tokio::spawn(run(action, places.clone(), store.router().longest_wait()));
        // One that fails or is late must not turn the refusal into an error, which a gateway
        // would let through.
        let Ok(Ok(Part { result: Ok(undone), .. })) = timeout_at(wait.deadline, undoing).await
        else {
            return;
        };
        for (old, new) in charge.readings.iter_mut().zip(undone.readings) {
            *old = Reading { fit: old.fit, change: old.change + new.change, ..new };
        }
    }))
    .await;
    merge(plan, &parts)
}

/// Makes a plan of the counters of one slot. No one slot sees all of a call's alternatives, so each
/// is only in shadow there.
fn apart(plan: &Plan, places: &[usize], action: Option<Action>) -> Arc<Plan> {
    let mut part = plan.part(places);
    part.counters.iter_mut().flat_map(|it| &mut it.extras).for_each(|it| it.alternative = false);
    Arc::new(Plan { action: action.unwrap_or(part.action), ..part })
}

/// Puts the parts' readings together. One refusal decides the call, whatever became of the other
/// parts.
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
