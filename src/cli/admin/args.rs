//! Defines the admin commands and their arguments. The comments on commands and fields are the text
//! of `--help`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{
    backup::{BackupArgs, RestoreArgs},
    connection::ServiceArgs,
    refusals::RefusalsArgs,
    usage::UsageArgs,
};
use crate::activity::{TopList, history::Window};

#[derive(Subcommand)]
pub enum AdminCommand {
    /// Add, change, show, import and export tenants
    #[command(after_help = "\
Examples:
  weir tenant show acme
  weir tenant set acme --tier pro --reason 'upgraded'
  weir tenant import customers.csv")]
    Tenant(Subcommands<TenantCommand>),
    /// Give a tenant an API key, or revoke one
    Key(Subcommands<KeyCommand>),
    /// Change a limit's size for one tenant or one of its projects, for a while or for good
    #[command(after_help = "\
Examples:
  weir override acme minute 1000/min --for 2h --reason 'migration, agreed with sales'
  weir override acme project 500/month --where project=web
  weir override acme minute --end")]
    Override(WithService<OverrideArgs>),
    /// Add to a tenant's balance, once for each ID
    #[command(after_help = "\
Examples:
  weir credit acme credits 25usd --id invoice-1042
  weir credit acme credits '-$2.50' --id invoice-1042-correction")]
    Credit(WithService<CreditArgs>),
    /// Refuse a client's or a tier's calls, to one endpoint or to all
    #[command(after_help = "\
Examples:
  weir block 203.0.113.7 --for 1h
  weir block 198.51.100.0/24 --endpoint login
  weir block --tier free --endpoint export --for 10min")]
    Block(WithService<BlockArgs>),
    /// End a block. Without --endpoint, all of the client's or tier's
    Unblock(WithService<UnblockArgs>),
    /// Forget what a client has used of one limit, or of all its own but its balances
    Reset(WithService<ResetArgs>),
    /// List who is refused most, or is near a limit
    Top(WithService<TopArgs>),
    /// List a client's refused calls of the last week
    #[command(after_help = "\
Examples:
  weir refusals acme --from yesterday --to yesterday
  weir refusals 203.0.113.7 --from 2h")]
    Refusals(WithService<RefusalsArgs>),
    /// Export what tenants have used on each day
    #[command(after_help = "\
Examples:
  weir usage acme --by day,model
  weir usage --by tenant --from 2027-03 --to 2027-03 --csv > march.csv")]
    Usage(WithService<UsageArgs>),
    /// List the blocks and overrides in force
    Exceptions(WithService<ExceptionsArgs>),
    /// List the latest changes, with who made them and why
    Audit(WithService<AuditArgs>),
    /// Write all that a running service has stored to one file: usage, tenants, history and more
    Backup(WithService<BackupArgs>),
    /// Merge a backup into a running service, on any store. It is safe to repeat or to interrupt
    #[command(after_help = "\
Where the service has usage already, the larger amount stands. Where it has a tenant already, the
newer version stands.")]
    Restore(WithService<RestoreArgs>),
    /// Check a running service, its Redis and its traffic for what keeps limits from holding
    #[command(
        after_help = "Exits with 1 if it finds a fault, and with 0 if it finds only warnings."
    )]
    Doctor(ServiceArgs),
    /// Print the console's link, with your token in it
    Console(ServiceArgs),
}

/// A command's own arguments, with those that reach the service.
#[derive(Args)]
pub struct WithService<T: Args> {
    #[command(flatten)]
    pub args: T,
    #[command(flatten)]
    pub service: ServiceArgs,
}

/// A group of subcommands, with the arguments that reach the service.
#[derive(Args)]
pub struct Subcommands<T: Subcommand> {
    #[command(subcommand)]
    pub command: T,
    #[command(flatten)]
    pub service: ServiceArgs,
}

#[derive(Args)]
pub struct ReasonArg {
    /// For the audit log
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}

#[derive(Args)]
pub struct CountArg {
    /// The most rows to list
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
    pub count: usize,
}

#[derive(Subcommand)]
pub enum TenantCommand {
    /// Add or change a tenant. An empty value gives a setting back to the policy
    Set {
        name: String,
        #[arg(long)]
        tier: Option<String>,
        /// Like Europe/Berlin
        #[arg(long, value_name = "ZONE")]
        timezone: Option<String>,
        /// The day of the month on which its quotas start afresh
        #[arg(long, value_name = "DAY")]
        cycle_day: Option<String>,
        #[command(flatten)]
        why: ReasonArg,
    },
    /// Show a tenant's or any other client's settings, where each is from, and its usage
    Show {
        name: String,
        /// Show its limits as they would be if its calls brought this tier
        #[arg(long)]
        tier: Option<String>,
        /// The most values to list of each limit that has `per`, fullest first
        #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
        count: usize,
    },
    /// List the tenants of the policy and the directory
    List {
        /// Part of a name
        search: Option<String>,
        #[arg(long)]
        tier: Option<String>,
    },
    /// Remove a tenant's settings, keys and overrides from the directory
    Remove {
        name: String,
        #[command(flatten)]
        why: ReasonArg,
    },
    /// Add and change tenants from CSV or JSON Lines. With a bad row, nothing is changed
    Import {
        /// Or - for standard input
        file: PathBuf,
        #[command(flatten)]
        why: ReasonArg,
    },
    /// Print the directory's tenants as `import` takes them: CSV, or with --json JSON Lines
    Export,
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Give a tenant a key. Only its SHA-256 is sent and kept
    Add {
        tenant: String,
        #[command(flatten)]
        key: KeyArgs,
        /// Added to each call with the key. Together they replace those that it has, and an empty
        /// value gives it none
        #[arg(long = "attribute", value_name = "KEY=VALUE")]
        attributes: Vec<String>,
    },
    /// Revoke a key, also one that the policy lists
    Revoke(KeyArgs),
}

