//! Scores by name that all replicas add to, in bounded room and for a while.

use std::path::Path;

use redis::pipe;

use super::{
    Key, Redis, StoreError,
    clock::system_time,
    database::{Database, Durability},
    redis::Side,
};
use crate::limit::Millis;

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

pub type Scores = Vec<(String, u64)>;

pub struct Update {
    pub board: String,
    pub scores: Scores,
    /// The higher of two scores stands, and not their sum.
    pub keeps_highest: bool,
    pub expires: Millis,
}

pub enum Boards {
    Embedded(Database),
    Redis(Box<Side>),
}

impl Boards {
    pub fn in_folder(folder: &Path) -> anyhow::Result<Self> {
        Database::open(folder, "activity.db", SCHEMA, Durability::System).map(Self::Embedded)
    }

    pub fn in_redis(redis: &Redis) -> Self {
        Self::Redis(Box::new(Side::new(redis, Key::new(["activity"]))))
    }

    pub async fn add(&mut self, updates: Vec<Update>) -> Result<(), StoreError> {
        let side = match self {
            Self::Embedded(database) => return database.run(|it| add_to_file(it, updates)).await,
            Self::Redis(side) => side,
        };
        for Update { board, scores, keeps_highest, expires } in updates {
            let (key, mut add) = (side.hashed_key([&*board]), pipe());
            for (name, score) in scores {
                add.cmd("ZADD").arg(&key).arg(if keeps_highest { "GT" } else { "INCR" });
                add.arg(score).arg(name).ignore();
            }
            let lifetime = expires.saturating_sub(system_time()).max(1);
            add.atomic().pexpire(&key, lifetime as i64).ignore().zcard(&key);
            let (rows,): (usize,) = side.ask(&add).await?;
            if rows > MAX_ROWS {
                side.ask::<()>(pipe().zremrangebyrank(&key, 0, -(KEPT_ROWS as isize) - 1)).await?;
            }
        }
        Ok(())
    }

    /// The highest `most` of each board, all in one list.
    pub async fn read(&mut self, boards: Vec<String>, most: usize) -> Result<Scores, StoreError> {
        let side = match self {
            Self::Embedded(database) => {
                return database.run(move |it| read_from_file(it, &boards, most)).await;
            }
            Self::Redis(side) => side,
        };
        let mut read = pipe();
        for board in &boards {
            read.zrevrange_withscores(
                side.hashed_key([&**board]),
                0,
                most.min(MAX_ROWS) as isize - 1,
            );
        }
        let scores: Vec<Vec<(String, f64)>> = side.ask(&read).await?;
        Ok(scores.into_iter().flatten().map(|(name, score)| (name, score as u64)).collect())
    }
}

fn add_to_file(connection: &rusqlite::Connection, updates: Vec<Update>) -> rusqlite::Result<()> {
    connection.execute("DELETE FROM scores WHERE expires < ?", [system_time() as i64])?;
    let mut add = connection.prepare_cached(
        "INSERT INTO scores VALUES (?1, ?2, ?3, ?4) \
         ON CONFLICT DO UPDATE SET score = iif(?5, max(score, ?3), score + ?3)",
    )?;
    for Update { board, scores, keeps_highest, expires } in updates {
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
    boards: &[String],
    most: usize,
) -> rusqlite::Result<Scores> {
    let mut query = connection.prepare_cached(
        "SELECT name, score FROM scores WHERE board = ? ORDER BY score DESC LIMIT ?",
    )?;
    let mut scores = Scores::new();
    for board in boards {
        let limit = most.min(MAX_ROWS) as i64;
        for row in query
            .query_map((board, limit), |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64)))?
        {
            scores.push(row?);
        }
    }
    Ok(scores)
}
