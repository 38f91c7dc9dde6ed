//! Keeps a copy of the directory on this machine, to start from while Redis is away.
//!
//! In stored format 1, the first line names the format. Each record follows as a line of JSON.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;

use super::{DirectoryRecord, IndexEntry, TenantIndexes, record::REMOVAL_MILLIS};

const HEADING: &str = "weir directory 1";

/// A domain, a subject, a version and the record.
pub type SnapshotLine = (String, String, u64, DirectoryRecord);

/// The file that holds a copy of one Redis's directory.
#[derive(Clone, PartialEq)]
pub struct Snapshot(PathBuf);

impl Snapshot {
    /// Names the snapshot of this Redis, since each Redis has its own.
    pub fn new(folder: &Path, redis: &str) -> Self {
        Self(folder.join(format!("directory-{redis}.jsonl")))
    }

    pub fn at(file: PathBuf) -> Self {
        Self(file)
    }

    /// Lists the snapshots of any Redis in this folder, newest first.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let files = fs::read_dir(folder).into_iter().flatten().flatten().filter(|file| {
            let name = file.file_name().to_string_lossy().into_owned();
            name.starts_with("directory-") && name.ends_with(".jsonl")
        });
        let by_age =
            files.sorted_by_key(|file| file.metadata().and_then(|data| data.modified()).ok());
        by_age.rev().map(|file| Self(file.path())).collect()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Shows other processes that a running replica keeps this snapshot, until the file is dropped.
    pub fn mark_in_use(&self) -> io::Result<File> {
        self.create_folder()?;
        let lock = File::create(self.0.with_extension("lock"))?;
        lock.lock_shared()?;
        Ok(lock)
    }

    pub fn is_in_use(&self) -> bool {
        File::open(self.0.with_extension("lock"))
            .is_ok_and(|lock| matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)))
    }

    fn create_folder(&self) -> io::Result<&Path> {
        let folder = self.0.parent().unwrap_or(Path::new(""));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        Ok(folder)
    }

    /// Reads all of its records, however old the file is.
    pub fn load(&self) -> io::Result<TenantIndexes> {
        let indexes = TenantIndexes::default();
        for row in rows(File::open(&self.0)?)? {
            let (domain, subject, version, record) = row?;
            let index = indexes.of_or_new(&domain);
            index.put(&subject, Some(Arc::new(IndexEntry::new(&subject, version, record))));
        }
        Ok(indexes)
    }

    /// Reads its records, unless the file is too old to start from.
    pub(super) fn read(&self) -> io::Result<impl Iterator<Item = io::Result<SnapshotLine>>> {
        let file = File::open(&self.0)?;
        // An older file could bring back tenants whose removal the store no longer remembers.
        let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
        if age > Duration::from_millis(REMOVAL_MILLIS) {
            return Err(io::Error::other("it is too old"));
        }
        rows(file)
    }

    /// Replaces the file whole or not at all, even if another replica uses the same folder.
    pub(super) fn write(&self, indexes: &TenantIndexes) -> io::Result<()> {
        let folder = self.create_folder()?;
        let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
        writeln!(file, "{HEADING}")?;
        for (domain, index) in indexes.all() {
            for entry in index.entries(|_| true) {
                let row = (&domain, &*entry.subject, entry.version, entry.record.stored());
                serde_json::to_writer(&mut file, &row)?;
                file.write_all(b"\n")?;
            }
        }
        let file = file.into_inner()?;
        file.as_file().sync_data()?;
        Ok(file.persist(&self.0).map(drop)?)
    }
}

fn rows(file: File) -> io::Result<impl Iterator<Item = io::Result<SnapshotLine>>> {
    let mut lines = BufReader::new(file).lines();
    if lines.next().transpose()?.as_deref() != Some(HEADING) {
        return Err(io::Error::other("it is in a format that this version does not know"));
    }
    Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
}