#[derive(Args)]
pub struct KeyArgs {
    /// The key, or sha256: and its hash, or - for a line of standard input
    pub key: String,
    #[command(flatten)]
    pub why: ReasonArg,
}

#[derive(Args)]
#[command(override_usage = "weir override [OPTIONS] <TENANT> <LIMIT> [VALUE]\n       \
                            weir override [OPTIONS] --shared <LIMIT> [VALUE]")]
pub struct OverrideArgs {
    /// A tenant, one of its limits, and a value like 1000/min, or 1000 or 50usd for the same period,
    /// or unlimited
    #[arg(value_name = "TENANT LIMIT VALUE", required = true)]
    words: Vec<String>,
    /// Resize a shared limit for all clients. No tenant is named then
    #[arg(long, conflicts_with = "self_service")]
    shared: bool,
    /// Only for this value of an attribute under the limit's `per`. The value may hold *. Repeat
    /// it for several attributes
    #[arg(long, value_name = "KEY=VALUE")]
    pub r#where: Vec<String>,
    /// Set or end the tenant's own override, as a self-service token does
    #[arg(long)]
    pub self_service: bool,
    /// How long it holds [default: until it is ended]
    #[arg(long, value_name = "TIME")]
    pub r#for: Option<String>,
    /// End the temporary override, or else the lasting one
    #[arg(long, conflicts_with = "for")]
    pub end: bool,
    #[command(flatten)]
    pub why: ReasonArg,
}

impl OverrideArgs {
    /// Gives the override's path in the admin API, and its value unless it is to end.
    pub fn path_and_value(&self) -> Result<(Vec<&str>, Option<&str>), clap::Error> {
        let words: Vec<&str> = self.words.iter().map(String::as_str).collect();
        let (path, rest) = match (self.shared, &words[..]) {
            (true, [limit, rest @ ..]) => (vec!["pools", limit, "override"], rest),
            (false, [tenant, limit, rest @ ..]) => {
                (vec!["tenants", tenant, "overrides", limit], rest)
            }
            _ => (Vec::new(), &[][..]),
        };
        if !path.is_empty() && rest.len() == usize::from(!self.end) {
            return Ok((path, rest.first().copied()));
        }
        let owner = if self.shared { "--shared" } else { "TENANT" };
        let last = if self.end { "--end" } else { "VALUE" };
        let cause = format!("write it like `weir override {owner} LIMIT {last}`\n");
        Err(clap::Error::raw(clap::error::ErrorKind::WrongNumberOfValues, cause))
    }
}

#[derive(Args)]
pub struct CreditArgs {
    pub tenant: String,
    pub limit: String,
    /// Like 25usd or '$25'. A correction is negative
    #[arg(allow_hyphen_values = true)]
    pub amount: String,
    /// That of its invoice or payment. A credit that is repeated with the same ID counts once
    #[arg(long, value_name = "ID")]
    pub id: String,
    #[command(flatten)]
    pub why: ReasonArg,
}

#[derive(Args)]
pub struct BlockTarget {
    /// A tenant or its API key, an address, a network, or any other name that `weir top` lists
    #[arg(required_unless_present = "tier", conflicts_with = "tier")]
    pub client: Option<String>,
    #[arg(long)]
    pub tier: Option<String>,
    #[arg(long, value_name = "NAME")]
    pub endpoint: Option<String>,
    #[command(flatten)]
    pub why: ReasonArg,
}

#[derive(Args)]
pub struct BlockArgs {
    #[command(flatten)]
    pub target: BlockTarget,
    /// How long it holds [default: until it is ended]
    #[arg(long, value_name = "TIME")]
    pub r#for: Option<String>,
}

#[derive(Args)]
pub struct UnblockArgs {
    #[command(flatten)]
    pub target: BlockTarget,
    /// End only the block of all endpoints, and keep those of single ones
    #[arg(long, conflicts_with = "endpoint")]
    pub keep_endpoints: bool,
}

#[derive(Args)]
pub struct ExceptionsArgs {
    /// Only those with these words in their subject, limit, values, endpoint or reason
    pub search: Option<String>,
    #[command(flatten)]
    pub count: CountArg,
}

#[derive(Args)]
pub struct ResetArgs {
    pub client: String,
    pub limit: Option<String>,
    #[command(flatten)]
    pub why: ReasonArg,
}

#[derive(Args)]
pub struct TopArgs {
    #[arg(default_value = "refused")]
    pub list: TopList,
    #[arg(long, default_value = "1h")]
    pub window: Window,
    #[command(flatten)]
    pub count: CountArg,
}

#[derive(Args)]
pub struct AuditArgs {
    /// Only those of this client, or of tier:NAME
    pub subject: Option<String>,
    /// Only those with these words in their author, action, subject, reason or values
    #[arg(long, value_name = "WORDS")]
    pub search: Option<String>,
    #[command(flatten)]
    pub count: CountArg,
}
