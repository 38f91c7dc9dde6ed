//! `weir explain`: shows the client, tier and limits that a call would get, with no service.

use std::{path::PathBuf, process::ExitCode};

use itertools::Itertools;

use super::{LoadArgs, parse_attribute, print};
use crate::{
    compat::{self, AnyDomain},
    decision::{Attributes, Explanation},
    policy::DEFAULT_PATH,
    storage::system_time,
};

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// The call's attributes, such as tenant, api_key, remote_address, method and path
    #[arg(value_name = "KEY=VALUE", value_parser = parse_attribute)]
    attributes: Vec<(String, String)>,

    /// A policy file, or a folder of them
    #[arg(long, env = "WEIR_POLICY", value_name = "PATH", default_value = DEFAULT_PATH)]
    policy: PathBuf,

    /// The call's domain [default: the only one, or else api]
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,

    #[command(flatten)]
    load_args: LoadArgs,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &ExplainArgs) -> anyhow::Result<ExitCode> {
    let policy = args.load_args.load(&args.policy)?;
    let domain = policy.choose_domain(args.domain.as_deref())?;
    let entries =
        args.attributes.iter().map(|(key, value)| (key.into(), value.into())).collect_vec();
    let attributes: Attributes = entries.iter().cloned().collect();
    let explanation = match domain {
        AnyDomain::Descriptors(domain) => compat::explain(domain, &entries),
        AnyDomain::Native(domain) => Explanation::new(domain, &attributes, system_time()),
    };
    print(args.json, &explanation, &sentences(&explanation))?;
    Ok(ExitCode::SUCCESS)
}

fn sentences(explanation: &Explanation<'_>) -> String {
    let Explanation { limits, notes, .. } = explanation;
    let mut lines = explanation.introduction();
    if !limits.is_empty() {
        lines.push("It must fit each of these limits:".to_owned());
    }
    let width = limits.iter().map(|limit| limit.name.chars().count()).max().unwrap_or_default();
    lines.extend(
        limits.iter().map(|limit| {
            format!("  {:width$}  {} (from {})", limit.name, limit.sentence, limit.from)
        }),
    );
    lines.iter().chain(notes).join("\n")
}
