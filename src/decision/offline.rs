//! Decides calls at times that are given, with no service.

use std::{num::NonZero, panic, sync::Arc, thread};

use itertools::Itertools;

use super::{
    Call, DecideError, Decision, planner::Planned, prepared::Prepared, states, subject::Subject,
    turn::WaitingRoom,
};
use crate::{
    directory::{Book, Client},
    limit::Millis,
    policy::{Domain, Rule},
    store::{Action, Interpreter, Outcome, Plan, StoreError},
    telemetry::DomainMetrics,
};

/// With more, the caller's own share of the work sets the pace.
const MAX_THREADS: usize = 8;
/// A sweep looks at every key, so it comes once in this many calls.
const SWEEP_EVERY: usize = 250_000;

pub fn threads() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS)
}

/// A thread for each part. The results are in the order of the parts.
pub fn in_parallel<Part: Send, Done: Send>(
    parts: impl IntoIterator<Item = Part>,
    work: impl Fn(Part) -> Done + Sync,
) -> Vec<Done> {
    let (mut parts, work) = (parts.into_iter(), &work);
    thread::scope(|scope| {
        let own = parts.next();
        let others = parts.map(|part| scope.spawn(move || work(part))).collect_vec();
        let others = others.into_iter().map(|thread| thread.join());
        let others = others.map(|done| done.unwrap_or_else(|panic| panic::resume_unwind(panic)));
        own.map(work).into_iter().chain(others).collect()
    })
}

/// Who a call is counted for, and where it goes.
pub struct Identity<'a> {
    pub client: Client<'a>,
    pub tier: Option<usize>,
    pub endpoint: Option<usize>,
}

impl<'a> Identity<'a> {
    pub fn of(domain: &'a Domain, call: &'a Call<'a>) -> Self {
        Self::from(&Subject::new(domain, &call.attributes, None, None))
    }
}

impl<'a> From<&Subject<'a>> for Identity<'a> {
    fn from(subject: &Subject<'a>) -> Self {
        let endpoint = subject.endpoints.first().copied();
        Self { client: subject.client, tier: subject.tier, endpoint }
    }
}

pub struct Decided<'a> {
    pub identity: Identity<'a>,
    pub decision: Decision<'a>,
    barred_in_shadow: Option<&'static str>,
    rules: Vec<&'a Rule>,
    /// The interpreter that has its counters, if it has any.
    shard: Option<usize>,
}

impl<'a> Decided<'a> {
    /// What would have refused the call, were it not in shadow.
    pub fn shadowed_by(&self) -> Option<&'a str> {
        self.barred_in_shadow.or_else(|| self.decision.shadowed_by())
    }
}

/// Plans in order, and at the same places their times.
#[derive(Default)]
struct Queue {
    plans: Vec<Plan>,
    times: Vec<Millis>,
}

pub struct Offline<'a> {
    domain: &'a Domain,
    book: Option<Arc<Book>>,
    metrics: DomainMetrics,
    /// Each has the counters of some of the clients, and a thread to itself.
    shards: Vec<Interpreter>,
    since_sweep: usize,
}

impl<'a> Offline<'a> {
    pub fn new(domain: &'a Domain, book: Option<Arc<Book>>) -> Result<Self, DecideError> {
        if domain.descriptors.is_some() {
            return Err(DecideError::NeedsDescriptors);
        }
        // A shared limit makes each client's decisions depend on all the others'.
        let count = if domain.rules().any(|(_, rule)| rule.shared) { 1 } else { threads() };
        let shards = (0..count).map(|_| Interpreter::new()).try_collect()?;
        Ok(Self { domain, book, metrics: DomainMetrics::new(domain), shards, since_sweep: 0 })
    }

    /// Takes calls in the order of their times, and none earlier than one that it has decided.
    /// A paced call waits for its turn as long as the service would ever hold one.
    pub fn decide<'c>(
        &mut self,
        calls: &'c [(Millis, Call<'c>)],
    ) -> Result<impl Iterator<Item = Decided<'c>> + use<'c>, DecideError>
    where
        'a: 'c,
    {
        let planner = Planner {
            domain: self.domain,
            book: self.book.as_ref(),
            metrics: &self.metrics,
            shards: self.shards.len(),
        };
        let parts = calls.chunks(calls.len().div_ceil(threads()).max(1));
        let parts = in_parallel(parts, |calls| planner.plan(calls));
        let (mut decided, queues): (Vec<_>, Vec<_>) =
            itertools::process_results(parts, |parts| parts.unzip())?;

        let outcomes = in_parallel(self.shards.iter_mut().enumerate(), |(shard, interpreter)| {
            run(interpreter, queues.iter().map(|of_part| &of_part[shard]))
        });
        let mut outcomes: Vec<_> = outcomes.into_iter().map_ok(Vec::into_iter).try_collect()?;
        for Decided { decision, rules, shard, .. } in decided.iter_mut().flatten() {
            if let Some(outcome) = shard.and_then(|shard| outcomes[shard].next()) {
                decision.delay = if outcome.fits() { outcome.delay() } else { 0 };
                decision.limits.extend(states(rules, &outcome));
            }
        }

        self.since_sweep += calls.len();
        if let Some(&(now, _)) = calls.last().filter(|_| self.since_sweep >= SWEEP_EVERY) {
            self.shards.iter().for_each(|shard| shard.sweep(now));
            self.since_sweep = 0;
        }
        Ok(decided.into_iter().flatten())
    }
}

struct Planner<'a, 'p> {
    domain: &'a Domain,
    book: Option<&'p Arc<Book>>,
    metrics: &'p DomainMetrics,
    shards: usize,
}

impl<'a> Planner<'a, '_> {
    /// The decisions so far, and a queue for each shard.
    fn plan(
        &self,
        calls: &'a [(Millis, Call<'a>)],
    ) -> Result<(Vec<Decided<'a>>, Vec<Queue>), DecideError> {
        let mut queues = (0..self.shards).map(|_| Queue::default()).collect_vec();
        let mut decided = Vec::with_capacity(calls.len());
        let waiting_room = WaitingRoom::new();
        for (at, call) in calls {
            let directory = self.book.map(|book| (Arc::clone(book), &call.held));
            let subject = Subject::new(self.domain, &call.attributes, None, directory);
            let Prepared { decision, planned: Planned { mut counters, rules }, shadowed_by } =
                Prepared::new(&subject, &call.intent, self.metrics)?;
            drop(waiting_room.admit(&mut counters, call.patience));
            let shard = counters.first().map(|it| usize::from(it.key.slot()) % self.shards);
            if let Some(shard) = shard {
                queues[shard].plans.push(Plan { action: Action::Apply, counters, once: None });
                queues[shard].times.push(*at);
            }
            let identity = Identity::from(&subject);
            decided.push(Decided {
                identity,
                decision,
                barred_in_shadow: shadowed_by,
                rules,
                shard,
            });
        }
        Ok((decided, queues))
    }
}

/// Plans of one moment share a run of the script.
fn run<'a>(
    interpreter: &Interpreter,
    queues: impl Iterator<Item = &'a Queue>,
) -> Result<Vec<Outcome>, StoreError> {
    let mut outcomes = Vec::new();
    for Queue { plans, times } in queues {
        let mut rest = &plans[..];
        for (count, &now) in times.iter().dedup_with_count() {
            let together;
            (together, rest) = rest.split_at(count);
            outcomes.append(&mut interpreter.decide_at(now, together)?);
        }
    }
    Ok(outcomes)
}
