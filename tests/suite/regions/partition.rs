//! A region is cut off from the others, and comes back.

use futures_util::future::join_all;

use super::{PATIENT, POLICY, network};
use crate::support::{
    calls::Service,
    eventually,
    receiver::WebhookReceiver,
    regions::{until_all_hear, until_month_is},
};

#[tokio::test]
async fn each_side_keeps_to_its_share_and_all_agree_afterwards() {
    let (network, receiver) = tokio::join!(network(3), WebhookReceiver::start());
    let all = network.one_replica_each(POLICY, &[&PATIENT[..], &receiver.flags()].concat()).await;
    let [eu, us, asia] = [&all[0], &all[1], &all[2]];
    eu.tell("tenant set acme --tier free");
    eventually("the tenant is known", async || asia.tell("tenant list").contains("acme")).await;

    // All regions find a client past its threshold at once.
    join_all(all.iter().map(|weir| weir.call("tenant=early #hits=700"))).await;
    until_month_is(&all, "early", 2100).await;
    join_all(all.iter().map(|weir| weir.call("tenant=early"))).await;
    receiver.until_it_has(1).await;

    network.set_cut_off(2, true);
    tokio::join!(until_all_hear(&all[..2], 1), until_all_hear(&all[2..], 0));
    let flood = all.iter().map(|weir| weir.passes("tenant=flood #hits=100", 30));
    assert_eq!(join_all(flood).await, [10, 10, 10]);
    until_month_is(&all[..2], "flood", 2000).await;
    let refusal = us.call("tenant=flood #hits=100").await;
    assert_eq!((refusal.allowed(), refusal.retry_after()), (false, Some(1)));

    assert!(!asia.call("tenant=strict case=strict #hits=31").await.allowed());
    assert_eq!(asia.passes("tenant=strict case=strict #hits=7", 9).await, 4);

    let (code, said) = eu.run("doctor");
    assert!(code != 0 && said.contains("Region asia has been cut off"), "{said}");
    assert!(eu.tell("usage").contains("without region asia"));
    let (code, said) = eu.run("usage --csv");
    assert!(code != 0 && said.contains("asia"), "{said}");
    eu.tell("usage --csv --partial");

    // Both sides change the same tenant.
    eu.tell("tenant set acme --tier pro");
    eu.tell("credit acme credits 5 --id in-eu");
    asia.tell("override acme month 77");
    asia.tell("credit acme credits 4 --id in-asia");

    network.set_cut_off(2, false);
    until_all_hear(&all, 2).await;
    until_month_is(&all, "flood", 3000).await;
    for weir in &all {
        eventually("all changes hold", async || {
            weir.tell("tenant list").contains("pro")
                && weir.call("tenant=acme #hits=0").await.header("X-RateLimit-Limit") == Some("77")
        })
        .await;
    }
    let spend = async |hits| {
        us.call(&format!("tenant=acme case=images | meter=images #hits={hits}")).await.allowed()
    };
    eventually("both credits can be spent", async || spend(9).await).await;
    assert!(!spend(1).await);

    let posts = receiver.until_it_has(3).await;
    let mut clients: Vec<_> = posts.iter().map(|it| it.body["data"]["client"].as_str()).collect();
    clients.sort_unstable();
    assert_eq!(clients, [Some("acme"), Some("early"), Some("flood")]);
}
