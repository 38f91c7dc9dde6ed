//! Exports the directory's tenants as a file that an import reads again.

use std::{convert::Infallible, sync::Arc};

use axum::{body::Body, http::header::CONTENT_TYPE, response::IntoResponse};
use futures_util::stream;
use itertools::Itertools;
use tokio::task::spawn_blocking;

use super::{
    import::JSON_LINES,
    request::{AdminRequest, ApiError},
};
use crate::{
    decision::BalanceLeft,
    directory::POOLS,
    directory::rows::{self, ExportFormat, OpeningBalances},
};

/// The file is written and sent in pieces of this many rows.
const ROWS_PER_PIECE: usize = 5_000;

pub async fn export(request: AdminRequest) -> Result<impl IntoResponse, ApiError> {
    let index = request.index()?;
    let format = request.parameters.format;
    let domain = Arc::clone(request.native_domain()?);
    let entries = spawn_blocking(move || {
        let mut entries = index.entries(|entry| {
            let record = &entry.record;
            record.listed
                || record.has_credits()
                || record.revoked.iter().any(|key| domain.keys.contains_key(key))
                || record.overrides.iter().any(|it| it.until.is_none()) && entry.subject != POOLS
        });
        entries.sort_unstable_by(|one, other| {
            (one.owner(), one.record.has_credits())
                .cmp(&(other.owner(), other.record.has_credits()))
        });
        (domain, entries)
    });
    let (domain, mut entries) = entries.await?;

    let credits = entries.iter().filter(|it| it.record.has_credits()).map(|it| &**it).collect_vec();
    let mut balances = OpeningBalances::default();
    let left = request.admin.limiter.balances_left(&domain, &credits).await?;
    for BalanceLeft { tenant, rule, amount } in left {
        let amount = rule.options.notation.show_signed(amount);
        balances.entry(tenant.into()).or_default().insert(rule.name.to_string(), amount.into());
    }
    // A tenant's credits make a row only where the tenant has no other.
    entries.dedup_by(|later, earlier| later.owner() == earlier.owner());

    let pieces = (0..entries.len().max(1)).step_by(ROWS_PER_PIECE).map(move |first| {
        let piece = &entries[first..entries.len().min(first + ROWS_PER_PIECE)];
        Ok::<_, Infallible>(rows::write(piece, &domain, &balances, format, first == 0))
    });
    let content_type =
        if format == ExportFormat::Csv { "text/csv; charset=utf-8" } else { JSON_LINES };
    Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(stream::iter(pieces))))
}
