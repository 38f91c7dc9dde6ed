//! Keeps an outbox in the data folder while Redis does not take its batches, so that they outlive
//! the replica.
//!
//! `usage-REDIS-WRITER.unsent` has a [`SpoolHeader`] and then the batches, each as an item of
//! `storage::files`. Its replica holds a lock on it. Any replica that uses the folder sends the
//! files that have no lock.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Write},
    iter,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    outbox::{NumberedBatch, UsageOutbox},
    store::Partition,
};
use crate::storage::files::{read_item, write_item, write_whole};

#[derive(Serialize, Deserialize)]
struct SpoolHeader {
    partition: Partition,
    writer: Arc<str>,
    forgotten: u64,
}

/// The files of one Redis.
pub struct SpoolFolder {
    folder: PathBuf,
    prefix: String,
}

/// A file that this replica has locked.
pub struct SpoolFile {
    file: File,
    path: PathBuf,
    /// The number of the last batch in it.
    last: u64,
    /// The file must be written afresh before it can take more batches.
    pub is_outdated: bool,
}

impl SpoolFolder {
    pub fn new(folder: &Path, redis: &str) -> Self {
        Self { folder: folder.into(), prefix: format!("usage-{redis}-") }
    }

    /// Brings an outbox's file up to date, and makes it if there is none.
    pub fn save(
        &self,
        partition: Partition,
        outbox: &UsageOutbox,
        saved: &mut Option<SpoolFile>,
    ) -> io::Result<()> {
        let last = outbox.batches.back().map_or(0, |batch| batch.number);
        if let Some(saved) = saved.as_mut().filter(|saved| !saved.is_outdated) {
            let before = std::mem::replace(&mut saved.last, last);
            let new = outbox.batches.iter().filter(|batch| batch.number > before);
            let written = write_batches(&mut BufWriter::new(&saved.file), new);
            saved.is_outdated = written.is_err();
            return written;
        }
        let UsageOutbox { writer, forgotten, .. } = outbox;
        let path = self.folder.join(format!("{}{writer}.unsent", self.prefix));
        let (file, ()) = write_whole(&path, |file| {
            file.get_ref().as_file().lock()?;
            let (writer, forgotten) = (Arc::clone(writer), *forgotten);
            write_item(file, &SpoolHeader { partition, writer, forgotten })?;
            write_batches(file, outbox.batches.iter())
        })?;
        *saved = Some(SpoolFile { file, path, last, is_outdated: false });
        Ok(())
    }

    /// Lists the files, among them those of replicas that are running.
    pub fn list(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let own = entries.filter(|it| it.file_name().to_string_lossy().starts_with(&self.prefix));
        own.map(|entry| entry.path()).collect()
    }
}

fn write_batches<'a>(
    file: &mut impl Write,
    mut batches: impl Iterator<Item = &'a NumberedBatch>,
) -> io::Result<()> {
    batches.try_for_each(|batch| write_item(file, batch))?;
    file.flush()
}

impl SpoolFile {
    /// Locks a file, unless another replica has it or has removed it.
    pub fn claim(path: PathBuf) -> Option<Self> {
        let file = File::open(&path).ok()?;
        let is_free = file.try_lock().is_ok() && file.metadata().ok()?.nlink() > 0;
        is_free.then_some(Self { file, path, last: 0, is_outdated: true })
    }

    /// Reads a file that has been claimed. A kill may have cut its last batch short, and that is
    /// left out.
    pub fn read(&self) -> io::Result<(Partition, UsageOutbox)> {
        let mut reader = BufReader::new(&self.file);
        let SpoolHeader { partition, writer, forgotten } = read_item(&mut reader)?;
        let batches = iter::from_fn(|| read_item(&mut reader).ok()).collect();
        Ok((partition, UsageOutbox::resume(writer, forgotten, batches)))
    }

    /// Removes the file. If that fails, its batches are offered again, and the store skips them.
    pub fn remove(self) {
        let _ = fs::remove_file(&self.path);
    }
}
