use std::path::Path;

use jiff::SignedDuration;

use super::*;
use crate::directory::{Block, Override, OverrideTarget};

async fn open(folder: &Path) -> Mirror {
    let mut mirror = Mirror::new(DirectoryStore::in_folder(folder).unwrap(), Arc::default());
    mirror.catch_up().await.unwrap();
    mirror
}

fn with_exceptions(ends: &[Option<Timestamp>]) -> DirectoryRecord {
    let of_limit = |&until| Override {
        target: OverrideTarget::whole("hour"),
        value: "5/hour".into(),
        until,
        reason: "".into(),
        direction: None,
    };
    let block = |&until| Block { endpoint: None, until, reason: "".into() };
    DirectoryRecord {
        overrides: ends.iter().map(of_limit).collect(),
        blocks: ends.iter().map(block).collect(),
        ..DirectoryRecord::default()
    }
}

#[tokio::test]
async fn tidying_drops_what_has_ended_and_old_removals_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let [past, future] = [-1, 1].map(|it| Some(Timestamp::now() + SignedDuration::from_hours(it)));
    let (old, removed) = (system_time() - REMOVAL_MILLIS - 1, DirectoryRecord::default());
    let listed = DirectoryRecord { listed: true, ..DirectoryRecord::default() };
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
    let mut mirror = open(folder.path()).await;
    let writes =
        cases.iter().map(|(name, version, record, _)| encode("api", name, *version, record));
    mirror.commit(writes.collect(), &[]).await.unwrap();
    assert_eq!([mirror.tidy().await.unwrap(), mirror.tidy().await.unwrap()], [true, false]);
    drop(mirror);

    let index = open(folder.path()).await.index("api");
    for (name, _, _, left) in cases {
        assert_eq!(index.get(name).map(|entry| entry.record.clone()), left, "{name}");
    }
}

#[tokio::test]
async fn tidying_goes_a_commit_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut mirror = open(folder.path()).await;
    let removal =
        |number: usize| encode("api", &number.to_string(), 1, &DirectoryRecord::default());
    mirror.commit((0..=RECORDS_PER_COMMIT).map(removal).collect(), &[]).await.unwrap();
    for left in [1, 0] {
        assert!(mirror.tidy().await.unwrap());
        assert_eq!(mirror.index("api").size(), left);
    }
}
