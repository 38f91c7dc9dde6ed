//! A limit's usage by value.

use serde_json::json;
use weir::policy::KeyHash;

use super::{POLICY, values_of};
use crate::support::{
    calls::Service,
    eventually,
    redis::{Cluster, RedisServer},
    weir::{Weir, replica},
};

#[tokio::test]
async fn any_replica_lists_the_values_fullest_first_from_the_real_counters() {
    let cluster = Cluster::start().await;
    let url = cluster.url();
    let (one, other) = tokio::join!(replica(POLICY, &url), replica(POLICY, &url));
    other.tell("override acme project 10 --where project=small");
    other.tell("override acme project 20 --where project=idle");
    other.tell("key add acme k-1 --attribute project=new");
    for call in
        ["project=web #hits=50", "project=small #hits=9", "project=app #hits=70", "region=eu"]
    {
        assert!(one.call(&format!("tenant=acme {call}")).await.allowed());
    }
    one.call("tenant=other project=theirs region=eu").await;

    let listed = |limit| values_of(&other.json("tenant show acme"), limit);
    eventually("the values are listed", async || !listed("regions").is_empty()).await;
    let mut expected =
        ["small 9/10", "app 70/100", "web 50/100", "idle 0/20", "listed 0/100", "new 0/100"]
            .map(|line| format!("project={line}"));
    assert_eq!(listed("project"), expected);
    assert_eq!(listed("output"), ["model=vip 0/500"]);
    assert_eq!(listed("regions"), ["region=eu 2/5000"]);

    one.call("tenant=acme project=web #refund=5").await;
    expected[2] = "project=web 45/100".into();
    assert_eq!(listed("project"), expected);
    let shown = other.tell("tenant show acme -n 2");
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words.contains("project by value - tier free") && words.contains("project=small 9 of 10"),
        "{shown}"
    );
    assert!(
        shown.contains("More values of project: 4.") && !shown.contains("project=web"),
        "{shown}"
    );

    other.tell("reset acme project");
    assert_eq!(listed("project").len(), 4);
}

#[tokio::test]
async fn secrets_are_listed_and_overridden_by_their_hashes_and_stored_nowhere() {
    let redis = RedisServer::start().await;
    let policy = "limits: { keys: { rate: 3/hour, per: [api_key] }, sessions: { rate: 9/hour, per: [session] } }
tenants: { a: { keys: [hush-1, hush-2] } }";
    let weir = replica(policy, &redis.url()).await;
    let mut said = weir.tell("override a keys 1 --where api_key=hush-1");
    let body = json!({ "value": 2, "where": { "session": "hush-3" } }).to_string();
    said += &weir.api("PUT tenants/a/overrides/sessions", &body).await.unwrap().body;
    assert_eq!(weir.passes("api_key=hush-1", 3).await, 1);
    assert_eq!(weir.passes("api_key=hush-2 session=hush-3", 3).await, 2);

    let [first, second, session] =
        ["hush-1", "hush-2", "hush-3"].map(|it| KeyHash::of(it.as_bytes()));
    let client = weir.json("tenant show a");
    assert_eq!(
        values_of(&client, "keys"),
        [format!("api_key={first} 1/1"), format!("api_key={second} 2/3")]
    );
    assert_eq!(
        values_of(&client, "sessions"),
        [format!("session={session} 2/2"), "none 1/9".into()]
    );
    assert_eq!(client["verdict"]["causes"].as_array().unwrap().len(), 2);

    redis.tell("CONFIG SET rdbcompression no");
    redis.tell("SAVE");
    let dump = std::fs::read(redis.process.path("dump.rdb")).unwrap();
    let dump = String::from_utf8_lossy(&dump).into_owned();
    assert!(dump.contains(&second.to_string()));
    let places = ["audit", "exceptions", "tenant export"].map(|line| weir.tell(line));
    for text in places.into_iter().chain([said, client.to_string(), dump, weir.process.log()]) {
        assert!(!text.contains("hush"), "{text}");
    }
}

#[tokio::test]
async fn among_more_values_than_are_read_the_fullest_are_listed() {
    let weir = Weir::start("limits: { it: { quota: 1000/year, per: [user] } }", &[]).await;
    let show = || weir.json("tenant show a -n 2");
    weir.call("tenant=a user=heavy #hits=900").await;
    for batch in 0..6 {
        let users = (0..200).map(|user| format!("user={batch}-{user}")).collect::<Vec<_>>();
        assert!(weir.call(&format!("tenant=a {}", users.join(" "))).await.allowed());
        if batch == 3 {
            assert_eq!(show()["limits"][0]["total_values"], 801);
        }
    }
    weir.call(&format!("tenant=a user={} #hits=100", "é".repeat(200))).await;
    let client = show();
    assert_eq!(client["limits"][0]["total_values"], 1000);
    let long = format!("user={}… 100/1000", "é".repeat(128));
    assert_eq!(values_of(&client, "it"), ["user=heavy 900/1000", &long]);
}
