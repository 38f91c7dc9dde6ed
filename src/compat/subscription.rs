//! Takes the policy from an xDS server, in the state-of-the-world protocol over one ADS stream.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use futures_util::stream;
use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use tokio::sync::mpsc;
use tonic::{Code, Extensions, Request, metadata::MetadataMap, transport::Endpoint};

use super::{
    FormatSettings, Policy,
    proto::{
        CONFIG_TYPE, DiscoveryRequest, Node, RateLimitConfig, Status,
        aggregated_discovery_service_client::AggregatedDiscoveryServiceClient as AdsClient,
    },
};
use crate::{
    policy::{Mistake, Problems},
    tls::ClientFiles,
};

const MAX_RESPONSE_BYTES: usize = 64 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// An idle connection is probed by TCP, since a gRPC server hangs up on a client that pings it this
/// often.
const PROBE_IDLE_AFTER: Duration = Duration::from_secs(10);
const PROBES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Some servers answer a refusal at once with the same version again.
const REFUSED_AGAIN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "xDS")]
pub struct XdsSettings {
    /// Take the policy from this xDS server, and not from files
    #[arg(long, env = "WEIR_XDS", value_name = "HOST:PORT")]
    pub xds: Option<String>,

    /// Who to say that we are
    #[arg(long, env = "WEIR_XDS_NODE_ID", value_name = "ID", default_value = "default")]
    pub xds_node_id: String,

    /// What to say of ourselves
    #[arg(
        long,
        env = "WEIR_XDS_NODE_METADATA",
        value_name = "KEY=VALUE[,KEY=VALUE]",
        value_delimiter = ','
    )]
    pub xds_node_metadata: Vec<String>,

    /// Headers for the stream
    #[arg(
        long,
        env = "WEIR_XDS_HEADERS",
        value_name = "NAME:VALUE[,NAME:VALUE]",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub xds_headers: Vec<String>,

    /// Use TLS. Each flag below implies it
    #[arg(long, env = "WEIR_XDS_TLS")]
    pub xds_tls: bool,

    /// Who signed the server's certificate [default: the system's authorities]
    #[arg(long, env = "WEIR_XDS_TLS_CA", value_name = "FILE")]
    pub xds_tls_ca: Option<PathBuf>,

    /// What that certificate must be for [default: the host]
    #[arg(long, env = "WEIR_XDS_TLS_NAME", value_name = "NAME")]
    pub xds_tls_name: Option<String>,

    /// The certificate to show the server
    #[arg(long, env = "WEIR_XDS_TLS_CERT", value_name = "FILE", requires = "xds_tls_key")]
    pub xds_tls_cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, env = "WEIR_XDS_TLS_KEY", value_name = "FILE", requires = "xds_tls_cert")]
    pub xds_tls_key: Option<PathBuf>,
}

/// Takes each policy that the server sends, or the reasons why it does not load.
type Offer = dyn Fn(Result<Policy, Problems>) + Send + Sync;

/// The client of one xDS server.
pub struct Subscription {
    address: String,
    settings: XdsSettings,
    headers: HeaderMap,
    format: FormatSettings,
    offer: Arc<Offer>,
}

