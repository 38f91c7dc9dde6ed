//! A copy of the directory on this machine, to start from while Redis is away.
//!
//! Stored format 1: a line that says so, then a line of JSON for each record, with its domain,
//! subject and version.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Record, TenantIndexes, replica::REMOVAL_MILLIS};

const HEADING: &str = "weir directory 1";

pub type Row = (String, String, u64, Record);

#[derive(Clone)]
pub struct Snapshot(PathBuf);

impl Snapshot {
    /// Each Redis has its own.
    pub fn new(folder: &Path, redis: &str) -> Self {
        Self(folder.join(format!("directory-{redis}.jsonl")))
    }

    pub(super) fn read(&self) -> io::Result<impl Iterator<Item = io::Result<Row>>> {
        let file = File::open(&self.0)?;
        // It could bring back tenants whose removal the store no longer remembers.
        let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
        if age > Duration::from_millis(REMOVAL_MILLIS) {
            return Err(io::Error::other("it is too old"));
        }
        let mut lines = BufReader::new(file).lines();
        if lines.next().transpose()?.as_deref() != Some(HEADING) {
            return Err(io::Error::other("it is in a format that this version does not know"));
        }
        Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    /// Whole or not at all, also beside another replica that uses the folder.
    pub(super) fn write(&self, indexes: &TenantIndexes) -> io::Result<()> {
        let folder = self.0.parent().unwrap_or(Path::new(""));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
        writeln!(file, "{HEADING}")?;
        let domains: Vec<_> =
            indexes.by_domain.iter().map(|it| (it.key().clone(), it.clone())).collect();
        for (domain, index) in domains {
            for entry in index.entries(|_| true) {
                let row = (&domain, &*entry.subject, entry.version, &entry.record);
                serde_json::to_writer(&mut file, &row)?;
                file.write_all(b"\n")?;
            }
        }
        let file = file.into_inner()?;
        file.as_file().sync_data()?;
        Ok(file.persist(&self.0).map(drop)?)
    }
}
