//! Exports the usage history, as JSON or as CSV.

mod columns;
mod question;

use std::iter;

use axum::{
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{future::try_join_all, stream};
use itertools::Itertools;
use serde_json::json;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::{JoinError, spawn_blocking},
};

use self::{columns::Columns, question::Question};
use super::request::{AdminRequest, ApiError};
use crate::{
    policy::lowercase,
    usage::{Group, MeterSums, Totals, TotalsError},
};

/// The answer is written and sent in pieces of this many rows.
const ROWS_PER_PIECE: usize = 5_000;
/// A replica exports all tenants for at most this many requests at once.
const MAX_EXPORTS: usize = 4;
static EXPORTS: Semaphore = Semaphore::const_new(MAX_EXPORTS);

impl From<TotalsError> for ApiError {
    fn from(error: TotalsError) -> Self {
        match error {
            TotalsError::Store(error) => error.into(),
            TotalsError::TooLarge => Self::invalid(error),
        }
    }
}

/// The history has been read whole before the answer begins, so an error never cuts that short.
struct UsageExport {
    question: Question,
    columns: Columns,
    totals: Totals,
    missing_regions: Vec<String>,
    permit: Option<SemaphorePermit<'static>>,
}

impl UsageExport {
    async fn read(request: &AdminRequest) -> Result<Self, ApiError> {
        let (domain, history) = (request.native_domain()?, &request.admin.usage);
        let question = Question::new(request).await?;
        let permit = question.tenant.is_none().then(|| EXPORTS.try_acquire()).transpose();
        let permit = permit.map_err(|_| {
            let cause = format!("{MAX_EXPORTS} exports of all tenants are running; try again");
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause)
        })?;
        request.admin.check_store()?;
        let kept_days = request.active.kept_days().unwrap_or_default();
        let (peers, missing_regions) = history.peers();
        // An export that lacked a region would look complete.
        if !missing_regions.is_empty() && !request.parameters.partial {
            let cause = format!(
                "the usage of region {} cannot be read now; to go without it, add --partial or \
                 `partial=true`",
                missing_regions.join(" and ")
            );
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        let tenant = question.tenant.as_deref();
        let of_peers = try_join_all(peers.iter().map(|peer| peer.catch_up(tenant, &kept_days)));
        tokio::try_join!(history.catch_up(tenant, &kept_days), of_peers)?;

        let unused = |name| MeterSums::new(&lowercase(name), domain.notation(name).decimals, 0);
        let totals = Totals::new(question.by.clone(), domain.meter_names.iter().map(unused));
        let query = question.query(&domain.name);
        let mut totals = query.add_to(totals, &history.store).await?;
        for peer in peers {
            totals = peer.add_to(totals, &query).await?;
        }
        let columns = Columns::new(domain, &question.by, &totals.overall);
        Ok(Self { question, columns, totals, missing_regions, permit })
    }
}

pub async fn as_csv(request: AdminRequest) -> Result<Response, ApiError> {
    let UsageExport { columns, totals, permit, .. } = UsageExport::read(&request).await?;
    let header = columns.csv_header();
    let rows = in_pieces(totals).map(move |groups| columns.csv_rows(&groups));
    Ok(streamed("text/csv; charset=utf-8", iter::once(header).chain(rows), permit))
}

pub async fn as_json(request: AdminRequest) -> Result<Response, ApiError> {
    let UsageExport { question, columns, totals, missing_regions, permit } =
        UsageExport::read(&request).await?;
    let head = json!({
        "from": question.from.to_string(),
        "to": totals.last_day.map_or(question.to, |last| last.max(question.to)).to_string(),
        "timezone": question.zone.iana_name(),
        "by": question.by.iter().map(|dimension| dimension.name()).collect_vec(),
        "columns": columns.describe(),
        "missing_regions": missing_regions,
    });
    // Each row gets a line of its own, inside the list that ends the object.
    let mut head = head.to_string().into_bytes();
    head.pop();
    head.extend(b",\"rows\":[");
    let mut left = request.parameters.count.unwrap_or(usize::MAX);
    let rows = in_pieces(totals).enumerate().map_while(move |(place, mut groups)| {
        groups.truncate(left);
        left -= groups.len();
        (!groups.is_empty()).then(|| columns.json_rows(&groups, place == 0))
    });
    let pieces = iter::once(head).chain(rows).chain([b"\n]}\n".to_vec()]);
    Ok(streamed("application/json", pieces, permit))
}

/// Does no work until the first piece is taken.
fn in_pieces(totals: Totals) -> impl Iterator<Item = Vec<Group>> + Send {
    let mut groups = iter::once(totals).flat_map(Totals::into_groups);
    iter::from_fn(move || Some(groups.by_ref().take(ROWS_PER_PIECE).collect_vec()))
        .take_while(|groups| !groups.is_empty())
}

/// Makes each piece of an answer when the caller is ready for it, away from the port's thread.
fn streamed(
    content_type: &'static str,
    pieces: impl Iterator<Item = Vec<u8>> + Send + 'static,
    permit: Option<SemaphorePermit<'static>>,
) -> Response {
    let body = stream::try_unfold((Box::new(pieces), permit), |(mut pieces, permit)| async {
        let (piece, pieces) = spawn_blocking(move || (pieces.next(), pieces)).await?;
        Ok::<_, JoinError>(piece.map(|piece| (piece, (pieces, permit))))
    });
    ([(CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response()
}
