//! Stores named scores that all replicas add to. Each board has a bounded size, and expires.

use std::path::Path;

use itertools::Itertools;
use redis::pipe;

use super::transfer::adopt_restored_rows;
use crate::{
    limit::Millis,
    storage::{
        Key, Redis, StoreError,
        redis::AuxConnection,
        sqlite::{Database, Durability},
        system_time,
    },
};

/// In Redis, all boards lie under the hash tag of this name.
pub(super) const TAG: &str = "activity";
/// A board may grow to the second size before it is cut to the first, so that a newcomer has time
/// to rise.
const KEPT_ROWS: usize = 1_000;
const MAX_ROWS: usize = 3_000;

const SCHEMA: &str = "
    CREATE TABLE scores (
        board TEXT, name TEXT, score INTEGER NOT NULL, expires INTEGER NOT NULL,
        PRIMARY KEY (board, name)
    ) WITHOUT ROWID;
    CREATE INDEX scores_by_expiry ON scores (expires)";
/// Redis remembers a replica's last batch for this long, so a retry may come this late.
const RECEIPT_MILLIS: i64 = 86_400_000;

/// The names of rows, each with its score.
pub type Scores = Vec<(String, u64)>;

/// Scores that are to be added to one board.
#[derive(Clone)]
pub struct Update {
    pub board: String,
    pub scores: Scores,
    /// The higher of two scores stands, and not their sum.
    pub keeps_highest: bool,
    pub expires: Millis,
}

/// The store that holds the boards.
pub enum Leaderboards {
    Embedded(Database),
    Redis {
        connection: Box<AuxConnection>,
        /// This key holds the number of this replica's last batch.
        receipt: String,
    },
}

impl Leaderboards {
    pub fn in_folder(folder: &Path) -> anyhow::Result<Self> {
        Database::open(folder, "activity.db", SCHEMA, Durability::System).map(Self::Embedded)
    }

    pub fn in_redis(redis: &Redis) -> Self {
        let connection = Box::new(AuxConnection::new(redis, Key::new([TAG])));
        Self::Redis {
            receipt: connection.hashed_key(["receipt", &crate::id::random_id()]),
            connection,
        }
    }

    pub(super) fn redis(&self) -> Option<&Redis> {
        let Self::Redis { connection, .. } = self else { return None };
        Some(connection.redis())
    }

    /// Adds all of the updates or none. Batches are numbered upwards from 1, and one that has
    /// failed may be sent again under its number: it counts once, even if the first try got
    /// through.
    pub async fn add(&mut self, number: u64, updates: &[Update]) -> Result<(), StoreError> {
        let (connection, receipt) = match self {
            Self::Embedded(database) => {
                let updates = updates.to_vec();
                return database.run(|file| add_to_file(file, updates)).await;
            }
            Self::Redis { connection, receipt } => (connection, &*receipt),
        };
        // Writing to the receipt also makes an earlier try fail, if that is still on its way.
        let mut begin = pipe();
        begin.cmd("ZADD").arg(receipt).arg("NX").arg(0).arg("").ignore();
        begin.pexpire(receipt, RECEIPT_MILLIS).ignore();
        begin.cmd("WATCH").arg(receipt).ignore().zrevrange_withscores(receipt, 0, 0);
        let (last,): (Vec<(String, f64)>,) = connection.ask(&begin).await?;
        if last.first().is_some_and(|&(_, last)| last as u64 >= number) {
            return connection.go_on(pipe().cmd("UNWATCH")).await;
        }

        let mut add = pipe();
        add.atomic().zadd(receipt, "", number).ignore().pexpire(receipt, RECEIPT_MILLIS).ignore();
        let keys =
            updates.iter().map(|update| connection.hashed_key([&*update.board])).collect_vec();
        for (key, Update { scores, keeps_highest, expires, .. }) in keys.iter().zip(updates) {
            for (name, score) in scores {
                add.cmd("ZADD").arg(key).arg(if *keeps_highest { "GT" } else { "INCR" });
                add.arg(score).arg(name).ignore();
            }
            let lifetime = expires.saturating_sub(system_time()).max(1);
            add.pexpire(key, lifetime as i64).ignore().zcard(key);
        }
        let sizes: Option<Vec<usize>> = connection.go_on(&add).await?;
        let sizes = sizes.ok_or_else(|| StoreError::failed("an earlier try has come first"))?;

        let mut trim = pipe();
        for (key, _) in keys.iter().zip(sizes).filter(|&(_, rows)| rows > MAX_ROWS) {
            trim.zremrangebyrank(key, 0, -(KEPT_ROWS as isize) - 1);
        }
        if trim.is_empty() { Ok(()) } else { connection.go_on(&trim).await }
    }

    /// Reads the `most` highest scores of each board, in the order of the boards.
    pub async fn read(
        &mut self,
        leaderboards: Vec<String>,
        most: usize,
    ) -> Result<Vec<Scores>, StoreError> {
        let connection = match self {
            Self::Embedded(database) => {
                return database.run(move |file| read_from_file(file, &leaderboards, most)).await;
            }
            Self::Redis { connection, .. } => connection,
        };
        let mut read = pipe();
        for board in &leaderboards {
            read.zrevrange_withscores(
                connection.hashed_key([&**board]),
                0,
                most.min(MAX_ROWS) as isize - 1,
            );
        }
        let scores: Vec<Vec<(String, f64)>> = connection.ask(&read).await?;
        let whole = |(name, score): (String, f64)| (name, score as u64);
        Ok(scores.into_iter().map(|board| board.into_iter().map(whole).collect()).collect())
    }
}

fn add_to_file(connection: &rusqlite::Connection, updates: Vec<Update>) -> rusqlite::Result<()> {
    connection.execute("DELETE FROM scores WHERE expires < ?", [system_time() as i64])?;
    let mut add = connection.prepare_cached(
        "INSERT INTO scores VALUES (?1, ?2, ?3, ?4) \
         ON CONFLICT DO UPDATE SET score = iif(?5, max(score, ?3), score + ?3), expires = ?4",
    )?;
    for Update { board, scores, keeps_highest, expires } in updates {
        adopt_restored_rows(connection, &board)?;
        for (name, score) in scores {
            add.execute((&board, name, score as i64, expires as i64, keeps_highest))?;
        }
        let count = "SELECT count(*) FROM scores WHERE board = ?";
        if connection.query_one(count, [&board], |row| row.get::<_, i64>(0))? > MAX_ROWS as i64 {
            connection.execute(
                "DELETE FROM scores WHERE board = ?1 AND name NOT IN \
                 (SELECT name FROM scores WHERE board = ?1 ORDER BY score DESC LIMIT ?2)",
                (&board, KEPT_ROWS as i64),
            )?;
        }
    }
    Ok(())
}

fn read_from_file(
    connection: &rusqlite::Connection,
    leaderboards: &[String],
    most: usize,
) -> rusqlite::Result<Vec<Scores>> {
    let mut query = connection.prepare_cached(
        "SELECT name, score FROM scores WHERE board = ? ORDER BY score DESC LIMIT ?",
    )?;
    let mut scores = Vec::new();
    for board in leaderboards {
        adopt_restored_rows(connection, board)?;
        let limit = most.min(MAX_ROWS) as i64;
        let rows = query
            .query_map((board, limit), |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64)))?;
        scores.push(rows.collect::<Result<_, _>>()?);
    }
    Ok(scores)
}
