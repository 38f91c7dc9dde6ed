//! Sends a backup of the whole store, and merges one into it.

use std::{convert::Infallible, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::Request,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use futures_util::stream;
use itertools::Itertools;
use tokio::{
    sync::{Semaphore, SemaphorePermit, mpsc},
    task::spawn_blocking,
    time::timeout,
};

use super::{
    request::{AdminRequest, ApiError, read_body},
    tokens::Role,
};
use crate::{
    backup::{BackupContents, BackupFileError, BackupReader, MAX_BLOCK_BYTES},
    directory::MergedRecords,
};

/// A request waits this long for those before it.
const MAX_WAIT: Duration = Duration::from_secs(240);

/// One request of either kind runs at a time, which bounds the memory that they take.
static TRANSFERS: Semaphore = Semaphore::const_new(1);

impl From<BackupFileError> for ApiError {
    fn from(error: BackupFileError) -> Self {
        Self::invalid(format_args!("the body cannot be restored: {error}"))
    }
}

/// Checks that the user may have the whole store, and waits until no other request has it.
async fn admit(request: &AdminRequest) -> Result<SemaphorePermit<'static>, ApiError> {
    if request.user.role != Role::Full || request.user.domain.is_some() {
        let cause = "backups need a `full` token that is not narrowed to a domain";
        return Err(ApiError::new(StatusCode::FORBIDDEN, cause));
    }
    request.admin.check_store()?;
    let permit = timeout(MAX_WAIT, TRANSFERS.acquire()).await.ok().and_then(Result::ok);
    let cause = "another backup is running; try again later";
    permit.ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause))
}

pub async fn back_up(request: AdminRequest) -> Result<impl IntoResponse, ApiError> {
    let permit = admit(&request).await?;
    let (output, mut pieces) = mpsc::channel(1);
    tokio::spawn(async move {
        let (AdminRequest { admin, active, .. }, _permit) = (request, permit);
        // What cannot be written now is missing only from the console's lists.
        let _ = admin.current_history().await;
        let domains = active.policy.domains().iter().map(|it| it.name().to_string()).collect_vec();
        let kept_days = active.kept_days().unwrap_or_default();
        admin.store_parts.write_backup(&domains, &kept_days, output).await;
    });
    let pieces = stream::poll_fn(move |context| {
        pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>))
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(pieces)))
}

/// The body is a whole backup file. `weir restore` makes one of each block of a large file.
pub async fn restore(
    request: AdminRequest,
    http: Request,
) -> Result<Json<MergedRecords>, ApiError> {
    let _permit = admit(&request).await?;
    let author = request.author("backup restore", None)?;
    let file = read_body(http, MAX_BLOCK_BYTES).await?;
    let file = spawn_blocking(|| BackupContents::of(&file[..]).map(|_| file)).await??;

    let domains = request.active.policy.native_domains().collect_vec();
    let (mut reader, mut merged) = (BackupReader::new(&file[..])?, MergedRecords::default());
    while let Some(block) = reader.next_block()? {
        let items = spawn_blocking(move || block.items()).await??;
        merged.add(request.admin.store_parts.restore(items, &author, &domains).await?);
    }
    Ok(Json(merged))
}
