//! Keeps what a replica knows of Redis's counters in the data folder, across its own restart.
//!
//! Stored format 1: `replica-REDIS-NAME.bin` has a line that says so, and then a [`Header`] and
//! each item of the fallback in the postcard encoding, each after its length in four bytes.
//! `replicas-REDIS` has the number of replicas as text.
//!
//! Several replicas may use one folder. A starting replica takes over every file that a stopped one
//! has left and removes it, so that no debt is written back twice.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

use super::{
    Shared,
    losses::{Loss, Markers},
    topology::Topology,
};
use crate::{limit::Millis, store::fallback::Fleet};

const HEADING: &[u8] = b"weir replica 1\n";

#[derive(Serialize, Deserialize)]
struct Header {
    replica_name: String,
    replicas: u32,
    place: u32,
    markers: Vec<Markers>,
    losses: Vec<Loss>,
    checked_at: Millis,
}

pub struct SavedFiles {
    folder: PathBuf,
    redis: String,
    /// The files that have been loaded. Each is locked until it is removed.
    loaded: Mutex<Vec<(PathBuf, File)>>,
}

impl SavedFiles {
    /// Each Redis has its own files.
    pub fn new(folder: &Path, redis: &str) -> Self {
        Self { folder: folder.into(), redis: redis.into(), loaded: Mutex::default() }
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
        let _ = self.write(&self.replicas_file(), |file| writeln!(file, "{replicas}"));
    }

    /// Removes the files that have been loaded. Until then, a start that fails loses nothing.
    pub fn remove_loaded(&self) {
        for (path, _lock) in self.loaded.lock().drain(..) {
            if let Err(error) = fs::remove_file(&path) {
                let path = path.display();
                tracing::error!("remove {path}, or its usage will be charged again: {error}");
            }
        }
    }

    /// Writes a file whole or not at all.
    fn write<T>(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> io::Result<T> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file = BufWriter::new(NamedTempFile::new_in(&self.folder)?);
        let result = fill(&mut file)?;
        file.into_inner()?.persist(path)?;
        Ok(result)
    }
}

impl Shared {
    pub(super) fn load(&mut self) {
        let Some(files) = self.files.take() else { return };
        let replicas = fs::read_to_string(files.replicas_file()).ok();
        if let Some(replicas @ 1..) = replicas.and_then(|text| text.trim().parse().ok()) {
            self.fallback.set_fleet(Fleet { replicas, place: replicas - 1 });
        }
        for entry in fs::read_dir(&files.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_saved = entry.file_name().to_string_lossy().starts_with(&files.prefix());
            // Another replica may have taken it over since the folder was read.
            let file = is_saved.then(|| File::open(&path).ok()).flatten();
            let Some(file) = file.filter(|it| it.try_lock().is_ok() && path.exists()) else {
                continue;
            };
            let mut reader = BufReader::new(&file);
            let mut heading = Vec::new();
            if reader.read_until(b'\n', &mut heading).is_err() || heading != HEADING {
                tracing::warn!("{} is in a format that this version does not know", path.display());
                continue;
            }
            if let Err(error) = self.load_items(&mut reader) {
                tracing::error!(
                    "{} is damaged, and only part of it was read: {error}",
                    path.display()
                );
            }
            files.loaded.lock().push((path, file));
        }
        self.files = Some(files);
    }

    fn load_items(&mut self, reader: &mut impl BufRead) -> io::Result<()> {
        let Header { replica_name, replicas, place, markers, losses, checked_at } =
            read_item(reader)?;
        self.replica_name = replica_name;
        self.fallback.set_fleet(Fleet { replicas, place });
        *self.markers.get_mut() = markers;
        if !losses.is_empty() {
            self.fallback.begin_recovery();
        }
        self.topology.store(Topology { losses, checked_at, ..Topology::default() }.into());
        while !reader.fill_buf()?.is_empty() {
            self.fallback.load(read_item(reader)?);
        }
        Ok(())
    }

    pub(super) fn save(&self) {
        let Some(files) = &self.files else { return };
        let (Fleet { replicas, place }, topology) = (self.fallback.fleet(), self.topology.load());
        let header = Header {
            replica_name: self.replica_name.clone(),
            replicas,
            place,
            markers: self.markers.lock().clone(),
            losses: topology.losses.clone(),
            checked_at: topology.checked_at,
        };
        let path = files.folder.join(format!("{}{}.bin", files.prefix(), self.replica_name));
        let debts = self.fallback.debt_count();
        let saved = files.write(&path, |file| {
            file.write_all(HEADING)?;
            write_item(file, &header)?;
            self.fallback.save(|item| write_item(file, &item))
        });
        match (saved, debts) {
            (_, 0) => {}
            (Ok(debts), _) => tracing::warn!(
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

fn write_item(file: &mut dyn Write, item: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(item).map_err(io::Error::other)?;
    file.write_all(&(bytes.len() as u32).to_le_bytes())?;
    file.write_all(&bytes)
}

fn read_item<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    reader.read_exact(&mut length)?;
    reader.take(u32::from_le_bytes(length).into()).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
