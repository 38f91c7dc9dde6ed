//! The flags that say which logs to read, and how.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use ipnet::IpNet;
use itertools::Itertools;
use jiff::tz::TimeZone;

use crate::{
    cli::read_tenants,
    policy::{
        Addresses,
        attribute::{API_KEY, REMOTE_ADDRESS, TENANT, TIER},
        parse_network, parse_zone,
    },
    replay::log::{ChosenFormat, Log, LogOptions, RESPONSE_STATUS},
};

#[derive(clap::Args)]
pub struct InputArgs {
    /// Access logs as text, JSON Lines or CSV, plain or in gzip, in any order [default: standard
    /// input, which is also -]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,

    /// Tenants with their tiers and keys, as `weir tenant export` writes them
    #[arg(long, value_name = "FILE")]
    pub tenants: Option<PathBuf>,

    #[command(flatten)]
    fields: FieldArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where a log has what")]
struct FieldArgs {
    /// The logs' format: a name like combined, haproxy or alb, or your own nginx log_format or
    /// Envoy format string [default: found for each line]
    #[arg(long, value_name = "FORMAT", value_parser = ChosenFormat::parse)]
    format: Option<ChosenFormat>,

    /// The field that names the tenant. A FIELD is a CSV column, a JSON key like consumer.id, a
    /// query parameter like ?key, a variable of --format, or in a text log `user`, the name of a
    /// name=value, or a place counted from 1. `none` ignores a field that would be found by its
    /// name
    #[arg(long, value_name = "FIELD")]
    tenant_field: Option<String>,

    /// The field that holds the API key
    #[arg(long, value_name = "FIELD")]
    key_field: Option<String>,

    /// The field that names a tenant's tier
    #[arg(long, value_name = "FIELD")]
    tier_field: Option<String>,

    /// The field that says how many hits a call counts for
    #[arg(long, value_name = "FIELD")]
    cost_field: Option<String>,

    /// The field that holds the status of the response, for limits with `count`
    #[arg(long, value_name = "FIELD")]
    status_field: Option<String>,

    /// The field that holds the client's address
    #[arg(long, value_name = "FIELD")]
    address_field: Option<String>,

    /// The field that holds the time
    #[arg(long, value_name = "FIELD")]
    time_field: Option<String>,

    /// The field of any other attribute, such as method, path or user
    #[arg(long, value_name = "ATTRIBUTE=FIELD", value_parser = parse_pair)]
    field: Vec<(String, String)>,

    /// The field that holds what a call used of a meter
    #[arg(long, value_name = "METER=FIELD", value_parser = parse_pair)]
    meter: Vec<(String, String)>,

    /// How times are written, as for strftime, like '%d/%m/%Y %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,

    /// The time zone of times that name none [default: UTC]
    #[arg(long, value_name = "NAME", value_parser = parse_zone)]
    timezone: Option<TimeZone>,

    /// Your load balancers. The client is the last hop of X-Forwarded-For before them
    #[arg(
        long,
        env = "WEIR_TRUSTED_PROXIES",
        value_name = "NETWORK",
        value_delimiter = ',',
        value_parser = |text: &str| parse_network(text.trim()),
    )]
    trusted_proxies: Vec<IpNet>,
}

fn parse_pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, field)| !name.is_empty() && !field.is_empty());
    pair.map(|(name, field)| (name.to_owned(), field.to_owned()))
        .ok_or_else(|| "write a name and its field, like user=request.headers.x-user".to_owned())
}

impl InputArgs {
    /// Reads the logs, or standard input if none is named.
    pub fn read(&self) -> anyhow::Result<Log> {
        if self.logs.is_empty() && io::stdin().is_terminal() {
            bail!("name at least one log, or pipe one in");
        }
        let stdin = [PathBuf::from("-")];
        let logs = if self.logs.is_empty() { &stdin[..] } else { &self.logs };
        if let Some(twice) = logs.iter().duplicates().next() {
            bail!("{} is named twice, and its calls would count twice", twice.display());
        }
        // A missing file is reported now, since reading the files before it may take hours.
        for log in logs.iter().filter(|&log| *log != stdin[0]) {
            log.metadata().with_context(|| format!("cannot read {}", log.display()))?;
        }
        // The progress bar shows only on a terminal.
        Log::read(logs, self.fields.options(), ProgressBar::no_length())
    }

    /// Returns the contents of the file that `--tenants` names, if there is one.
    pub fn tenants(&self) -> anyhow::Result<Option<Vec<u8>>> {
        self.tenants.as_deref().map(read_tenants).transpose().with_context(|| self.tenants_error())
    }

    /// Returns how the message starts for an error in the `--tenants` file.
    pub fn tenants_error(&self) -> String {
        format!(
            "cannot use the tenants in {}",
            self.tenants.iter().map(|path| path.display()).join("")
        )
    }
}

impl FieldArgs {
    fn options(&self) -> LogOptions {
        let named = [
            (TENANT, &self.tenant_field),
            (API_KEY, &self.key_field),
            (TIER, &self.tier_field),
            ("cost", &self.cost_field),
            (RESPONSE_STATUS, &self.status_field),
            (REMOTE_ADDRESS, &self.address_field),
            ("time", &self.time_field),
        ];
        let named =
            named.into_iter().filter_map(|(name, field)| Some((name.to_owned(), field.clone()?)));
        LogOptions {
            format: self.format.clone(),
            fields: named.chain(self.field.iter().cloned()).collect(),
            meters: self.meter.clone(),
            time_format: self.time_format.clone(),
            zone: self.timezone.clone(),
            trusted_proxies: Addresses::new(self.trusted_proxies.clone()),
        }
    }
}
