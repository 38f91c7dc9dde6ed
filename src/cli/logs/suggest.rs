//! `weir suggest` works out a policy from access logs.

use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, bail};

use super::{
    input::InputArgs,
    output::{OutputArgs, cannot_write, check_folder},
    percent::parse_percent,
};
use crate::{
    cli::print,
    directory::rows::TenantFile,
    policy::{DEFAULT_DOMAIN, Mistake, check_name},
    replay::{report::LogReport, suggest::Suggester},
};

#[derive(clap::Args)]
pub struct SuggestArgs {
    /// Write the policy there, never over a file
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// How far above the busiest ordinary client's peaks the limits lie
    #[arg(long, value_name = "PERCENT", default_value = "50%", value_parser = parse_percent)]
    headroom: f64,

    /// Clients that the limits must fit, however they stand out
    #[arg(long, value_name = "CLIENT", value_delimiter = ',')]
    keep: Vec<String>,

    /// The policy's domain
    #[arg(
        long,
        value_name = "NAME",
        default_value = DEFAULT_DOMAIN,
        value_parser = |name: &str| check_name(name).map(String::from),
    )]
    domain: String,

    #[command(flatten)]
    report: OutputArgs,

    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &SuggestArgs) -> anyhow::Result<ExitCode> {
    args.report.check()?;
    if let Some(path) = &args.output {
        check_folder(path)?;
        if path.exists() {
            bail!("{} already exists, and was left as it is; give another path", path.display());
        }
    }
    let bytes = args.input.tenants()?;
    let tenants = bytes
        .as_deref()
        .map(checked_table)
        .transpose()
        .with_context(|| args.input.tenants_error())?;
    let log = args.input.read()?;
    let suggest = Suggester {
        domain: &args.domain,
        headroom: args.headroom,
        tenants: tenants.as_ref(),
        keep: &args.keep,
        top: args.report.top,
    };
    let suggestion = suggest.run(&log)?;

    let report = LogReport::of_suggestion(&suggestion);
    let text = if let Some(path) = &args.output {
        File::create_new(path)
            .and_then(|mut file| file.write_all(suggestion.policy.as_bytes()))
            .with_context(|| cannot_write(path))?;
        format!("{}\n\nWrote {}.", report.text(), path.display())
    } else {
        if !args.report.json {
            // The policy matters more than a report that nobody reads.
            let _ = writeln!(io::stderr(), "{}\n", report.text());
        }
        suggestion.policy.clone()
    };
    print(args.report.json, &suggestion, &text)?;
    args.report.write_html(&report)?;
    Ok(ExitCode::SUCCESS)
}

/// Reads the tenants and checks every row, so that a mistake is reported before the long work.
fn checked_table(bytes: &[u8]) -> Result<TenantFile<'_>, Mistake> {
    let table = TenantFile::new(bytes)?;
    table.rows().try_for_each(|row| row.map(drop))?;
    Ok(table)
}