impl Subscription {
    /// Checks the settings, and fails for a mistake that waiting will not mend.
    pub fn new(
        address: &str,
        settings: &XdsSettings,
        format: FormatSettings,
        offer: Arc<Offer>,
    ) -> anyhow::Result<Self> {
        let header = |pair: &String| {
            let (name, value) = pair.split_once(':')?;
            let value = HeaderValue::try_from(value.trim()).ok()?;
            Some((HeaderName::try_from(name.trim()).ok()?, value))
        };
        // The error does not quote the headers, since they hold tokens.
        let headers = settings.xds_headers.iter().map(header).collect::<Option<_>>();
        let subscription = Self {
            address: address.trim_start_matches("dns:///").to_owned(),
            settings: settings.clone(),
            headers: headers.context("write each xDS header as NAME:VALUE")?,
            format,
            offer,
        };
        subscription.endpoint()?;
        Ok(subscription)
    }

    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        let XdsSettings { xds_tls, xds_tls_ca, xds_tls_name, xds_tls_cert, xds_tls_key, .. } =
            &self.settings;
        let files = ClientFiles::new(xds_tls_ca, xds_tls_cert, xds_tls_key);
        let endpoint = files.grpc_endpoint(&self.address, *xds_tls, xds_tls_name.as_deref())?;
        Ok(endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(PROBE_IDLE_AFTER))
            .tcp_keepalive_interval(Some(PROBE_IDLE_AFTER))
            .tcp_keepalive_retries(Some(PROBES)))
    }

    /// Keeps a stream open for good. The policy in force stays while the server is away.
    pub async fn follow(self) {
        let (mut pause, mut last_cause) = (FIRST_PAUSE, String::new());
        loop {
            let mut answered = false;
            let ended = self.stream(&mut answered).await.err();
            let cause =
                ended.map_or("it ended the stream".into(), |error| error.root_cause().to_string());
            if answered || cause != last_cause {
                tracing::warn!("no xDS from {}: {cause}; trying again", self.address);
            }
            pause = if answered { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            last_cause = cause;
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    /// Accepts or refuses each version that one stream brings. It sets `answered` once the server
    /// has sent something.
    async fn stream(&self, answered: &mut bool) -> anyhow::Result<()> {
        let channel =
            tokio::time::timeout(2 * CONNECT_TIMEOUT, self.endpoint()?.connect()).await??;
        let mut client = AdsClient::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES);
        // The request names no version, because a server that has restarted may use an old one for
        // a new policy.
        let mut request = DiscoveryRequest {
            node: Some(self.node()),
            type_url: CONFIG_TYPE.into(),
            ..DiscoveryRequest::default()
        };
        let (requests, mut outgoing) = mpsc::channel(1);
        requests.send(request.clone()).await?;
        let outgoing = stream::poll_fn(move |context| outgoing.poll_recv(context));
        let headers = MetadataMap::from_headers(self.headers.clone());
        let opened = client.stream_aggregated_resources(Request::from_parts(
            headers,
            Extensions::new(),
            outgoing,
        ));
        let failed = |status: tonic::Status| anyhow!("{:?}: {}", status.code(), status.message());
        let mut responses = opened.await.map_err(failed)?.into_inner();

        let mut refused: Option<String> = None;
        while let Some(response) = responses.message().await.map_err(failed)? {
            *answered = true;
            if response.type_url != CONFIG_TYPE {
                continue;
            }
            request.response_nonce.clone_from(&response.nonce);
            if refused.as_ref() == Some(&response.version_info) && !response.version_info.is_empty()
            {
                tokio::time::sleep(REFUSED_AGAIN_PAUSE).await;
            } else {
                let format = self.format.clone();
                let offer = Arc::clone(&self.offer);
                // The policy is compiled on another thread, since this one also accepts
                // connections.
                let offered = tokio::task::spawn_blocking(move || {
                    let policy = compile(&response.resources, &format);
                    let message = policy.as_ref().err().map(Problems::to_string);
                    offer(policy);
                    message.map(|message| Status { code: Code::InvalidArgument.into(), message })
                });
                request.error_detail = offered.await?;
                if request.error_detail.is_none() {
                    tracing::info!(version = response.version_info, "took a policy by xDS");
                    request.version_info.clone_from(&response.version_info);
                }
                refused = request.error_detail.is_some().then_some(response.version_info);
            }
            requests.send(request.clone()).await?;
        }
        Ok(())
    }

    fn node(&self) -> Node {
        let pairs = self.settings.xds_node_metadata.iter().filter_map(|pair| pair.split_once('='));
        Node {
            id: self.settings.xds_node_id.clone(),
            metadata: Some(
                pairs.map(|(key, value)| (key.to_owned(), value.to_owned().into())).collect(),
            ),
            user_agent_name: "weir".into(),
        }
    }
}

fn compile(resources: &[pbjson_types::Any], format: &FormatSettings) -> Result<Policy, Problems> {
    let decode = |resource: &pbjson_types::Any| {
        let config = RateLimitConfig::decode(&*resource.value).ok();
        config.filter(|_| resource.type_url == CONFIG_TYPE).ok_or_else(|| {
            let suggestion = format!("send resources of type {CONFIG_TYPE}");
            Mistake::new("a resource is not a rate limit config", suggestion).at("xDS", None)
        })
    };
    Policy::from_xds(&resources.iter().map(decode).collect::<Result<Vec<_>, _>>()?, format)
}
