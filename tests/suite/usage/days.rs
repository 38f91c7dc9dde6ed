//! Which day usage counts on, and which days are kept.

use jiff::tz::TimeZone;
use weir::{
    storage::system_time,
    usage::{Day, RowKey, UsageRow, UsageStore, UsageSums},
};

use crate::support::{calls::Service, weir::Weir};

fn today_in(zone: &str) -> Day {
    Day::at(system_time(), &TimeZone::get(zone).unwrap())
}

fn row(tenant: &str, requests: i64) -> UsageRow {
    UsageRow { key: RowKey::of(tenant), sums: UsageSums { requests, ..UsageSums::default() } }
}

#[tokio::test]
async fn a_day_is_that_of_the_tenants_own_time_zone() {
    // Their clocks are 25 hours apart, so their dates always differ.
    let (west, east) = ("Pacific/Pago_Pago", "Pacific/Kiritimati");
    let policy = format!("timezone: {west}\ntenants: {{ east: {{ timezone: {east} }} }}");
    let weir = Weir::start(&policy, &[]).await;
    let before = [east, west].map(today_in);
    weir.call("tenant=east").await;
    weir.call("tenant=west").await;
    let (after, answer) = ([east, west].map(today_in), weir.json("usage"));
    for place in 0..2 {
        let days = [before[place], after[place]].map(|day| day.to_string());
        assert!(days.iter().any(|day| answer["rows"][place]["day"] == *day), "{answer}");
    }
    assert_eq!(answer["to"], answer["rows"][0]["day"]);
    assert_eq!(weir.json("usage east")["timezone"], east);
}

#[tokio::test]
async fn rows_can_be_copied_again_and_again_and_only_old_days_are_removed() {
    let ([source, data], today) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), today_in("UTC"));
    let [from, to] = [&source, &data].map(|folder| UsageStore::in_folder(folder.path()).unwrap());
    for (domain, age) in [("API", 1), ("API", 2), ("API", 20), ("gone", 20)] {
        let rows = vec![row("acme", age.into()), row("globex", 100)];
        from.write(domain, today.plus(-age), rows).await.unwrap();
    }
    to.write("api", today.plus(-1), vec![row("acme", 7), row("globex", 7)]).await.unwrap();
    let pieces = from.pieces(None).await.unwrap();
    for (piece, rows) in pieces.iter().zip(from.read(&pieces).await.unwrap()).cycle().take(16) {
        to.write(&piece.domain, piece.day, rows).await.unwrap();
    }
    drop(to);

    let flags = ["--data", data.path().to_str().unwrap()];
    let weir = Weir::start("history: { days: 10 }", &flags).await;
    weir.until_usage("--by tenant", &["tenant,requests,refusals", "acme,9,0", "globex,200,0"])
        .await;
    let [earlier, later] = [-2, -1].map(|days| today.plus(days));
    let lines = ["day,requests,refusals", &format!("{earlier},102,0"), &format!("{later},107,0")];
    weir.until_usage("--by day", &lines).await;
    weir.until_usage(&format!("--by day --to {earlier}"), &lines[..2]).await;
    weir.until_usage(&format!("--by day --from {later}"), &[lines[0], lines[2]]).await;
    drop(weir);

    let left = UsageStore::in_folder(data.path()).unwrap().pieces(Some("acme")).await.unwrap();
    let ages = left.iter().map(|piece| (&*piece.domain, today.0 - piece.day.0));
    assert_eq!(ages.collect::<Vec<_>>(), [("api", 2), ("api", 1), ("gone", 20)]);
}
