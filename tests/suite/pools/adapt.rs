//! A pool before a modelled backend, on a clock that the test moves.

use std::collections::VecDeque;

use weir::api::Frontend;

use crate::support::{calls::Service, eventually, in_process::Stores, weir::Weir};

crate::on_each_store!(errors_shrink_a_pool_to_its_floor_and_silence_restores_it);

const TICK: u64 = 5;
/// The backend takes this long when it has no queue.
const SERVICE_TIME: u64 = 50;
const TARGET: u64 = 300;

/// A request that the backend has taken.
struct Served {
    id: u64,
    began: u64,
    ends: u64,
}

/// What some seconds of traffic came to.
#[derive(Debug)]
struct Tally {
    served_per_second: u64,
    p95: u64,
    gold_refused: u64,
}

/// Two replicas before a backend that serves its queue in turn.
struct Traffic {
    stores: Stores,
    replicas: [Frontend; 2],
    queue: VecDeque<Served>,
    calls: u64,
}

impl Traffic {
    fn new(size: &str) -> Self {
        let stores = Stores::embedded();
        let options = format!("priority: {{ class: gold }}, adapt: {{ latency: {TARGET}ms }}");
        let policy = format!("shared: {{ pool: {{ {size}, {options} }} }}");
        let replicas = [stores.replica(&policy), stores.replica(&policy)];
        Self { stores, replicas, queue: VecDeque::new(), calls: 0 }
    }

    /// Offers 200 requests a second, of which 25 are gold, to a backend that can serve `capacity`.
    async fn run(&mut self, seconds: u64, capacity: u64) -> Tally {
        let (mut durations, mut gold_refused) = (Vec::new(), 0);
        for _ in 0..seconds * 1000 / TICK {
            let (now, weir) = (self.stores.now(), &self.replicas[self.calls as usize % 2]);
            let ended = self.queue.iter().take_while(|it| it.ends <= now).count();
            for Served { id, began, ends } in self.queue.drain(..ended) {
                weir.call(&format!("release={id} status=200 duration_ms={}", ends - began)).await;
                durations.push(ends - began);
            }
            let (id, is_gold) = (self.calls, self.calls.is_multiple_of(8));
            let class = if is_gold { "gold" } else { "other" };
            if weir.call(&format!("class={class} lease={id}")).await.allowed() {
                let turn = self.queue.back().map_or(0, |last| last.ends + 1000 / capacity);
                self.queue.push_back(Served { id, began: now, ends: turn.max(now + SERVICE_TIME) });
            } else {
                // A gateway reports a refusal too, which must not pass for a quick answer.
                weir.call(&format!("release={id} status=429 duration_ms=1")).await;
                gold_refused += u64::from(is_gold);
            }
            self.calls += 1;
            self.stores.wait(TICK);
        }
        durations.sort_unstable();
        let p95 = durations[durations.len() * 95 / 100];
        Tally { served_per_second: durations.len() as u64 / seconds, p95, gold_refused }
    }
}

#[tokio::test]
async fn a_pool_follows_what_its_backend_can_serve() {
    for size in ["rate: 100/s, burst: 10", "concurrent: 20"] {
        let mut traffic = Traffic::new(size);
        traffic.run(2, 100).await;
        traffic.run(10, 50).await;
        let weak = traffic.run(10, 50).await;
        traffic.run(15, 100).await;
        let after = traffic.run(2, 100).await;

        let all = format!("{size}: {weak:?}, {after:?}");
        assert!(weak.p95 <= TARGET && weak.served_per_second >= 40, "{all}");
        assert!(weak.gold_refused <= 2, "{all}");
        assert!(after.p95 <= TARGET && after.served_per_second >= 85, "{all}");
    }
}

/// Offers 200 requests in a second, and answers each with this status. Returns how many passed.
async fn one_second(stores: &Stores, weir: &Frontend, status: u16) -> u64 {
    let mut passed = 0;
    for _ in 0..200 {
        let id = stores.now();
        if weir.call(&format!("lease={id}")).await.allowed() {
            weir.call(&format!("release={id} status={status}")).await;
            passed += 1;
        }
        stores.wait(TICK);
    }
    passed
}

async fn errors_shrink_a_pool_to_its_floor_and_silence_restores_it(stores: Stores) {
    let policy = "shared: { pool: { rate: 200/s, adapt: { errors: 5%, floor: 20% } } }";
    let (first, second) = (stores.replica(policy), stores.replica(policy));
    assert_eq!(one_second(&stores, &first, 404).await, 200);
    one_second(&stores, &first, 503).await;
    let at_floor = one_second(&stores, &second, 503).await;
    assert!((39..=41).contains(&at_floor), "{at_floor}");

    stores.wait(11_000);
    assert_eq!(second.passes("lease=any", 1).await + first.passes("", 250).await, 200);
}

#[tokio::test]
async fn the_size_of_a_pool_shows_in_the_metrics_and_the_admin_api() {
    let policy = "shared: { pool: { rate: 1000/s, adapt: { errors: 5%, floor: 20% } } }";
    let weir = Weir::start(policy, &[]).await;
    let mut id = 0;
    eventually("the pool has shrunk", async || {
        for _ in 0..10 {
            id += 1;
            weir.call(&format!("lease={id}")).await;
            weir.call(&format!("release={id} status=500")).await;
        }
        weir.metric(r#"weir_pool_size{domain="api",limit="pool"}"#).await == Some(200.0)
    })
    .await;
    let pool = weir.api("GET pools", "").await.unwrap().json()[0].take();
    assert_eq!((&pool["size"], &pool["full_size"]), (&200.into(), &1000.into()));

    // A pool that no longer adapts must not go on looking shrunk.
    weir.tell("override --shared pool unlimited");
    let full_size = r#"weir_pool_full_size{domain="api",limit="pool"}"#;
    eventually("its gauges are cleared", async || weir.metric(full_size).await == Some(0.0)).await;
}

#[tokio::test]
async fn a_pool_that_is_mostly_unused_is_soon_whole_again_after_a_blip() {
    let stores = Stores::embedded();
    let adapt = "adapt: { latency: 300ms, errors: 5%, floor: 20% }";
    let weir =
        stores.replica(&format!("shared: {{ pool: {{ rate: 380/s, burst: 40, {adapt} }} }}"));
    for id in 0..62 {
        let status = if id < 3 { 500 } else { 200 };
        weir.call(&format!("lease={id}")).await;
        weir.call(&format!("release={id} status={status} duration_ms=250")).await;
        stores.wait(1000);
        if id == 35 {
            assert_eq!(weir.passes("", 40).await, 4);
            stores.wait(1000);
        }
    }
    assert_eq!(weir.passes("", 40).await, 40);
}
