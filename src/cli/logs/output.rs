//! The flags that say what becomes of a report.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use crate::replay::report::LogReport;

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Also write the report, with charts, as one HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// How many clients each list shows
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub top: usize,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl OutputArgs {
    /// Checks that the page can be written, so that a bad path is reported before the long work.
    pub fn check(&self) -> anyhow::Result<()> {
        self.html.iter().try_for_each(|path| check_replaceable(path, LogReport::HTML_START))
    }

    pub fn write_html(&self, report: &LogReport<'_>) -> anyhow::Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        fs::write(path, report.html()).with_context(|| cannot_write(path))
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Checks that the folder exists in which this file will be written.
pub fn check_folder(path: &Path) -> anyhow::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    folder.map(fs::metadata).transpose().map(drop).with_context(|| cannot_write(path))
}

/// Checks that the file is missing, or begins with `start` as Weir's own output does.
///
/// This protects a log from `--html *.log`, where the shell makes the first log the output.
pub fn check_replaceable(path: &Path, start: &str) -> anyhow::Result<()> {
    let mut found = Vec::new();
    if path.is_file() {
        File::open(path)
            .and_then(|file| file.take(start.len() as u64).read_to_end(&mut found))
            .with_context(|| cannot_write(path))?;
    }
    if !start.as_bytes().starts_with(&found) {
        bail!("{} holds something else, and was left as it is; give another path", path.display());
    }
    check_folder(path)
}
