//! A restore into a store that has data of its own.

use std::sync::Arc;

use weir::{
    counters::{Backend, Embedded, Store},
    storage::{Clock, StoreError},
};

use super::POLICY;
use crate::{
    on_each_store,
    support::{
        calls::Service,
        eventually,
        in_process::Stores,
        redis::RedisServer,
        weir::{Weir, replica},
    },
};

on_each_store!(a_merged_counter_always_has_used_as_much_as_the_fuller_one);

async fn copy_counters(from: &Store, to: &Store) -> Result<(), StoreError> {
    let mut scan = from.scan()?;
    while let Some(page) = scan.next_page().await? {
        to.merge(page).await?;
    }
    Ok(())
}

async fn a_merged_counter_always_has_used_as_much_as_the_fuller_one(stores: Stores) {
    let policy = "
limits:
  window: { rate: 100000/min, match: { case: window } }
  bucket: { rate: 1000/min, burst: 100000, match: { case: bucket } }
  quota: { quota: 100000/day, match: { case: quota } }";
    let (source, mut random) = (Stores::embedded(), fastrand::Rng::with_seed(1));
    source.set_time(stores.now());
    let (old, new) = (source.replica(policy), stores.replica(policy));
    let wait = |millis| [&source, &stores].map(|store| store.wait(millis));
    let calls = ["window", "bucket", "quota"]
        .map(|case| [0, 1, 2].map(|it| format!("case={case} tenant={it}")));
    let calls = calls.as_flattened();
    for _ in 0..150 {
        let (call, hits) = (random.choice(calls).unwrap(), random.u32(1..1000));
        if random.bool() {
            old.call(&format!("{call} #hits={hits}")).await;
        } else {
            // The twin is a tenant with the same usage, which the backup does not have.
            new.call(&format!("{call} #hits={hits}")).await;
            new.call(&format!("{call}-twin #hits={hits}")).await;
        }
        wait(random.u64(..1000));
    }

    for _ in 0..2 {
        copy_counters(&source.open(), &stores.open()).await.unwrap();
    }
    for _ in 0..12 {
        for call in calls {
            let (look, look_at_twin) = (format!("{call} #hits=0"), format!("{call}-twin #hits=0"));
            let apart = [old.call(&look).await, new.call(&look_at_twin).await];
            let least = apart[0].remaining().min(apart[1].remaining());
            assert_eq!(new.call(&look).await.remaining(), least, "{call}");
        }
        wait(random.u64(..12_000));
    }
}

#[tokio::test]
async fn a_store_that_is_too_small_says_so() {
    let source = Stores::embedded();
    let old = source.replica("limits: { month: { quota: 10/month } }");
    for number in 0..300 {
        old.call(&format!("tenant=t{number}")).await;
    }
    // Each of its 256 shards has room for one key.
    let small =
        Backend::Embedded(Embedded::new(256)).open(Clock::manual(Arc::new(source.now().into())));
    let error = copy_counters(&source.open(), &small).await.unwrap_err();
    assert!(error.to_string().contains("--max-memory"), "{error}");
}

#[tokio::test]
async fn a_restore_keeps_what_is_newer_and_counts_nothing_twice() {
    let redis = RedisServer::start().await;
    for flags in [&[][..], &["--redis", &redis.url(), "--redis-timeout=20s"]] {
        let (old, new) = tokio::join!(Weir::start(POLICY, &[]), Weir::start(POLICY, flags));
        old.tell("tenant set acme --tier pro");
        old.tell("tenant set leaver --tier pro");
        old.tell("credit acme pack 100 --id first");
        old.call("tenant=acme case=pack #hits=30").await;
        new.tell("credit acme pack 5 --id early");
        new.tell("tenant set acme --tier free");
        new.call("tenant=acme case=pack #hits=2").await;
        let left = async || new.call("tenant=acme case=pack #hits=0").await.remaining();

        let restore = format!("restore {}", old.back_up());
        let said = new.tell(&restore);
        let expected = "changed: 2. Records kept because they are newer here: 1 (acme).";
        assert!(said.contains(expected), "{said}");
        assert_eq!(left().await, 75);
        new.call("tenant=acme case=pack #hits=10").await;
        assert_eq!((new.json(&restore)["changed_records"].as_u64(), left().await), (Some(0), 65));

        // A later backup brings what has changed in the old store since.
        old.tell("tenant remove leaver");
        old.tell("credit acme pack 1000 --id second");
        new.tell(&format!("restore {}", old.back_up()));
        assert_eq!(left().await, 1065);
        assert!(!new.tell("tenant list").contains("leaver"));
        let (set, credit, restore) = ("tenant set", "credit", "backup restore");
        assert_eq!(new.actions("acme"), [credit, set, credit, credit, set]);
        assert_eq!(
            new.actions(""),
            [restore, credit, "tenant remove", restore, restore, set, credit, credit, set, set]
        );
    }
}

#[tokio::test]
async fn neither_command_runs_while_lost_usage_is_put_back() {
    let redis = RedisServer::start().await;
    let weir = replica(POLICY, &redis.url()).await;
    weir.call("tenant=acme case=quota").await;
    let file = weir.back_up();
    redis.tell("FLUSHALL");
    let is_found = async || weir.process.log().contains("put back the usage");
    eventually("the loss is found", is_found).await;

    let good = std::fs::read(&file).unwrap();
    for command in ["backup", "restore"] {
        let (code, said) = weir.run(&format!("{command} {file}"));
        assert!(code == 1 && said.contains("Redis has just lost data"), "{said}");
    }
    assert_eq!(std::fs::read(&file).unwrap(), good);
}
