use std::path::Path;

use jiff::SignedDuration;

use super::*;
use crate::directory::{Block, Override};

async fn open(folder: &Path) -> Replica {
    let mut replica = Replica::new(DirectoryStore::in_folder(folder).unwrap(), Arc::default());
    replica.catch_up().await.unwrap();
    replica
}

fn with_exceptions(ends: &[Option<Timestamp>]) -> Record {
    let of_limit = |&until| Override {
        limit: "hour".into(),
        value: "5/hour".into(),
        until,
        reason: "".into(),
        direction: None,
    };
    let block = |&until| Block { endpoint: None, until, reason: "".into() };
    Record {
        overrides: ends.iter().map(of_limit).collect(),
        blocks: ends.iter().map(block).collect(),
        ..Record::default()
    }
}

#[tokio::test]
async fn tidying_drops_what_has_ended_and_old_removals_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let [past, future] = [-1, 1].map(|it| Some(Timestamp::now() + SignedDuration::from_hours(it)));
    let (old, removed) = (system_time() - REMOVAL_MILLIS - 1, Record::default());
    let listed = Record { listed: true, ..Record::default() };
    let cases = [
        (
            "mixed",
            old,
            with_exceptions(&[None, past, future]),
            Some(with_exceptions(&[None, future])),
        ),
        ("ended", old, with_exceptions(&[past]), Some(removed.clone())),
        ("listed", old, listed.clone(), Some(listed)),
        ("just removed", system_time(), removed.clone(), Some(removed.clone())),
        ("long removed", old, removed, None),
    ];
    let mut replica = open(folder.path()).await;
    let writes =
        cases.iter().map(|(name, version, record, _)| encode("api", name, *version, record));
    replica.commit(writes.collect(), &[]).await.unwrap();
    assert_eq!([replica.tidy().await.unwrap(), replica.tidy().await.unwrap()], [true, false]);
    drop(replica);

    let index = open(folder.path()).await.index("api");
    for (name, _, _, left) in cases {
        assert_eq!(index.get(name).map(|entry| entry.record.clone()), left, "{name}");
    }
}

#[tokio::test]
async fn tidying_goes_a_commit_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut replica = open(folder.path()).await;
    let removal = |number: usize| encode("api", &number.to_string(), 1, &Record::default());
    replica.commit((0..=RECORDS_PER_COMMIT).map(removal).collect(), &[]).await.unwrap();
    for left in [1, 0] {
        assert!(replica.tidy().await.unwrap());
        assert_eq!(replica.index("api").size(), left);
    }
}
