//! Sends a signed webhook when a client reaches a threshold of a limit's `notify`, or empties a
//! balance.
//!
//! Workers hand in a [`Crossing`] for each counter that is at a threshold, and never wait. A task
//! on the main thread makes each into messages, and puts those that no replica has made before into
//! the `outbox` in the store. From there, any replica sends them to the `receiver`, until it takes
//! them. Where there are several regions, `claims` lets only one of them send each message.

mod claims;
mod crossing;
mod crossings;
mod delivery;
mod outbox;
mod receiver;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{sync::watch, time::sleep};

pub use self::{
    crossing::{CounterOwner, Crossing, Evidence, Reached, is_refused_for_room},
    crossings::Crossings,
    outbox::{Message, NotifiedTopic, Outbox},
    receiver::{Secrets, WebhookSettings},
};
use self::{
    delivery::{Courier, Fate},
    receiver::Receiver,
};
use crate::{
    counters::{Action, Backend, Plan, Store},
    storage::{Clock, Redis, StoreError},
    telemetry::logs::Throttle,
};

/// The crossings and the outbox are looked at this often while they have nothing that is due.
const PAUSE: Duration = Duration::from_millis(200);
/// At a stop, webhooks get this long to put what is left into the store.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

static STORE_ERROR_LOG: Throttle = Throttle::new();

fn log_store_error(error: &StoreError) {
    if STORE_ERROR_LOG.is_due() {
        tracing::warn!("webhooks wait until the store answers: {error}");
    }
}

async fn stopped(stop: &watch::Receiver<()>) {
    let _ = stop.clone().changed().await;
}

/// One replica's part in sending webhooks.
pub struct Webhooks {
    pub crossings: Arc<Crossings>,
    collector: Collector,
    courier: Courier,
}

impl Webhooks {
    /// Checks the settings. Gives None if they name no receiver.
    pub fn open(
        settings: &WebhookSettings,
        backend: &Backend,
        clock: Clock,
        outbox: &Outbox,
    ) -> anyhow::Result<Option<Self>> {
        let Some(receiver) = Receiver::new(settings)? else { return Ok(None) };
        let (crossings, outbox) = (Arc::<Crossings>::default(), outbox.another());
        let courier = Courier::new(receiver, outbox.another(), backend.clone());
        let collector = Collector {
            crossings: Arc::clone(&crossings),
            backend: backend.clone(),
            store: backend.open(clock),
            outbox,
            taken: Vec::new(),
        };
        Ok(Some(Self { crossings, collector, courier }))
    }

    /// Sends webhooks until `stop` is closed.
    pub async fn run(mut self, stop: watch::Receiver<()>) {
        let collect = async {
            tokio::select! {
                never = self.collector.follow() => match never {},
                () = stopped(&stop) => {}
            }
            while self.collector.collect().await {}
        };
        let give_up = async {
            stopped(&stop).await;
            sleep(STOP_TIMEOUT).await;
        };
        tokio::select! {
            _ = async { tokio::join!(collect, self.courier.run(&stop)) } => {}
            () = give_up => {}
        }
    }
}

/// Moves crossings from the workers into the outbox.
struct Collector {
    crossings: Arc<Crossings>,
    backend: Backend,
    store: Store,
    outbox: Outbox,
    /// These have been taken from the workers, and are not yet known to be in the outbox.
    taken: Vec<Crossing>,
}

impl Collector {
    async fn follow(&mut self) -> Infallible {
        loop {
            if !self.collect().await {
                sleep(PAUSE).await;
            }
        }
    }

    /// Deals with one batch of crossings, and says whether there may be another.
    async fn collect(&mut self) -> bool {
        if !self.backend.is_reachable() {
            return false;
        }
        // Until this replica has written back what it admitted alone, Redis shows too little.
        let can_look = self.backend.is_up();
        self.crossings.take_due(can_look, &mut self.taken);
        let is_read = |crossing: &Crossing| matches!(crossing.evidence, Evidence::Read(_));
        self.taken.retain(|crossing| is_read(crossing) || !(crossing.is_outdated)());
        if can_look {
            join_all(self.taken.iter_mut().map(|crossing| look(&self.store, crossing))).await;
        }
        if !self.taken.iter().any(is_read) {
            return false;
        }
        let region = self.backend.redis().and_then(Redis::region);
        let events: Vec<_> = self.taken.iter().flat_map(|it| it.events(region)).collect();
        match self.outbox.add(events).await {
            Ok(dropped) => {
                Fate::Dropped.count(dropped);
                self.taken.retain(|crossing| !is_read(crossing));
                true
            }
            Err(error) => {
                log_store_error(&error);
                false
            }
        }
    }
}

/// Reads the counter of a crossing that has no reading yet, if the store itself can tell.
async fn look(store: &Store, crossing: &mut Crossing) {
    if let Evidence::LookAfter(_) = crossing.evidence {
        let plan = Plan { action: Action::Look, ..Plan::applying(vec![crossing.counter.clone()]) };
        if let Ok(outcome) = store.apply(Arc::new(plan), None).await
            && !outcome.is_degraded()
        {
            crossing.evidence = Evidence::Read(outcome.readings[0]);
        }
    }
}
