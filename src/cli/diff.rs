//! `weir diff`: says what changes between two policies, and marks what loses something.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use itertools::Itertools;
use serde::Serialize;

use super::{LoadArgs, print, read_tenants};
use crate::{
    compat::{AnyDomain, Policy, changes},
    directory::{
        AffectedSubjects, IdleException,
        rows::{self, TenantFile},
    },
    policy::PolicyChange,
    replay::words::{counted, printable},
};

const ADVICE: &str = "\
Overrides, blocks, credits and tiers that were set at run time are in the service, not in these files.
To see whether there are any, run `weir exceptions` there, or give the output of `weir tenant export`
to --tenants. They stay stored, and hold again if the policy is put back.";

#[derive(clap::Args)]
pub struct DiffArgs {
    /// The policy as it was: a file, or a folder of them
    old: PathBuf,

    /// The policy as it is to be
    new: PathBuf,

    /// What `weir tenant export` has printed, to name the tenants whose overrides, credits or tier are dropped
    #[arg(long, value_name = "FILE")]
    tenants: Option<PathBuf>,

    /// The domain of those tenants [default: the only one, or else api]
    #[arg(long, value_name = "NAME", requires = "tenants")]
    domain: Option<String>,

    /// Exit with 1 if there is such a change
    #[arg(long, value_name = "WHAT")]
    fail_on: Option<FailOn>,

    #[command(flatten)]
    load_args: LoadArgs,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    /// Any change
    Change,
    /// One that is marked, or that drops something of the --tenants
    Loss,
}

/// What differs, as `--json` prints it.
#[derive(Serialize)]
struct PolicyDiff {
    changes: Vec<PolicyChange>,
    /// These sentences say what the `--tenants` lose. It is None without that flag.
    dropped: Option<Vec<String>>,
}

pub fn run(args: &DiffArgs) -> anyhow::Result<ExitCode> {
    let (old, new) = (args.load_args.load(&args.old)?, args.load_args.load(&args.new)?);
    let dropped = args.tenants.as_ref().map(|file| {
        dropped(file, args.domain.as_deref(), &old, &new)
            .with_context(|| format!("cannot use the tenants in {}", file.display()))
    });
    let diff = PolicyDiff { changes: changes(&old, &new), dropped: dropped.transpose()? };
    print(args.json, &diff, &diff.text())?;
    let fails = match args.fail_on {
        None => false,
        Some(FailOn::Change) => !diff.changes.is_empty(),
        Some(FailOn::Loss) => {
            diff.changes.iter().any(PolicyChange::is_loss)
                || diff.dropped.iter().any(|it| !it.is_empty())
        }
    };
    Ok(if fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Says which overrides, credits and tiers of these tenants have an effect under the old policy, and none
/// under the new one.
fn dropped(
    file: &Path,
    domain: Option<&str>,
    old: &Policy,
    new: &Policy,
) -> anyhow::Result<Vec<String>> {
    let old = old.choose_domain(domain)?.as_native();
    let old = old.context("a domain in envoyproxy/ratelimit's format has no tenants")?;
    let index = rows::index(&TenantFile::new(&read_tenants(file)?)?, old)?;
    let Some(new) = new.domain(&old.name).and_then(AnyDomain::as_native) else {
        return Ok(vec!["all of them, since the domain is gone".into()]);
    };
    let tiers = index.lost_tiers(new).into_iter().map(|(tier, count)| {
        format!("the tier {tier} of {}, since the tier is gone", counted(count as u64, "tenant"))
    });
    // An import takes no override that is without effect, so all of these are new.
    let overrides = index.idle_exceptions(new).into_iter().filter_map(|(idle, affected)| {
        let IdleException::Override { limit, why } = idle else { return None };
        let AffectedSubjects { count, first, .. } = affected;
        let others = Some(count - 1).filter(|&others| others > 0);
        let others = others.map(|count| format!(" and {}", counted(count as u64, "other")));
        let (others, cause) = (others.unwrap_or_default(), why.cause());
        Some(format!("the override of {limit} for {first}{others}, since {cause}"))
    });
    let credited = index.entries(|entry| entry.record.has_credits());
    let balances = credited.iter().flat_map(|entry| &entry.record.balances);
    let set_aside = balances.filter(|it| !new.balances.iter().any(|rule| it.is_for(new, rule)));
    let credits = set_aside.counts_by(|balance| &balance.limit).into_iter().sorted();
    let credits = credits.map(|(limit, count)| {
        let tenants = counted(count as u64, "tenant");
        format!("the credits to {limit} of {tenants}, since that balance is gone or counts afresh")
    });
    Ok(tiers.chain(overrides).chain(credits).collect())
}

impl PolicyDiff {
    fn text(&self) -> String {
        let Self { changes, dropped } = self;
        if changes.is_empty() {
            return "Nothing changes.".into();
        }
        let mut lines = changes.iter().map(line).collect_vec();
        let count = counted(changes.len() as u64, "change");
        lines.push(match changes.iter().filter(|change| change.is_loss()).count() {
            0 => format!("\n{count}. No count starts afresh."),
            1 => format!("\n{count}, with 1 marked ! for what it loses."),
            losses => format!("\n{count}, with {losses} marked ! for what they lose."),
        });
        match dropped.as_deref() {
            None if changes.iter().any(|change| change.drops.is_some()) => {
                lines.push(ADVICE.into())
            }
            None => {}
            Some([]) => {
                lines.push("The exported tenants keep their tiers, overrides and credits.".into())
            }
            Some(dropped) => {
                lines.push("Of the exported tenants' settings, the new policy drops:".into());
                lines.extend(dropped.iter().map(|what| format!("! {}", printable(what))));
            }
        }
        lines.join("\n")
    }
}

fn line(change: &PolicyChange) -> String {
    let mark = if change.is_loss() { '!' } else { ' ' };
    let drops = change.drops.as_ref().map(|what| format!("; this drops {what}"));
    printable(&format!("{mark} {change}{}", drops.unwrap_or_default()))
}
