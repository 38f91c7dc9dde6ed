//! A file in the embedded store's data folder.

use std::{fs, os::unix::fs::DirBuilderExt, path::Path, sync::Arc};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};

use super::StoreError;

/// Of all the files. A change to a schema or to what its rows hold needs a new one, and a migration.
const FORMAT: u32 = 1;

#[derive(Clone, Copy)]
pub enum Durability {
    /// A write survives the loss of power.
    Disk,
    /// A write survives the death of the process.
    System,
}

#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    /// No other process can open it meanwhile.
    pub fn open(
        folder: &Path,
        name: &str,
        schema: &str,
        durability: Durability,
    ) -> anyhow::Result<Self> {
        let file = folder.join(name);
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
        let connection = open().with_context(|| {
            format!("cannot open {}; choose another folder with --data", file.display())
        })?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// As one transaction, on a thread where it may block.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let connection = Arc::clone(&self.0);
        let done = tokio::task::spawn_blocking(move || {
            let mut connection = connection.lock();
            let transaction = connection.transaction()?;
            let result = work(&transaction)?;
            transaction.commit().map(|()| result)
        });
        let done = done.await.map_err(StoreError::failed)?;
        done.map_err(|error| StoreError::failed(format_args!("the data folder: {error}")))
    }
}
