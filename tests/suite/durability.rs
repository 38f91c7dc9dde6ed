//! Nothing that was acknowledged is lost: through kills, a full disk, and a Redis that forgets.

use std::{fs, path::Path, process::Command, time::Duration};

use futures_util::future::join;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;
use weir::storage::Key;

use crate::{
    directory::{POLICY, replica, size},
    support::{
        calls::Service,
        eventually,
        process::Process,
        redis::RedisServer,
        weir::{HOME, SERVING, Weir, command},
    },
};

async fn embedded(data: &Path) -> Weir {
    Weir::start(POLICY, &["--data", data.to_str().unwrap()]).await
}

async fn add_tenant(weir: &Weir, name: &str) -> Option<u16> {
    Some(weir.api(&format!("PATCH tenants/{name}"), r#"{"tier":"pro"}"#).await?.status)
}

async fn assert_has(weir: &Weir, tenants: &[String]) {
    let export = weir.api("GET export", "").await.unwrap().body;
    let listed: std::collections::HashSet<_> =
        export.lines().filter_map(|line| line.split(",pro,").next()).collect();
    assert_eq!(tenants.iter().find(|name| !listed.contains(name.as_str())), None);
}

#[tokio::test]
async fn a_hundred_kills_during_changes_lose_none_that_was_acknowledged() {
    let (data, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
    let mut acknowledged = Vec::new();
    for round in 0..100 {
        let weir = embedded(data.path()).await;
        assert_has(&weir, &acknowledged).await;
        let change = async {
            for name in (0..).map(|number| format!("t{round}-{number}")) {
                let Some(status) = add_tenant(&weir, &name).await else { break };
                assert_eq!(status, 200);
                acknowledged.push(name);
            }
        };
        let pause = Duration::from_micros(rng.u64(..80_000));
        let kill = async {
            tokio::time::sleep(pause).await;
            weir.process.signal(Signal::KILL);
        };
        join(change, kill).await;
    }
    let weir = embedded(data.path()).await;
    assert_has(&weir, &acknowledged).await;
    assert!(
        !acknowledged.is_empty()
            && weir.json("audit -n 10000").as_array().unwrap().len() >= acknowledged.len()
    );
}

#[tokio::test]
async fn counters_survive_a_stop_and_a_kill() {
    let data = tempfile::tempdir().unwrap();
    let mut weir = embedded(data.path()).await;
    let mut second = command();
    second
        .args(["serve", "--data"])
        .arg(data.path())
        .envs(SERVING)
        .current_dir(&weir.process.folder);
    assert!(
        String::from_utf8(second.output().unwrap().stderr)
            .unwrap()
            .contains("another process is using it")
    );
    assert_eq!(weir.passes("tenant=a", 2).await + weir.passes("tenant=b", 3).await, 5);
    weir.process.signal(Signal::TERM);
    assert!(weir.process.exit_status().await.success());

    let weir = embedded(data.path()).await;
    assert_eq!(weir.passes("tenant=a", 3).await, 1);
    weir.tell("reset b");
    // The first is in a row that is whole once the second is being written.
    for tenant in ["next", "last"] {
        weir.call(&format!("tenant={tenant}")).await;
        let (key, log) = (Key::new(["api", "tenant", tenant]), data.path().join("counters.db-wal"));
        let is_saved =
            async || String::from_utf8_lossy(&fs::read(&log).unwrap()).contains(key.as_str());
        eventually("the counters are saved", is_saved).await;
    }
    drop(weir);

    let weir = embedded(data.path()).await;
    assert_eq!([weir.passes("tenant=a", 3).await, weir.passes("tenant=b", 5).await], [0, 3]);
}

/// To the process, a limit on the size of files is a full disk. Also returns what sets that limit.
async fn on_a_small_disk(data: &Path) -> (Weir, impl Fn(Option<u64>) + use<>) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), format!("domain: api\n{POLICY}")).unwrap();
    let mut serve = Command::new("sh");
    let script = r#"trap "" XFSZ; printf $$ >pid; exec "$0" serve --data "$1""#;
    serve.args(["-c", script, env!("CARGO_BIN_EXE_weir")]);
    serve.arg(data).env_clear().env("HOME", HOME).envs(SERVING);
    let weir = Weir::when_serving(Process::start(&mut serve, folder)).await;
    let pid = fs::read_to_string(weir.process.path("pid")).unwrap().parse().unwrap();
    let set_size = move |current| {
        let limit = Rlimit { current, maximum: None };
        prlimit(Some(Pid::from_raw(pid).unwrap()), Resource::Fsize, limit).unwrap();
    };
    (weir, set_size)
}

