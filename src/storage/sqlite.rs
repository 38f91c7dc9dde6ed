//! Opens the SQLite files in the embedded store's data folder, and runs transactions on them.

use std::{fmt::Display, fs, os::unix::fs::DirBuilderExt, path::Path, sync::Arc};

use anyhow::{anyhow, bail};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};

use super::StoreError;

/// All the files have this format. A change to a schema or to what its rows hold needs a new one,
/// and a migration.
const FORMAT: u32 = 1;

#[derive(Clone, Copy)]
pub enum Durability {
    /// A write survives the loss of power.
    Disk,
    /// A write survives the death of the process.
    System,
}

#[derive(Clone)]
pub struct Database {
    connection: Arc<Mutex<Connection>>,
    file: Arc<Path>,
}

impl Database {
    /// Opens a file, which no other process can then open.
    pub fn open(
        folder: &Path,
        name: &str,
        schema: &str,
        durability: Durability,
    ) -> anyhow::Result<Self> {
        let file = folder.join(name);
        // SQLite would take it for a new file, and the service would start without what it held.
        if file.metadata().is_ok_and(|it| it.len() == 0) {
            bail!(damaged(&file, "it is empty"));
        }
        let open = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let connection = Connection::open(&file)?;
            connection.busy_timeout(std::time::Duration::from_secs(1))?;
            let synchronous = match durability {
                Durability::Disk => "FULL",
                Durability::System => "NORMAL",
            };
            let settings = format!(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; \
                 PRAGMA synchronous = {synchronous}; BEGIN IMMEDIATE; COMMIT"
            );
            match connection.execute_batch(&settings) {
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                    bail!("another process is using it")
                }
                set => set?,
            }
            match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
                0 => connection.execute_batch(&format!(
                    "BEGIN; {schema}; PRAGMA user_version = {FORMAT}; COMMIT"
                ))?,
                FORMAT => {}
                newer => bail!("it is in format {newer}, which a later version of Weir wrote"),
            }
            Ok(connection)
        };
        let connection = open().map_err(|error: anyhow::Error| match error.downcast_ref() {
            Some(cause) if is_damage(cause) => anyhow!(damaged(&file, cause)),
            _ => error
                .context(format!("cannot open {} in the folder that --data names", file.display())),
        })?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), file: file.into() })
    }

    /// Does the work as one transaction, on a thread where it may block.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let connection = Arc::clone(&self.connection);
        let done = tokio::task::spawn_blocking(move || {
            let mut connection = connection.lock();
            let transaction = connection.transaction()?;
            let result = work(&transaction)?;
            transaction.commit().map(|()| result)
        });
        let done = done.await.map_err(StoreError::failed)?;
        done.map_err(|error| match is_damage(&error) {
            true => StoreError::failed(damaged(&self.file, error)),
            false => StoreError::failed(format_args!("{}: {error}", self.file.display())),
        })
    }
}

fn is_damage(error: &rusqlite::Error) -> bool {
    use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType};
    matches!(error, FromSqlConversionFailure(..) | InvalidColumnType(..))
        || matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
}

/// Names a damaged file, and a remedy that keeps the folder's other files.
fn damaged(file: &Path, cause: impl Display) -> String {
    let loss = match file.file_stem().and_then(|name| name.to_str()) {
        Some("counters") => {
            "Usage then starts afresh, and the tenants stay. So what was spent of any balances can be spent again"
        }
        Some("directory") => "The tenants and the audit log are then gone, and usage stays",
        Some("webhooks") => "Webhooks that wait are then lost, and sent ones may come again",
        Some("usage") => "The history of usage by day is then gone, and the counters stay",
        _ => "Only the console's lists then start afresh",
    };
    format!(
        "{0} is damaged ({cause}). Restore it from a backup, or move it and any {0}-wal away. {loss}",
        file.display()
    )
}
