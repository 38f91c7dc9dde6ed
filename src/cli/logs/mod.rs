//! The commands that read access logs: `weir replay` and `weir suggest`.
//!
//! Flags and the names of files come in. The work is done in [`crate::replay`], and its result goes
//! out as text, JSON, an HTML page or a policy, with an exit code.

mod input;
mod output;
mod percent;
mod replay;
mod suggest;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum LogCommand {
    /// Show who a policy would have refused, from access logs
    #[command(after_help = "\
Exits with 0, with 1 if --fail-above is exceeded, and with 2 on an error.

Examples:
  weir replay --policy weir.yaml access.log access.log.*.gz
  weir replay --policy new.yaml --against old.yaml --fail-above 1% access.log
  weir replay --format '$remote_addr [$time_local] \"$request\" $status' access.log
  kubectl logs deploy/gateway | weir replay --tenant-field x-tenant --html report.html -")]
    Replay(Box<replay::ReplayArgs>),
    /// Work out a policy from access logs
    #[command(after_help = "\
The policy goes to standard output and the report to standard error, unless --output is given.

Examples:
  weir suggest access.log access.log.*.gz --output weir.yaml
  weir suggest --tenant-field user --html report.html access.log > weir.yaml")]
    Suggest(Box<suggest::SuggestArgs>),
}

pub fn run(command: LogCommand) -> anyhow::Result<ExitCode> {
    match command {
        // An error exits with 2, since for `replay` 1 means that too much is refused.
        LogCommand::Replay(args) => replay::run(&args).or_else(|error| {
            eprintln!("error: {error:#}");
            Ok(ExitCode::from(2))
        }),
        LogCommand::Suggest(args) => suggest::run(&args),
    }
}
