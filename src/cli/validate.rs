use std::{path::PathBuf, process::ExitCode};

use serde::Serialize;
use serde_json::json;

use super::print;
use crate::{
    api::grpc::USABLE_DEADLINE,
    policy::{DEFAULT_PATH, Domain, Policy},
};

#[derive(clap::Args)]
pub struct Args {
    /// A policy file, or a folder of them
    #[arg(env = "WEIR_POLICY", default_value = DEFAULT_PATH)]
    path: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary<'a> {
    domain: &'a str,
    endpoints: usize,
    tiers: usize,
    tenants: usize,
    limits: usize,
    /// What a gateway must wait for the last call in a paced queue. None where nothing is paced.
    gateway_timeout_ms: Option<u64>,
}

impl<'a> Summary<'a> {
    fn of(domain: &'a Domain) -> Self {
        Self {
            domain: &domain.name,
            endpoints: domain.endpoints.names.iter().len(),
            tiers: domain.tiers.len(),
            tenants: domain.tenants.len(),
            limits: domain.layers().map(|(_, layer)| layer.rules().len()).sum(),
            gateway_timeout_ms: Some(domain.longest_hold()).filter(|&hold| hold > 0).map(|hold| {
                // Rounded up to the next tenth of a second, with some time to decide.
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
            .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        let timeout = self.gateway_timeout_ms.map(|millis| {
            format!(
                "    It holds paced calls, so give the gateway a timeout of {} s or more.\n",
                millis as f64 / 1000.0
            )
        });
        format!("  domain {}: {}\n{}", self.domain, counts.join(", "), timeout.unwrap_or_default())
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    match Policy::load(&args.path) {
        Ok(policy) => {
            let domains: Vec<Summary> = policy.domains().iter().map(Summary::of).collect();
            let lines: String = domains.iter().map(Summary::line).collect();
            let text = format!("{} is valid.\n{lines}", args.path.display());
            print(args.json, &json!({ "valid": true, "domains": domains }), &text)?;
            return Ok(ExitCode::SUCCESS);
        }
        Err(problems) if args.json => {
            print(true, &json!({ "valid": false, "problems": problems.0 }), "")?
        }
        Err(problems) => eprintln!("{problems}"),
    }
    Ok(ExitCode::FAILURE)
}