/// The numbers of the journal's first and last rows, from a copy, since Weir locks the file. None
/// if the copy is torn.
fn journal_rows(data: &Path) -> Option<(i64, i64)> {
    let copy = tempfile::tempdir().unwrap();
    for name in ["counters.db", "counters.db-wal"] {
        fs::copy(data.join(name), copy.path().join(name)).ok()?;
    }
    let journal = rusqlite::Connection::open(copy.path().join("counters.db")).ok()?;
    journal.query_one("SELECT min(id), max(id) FROM journal", [], |row| row.try_into()).ok()
}

/// Enough to be in most shards of the store.
fn many_tenants() -> impl Iterator<Item = String> {
    (0..600).map(|number| format!("tenant=t{number}"))
}

async fn assert_each_has_left(weir: &Weir, left: &str) {
    for tenant in many_tenants() {
        let answer = weir.call(&format!("{tenant} #hits=0")).await;
        assert_eq!(answer.header("X-RateLimit-Remaining").unwrap(), left, "{tenant}");
    }
}

async fn charge_each(weir: &Weir) {
    for tenant in many_tenants() {
        assert!(weir.call(&tenant).await.allowed());
    }
}

async fn stop(mut weir: Weir) {
    weir.process.signal(Signal::TERM);
    assert!(weir.process.exit_status().await.success());
}

