//! Reads all boards for a backup, and merges them into another store.
//!
//! Redis knows a board only by a hash of its name, so a backup does too. The embedded store keeps a
//! restored board under that hash until it is next asked for by its name.

use itertools::Itertools;
use redis::pipe;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{Leaderboards, Scores, leaderboards::TAG};
use crate::{
    limit::Millis,
    storage::{Key, StoreError, redis::KeyScan, sqlite::Database, system_time},
};

/// So many full boards keep Redis from deciding calls for a few milliseconds.
const BOARDS_AT_ONCE: usize = 8;
const BOARDS_PER_QUERY: i64 = 64;
/// This ends a statement that adds rows, so that the higher of two scores stands.
const KEEP_HIGHER: &str = "ON CONFLICT DO UPDATE SET score = max(score, excluded.score)";

/// One board, as a backup has it.
#[derive(Serialize, Deserialize)]
pub struct BoardCopy {
    key: Key,
    pub scores: Scores,
    expires: Millis,
}

fn key_of(board: &str) -> Key {
    Key::new([TAG]).beside([board])
}

/// Gives a board the rows that a restore has left under its hash.
pub(super) fn adopt_restored_rows(file: &Connection, board: &str) -> rusqlite::Result<()> {
    let key = key_of(board);
    let copy = format!(
        "INSERT INTO scores SELECT ?1, name, score, expires FROM scores WHERE board = ?2 {KEEP_HIGHER}"
    );
    if file.prepare_cached(&copy)?.execute([board, key.as_str()])? > 0 {
        file.execute("DELETE FROM scores WHERE board = ?", [key.as_str()])?;
    }
    Ok(())
}

/// Goes through all boards of a store, a page at a time.
pub enum BoardScan {
    Embedded { database: Database, last_board: String },
    Redis(KeyScan),
}

impl BoardScan {
    pub async fn next_page(&mut self) -> Result<Option<Vec<BoardCopy>>, StoreError> {
        match self {
            Self::Embedded { database, last_board } => {
                let after = last_board.clone();
                let boards = database.run(move |file| read_boards(file, &after)).await?;
                let Some((last, _)) = boards.last() else { return Ok(None) };
                last_board.clone_from(last);
                Ok(Some(boards.into_iter().map(|(_, board)| board).collect()))
            }
            Self::Redis(scan) => {
                let page = scan
                    .next_expiring::<Vec<(String, f64)>>(BOARDS_AT_ONCE, |read, name| {
                        read.zrevrange_withscores(name, 0, -1)
                    });
                let Some(page) = page.await? else { return Ok(None) };
                let boards = page.into_iter().map(|(key, rows, expires)| {
                    let scores = rows.into_iter().map(|(name, score)| (name, score as u64));
                    // Only a replica's receipt has a row with no name.
                    let scores = scores.filter(|(name, _)| !name.is_empty()).collect();
                    BoardCopy { key, scores, expires }
                });
                Ok(Some(boards.filter(|board| !board.scores.is_empty()).collect()))
            }
        }
    }
}

/// Reads the boards that follow one, each with the name that it has in the file.
fn read_boards(file: &Connection, after: &str) -> rusqlite::Result<Vec<(String, BoardCopy)>> {
    let mut query = file.prepare_cached(
        "SELECT board, name, score, expires FROM scores WHERE board IN \
         (SELECT DISTINCT board FROM scores WHERE board > ? ORDER BY board LIMIT ?) ORDER BY board",
    )?;
    let mut rows = query.query((after, BOARDS_PER_QUERY))?;
    let mut boards: Vec<(String, BoardCopy)> = Vec::new();
    while let Some(row) = rows.next()? {
        let name: String = row.get(0)?;
        if boards.last().is_none_or(|(last, _)| *last != name) {
            let restored = Key::from_bytes(name.as_bytes()).filter(Key::is_well_formed);
            let key = restored.unwrap_or_else(|| key_of(&name));
            boards.push((name, BoardCopy { key, scores: Scores::new(), expires: 0 }));
        }
        let (_, board) = boards.last_mut().expect("the row's board is the last");
        board.scores.push((row.get(1)?, row.get::<_, i64>(2)? as u64));
        board.expires = board.expires.max(row.get::<_, i64>(3)? as Millis);
    }
    Ok(boards)
}

impl Leaderboards {
    pub fn scan(&self) -> BoardScan {
        match self {
            Self::Embedded(database) => {
                BoardScan::Embedded { database: database.clone(), last_board: String::new() }
            }
            Self::Redis { connection, .. } => BoardScan::Redis(connection.scan("zset")),
        }
    }

    /// Raises each score to that of its copy. It is safe to repeat.
    pub async fn merge(&mut self, mut boards: Vec<BoardCopy>) -> Result<(), StoreError> {
        let now = system_time();
        boards.retain(|board| board.expires > now);
        let connection = match self {
            Self::Embedded(database) => {
                return database.run(|it| merge_into_file(it, boards)).await;
            }
            Self::Redis { connection, .. } => connection,
        };
        for boards in boards.chunks(BOARDS_AT_ONCE) {
            let mut write = pipe();
            for BoardCopy { key, scores, expires } in boards {
                let rows = scores.iter().map(|(name, score)| (score, name)).collect_vec();
                let key = connection.whole_name(key);
                write.cmd("ZADD").arg(&key).arg("GT").arg(rows);
                write.pexpire(key, (expires - now) as i64);
            }
            connection.ask::<()>(write.atomic()).await?;
        }
        Ok(())
    }
}

fn merge_into_file(file: &Connection, boards: Vec<BoardCopy>) -> rusqlite::Result<()> {
    let mut add =
        file.prepare_cached(&format!("INSERT INTO scores VALUES (?, ?, ?, ?) {KEEP_HIGHER}"))?;
    for BoardCopy { key, scores, expires } in boards {
        for (name, score) in scores {
            add.execute((key.as_str(), name, score as i64, expires as i64))?;
        }
    }
    Ok(())
}
