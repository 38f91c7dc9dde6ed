//! Tenants in and out, by the file.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    extract::Request,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use futures_util::stream;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, oneshot, watch},
    task::spawn_blocking,
    time::timeout,
};

use super::request::{Ask, Error, read_body};
use crate::directory::{
    Baseline, Change, ChangeError, Override, RECORDS_PER_COMMIT,
    rows::{self, Format, Table},
};

const JSON_LINES: &str = "application/jsonl";
/// Some five million tenants with a key each.
const MAX_IMPORT_BYTES: usize = 512 << 20;
/// How long an import waits for those before it.
const MAX_WAIT: Duration = Duration::from_secs(240);
/// A larger import has one entry in the audit log, and none for each tenant.
const MAX_ITEMISED_ROWS: usize = 1_000;
const ROWS_PER_PIECE: usize = 5_000;

/// Each holds its file in memory.
static IMPORTS: Semaphore = Semaphore::const_new(1);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub rows: usize,
    pub done: usize,
    pub changed: usize,
    pub ignored_columns: Vec<String>,
    /// The keys that were left out because they are revoked.
    #[serde(default)]
    pub revoked_keys: usize,
    /// The keys that were not revoked because another tenant has them.
    #[serde(default)]
    pub keys_of_others: usize,
    /// The overrides that have ended because their tenants' new tiers give more.
    #[serde(default)]
    pub ended_overrides: usize,
    /// The file's overrides that have no effect in their tenants' tiers.
    #[serde(default)]
    pub idle_overrides: usize,
    /// The file's overrides that give less than a tier that their tenants may be in.
    #[serde(default)]
    pub lowering_overrides: usize,
    pub finished: bool,
    pub error: Option<String>,
}

pub async fn import(ask: Ask, request: Request) -> Result<impl IntoResponse, Error> {
    let turn = timeout(MAX_WAIT, IMPORTS.acquire()).await.map_err(|_| {
        Error::new(StatusCode::SERVICE_UNAVAILABLE, "another import is running; try again later")
    })?;
    let file = read_body(request, MAX_IMPORT_BYTES).await?;
    let (checked, verdict) = oneshot::channel();
    let (progress, mut reports) = watch::channel(Progress::default());
    // It goes on if the caller leaves.
    spawn_blocking(move || {
        let _turn = turn;
        match check(&ask, &file, &progress) {
            Ok(table) => {
                let _ = checked.send(Ok(()));
                let written = Handle::current().block_on(write(&ask, &table, &progress));
                progress
                    .send_modify(|it| (it.finished, it.error) = (written.is_ok(), written.err()));
            }
            Err(error) => drop(checked.send(Err(error))),
        }
    });
    verdict.await.map_err(Error::invalid)??;

    reports.mark_changed();
    let lines = stream::unfold(reports, async |mut reports| {
        reports.changed().await.ok()?;
        let line = serde_json::json!(*reports.borrow_and_update());
        Some((Ok::<_, Infallible>(format!("{line}\n")), reports))
    });
    Ok(([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(lines)))
}

fn check<'a>(
    ask: &Ask,
    file: &'a Bytes,
    progress: &watch::Sender<Progress>,
) -> Result<Table<'a>, Error> {
    ask.author("import", None)?;
    let table = Table::new(file)?;
    let rows = rows::check(&table, ask.native_domain()?, &*ask.index()?)?;
    progress.send_replace(Progress {
        rows,
        ignored_columns: table.ignored_columns.clone(),
        ..Progress::default()
    });
    Ok(table)
}

