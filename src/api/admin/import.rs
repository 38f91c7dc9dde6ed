//! Imports a file of tenants, and reports its progress as it goes.

use std::{convert::Infallible, time::Duration};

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

use super::request::{AdminRequest, ApiError, read_body};
use crate::{
    directory::{
        AuditEntry, Baseline, CallTiers, ChangeError, Client, RECORDS_PER_COMMIT, Stage,
        TenantIndex,
        rows::{self, TenantFile, TenantRow},
    },
    policy::Domain,
};

pub const JSON_LINES: &str = "application/jsonl";
/// This is room for some five million tenants with a key each.
const MAX_IMPORT_BYTES: usize = 512 << 20;
/// An import waits this long for those before it.
const MAX_WAIT: Duration = Duration::from_secs(240);
/// A larger import has one entry in the audit log, and none for each tenant.
const MAX_ITEMISED_ROWS: usize = 1_000;

/// Only one import runs at a time, since each holds its file in memory.
static IMPORTS: Semaphore = Semaphore::const_new(1);

/// How far an import has come. The caller gets it again and again, as a line of JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ImportProgress {
    pub rows: usize,
    pub done: usize,
    pub changed: usize,
    pub ignored_columns: Vec<String>,
    /// This many keys were left out because they are revoked.
    #[serde(default)]
    pub revoked_keys: usize,
    /// This many keys were not revoked because another tenant has them.
    #[serde(default)]
    pub keys_of_others: usize,
    /// This many overrides have ended because their tenants' new tiers give more.
    #[serde(default)]
    pub ended_overrides: usize,
    /// This many of the file's overrides have no effect in their tenants' tiers.
    #[serde(default)]
    pub idle_overrides: usize,
    /// This many of the file's overrides give less than a tier that their tenants may be in.
    #[serde(default)]
    pub lowering_overrides: usize,
    /// This many opening balances were left out, because those balances have had credits.
    #[serde(default)]
    pub balances_already_open: usize,
    pub finished: bool,
    pub error: Option<String>,
}

impl ImportProgress {
    /// Counts the keys that a row will leave alone. `index` is the directory before the row is
    /// written.
    fn count_skipped_keys(&mut self, row: &TenantRow, domain: &Domain, index: &TenantIndex) {
        let added = row.keys.iter().filter_map(|&key| index.owner(domain, key));
        self.revoked_keys += added.filter(|owner| owner.has_revoked).count();
        let subject = Client::Tenant(&row.tenant).shown();
        let revoked = row.revoked.iter().filter_map(|&key| index.owner(domain, key));
        self.keys_of_others +=
            revoked.filter(|owner| !owner.has_revoked && owner.subject != subject).count();
    }

    /// Counts the balances that a row will leave alone. `index` is the directory before the row is
    /// written.
    fn count_open_balances(&mut self, row: &TenantRow, domain: &Domain, index: &TenantIndex) {
        for (name, _) in &row.opening_balances {
            let number = domain.limit_names.find(name);
            let rules = domain.balances.iter().filter(|rule| Some(rule.number) == number);
            let credits = index.credits_of(&row.tenant);
            let balances = credits.iter().flat_map(|entry| &entry.record.balances);
            let is_open =
                balances.cartesian_product(rules).any(|(it, rule)| it.is_for(domain, rule));
            self.balances_already_open += usize::from(is_open);
        }
    }

    /// Counts a row's overrides that may not do what was meant. `index` is the directory after the
    /// row is written.
    fn count_doubtful_overrides(
        &mut self,
        row: &TenantRow,
        domain: &Domain,
        index: &TenantIndex,
        call_tiers: &CallTiers,
    ) {
        let Some(entry) = index.of_tenant(&row.tenant) else { return };
        let call_tier = call_tiers.get(&*entry.subject).copied();
        let baseline = Baseline::of(domain, &row.tenant, &entry.record).or_tier(call_tier);
        let lasting = entry.record.overrides.iter().filter(|it| it.until.is_none());
        for (it, rule) in lasting.clone().zip(baseline.apply(lasting).effects) {
            if row.limits.iter().any(|(target, _)| it.target.is(domain, target)) {
                self.idle_overrides += usize::from(rule.is_err());
                // An override of some values, or from self-service, is mostly meant to lower.
                let is_whole = it.target.stage() == Stage::Whole;
                self.lowering_overrides += usize::from(is_whole && baseline.is_held_back_by(it));
            }
        }
    }
}

