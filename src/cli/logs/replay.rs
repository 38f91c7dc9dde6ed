//! `weir replay` shows whom a policy would have refused.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};

use anyhow::Context;

use super::{
    input::InputArgs,
    output::{OutputArgs, cannot_write, check_replaceable},
    percent::parse_percent,
};
use crate::{
    cli::{LoadArgs, print},
    compat::Policy,
    directory::{rows, rows::Table},
    policy::DEFAULT_PATH,
    replay::{
        Findings, Replay, ReplayPolicy,
        report::LogReport,
        words::{counted, share},
    },
};

/// Every file that `--decisions` writes begins with this.
const DECISIONS_START: &str = r#"{"file":"#;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// A policy file, or a folder of them
    #[arg(long, env = "WEIR_POLICY", value_name = "PATH", default_value = DEFAULT_PATH)]
    policy: PathBuf,

    /// An older policy, to show who is newly refused or newly let in
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,

    /// Exit with 1 if more than this share of calls is refused, or with --against newly refused
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,

    /// The calls' domain [default: the only one, or else api]
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,

    /// Write each call's decision there, as JSON Lines
    #[arg(long, value_name = "FILE")]
    decisions: Option<PathBuf>,

    #[command(flatten)]
    load_args: LoadArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &ReplayArgs) -> anyhow::Result<ExitCode> {
    args.output.check()?;
    args.decisions.iter().try_for_each(|path| check_replaceable(path, DECISIONS_START))?;
    let new = args.load_args.load(&args.policy)?;
    let old = args.against.as_ref().map(|path| args.load_args.load(path)).transpose()?;
    let tenants = args.input.tenants()?;
    let policy = with_tenants(args, &new, tenants.as_deref(), None)?;
    // A tier or limit that the tenants use may be new, and is then ignored as the service would.
    let against =
        old.as_ref().map(|old| with_tenants(args, old, tenants.as_deref(), Some(&policy)));
    let against = against.transpose()?;

    let log = args.input.read()?;
    let create = |path: &PathBuf| File::create(path).with_context(|| cannot_write(path));
    let mut decisions = args.decisions.as_ref().map(create).transpose()?.map(BufWriter::new);
    let decisions = decisions.as_mut().map(|file| file as &mut (dyn Write + Send));
    let findings = Replay { policy, against, top: args.output.top, decisions }.run(&log)?;

    let report = LogReport::of_replay(&findings);
    print(args.output.json, &findings, &report.text())?;
    args.output.write_html(&report)?;
    match args.fail_above.and_then(|percent| failure_message(&findings, percent)) {
        Some(message) => {
            eprintln!("{message}");
            Ok(ExitCode::FAILURE)
        }
        None => Ok(ExitCode::SUCCESS),
    }
}

/// Chooses the policy's domain, and adds the tenants. They are checked against the `newer` policy,
/// if there is one.
fn with_tenants<'a>(
    args: &ReplayArgs,
    policy: &'a Policy,
    tenants: Option<&[u8]>,
    newer: Option<&ReplayPolicy<'_>>,
) -> anyhow::Result<ReplayPolicy<'a>> {
    let domain = policy.choose_domain(args.domain.as_deref())?;
    let domain = domain.as_native().with_context(|| {
        format!(
            "domain `{}` is in envoyproxy/ratelimit's format, and a log does not say which \
             descriptors a gateway sent; replay takes a policy in Weir's own format",
            domain.name()
        )
    })?;
    let checked_by = newer.map_or(domain, |newer| newer.domain);
    let index = tenants.map(|bytes| rows::index(&Table::new(bytes)?, checked_by));
    let index = index.transpose().with_context(|| args.input.tenants_error())?;
    Ok(ReplayPolicy { domain, tenants: index.map(Arc::new) })
}

/// Returns why the replay fails, if it refuses more than `--fail-above` allows.
fn failure_message(findings: &Findings, max_percent: f64) -> Option<String> {
    let requests = findings.counts.requests;
    let (refused, how) = match &findings.against {
        Some(against) => (against.newly_limited.requests, "newly refuses"),
        None => (findings.counts.limited, "refuses"),
    };
    (100.0 * refused as f64 / requests as f64 > max_percent).then(|| {
        let (calls, share) = (counted(refused, "call"), share(refused, requests));
        format!("Failed: the policy {how} {calls} ({share}), which is above {max_percent}%.")
    })
}