/// In several commits, so that Redis goes on deciding.
async fn write(
    ask: &Ask,
    table: &Table<'_>,
    progress: &watch::Sender<Progress>,
) -> Result<(), String> {
    let domain = ask.native_domain().map_err(|_| "this domain has no tenants")?;
    let (directory, total) = (&ask.admin.directory, progress.borrow().rows);
    let author = ask.author("import", None).map_err(|_| "the reason is too long")?;
    let mut written = Ok::<_, ChangeError>(());
    let mut known_tiers = None;
    let no_tiers = Default::default();
    for rows in &table.rows().flatten().chunks(RECORDS_PER_COMMIT) {
        let rows = rows.collect_vec();
        let index = || directory.indexes.of(&domain.name).unwrap_or_default();
        let before = index();
        let revoked: usize = rows.iter().map(|row| row.revoked_already(domain, &before)).sum();
        let of_others: usize =
            rows.iter().map(|it| it.revocations_of_others(domain, &before)).sum();
        let with_overrides = rows.iter().filter_map(|row| before.of_tenant(&row.tenant));
        let with_overrides = with_overrides.filter(|entry| !entry.record.overrides.is_empty());
        let with_overrides = with_overrides.unique_by(|it| Arc::clone(&it.subject)).collect_vec();
        // Only overrides go by the tiers of calls, so most imports need not read them.
        let has_overrides =
            !with_overrides.is_empty() || rows.iter().any(|it| !it.limits.is_empty());
        if has_overrides && known_tiers.is_none() {
            known_tiers = Some(ask.call_tiers(None).await.unwrap_or_default());
        }
        let call_tiers = known_tiers.as_ref().unwrap_or(&no_tiers);
        let changed = directory.change(
            domain,
            Some(&author).filter(|_| total <= MAX_ITEMISED_ROWS),
            call_tiers,
            |draft| Ok(rows.iter().try_for_each(|row| row.apply(draft, author.reason))?),
        );
        written = changed.await.map(|(changed, _)| {
            let ended = with_overrides.iter().filter_map(|old| {
                Some(old.record.overrides_ended_in(&index().get(&old.subject)?.record).count())
            });
            let after = index();
            let count = |test: fn(Baseline<'_>, &Override) -> bool| -> usize {
                rows.iter().map(|row| row.count_overrides(domain, &after, call_tiers, test)).sum()
            };
            progress.send_modify(|it| {
                it.keys_of_others += of_others;
                it.idle_overrides += count(|baseline, it| baseline.lay([it])[0].is_err());
                it.lowering_overrides += count(|baseline, it| baseline.is_held_back_by(it));
                (it.done, it.changed) = (it.done + rows.len(), it.changed + changed);
                it.revoked_keys += revoked;
                it.ended_overrides += ended.sum::<usize>();
            });
        });
        if written.is_err() {
            break;
        }
    }
    let Progress { done, changed, .. } = *progress.borrow();
    if total > MAX_ITEMISED_ROWS && changed > 0 {
        let mut change = Change::new(&author, "");
        change.after.extend([
            ("rows".into(), format!("{done} of {total}")),
            ("tenants changed".into(), changed.to_string()),
        ]);
        written = written.and(directory.log(domain, &change).await.map_err(Into::into));
    }
    written.map_err(|error| {
        format!("{error}. {done} of {total} rows are in; it is safe to import the file again")
    })
}

pub async fn export(ask: Ask) -> Result<impl IntoResponse, Error> {
    let (index, format) = (ask.index()?, ask.parameters.format);
    let domain = Arc::clone(ask.native_domain()?);
    let entries = spawn_blocking(move || {
        let mut entries = index.entries(|entry| {
            let record = &entry.record;
            record.listed
                || record.revoked.iter().any(|key| domain.keys.contains_key(key))
                || record.overrides.iter().any(|it| it.until.is_none())
        });
        entries.sort_unstable_by(|one, other| one.subject.cmp(&other.subject));
        (domain, entries)
    });
    let (domain, entries) = entries.await?;
    let pieces = (0..entries.len().max(1)).step_by(ROWS_PER_PIECE).map(move |first| {
        let piece = &entries[first..entries.len().min(first + ROWS_PER_PIECE)];
        Ok::<_, Infallible>(rows::write(piece, &domain, format, first == 0))
    });
    let content_type = if format == Format::Csv { "text/csv; charset=utf-8" } else { JSON_LINES };
    Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(stream::iter(pieces))))
}
