//! `weir migrate`: moves the directory from the data folder to Redis.

use std::{path::PathBuf, process::ExitCode};

use super::print;
use crate::{replay::report::counted, server::move_to_redis, storage::RedisSettings};

#[derive(clap::Args)]
pub struct MigrateArgs {
    /// The folder of the embedded store, whose service must be stopped
    #[arg(long, env = "WEIR_DATA", value_name = "DIR", default_value = "./weir-data")]
    data: PathBuf,

    #[command(flatten)]
    redis: RedisSettings,
}

pub async fn run(MigrateArgs { data, redis }: MigrateArgs) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(!redis.redis.is_empty(), "say where to move it, with --redis URL");
    let copied = counted(move_to_redis(&data, &redis).await? as u64, "record");
    let text = format!(
        "Moved {copied} and the audit log to Redis. The old file is kept in {} as directory.db.moved.\n\
         Counters are not moved, so what clients have used starts afresh.",
        data.display()
    );
    print(false, &(), &text).map(|()| ExitCode::SUCCESS)
}
