//! The commands that read access logs.

mod input;
mod output;
mod replay;
mod suggest;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show who a policy would have refused, from access logs
    #[command(after_help = "\
Exits with 0, with 1 if --fail-above is exceeded, and with 2 on an error.

Examples:
  weir replay --policy weir.yaml access.log access.log.*.gz
  weir replay --policy new.yaml --against old.yaml --fail-above 1% access.log
  kubectl logs deploy/gateway | weir replay --tenant-field x-tenant --html report.html -")]
    Replay(Box<replay::Args>),
    /// Work out a policy from access logs
    #[command(after_help = "\
The policy goes to standard output and the report to standard error, unless --output is given.

Examples:
  weir suggest access.log access.log.*.gz --output weir.yaml
  weir suggest --tenant-field user --html report.html access.log > weir.yaml")]
    Suggest(Box<suggest::Args>),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        // For `replay`, 1 means that too much is refused.
        Command::Replay(args) => replay::run(&args).or_else(|error| {
            eprintln!("error: {error:#}");
            Ok(ExitCode::from(2))
        }),
        Command::Suggest(args) => suggest::run(&args),
    }
}

/// `1%`. A bare number could mean a fraction too.
fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').or((text == "0").then_some(text));
    let percent = number.and_then(|number| number.trim().parse().ok());
    percent
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or_else(|| "write a percentage with its sign, like 1% or 0.5%".to_owned())
}
