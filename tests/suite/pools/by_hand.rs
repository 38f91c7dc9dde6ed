//! `weir override --shared`.

use crate::support::{calls::Service, eventually, weir::Weir};

#[tokio::test]
async fn a_pool_is_resized_for_all_clients_for_a_while() {
    let weir = Weir::start("shared: { backend: 10/hour }", &[]).await;
    assert_eq!(weir.passes("tenant=a", 2).await, 2);

    let said = weir.tell("override --shared backend 5 --for 1hour --reason maintenance");
    assert!(said.starts_with("(shared): ") && weir.tell("audit").contains("(shared)"), "{said}");
    assert_eq!((weir.passes("tenant=b", 2).await, weir.passes("", 5).await), (2, 1));
    let pool = weir.api("GET pools", "").await.unwrap().json()[0].take();
    assert_eq!((&pool["size"], &pool["is_overridden"]), (&5.into(), &true.into()));
    assert!(weir.tell("exceptions").contains("maintenance"));
    assert!(!weir.tell("tenant list").contains("shared"));

    weir.tell("override --shared backend --end");
    assert_eq!(weir.passes("tenant=c", 1).await, 1);

    weir.tell("override --shared backend 1 --for 1s");
    eventually("the override ends", async || weir.call("tenant=c").await.allowed()).await;

    let (code, said) = weir.run("override --shared bakend 5");
    assert!(code != 0 && said.contains("`backend`"), "{said}");
    let (code, said) = weir.run("override --shared acme backend 5");
    assert!(code != 0 && said.contains("--shared LIMIT VALUE"), "{said}");
}
