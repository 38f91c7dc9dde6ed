//! Cooldowns that grow with each offence.

use crate::support::{calls::Service, eventually, in_process::Stores, weir::Weir};

crate::on_each_store!(each_offence_within_a_day_takes_the_next_cooldown);

const DAY: u64 = 86_400;

/// Goes over a limit of 1 a second, and returns how many seconds that keeps the client out.
async fn offend(weir: &impl Service, call: &str) -> u64 {
    assert!(weir.call(call).await.allowed());
    weir.call(call).await.retry_after().unwrap()
}

async fn cooldowns_grow(stores: &Stores, layer: &str) {
    let policy = |lengths| format!("{layer}: {{ {layer}: {{ rate: 1/s, cooldown: {lengths} }} }}");
    let weir = stores.replica(&policy("[1min, 10min, 1hour]"));
    for (pause, expected) in [(0, 60), (0, 600), (DAY - 1, 3600), (0, 3600), (DAY, 60), (0, 600)] {
        stores.wait(pause * 1000);
        assert_eq!(offend(&weir, "tenant=a").await, expected, "{layer} after {pause} s");
        // Neither a call nor a look during the cooldown is another offence.
        stores.wait(2_000);
        for call in ["tenant=a", "tenant=a #hits=0"] {
            assert_eq!(weir.call(call).await.retry_after(), Some(expected - 2));
        }
        stores.wait((expected - 2) * 1000);
    }
    assert_eq!(offend(&weir, "tenant=b").await, 60);
    stores.wait(1_000);

    // A replica that knows only one length keeps the record of offences as it is.
    assert_eq!(offend(&stores.replica(&policy("5s")), "tenant=a").await, 5);
    stores.wait(5_000);
    assert_eq!(offend(&weir, "tenant=a").await, 3600);
    let shortened = stores.replica(&policy("[1min, 2min]"));
    assert_eq!(shortened.call("tenant=a").await.retry_after(), Some(120));
}

async fn each_offence_within_a_day_takes_the_next_cooldown(stores: Stores) {
    for layer in ["limits", "shared"] {
        cooldowns_grow(&stores, layer).await;
    }
}

#[tokio::test]
async fn cooldowns_grow_without_redis() {
    let data = tempfile::tempdir().unwrap();
    cooldowns_grow(&Stores::without_redis(data.path()).await, "limits").await;
}

#[tokio::test]
async fn a_reset_forgets_offences() {
    let weir = Weir::start("limits: { it: { rate: 1/hour, cooldown: [1ms, 1day] } }", &[]).await;
    assert!(offend(&weir, "tenant=a").await <= 3600);
    let has_grown = async || weir.call("tenant=a").await.retry_after() > Some(3600);
    eventually("the second cooldown begins", has_grown).await;
    weir.tell("reset a");
    assert!(offend(&weir, "tenant=a").await <= 3600);
}
