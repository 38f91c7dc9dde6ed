//! Runs `weir tenant import` and `weir tenant export`.

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Method, Response};

use super::connection::{AdminClient, ServiceArgs};
use crate::{api::admin::ImportProgress, cli::print};

pub async fn import(args: &ServiceArgs, file: &Path, reason: &str) -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    let read = match file.to_str() {
        Some("-") => io::stdin().read_to_end(&mut bytes),
        _ => fs::File::open(file).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {}", file.display()))?;

    // The bar shows only on a terminal.
    let bar = ProgressBar::new_spinner().with_message("checking every row");
    bar.enable_steady_tick(Duration::from_millis(100));
    let service = AdminClient::new(args)?;
    let request =
        service.request(Method::POST, &["import"]).query(&[("reason", reason)]).body(bytes);
    let sent = service.send(request).await;
    let mut response = sent.with_context(|| format!("{} was not imported", file.display()))?;

    bar.set_style(ProgressStyle::with_template("{bar:40} {human_pos} of {human_len} rows")?);
    let mut lines = Vec::new();
    let mut progress = ImportProgress::default();
    while let Ok(Some(chunk)) = response.chunk().await {
        lines.extend(chunk);
        while let Some(end) = lines.iter().position(|&byte| byte == b'\n') {
            progress = serde_json::from_slice(lines.drain(..=end).as_slice())?;
            bar.set_length(progress.rows as u64);
            bar.set_position(progress.done as u64);
        }
    }
    bar.finish_and_clear();
    let ImportProgress { rows, done, changed, ignored_columns, finished, error, .. } = &progress;
    if let Some(error) = error {
        bail!("{error}");
    }
    if !finished {
        bail!(
            "the service went away after {done} of {rows} rows; it is safe to import the file again"
        );
    }
    let ignored = match &ignored_columns[..] {
        [] => String::new(),
        names => format!(" These columns were ignored: {}.", names.join(", ")),
    };
    let remarks = [
        ("Keys left out because they are revoked", progress.revoked_keys),
        ("Keys not revoked because another tenant has them", progress.keys_of_others),
        ("Overrides ended because the new tier gives more", progress.ended_overrides),
        ("Overrides that have no effect in the tenant's tier", progress.idle_overrides),
        ("Overrides that can keep a tenant below its tier", progress.lowering_overrides),
        ("Opening balances left out because there are credits", progress.balances_already_open),
    ];
    let remarks = remarks.iter().filter(|(_, count)| *count > 0);
    let remarks: String = remarks.map(|(what, count)| format!(" {what}: {count}.")).collect();
    let text = format!("Rows read: {rows}. Tenants added or changed: {changed}.{remarks}{ignored}");
    print(args.json, &progress, &text)
}

pub async fn export(args: &ServiceArgs, format: &str) -> anyhow::Result<()> {
    let service = AdminClient::new(args)?;
    let request = service.request(Method::GET, &["export"]).query(&[("format", format)]);
    print_body(service.send(request).await?).await
}

/// Prints an export as it arrives.
pub async fn print_body(mut response: Response) -> anyhow::Result<()> {
    while let Some(chunk) = response.chunk().await.context("the export was cut short")? {
        match io::stdout().write_all(&chunk) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(())
}