#[tokio::test]
async fn a_long_journal_is_rewritten_and_a_kill_meanwhile_loses_nothing() {
    let data = tempfile::tempdir().unwrap();
    let weir = embedded(data.path()).await;
    charge_each(&weir).await;
    assert_eq!(weir.passes("tenant=reset", 3).await + weir.passes("tenant=busy", 1).await, 4);
    stop(weir).await;

    // The same history over and over ends in the same state.
    let journal = rusqlite::Connection::open(data.path().join("counters.db")).unwrap();
    let number = |sql: &str| journal.query_one(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    while number("SELECT sum(length(keys)) FROM journal") <= 4 << 20 {
        journal
            .execute("INSERT INTO journal (keys) SELECT keys FROM journal ORDER BY id", [])
            .unwrap();
    }
    let last_old = number("SELECT max(id) FROM journal");
    drop(journal);

    let weir = embedded(data.path()).await;
    let has_begun = async || journal_rows(data.path()).is_some_and(|(_, last)| last > last_old);
    eventually("the rewrite has begun", has_begun).await;
    drop(weir);

    let weir = embedded(data.path()).await;
    weir.tell("reset reset");
    assert_eq!(weir.passes("tenant=busy", 1).await, 1);
    let has_ended = async || journal_rows(data.path()).is_some_and(|(first, _)| first > last_old);
    eventually("the old rows are gone", has_ended).await;
    stop(weir).await;

    let weir = embedded(data.path()).await;
    assert_each_has_left(&weir, "2").await;
    assert_eq!([weir.passes("tenant=reset", 5).await, weir.passes("tenant=busy", 5).await], [3, 1]);
}

#[tokio::test]
async fn counters_that_a_full_disk_kept_out_are_saved_once_there_is_room() {
    let data = tempfile::tempdir().unwrap();
    let (weir, set_size) = on_a_small_disk(data.path()).await;
    assert_eq!(weir.passes("tenant=reset", 3).await, 3);
    eventually("they are saved", async || journal_rows(data.path()).is_some()).await;

    // Room for the log, and for no more of any database.
    set_size(Some(4096));
    charge_each(&weir).await;
    let (code, said) = weir.run("reset reset");
    assert!(code == 1 && said.contains("the usage is reset, but the audit log"), "{said}");
    eventually("a save fails", async || weir.metric("weir_counters_saved").await == Some(0.0))
        .await;
    set_size(None);
    stop(weir).await;

    let weir = embedded(data.path()).await;
    assert_each_has_left(&weir, "2").await;
    assert_eq!(weir.passes("tenant=reset", 5).await, 3);
}

#[tokio::test]
async fn a_full_disk_gives_an_error_and_calls_are_still_decided() {
    let data = tempfile::tempdir().unwrap();
    let (weir, set_size) = on_a_small_disk(data.path()).await;
    set_size(Some(200_000));
    let mut acknowledged = Vec::new();
    let failed = loop {
        let name = format!("t{}", acknowledged.len());
        match add_tenant(&weir, &name).await.unwrap() {
            200 => acknowledged.push(name),
            status => break (status, name),
        }
        assert!(acknowledged.len() < 1000);
    };
    assert_eq!((failed.0, size(&weir, &format!("tenant={}", failed.1)).await), (503, 3));
    assert_eq!(weir.passes("tenant=t0", 9).await, 5);
    drop(weir);
    assert_has(&embedded(data.path()).await, &acknowledged).await;
}

#[tokio::test]
async fn replicas_put_back_what_redis_has_lost_and_the_newest_wins() {
    let redis = RedisServer::start().await;
    let (port, stale, fresh) =
        (redis.port, replica(&redis.url()).await, replica(&redis.url()).await);
    for line in ["tenant set acme --tier free", "tenant set gone --tier pro", "key add kept k-kept"]
    {
        fresh.tell(line);
    }
    eventually("both know them", async || size(&stale, "api_key=k-kept").await == 3).await;
    stale.process.signal(Signal::STOP);
    fresh.tell("tenant set acme --tier pro");
    fresh.tell("tenant remove gone");
    fresh.process.signal(Signal::STOP);
    drop(redis);

    let redis = RedisServer::start_on(port, &[]).await;
    stale.process.signal(Signal::CONT);
    eventually("the old versions are back", async || stale.run("audit").1.contains("restore"))
        .await;
    fresh.process.signal(Signal::CONT);
    let is_newest = |weir: &Weir| {
        weir.tell("tenant export")
            .lines()
            .skip(1)
            .map(|line| line[..8].to_owned())
            .eq(["acme,pro", "kept,,,,"])
    };
    eventually("the newest have won", async || is_newest(&stale)).await;
    assert!(is_newest(&fresh) && is_newest(&replica(&redis.url()).await));
}

#[tokio::test]
async fn a_change_waits_for_a_redis_replica_and_needs_a_redis_that_keeps_it() {
    let primary = RedisServer::start().await;
    let copy = primary.start_replica().await;
    eventually("the replica is online", async || {
        primary.ask::<String>("INFO replication").contains("state=online")
    })
    .await;
    let weir = replica(&primary.url()).await;
    eventually("a change is confirmed", async || {
        weir.run(&format!("tenant set t{}", fastrand::u32(..))).0 == 0
    })
    .await;
    weir.tell("tenant set acme --tier pro");
    let records = format!("{}:records", Key::new(["directory"]).as_str());
    assert!(copy.ask::<bool>(&format!("HEXISTS {records} api\nacme")));

    copy.process.signal(Signal::STOP);
    for _the_change_and_its_retry in 0..2 {
        let (code, said) = weir.run("tenant set acme --tier free");
        assert!(code == 1 && said.contains("no Redis replica has confirmed it"), "{said}");
    }
    drop(copy);

    primary.tell("CONFIG SET maxmemory-policy allkeys-lru");
    let (code, said) = weir.run("tenant set acme --tier pro");
    assert!(code == 1 && said.contains("maxmemory-policy is allkeys-lru"), "{said}");
    assert_eq!(weir.passes("tenant=acme", 9).await, 3);
    weir.tell("reset acme");
}

/// A sample of each thing that is stored. It must open in every later release.
#[tokio::test]
async fn stored_format_1_of_the_directory_opens() {
    let key = "6ab9f1eb8f7d3388f4f9d586f66e99fd54080df2c446f0e58668b09c08a16dd0";
    let record = json!([1_798_761_600_000_u64, {
        "listed": true, "tier": "pro", "timezone": "Asia/Tokyo", "cycle_day": 15, "keys": [key],
        "overrides": [{ "limit": "hour", "value": "7/hour", "until": null, "reason": "" }],
        "blocks": [{ "endpoint": "export", "until": "2999-01-01T00:00:00Z", "reason": "" }],
    }]);
    let redis = RedisServer::start().await;
    redis.tell(&format!("HSET weir:1:{{zYCi9Pgxjy2BfWs4FVM}}:records api\nacme {record}"));

    let data = tempfile::tempdir().unwrap();
    let file = rusqlite::Connection::open(data.path().join("directory.db")).unwrap();
    file.execute_batch(
        "CREATE TABLE records (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, value BLOB NOT NULL);
         CREATE TABLE notes (domain TEXT, number INTEGER, subject TEXT NOT NULL, text TEXT NOT NULL, PRIMARY KEY (domain, number));
         PRAGMA user_version = 1",
    )
    .unwrap();
    file.execute(
        "INSERT INTO records VALUES (1, ?, ?)",
        ("api\nacme", record.to_string().into_bytes()),
    )
    .unwrap();
    drop(file);
    let counters = rusqlite::Connection::open(data.path().join("counters.db")).unwrap();
    counters.execute_batch(
        "CREATE TABLE journal (id INTEGER PRIMARY KEY, keys BLOB NOT NULL); PRAGMA user_version = 1;
         INSERT INTO journal VALUES (1, x'1c776569723a313a7b596137674837307858775962397a716a4b38557d14000000023de337af8600b49b82881d010001000000000000b49b82881d0000')",
    )
    .unwrap();
    drop(counters);

    for (weir, left) in [(replica(&redis.url()).await, 7), (embedded(data.path()).await, 6)] {
        assert!(!weir.call("api_key=k1 path=/export").await.allowed());
        assert_eq!(weir.passes("api_key=k1", 9).await, left);
    }
}

#[tokio::test]
async fn a_damaged_file_stops_the_start_with_its_name_and_a_remedy_that_keeps_the_rest() {
    let data = tempfile::tempdir().unwrap();
    let mut weir = embedded(data.path()).await;
    weir.tell("tenant set acme --tier pro");
    futures_util::future::join_all(
        (0..500).map(async |it| weir.call(&format!("tenant={it}")).await),
    )
    .await;
    weir.process.signal(Signal::TERM);
    weir.process.exit_status().await;

    type Damage = fn(&mut Vec<u8>);
    let damages: [(&str, Damage, &str); 4] = [
        ("counters.db", |bytes| bytes[8192..12288].fill(0), "the tenants stay"),
        ("counters.db", |bytes| bytes.truncate(10_000), "the tenants stay"),
        ("directory.db", Vec::clear, "usage stays"),
        ("activity.db", |bytes| bytes.fill(7), "Only the console's lists"),
    ];
    for (name, damage, remedy) in damages {
        let file = data.path().join(name);
        let (whole, mut serve) = (fs::read(&file).unwrap(), command());
        let mut bytes = whole.clone();
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();
        serve
            .args(["serve", "--data"])
            .arg(data.path())
            .envs(SERVING)
            .current_dir(&weir.process.folder);
        let said = String::from_utf8(serve.output().unwrap().stderr).unwrap();
        assert!(said.contains(&format!("{name} is damaged")) && said.contains(remedy), "{said}");
        fs::write(&file, whole).unwrap();
    }
    fs::remove_file(data.path().join("counters.db")).unwrap();
    assert_has(&embedded(data.path()).await, &["acme".into()]).await;
}