/// Checks the whole file, and answers with an error if a row is bad. Otherwise it streams the
/// progress while the rows are written.
pub async fn import(request: AdminRequest, http: Request) -> Result<impl IntoResponse, ApiError> {
    let permit = timeout(MAX_WAIT, IMPORTS.acquire()).await.map_err(|_| {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "another import is running; try again later")
    })?;
    let file = read_body(http, MAX_IMPORT_BYTES).await?;
    let (checked, check_result) = oneshot::channel();
    let (progress, mut reports) = watch::channel(ImportProgress::default());
    // The import goes on if the caller leaves.
    spawn_blocking(move || {
        let _permit = permit;
        match check(&request, &file, &progress) {
            Ok(table) => {
                let _ = checked.send(Ok(()));
                let written = Handle::current().block_on(write(&request, &table, &progress));
                progress.send_modify(|progress| {
                    progress.finished = written.is_ok();
                    progress.error = written.err();
                });
            }
            Err(error) => drop(checked.send(Err(error))),
        }
    });
    check_result.await.map_err(ApiError::invalid)??;

    reports.mark_changed();
    let lines = stream::unfold(reports, async |mut reports| {
        reports.changed().await.ok()?;
        let line = serde_json::json!(*reports.borrow_and_update());
        Some((Ok::<_, Infallible>(format!("{line}\n")), reports))
    });
    Ok(([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(lines)))
}

fn check<'a>(
    request: &AdminRequest,
    file: &'a Bytes,
    progress: &watch::Sender<ImportProgress>,
) -> Result<TenantFile<'a>, ApiError> {
    request.author("import", None)?;
    let table = TenantFile::new(file)?;
    let rows = rows::check(&table, request.native_domain()?, &*request.index()?)?;
    progress.send_replace(ImportProgress {
        rows,
        ignored_columns: table.ignored_columns.clone(),
        ..ImportProgress::default()
    });
    Ok(table)
}

/// Writes the rows in several commits, so that Redis goes on deciding.
async fn write(
    request: &AdminRequest,
    table: &TenantFile<'_>,
    progress: &watch::Sender<ImportProgress>,
) -> Result<(), String> {
    let domain = request.native_domain().map_err(|_| "this domain has no tenants")?;
    let directory = &request.admin.directory;
    let total = progress.borrow().rows;
    let author = request.author("import", None).map_err(|_| "the reason is too long")?;
    let mut written = Ok::<_, ChangeError>(());
    let mut known_tiers = None;
    let no_tiers = Default::default();
    for rows in &table.rows().flatten().chunks(RECORDS_PER_COMMIT) {
        let rows = rows.collect_vec();
        let index = || directory.indexes.of(&domain.name).unwrap_or_default();
        let before = index();
        let mut next = progress.borrow().clone();
        rows.iter().for_each(|row| next.count_skipped_keys(row, domain, &before));
        rows.iter().for_each(|row| next.count_open_balances(row, domain, &before));
        let with_overrides = rows.iter().filter_map(|row| before.of_tenant(&row.tenant));
        let with_overrides = with_overrides.filter(|entry| !entry.record.overrides.is_empty());
        let with_overrides = with_overrides.unique_by(|it| it.subject.clone()).collect_vec();
        // Only overrides go by the tiers of calls, so most imports need not read them.
        let has_overrides =
            !with_overrides.is_empty() || rows.iter().any(|it| !it.limits.is_empty());
        if has_overrides && known_tiers.is_none() {
            known_tiers = Some(request.call_tiers(None).await.unwrap_or_default());
        }
        let call_tiers = known_tiers.as_ref().unwrap_or(&no_tiers);
        let changed = directory.change(
            domain,
            Some(&author).filter(|_| total <= MAX_ITEMISED_ROWS),
            call_tiers,
            |draft| Ok(rows.iter().try_for_each(|row| row.apply(draft, author.reason))?),
        );
        match changed.await {
            Ok((changed, _)) => next.changed += changed,
            Err(error) => {
                written = Err(error);
                break;
            }
        }

        let after = index();
        for old in &with_overrides {
            let new = after.current_record(&old.subject);
            next.ended_overrides += old.record.overrides_ended_in(&new).count();
        }
        for row in rows.iter().filter(|row| !row.limits.is_empty()) {
            next.count_doubtful_overrides(row, domain, &after, call_tiers);
        }
        next.done += rows.len();
        progress.send_replace(next);
    }
    let ImportProgress { done, changed, .. } = *progress.borrow();
    if total > MAX_ITEMISED_ROWS && changed > 0 {
        let mut change = AuditEntry::new(&author, "");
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
