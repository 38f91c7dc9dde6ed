//! `weir check`: makes one real call to a running service, and prints the answer.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, anyhow, bail};
use serde::Serialize;
use tonic::{metadata::MetadataValue, transport::Channel};

use super::{TlsArgs, parse_attribute, print};
use crate::{
    api::{gate::CHECK_HEADER, grpc::KNOWN_DOMAINS},
    decision::headers,
    limit::wait::describe_wait,
    policy::DEFAULT_DOMAIN,
    proto::envoy::{
        Entry, RateLimitDescriptor, RateLimitRequest, RateLimitResponse, RateLimitServiceClient,
        rate_limit_response::Code,
    },
    server::DEFAULT_GRPC,
    storage::system_time,
};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The call's attributes, such as tenant, api_key, remote_address, method and path
    #[arg(value_name = "KEY=VALUE", value_parser = parse_attribute)]
    attributes: Vec<(String, String)>,

    /// The service's gRPC address. With https:// before it, or any --tls flag, TLS is used
    #[arg(long, env = "WEIR_GRPC", value_name = "ADDR", default_value = DEFAULT_GRPC)]
    grpc: String,

    /// The call's domain [default: the service's only one, or else api]
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,

    /// How many hits to charge, or with meter=NAME or spent=NAME how much of that meter. 0 looks without charging
    #[arg(long, value_name = "N", default_value_t = 1)]
    hits: u64,

    /// For a service that asks its callers for one
    #[arg(long, env = "WEIR_CALLER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    token: Option<String>,

    #[command(flatten)]
    tls: TlsArgs,

    /// What the service's certificate must be for [default: the host]
    #[arg(long, value_name = "NAME")]
    tls_name: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The answer, as `--json` prints it.
#[derive(Serialize)]
struct CheckResult {
    allowed: bool,
    limit: Option<String>,
    remaining: Option<u64>,
    /// The number of seconds until the limit is full again.
    reset_after: Option<i64>,
    retry_after: Option<u64>,
    /// The call was decided without Redis.
    degraded: bool,
    detail: String,
}

pub async fn run(args: CheckArgs) -> anyhow::Result<ExitCode> {
    let address = &args.grpc;
    let endpoint = args.tls.files().grpc_endpoint(address, false, args.tls_name.as_deref())?;
    let channel = endpoint.connect_timeout(TIMEOUT).connect().await.map_err(|error| {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        anyhow!(
            "cannot reach {address}: {cause}; start `weir serve`, or give its address with --grpc"
        )
    })?;

    let domain = args.domain.as_deref().unwrap_or(DEFAULT_DOMAIN);
    let (answer, known_domains) = call(&channel, domain, &args).await?;
    let result = match known_domains {
        None => CheckResult::of(&answer),
        Some(known) if args.domain.is_some() => CheckResult {
            detail: format!(
                "The service has no domain `{domain}`, so it allows every call. It has: {}.",
                known.join(", ")
            ),
            ..CheckResult::of(&answer)
        },
        Some(known) if known.len() == 1 => {
            CheckResult::of(&call(&channel, &known[0], &args).await?.0)
        }
        Some(known) => {
            bail!("the service has several domains; choose one with --domain: {}", known.join(", "))
        }
    };
    let verdict = if result.allowed { "Allowed" } else { "Refused" };
    let note = if result.degraded { " This was decided without Redis." } else { "" };
    print(args.json, &result, &format!("{verdict}. {}{note}", result.detail))?;
    Ok(if result.allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Makes the call. It also returns the service's domains, if `domain` is not one of them.
async fn call(
    channel: &Channel,
    domain: &str,
    args: &CheckArgs,
) -> anyhow::Result<(RateLimitResponse, Option<Vec<String>>)> {
    let descriptor = RateLimitDescriptor {
        entries: args.attributes.iter().map(|(key, value)| Entry::new(key, value)).collect(),
        hits_addend: Some(args.hits.into()),
        ..RateLimitDescriptor::default()
    };
    let request = RateLimitRequest {
        domain: domain.to_owned(),
        descriptors: vec![descriptor],
        hits_addend: 0,
    };
    let mut request = tonic::Request::new(request);
    // The service's own variable may list several.
    if let Some(token) = args.token.as_ref().and_then(|tokens| tokens.split(',').next()) {
        let token = token.trim().parse().context("the token is not ASCII")?;
        request.metadata_mut().insert(crate::proto::TOKEN_HEADER, token);
    }
    request.metadata_mut().insert(CHECK_HEADER, MetadataValue::from(1_u16));
    request.set_timeout(TIMEOUT);
    let response = RateLimitServiceClient::new(channel.clone())
        .should_rate_limit(request)
        .await
        .map_err(|status| anyhow!("{:?}: {}", status.code(), status.message()))
        .with_context(|| format!("{} gave no decision", args.grpc))?;
    let known = response.metadata().get_bin(KNOWN_DOMAINS).and_then(|value| value.to_bytes().ok());
    let known =
        known.map(|names| String::from_utf8_lossy(&names).lines().map(Into::into).collect());
    Ok((response.into_inner(), known))
}

impl CheckResult {
    fn of(answer: &RateLimitResponse) -> Self {
        let header = |name: &str| {
            let mut headers = answer.response_headers_to_add.iter();
            headers.find(|header| header.key == name)?.value.parse::<u64>().ok()
        };
        let problem: serde_json::Value =
            serde_json::from_slice(&answer.raw_body).unwrap_or_default();
        let status = answer.statuses.first().filter(|status| status.current_limit.is_some());
        let limit =
            status.and_then(|status| status.current_limit.as_ref()).map(|limit| &*limit.name);
        // The header has all 64 bits, where the policy sends it.
        let remaining =
            header(headers::REMAINING).or(status.map(|status| status.limit_remaining.into()));
        let reset_after =
            status.and_then(|status| status.duration_until_reset).map(|wait| wait.seconds);
        let detail = match (problem["detail"].as_str(), limit, remaining) {
            (Some(detail), ..) => detail.to_owned(),
            (None, Some(limit), Some(remaining)) => {
                let limit = if limit.is_empty() { String::new() } else { format!(" '{limit}'") };
                let left = answer.written_remaining().map_or(remaining.to_string(), Into::into);
                let wait = reset_after.filter(|&seconds| seconds > 0).map(|it| it as u64 * 1000);
                let full = wait.map(|wait| {
                    format!(", and is full again {}", describe_wait(wait, system_time() + wait))
                });
                format!("The limit{limit} has {left} left{}.", full.unwrap_or_default())
            }
            _ => "No limit applies.".to_owned(),
        };
        Self {
            allowed: answer.overall_code() == Code::Ok,
            limit: limit.or(problem["limit"].as_str()).map(Into::into),
            remaining,
            reset_after,
            retry_after: header(headers::RETRY_AFTER),
            degraded: answer.is_degraded(),
            detail,
        }
    }
}
