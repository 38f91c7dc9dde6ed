//! The flags that say how a policy is read, and how envoyproxy/ratelimit's format is answered.

use http::HeaderName;

use crate::limit::OnStoreFailure;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "envoyproxy/ratelimit's format")]
pub struct FormatSettings {
    /// Read every file under the --policy folder, whatever its name. There may be none
    #[arg(long, env = "WEIR_ALL_FILES")]
    pub all_files: bool,

    /// Let several files add to one domain
    #[arg(long, env = "WEIR_MERGE_DOMAINS")]
    pub merge_domains: bool,

    /// Count and report as usual, but allow every call. It is also `shadow`'s default in Weir's format
    #[arg(long, env = "WEIR_SHADOW")]
    pub shadow: bool,

    /// What becomes of limits while Redis is away. It is also `on_store_failure`'s default in Weir's format
    #[arg(
        long,
        env = "WEIR_ON_STORE_FAILURE",
        value_name = "CHOICE",
        default_value = "local",
        ignore_case = true
    )]
    pub on_store_failure: OnStoreFailure,

    /// Put every descriptor in quota_mode
    #[arg(long, env = "WEIR_QUOTA_MODE")]
    pub quota_mode: bool,

    /// Do not record a refused descriptor of several hits, as token reports need
    #[arg(long, env = "WEIR_FREE_REFUSALS")]
    pub free_refusals: bool,

    /// Send the tightest limit in headers of these names
    #[arg(long, env = "WEIR_LIMIT_HEADERS", value_name = "LIMIT,REMAINING,RESET", value_parser = parse_header_names)]
    pub limit_headers: Option<[String; 3]>,

    /// Give Envoy the call and its rules' `metadata` as dynamic metadata
    #[arg(long, env = "WEIR_DYNAMIC_METADATA")]
    pub dynamic_metadata: bool,

    /// Hits above this part of a limit count as near_limit [default: 0.8]
    #[arg(long, env = "WEIR_NEAR_LIMIT_RATIO", value_name = "RATIO")]
    pub near_limit_ratio: Option<f32>,

    /// A month is a month of the calendar, and not 30 days
    #[arg(long, env = "WEIR_CALENDAR_MONTHS")]
    pub calendar_months: bool,

    /// More descriptor keys whose values are hashed in metrics and logs. In Weir's format, more
    /// attributes whose values are hashed in refusals and webhooks
    #[arg(long, env = "WEIR_SECRET_KEYS", value_name = "KEY[,KEY]", value_delimiter = ',')]
    pub secret_keys: Vec<String>,

    /// Descriptor keys whose values are shown, though their names suggest a secret
    #[arg(long, env = "WEIR_PLAIN_KEYS", value_name = "KEY[,KEY]", value_delimiter = ',')]
    pub plain_keys: Vec<String>,
}

fn parse_header_names(text: &str) -> Result<[String; 3], &'static str> {
    let names: Vec<String> = text.split(',').map(|name| name.trim().to_owned()).collect();
    let names = <[String; 3]>::try_from(names).ok();
    let names = names.filter(|names| names.iter().all(|name| name.parse::<HeaderName>().is_ok()));
    names
        .ok_or("write three header names, like RateLimit-Limit,RateLimit-Remaining,RateLimit-Reset")
}
