//! Keeps a service that is given Redis from starting without the tenants in its data folder.

use std::{fs, path::Path};

use anyhow::{Context, bail};

use super::Settings;
use crate::{
    compat::Policy,
    counters::RedisCounters,
    directory::{Directory, store::DirectoryStore},
    storage::RedisSettings,
};

/// Opens the directory that the embedded store has left in this folder, if there is one.
async fn in_folder(folder: &Path) -> anyhow::Result<Option<Directory>> {
    if !DirectoryStore::file_in(folder).exists() {
        return Ok(None);
    }
    let directory = Directory::new(DirectoryStore::in_folder(folder)?);
    directory.catch_up().await?;
    Ok(Some(directory))
}

/// Fails if the data folder has records for a domain of the policy, and Redis has none of them.
pub async fn check(settings: &Settings, in_use: &Directory, policy: &Policy) -> anyhow::Result<()> {
    if settings.redis.redis.is_empty() {
        return Ok(());
    }
    let folder = settings.data.display();
    let file = DirectoryStore::file_in(&settings.data);
    // The folder may be that of another service, which is running.
    let left = in_folder(&settings.data).await.unwrap_or_else(|error| {
        tracing::warn!("any tenants in {} are not in force: {error:#}", file.display());
        None
    });
    let Some(left) = left else { return Ok(()) };
    for domain in policy.native_domains() {
        if let Some(count) = in_use.lacks_all_of(&left, &domain.name) {
            bail!(
                "{} has tenants or exceptions that Redis is not known to have ({count} in domain \
                 `{}`), so their calls would get the wrong limits; move them with `weir migrate \
                 --data {folder} --redis URL`, or remove that file to start without them",
                file.display(),
                domain.name,
            );
        }
    }
    Ok(())
}

/// Copies the folder's directory into Redis, and sets its file aside. Returns how many records
/// were new to Redis.
pub async fn move_to_redis(folder: &Path, redis: &RedisSettings) -> anyhow::Result<usize> {
    let file = DirectoryStore::file_in(folder);
    let left = in_folder(folder).await?;
    let left = left.with_context(|| format!("there is no {}; check --data", file.display()))?;
    let counters = RedisCounters::connect(redis).await?;
    let copied = Directory::new(DirectoryStore::in_redis(counters.redis())).copy_from(&left).await;
    let copied = copied.context("the move is not complete; it is safe to run it again")?;
    // Closing the database folds its log into the file.
    drop(left);
    fs::rename(&file, file.with_extension("db.moved"))?;
    Ok(copied)
}
