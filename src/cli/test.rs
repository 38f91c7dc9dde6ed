//! `weir test`: runs a policy's test cases, and prints those that fail.

use std::{path::PathBuf, process::ExitCode};

use itertools::Itertools;

use super::{LoadArgs, print};
use crate::{
    cases::{self, CaseFailure, TestResults, UntestedLimit},
    compat::ActivePolicy,
    decision::LimitUsage,
    policy::{DEFAULT_PATH, files},
    replay::words::{counted, printable},
};

#[derive(clap::Args)]
pub struct TestArgs {
    /// Files of cases, or folders with *.test.yaml [default: the policy's folder, or for weir.yaml, weir.test.yaml]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// A policy file, or a folder of them
    #[arg(long, env = "WEIR_POLICY", value_name = "PATH", default_value = DEFAULT_PATH)]
    policy: PathBuf,

    /// List the limits that no case meets
    #[arg(long)]
    untested: bool,

    /// List them, and exit with 1 if there is one
    #[arg(long)]
    fail_untested: bool,

    #[command(flatten)]
    load_args: LoadArgs,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: TestArgs) -> anyhow::Result<ExitCode> {
    let active = ActivePolicy::new(args.load_args.load(&args.policy)?);
    let places =
        if args.files.is_empty() { vec![files::tests_of(&args.policy)] } else { args.files };
    let files = places.iter().map(|place| files::list_tests(place)).flatten_ok();
    let files: Vec<PathBuf> = files.try_collect().map_err(anyhow::Error::msg)?;
    let cases = cases::read(files.into_iter().unique().collect(), &active.policy)?;
    let results = cases::run(&cases, &active).await?;

    let lines = lines(&results, args.untested || args.fail_untested);
    print(args.json, &results, &lines.iter().map(|line| printable(line)).join("\n"))?;
    let fails = !results.failures.is_empty() || args.fail_untested && !results.untested.is_empty();
    Ok(if fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn lines(TestResults { passed, failures, untested }: &TestResults, lists: bool) -> Vec<String> {
    let mut lines = failures.iter().flat_map(lines_of_failure).collect_vec();
    let passed = counted(*passed as u64, "case");
    lines.push(match failures.len() {
        0 => format!("{passed} passed."),
        failed => format!("{passed} passed, and {failed} failed."),
    });
    if lists {
        lines.push(match untested.len() {
            0 => "Each limit is met by some case.".to_owned(),
            count => format!("No case meets {}:", counted(count as u64, "limit")),
        });
        let line =
            |UntestedLimit { domain, from, limit }: &_| format!("  {limit} ({domain}, {from})");
        lines.extend(untested.iter().map(line));
    }
    lines
}

fn lines_of_failure(failure: &CaseFailure) -> Vec<String> {
    let CaseFailure { case, file, case_line, line, at, cause, limits, notes } = failure;
    let mut lines = vec![
        format!("{}:{line}: the case \"{case}\" (line {case_line}) failed.", file.display()),
        format!("  {cause}"),
        format!(
            "  At {at}, it met {}",
            if limits.is_empty() { "no limit." } else { "these limits:" }
        ),
    ];
    let width = limits.iter().map(|limit| limit.name.chars().count()).max().unwrap_or_default();
    for LimitUsage { name, from, sentence, size, used, cause, notation, .. } in limits {
        let [used, size] = [used, size].map(|&amount| notation.show(amount));
        let cause = cause.map(|cause| format!(", and {cause}")).unwrap_or_default();
        lines.push(format!(
            "    {name:width$}  {used} of {size} used{cause}; {sentence} (from {from})"
        ));
    }
    lines.extend(notes.iter().map(|note| format!("  {note}")));
    lines.push(String::new());
    lines
}
