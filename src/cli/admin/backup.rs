//! Runs `weir backup` and `weir restore`.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use reqwest::Method;
use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    args::ReasonArg,
    connection::{AdminClient, ServiceArgs},
};
use crate::{
    backup::{BackupContents, BackupReader, SIGNATURE},
    cli::print,
    directory::MergedRecords,
    replay::report::counted,
};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to write. An earlier backup there is replaced once the new one is whole
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file that `weir backup` has written
    file: PathBuf,
    #[command(flatten)]
    why: ReasonArg,
}

/// What `weir restore` prints as JSON.
#[derive(Serialize)]
struct Restored {
    #[serde(flatten)]
    contents: BackupContents,
    #[serde(flatten)]
    merged: MergedRecords,
}

/// Makes a line of progress, which shows only on a terminal, and goes when it is dropped.
fn progress(action: &'static str, total_bytes: Option<u64>) -> anyhow::Result<ProgressBar> {
    let template = match total_bytes {
        Some(_) => "{msg} {bar:40} {bytes} of {total_bytes}",
        None => "{msg} {spinner} {bytes}",
    };
    let bar = total_bytes.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(ProgressStyle::with_template(template)?).with_message(action);
    bar.enable_steady_tick(Duration::from_millis(100));
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

/// Reads a whole backup, and fails unless all of it is sound.
fn check(mut file: &File) -> anyhow::Result<BackupContents> {
    file.rewind()?;
    let bar = progress("checking", Some(file.metadata()?.len()))?;
    Ok(BackupContents::of(bar.wrap_read(file))?)
}

fn describe(contents: &BackupContents) -> String {
    let always = [(contents.records, "directory record"), (contents.counter_keys, "counter key")];
    let others = [
        (contents.audit_entries, "audit line"),
        (contents.history_rows, "history row"),
        (contents.notified_thresholds, "notified threshold"),
        (contents.waiting_webhooks, "waiting webhook"),
    ];
    let counts = always.into_iter().chain(others.into_iter().filter(|&(count, _)| count > 0));
    counts.map(|(count, noun)| counted(count, noun)).join(", ")
}

pub async fn back_up(BackupArgs { file }: &BackupArgs, args: &ServiceArgs) -> anyhow::Result<()> {
    let service = AdminClient::new(args)?;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // To drop the download removes its unfinished file.
    let contents = tokio::select! {
        contents = download(&service, file) => contents,
        _ = interrupt.recv() => Err(anyhow::anyhow!("the command was interrupted")),
        _ = terminate.recv() => Err(anyhow::anyhow!("the command was stopped")),
    };
    let contents = contents.with_context(|| format!("{} was not written", file.display()))?;
    print(args.json, &contents, &format!("Wrote {}: {}.", file.display(), describe(&contents)))
}

/// Gives the file that a backup at this path would replace or create. It follows a link.
fn destination(path: &Path) -> anyhow::Result<PathBuf> {
    ensure!(path != "-", "a backup goes to a file, and not to standard output");
    let path = match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(std::path::absolute(path)?);
        }
        path => path?,
    };
    ensure!(path.is_file(), "it is not an ordinary file; give a file's name");
    let mut start = Vec::new();
    File::open(&path)?.take(SIGNATURE.len() as u64).read_to_end(&mut start)?;
    ensure!(SIGNATURE.starts_with(&start), "it exists and is not a backup; give another name");
    Ok(path)
}

/// Writes a file that only its owner can read, and gives it its name once it is checked and on disk.
async fn download(service: &AdminClient, path: &Path) -> anyhow::Result<BackupContents> {
    let path = destination(path)?;
    let folder = path.parent().context("it is in no folder")?;
    let mut file = NamedTempFile::with_prefix_in(".weir-backup-", folder)?;
    let bar = progress("backing up", None)?;
    let mut response = service.send(service.request(Method::GET, &["backup"])).await?;
    while let Some(chunk) = response.chunk().await.context("the service went away")? {
        file.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    drop(bar);
    let contents = check(file.as_file()).context("the service sent no whole backup")?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(folder)?.sync_all()?;
    Ok(contents)
}

pub async fn restore(
    RestoreArgs { file: path, why }: &RestoreArgs,
    args: &ServiceArgs,
) -> anyhow::Result<()> {
    let (service, name) = (AdminClient::new(args)?, path.display());
    let mut file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        file.metadata()?.is_file(),
        "a backup is read twice, so {name} must be an ordinary file"
    );
    let contents = check(&file).with_context(|| format!("nothing was restored from {name}"))?;

    file.rewind()?;
    let bar = progress("restoring", Some(file.metadata()?.len()))?;
    let mut reader = BackupReader::new(bar.wrap_read(file))?;
    let mut merged = MergedRecords::default();
    while let Some(block) = reader.next_block()? {
        let request = service.request(Method::POST, &["restore"]).query(&[("reason", &why.reason)]);
        match service.fetch_json(request.body(block.to_file())).await {
            Ok(answer) => merged.add(serde_json::from_value(answer)?),
            Err(error) => bail!("{error:#}. The restore is not complete; it is safe to run again"),
        }
    }
    bar.finish_and_clear();

    let mut text = format!(
        "Restored the backup of {:.0}: {}.\nRecords added or changed: {}.",
        contents.made,
        describe(&contents),
        merged.changed_records,
    );
    if let names @ [_, ..] = &merged.newer_subjects[..] {
        let more = if merged.newer_records > names.len() { ", ..." } else { "" };
        let (count, names) = (merged.newer_records, names.join(", "));
        text += &format!(" Records kept because they are newer here: {count} ({names}{more}).");
    }
    print(args.json, &Restored { contents, merged }, &text)
}
