//! `weir validate`: checks a policy, and prints its mistakes or a summary of it.

use std::{path::PathBuf, process::ExitCode};

use serde::Serialize;
use serde_json::json;

use super::{LoadArgs, print};
use crate::{
    api::USABLE_DEADLINE,
    compat::AnyDomain,
    policy::{DEFAULT_PATH, Domain},
};

#[derive(clap::Args)]
pub struct ValidateArgs {
    /// A policy file, or a folder of them
    #[arg(env = "WEIR_POLICY", default_value = DEFAULT_PATH)]
    path: PathBuf,

    #[command(flatten)]
    load_args: LoadArgs,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What one domain holds, as `--json` prints it.
#[derive(Default, Serialize)]
struct DomainSummary<'a> {
    domain: &'a str,
    /// It is in envoyproxy/ratelimit's format.
    has_descriptors: bool,
    endpoints: usize,
    tiers: usize,
    tenants: usize,
    limits: usize,
    /// How long a gateway must wait for the last call in a paced queue, if anything is paced.
    gateway_timeout_ms: Option<u64>,
}

impl<'a> DomainSummary<'a> {
    fn of(domain: &'a AnyDomain) -> Self {
        match domain {
            AnyDomain::Native(domain) => Self::of_native(domain),
            AnyDomain::Descriptors(domain) => Self {
                domain: &domain.name,
                has_descriptors: true,
                limits: domain.rules.len(),
                ..Self::default()
            },
        }
    }

    fn of_native(domain: &'a Domain) -> Self {
        Self {
            domain: &domain.name,
            has_descriptors: false,
            endpoints: domain.endpoints.names.iter().len(),
            tiers: domain.tiers.len(),
            tenants: domain.tenants.len(),
            limits: domain.rules().count(),
            gateway_timeout_ms: Some(domain.longest_hold()).filter(|&hold| hold > 0).map(|hold| {
                // This adds some time to decide, and rounds up to the next tenth of a second.
                ((hold + 20) as f64 / USABLE_DEADLINE / 100.0).ceil() as u64 * 100
            }),
        }
    }

    fn line(&self) -> String {
        let counts = [
            (self.limits, "limit"),
            (self.tiers, "tier"),
            (self.tenants, "tenant"),
            (self.endpoints, "endpoint"),
        ];
        let counts = counts
            .into_iter()
            .take(if self.has_descriptors { 1 } else { counts.len() })
            .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }))
            .collect::<Vec<_>>();
        let timeout = self.gateway_timeout_ms.map(|millis| {
            format!(
                "    It holds paced calls, so give the gateway a timeout of {} s or more.\n",
                millis as f64 / 1000.0
            )
        });
        format!("  domain {}: {}\n{}", self.domain, counts.join(", "), timeout.unwrap_or_default())
    }
}

pub fn run(args: &ValidateArgs) -> anyhow::Result<ExitCode> {
    match args.load_args.load(&args.path) {
        Ok(policy) => {
            let domains: Vec<DomainSummary> =
                policy.domains().iter().map(DomainSummary::of).collect();
            let lines: String = domains.iter().map(DomainSummary::line).collect();
            let warnings: String =
                policy.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
            let text = format!("{warnings}{} is valid.\n{lines}", args.path.display());
            let report = json!({ "valid": true, "domains": domains, "warnings": policy.warnings });
            print(args.json, &report, &text)?;
            return Ok(ExitCode::SUCCESS);
        }
        Err(problems) if args.json => {
            print(true, &json!({ "valid": false, "problems": problems.0 }), "")?
        }
        Err(problems) => eprintln!("{problems}"),
    }
    Ok(ExitCode::FAILURE)
}
