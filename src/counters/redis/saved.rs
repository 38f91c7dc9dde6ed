//! Keeps what a replica knows of Redis's counters in the data folder, across its own restart.
//!
//! Stored format 1: `replica-REDIS-NAME.bin` has a line that says so, and then a [`Header`] and
//! each item of the fallback, as `storage::files` writes items.
//! `replicas-REDIS` has the number of replicas as text.
//!
//! Several replicas may use one folder. A starting replica learns from every file that a stopped
//! one has left, but claims only the oldest. It takes over that file's name and debts, and removes
//! it, so that no debt is written back twice. The others are left to later starts until Redis is
//! back.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::RedisCounters;
use crate::{
    counters::fallback::{Fleet, SavedItem},
    storage::{
        files::{read_item, write_item, write_whole},
        redis::{CHECK_GAP, Checkpoint, RedisSetupError},
    },
};

const HEADING: &[u8] = b"weir replica 1\n";

#[derive(Serialize, Deserialize)]
struct Header {
    replica_name: String,
    replicas: u32,
    place: u32,
    checkpoint: Checkpoint,
}

pub struct SavedFiles {
    folder: PathBuf,
    redis: String,
    /// The file that this replica goes on from, locked until it is removed.
    claimed: Mutex<Option<SavedFile>>,
    /// The other files that were there at the start.
    unclaimed: Mutex<Vec<PathBuf>>,
}

impl SavedFiles {
    /// Names the files for one Redis, since each has its own.
    pub fn new(folder: &Path, redis: &str) -> Self {
        Self {
            folder: folder.into(),
            redis: redis.into(),
            claimed: Mutex::default(),
            unclaimed: Mutex::default(),
        }
    }

    fn prefix(&self) -> String {
        format!("replica-{}-", self.redis)
    }

    fn replicas_file(&self) -> PathBuf {
        self.folder.join(format!("replicas-{}", self.redis))
    }

    /// Saves the number of replicas whenever it changes, so that it also outlives a kill.
    pub fn save_replicas(&self, replicas: u32) {
        // The snapshot of the directory reports a folder that cannot be written.
        let _ = write_whole(&self.replicas_file(), |file| writeln!(file, "{replicas}"));
    }

    /// Lists the files that stopped replicas have left, oldest first.
    fn list(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let saved =
            entries.filter(|it| it.file_name().to_string_lossy().starts_with(&self.prefix()));
        let by_age =
            saved.sorted_by_cached_key(|it| it.metadata().and_then(|it| it.modified()).ok());
        by_age.map(|entry| entry.path()).collect()
    }

    /// Removes the file that has been claimed. Until then, a start that fails loses nothing.
    pub fn remove_claimed(&self) {
        self.claimed.lock().take().into_iter().for_each(SavedFile::remove);
    }
}

/// A stopped replica's file, read up to the end of its heading.
struct SavedFile {
    path: PathBuf,
    reader: BufReader<File>,
}

impl SavedFile {
    /// Opens a file. Returns None if another replica has removed it, or a later version has written
    /// it.
    fn open(path: PathBuf) -> Option<Self> {
        let (mut reader, mut heading) = (BufReader::new(File::open(&path).ok()?), Vec::new());
        if reader.read_until(b'\n', &mut heading).is_err() || heading != HEADING {
            tracing::warn!("{} is in a format that this version does not know", path.display());
            return None;
        }
        Some(Self { path, reader })
    }

    /// Locks the file, unless another replica has claimed it first.
    fn try_claim(&self) -> bool {
        self.reader.get_ref().try_lock().is_ok() && self.path.exists()
    }

    /// Hands each item to `load`, and returns the header.
    fn read(&mut self, mut load: impl FnMut(SavedItem)) -> Result<Header, RedisSetupError> {
        let mut read_all = || {
            let header = read_item(&mut self.reader)?;
            while !self.reader.fill_buf()?.is_empty() {
                load(read_item(&mut self.reader)?);
            }
            Ok(header)
        };
        read_all().map_err(|cause| RedisSetupError::Damaged { file: self.path.clone(), cause })
    }

    fn remove(self) {
        if let Err(error) = fs::remove_file(&self.path) {
            let path = self.path.display();
            tracing::error!("remove {path}, or its usage will be charged again: {error}");
        }
    }
}

impl RedisCounters {
    /// Once Redis is there, takes over the debts of the replicas that have not started again.
    pub(super) async fn adopt_unclaimed_debts(&self) {
        let Some(files) = &self.0.files else { return };
        let paths = std::mem::take(&mut *files.unclaimed.lock());
        while !paths.is_empty() && !self.redis().is_reachable() {
            tokio::time::sleep(CHECK_GAP).await;
        }
        for mut file in paths.into_iter().filter_map(SavedFile::open).filter(SavedFile::try_claim) {
            let load_debt = |item: SavedItem| {
                if item.is_debt() {
                    self.fallback().load(item);
                }
            };
            if let Err(error) = file.read(load_debt) {
                tracing::error!("{error}");
            }
            file.remove();
        }
    }

    pub(super) fn load(&self) -> Result<(), RedisSetupError> {
        let Some(files) = &self.0.files else { return Ok(()) };
        let replicas = fs::read_to_string(files.replicas_file()).ok();
        if let Some(replicas @ 1..) = replicas.and_then(|text| text.trim().parse().ok()) {
            self.fallback().set_fleet(Fleet { replicas, place: replicas - 1 });
        }
        let mut own_header = None;
        for mut file in files.list().into_iter().filter_map(SavedFile::open) {
            let is_own = own_header.is_none() && file.try_claim();
            let header = file.read(|item| {
                if is_own || !item.is_debt() {
                    self.fallback().load(item);
                }
            })?;
            if is_own {
                (own_header, *files.claimed.lock()) = (Some(header), Some(file));
            } else {
                files.unclaimed.lock().push(file.path);
            }
        }
        if let Some(Header { replica_name, replicas, place, checkpoint }) = own_header {
            self.redis().resume(replica_name, checkpoint);
            self.fallback().set_fleet(Fleet { replicas, place });
        }
        Ok(())
    }

    pub(super) fn save(&self) {
        let Some(files) = &self.0.files else { return };
        let (Fleet { replicas, place }, replica_name) =
            (self.fallback().fleet(), self.redis().replica_name());
        let path = files.folder.join(format!("{}{replica_name}.bin", files.prefix()));
        let header =
            Header { replica_name, replicas, place, checkpoint: self.redis().checkpoint() };
        let debts = self.fallback().debt_count() + self.fallback().outboxes.count();
        let saved = write_whole(&path, |file| {
            file.write_all(HEADING)?;
            write_item(file, &header)?;
            self.fallback().save(|item| write_item(file, &item))
        });
        match (saved, debts) {
            (_, 0) => {}
            (Ok((_, debts)), _) => tracing::warn!(
                debts,
                "saved the usage that Redis has not got, for the next start with this --data"
            ),
            (Err(error), _) => tracing::error!(
                debts,
                "usage that Redis has not got is lost, since --data cannot be written: {error}"
            ),
        }
    }
}
