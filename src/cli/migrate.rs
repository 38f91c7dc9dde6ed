//! `weir migrate`: moves the directory from the data folder to another store.

use std::{path::PathBuf, process::ExitCode};

use super::print;
use crate::{replay::report::counted, server::migrate, storage::RedisSettings};

#[derive(clap::Args)]
pub struct MigrateArgs {
    /// The data folder, whose service must be stopped
    #[arg(long, env = "WEIR_DATA", value_name = "DIR", default_value = "./weir-data")]
    data: PathBuf,

    /// The snapshot of a Redis to move, where the folder holds several directories
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,

    #[command(flatten)]
    redis: RedisSettings,
}

pub async fn run(MigrateArgs { data, snapshot, redis }: MigrateArgs) -> anyhow::Result<ExitCode> {
    let moved = migrate(&data, snapshot, &redis).await?;
    let store = if redis.redis.is_empty() { "the embedded store" } else { "Redis" };
    let (with_log, left) = if moved.has_audit_log {
        (" and the audit log", "Counters are")
    } else {
        ("", "The audit log and the counters are")
    };
    let balances = if moved.has_left_credits {
        "\nNor are balances. To move them, run `weir backup` on the old store and `weir restore` \
         here. The embedded store needs its old file back for that."
    } else {
        ""
    };
    let text = format!(
        "Moved {}{with_log} to {store}. The old file is kept as {}.\n\
         {left} not moved, so what clients have used starts afresh.{balances}",
        counted(moved.records as u64, "record"),
        moved.set_aside.display(),
    );
    print(false, &(), &text).map(|()| ExitCode::SUCCESS)
}
