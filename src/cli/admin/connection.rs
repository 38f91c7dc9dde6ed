//! Reaches the admin API of a running service.

use std::{sync::Once, time::Duration};

use anyhow::{Context, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use crate::{
    api::admin::{LocalToken, MISSING_REGIONS},
    cli::TlsArgs,
    server::DEFAULT_ADMIN,
    tls::{ClientFiles, ClientPem},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The next bytes of an answer may take this long, since a large import is checked whole before the
/// first of them.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(next_help_heading = "Service")]
pub struct ServiceArgs {
    /// The service's admin address. With https:// before it, or any --tls flag, TLS is used. The
    /// token comes from WEIR_ADMIN_TOKEN, or from a service of yours on this machine
    #[arg(long, global = true, env = "WEIR_ADMIN", value_name = "ADDR", default_value = DEFAULT_ADMIN)]
    admin: String,

    /// [default: the only one, or else api]
    #[arg(long, global = true, value_name = "NAME")]
    domain: Option<String>,

    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    tls: TlsArgs,
}

/// Sends requests to one service's admin API, with the user's token and domain.
pub struct AdminClient {
    http: Client,
    base: Url,
    token: Option<String>,
    domain: Option<String>,
}

impl AdminClient {
    pub fn new(args: &ServiceArgs) -> anyhow::Result<Self> {
        let files = args.tls.files();
        let socket = args.admin.strip_prefix("unix:");
        let address = if socket.is_some() { "localhost" } else { &args.admin };
        let scheme = if files == ClientFiles::default() { "http" } else { "https" };
        let url = if address.contains("://") {
            address.to_owned()
        } else {
            format!("{scheme}://{address}")
        };
        let base = Url::parse(&url).ok().filter(|url| !url.cannot_be_a_base());
        let base =
            base.with_context(|| format!("`{}` is not an address; write HOST:PORT", args.admin))?;

        let mut http = Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        let ClientPem { ca, identity } = files.read()?;
        // The system's authorities are not even looked for unless they are needed.
        if ca.is_some() || base.scheme() != "https" {
            http = http.tls_certs_only(Certificate::from_pem_bundle(&ca.unwrap_or_default())?);
        }
        if let Some((cert, key)) = identity {
            http = http.identity(Identity::from_pem(&[cert, key].join(&b'\n'))?);
        }
        if let Some(socket) = socket {
            http = http.unix_socket(socket);
        }
        let local = || base.socket_addrs(|| None).ok()?.into_iter().find_map(LocalToken::read);
        let token =
            std::env::var("WEIR_ADMIN_TOKEN").ok().filter(|token| !token.is_empty()).or_else(local);
        if token.as_ref().is_some_and(|token| !token.trim().is_ascii()) {
            bail!("WEIR_ADMIN_TOKEN is not ASCII, so it cannot be sent in a header");
        }
        Ok(Self { http: http.build()?, base, token, domain: args.domain.clone() })
    }

    /// Begins a request to a path under `/api`. Each part of `path` is escaped.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        // A URL resolves these even when they are escaped, so such a tenant goes by its long form.
        let path = path.iter().map(|&part| match part {
            "" | "." | ".." => format!("tenant:{part}"),
            _ => part.to_owned(),
        });
        url.path_segments_mut().expect("it can be a base").pop_if_empty().push("api").extend(path);
        let request = self.http.request(method, url).query(&[("domain", &self.domain)]);
        match &self.token {
            Some(token) => request.bearer_auth(token.trim()),
            None => request,
        }
    }

    /// Sends a request, and turns a failure into an error that says what to do.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!(
                "no answer from {}: {cause}; start `weir serve`, or give its address with --admin",
                self.base
            )
        })?;
        let status = response.status();
        if status.is_success() {
            if let Some(names) = response.headers().get(MISSING_REGIONS) {
                static NOTE: Once = Once::new();
                let names = String::from_utf8_lossy(names.as_bytes());
                NOTE.call_once(|| eprintln!("note: this region is not in touch with: {names}"));
            }
            return Ok(response);
        }
        let answer: Value = response.json().await.unwrap_or_default();
        match (answer["error"].as_str(), status) {
            (Some(cause), StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS) => {
                bail!("{cause}; set WEIR_ADMIN_TOKEN")
            }
            (Some(cause), _) => bail!("{cause}"),
            (None, _) => bail!("{} answered {status}; is it the admin port?", self.base),
        }
    }

    /// Sends a request, and reads its answer as JSON.
    pub async fn fetch_json(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        let answer = self.send(request).await?.json().await;
        answer.with_context(|| format!("{} did not answer as Weir's admin port does", self.base))
    }

    /// Gives the console's URL, with the token in its fragment.
    pub fn console_link(&self) -> String {
        let mut link = self.base.clone();
        let token = self.token.as_ref().map(|it| utf8_percent_encode(it.trim(), NON_ALPHANUMERIC));
        link.set_fragment(token.map(|token| format!("token={token}")).as_deref());
        link.into()
    }
}
