//! Signs a webhook and posts it, as the Standard Webhooks specification 1.0.0 has it.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::hmac;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use itertools::Itertools;
use reqwest::{Client, Url, header, redirect};

use super::outbox::Message;
use crate::{limit::Millis, policy::files, storage::system_time};

/// The receiver has this long to answer. It is the least that the specification advises.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
const MIN_SECRET_BYTES: usize = 24;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Webhooks")]
pub struct WebhookSettings {
    /// Where to post a webhook when a client reaches a threshold of a limit's `notify`, or
    /// empties a balance
    #[arg(
        long,
        env = "WEIR_WEBHOOK",
        value_name = "URL",
        hide_env_values = true,
        requires = "webhook_secret_file"
    )]
    pub webhook: Option<String>,

    /// The secret that signs them, as whsec_BASE64. With several lines, each signs. It is read for
    /// each webhook
    #[arg(long, env = "WEIR_WEBHOOK_SECRET_FILE", value_name = "FILE", requires = "webhook")]
    pub webhook_secret_file: Option<PathBuf>,
}

/// The keys that sign a webhook. There are several while one replaces another.
pub struct Secrets(Vec<hmac::Key>);

impl Secrets {
    /// Reads a file that has a secret on each line. No error repeats any of its text.
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        const REMEDY: &str = "make one with `echo whsec_$(openssl rand -base64 32)`";
        let name = file.display();
        let text = files::read(file).map_err(|problem| anyhow!("{name}: {}", problem.cause))?;
        let lines = (1..).zip(text.lines().map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let keys = lines.map(|(number, line)| {
            let encoded = line.strip_prefix("whsec_").unwrap_or(line).trim_end_matches('=');
            let secret = BASE64_STANDARD_NO_PAD.decode(encoded).unwrap_or_default();
            ensure!(
                secret.len() >= MIN_SECRET_BYTES,
                "{name}:{number}: a webhook secret is at least {MIN_SECRET_BYTES} bytes in base64; {REMEDY}"
            );
            Ok(hmac::Key::new(hmac::HMAC_SHA256, &secret))
        });
        let keys: Vec<_> = keys.try_collect()?;
        ensure!(!keys.is_empty(), "{name} holds no webhook secret; {REMEDY}");
        Ok(Self(keys))
    }

    /// Gives the value of the header `webhook-signature`.
    pub fn sign(&self, id: &str, seconds: u64, body: &str) -> String {
        let content = format!("{id}.{seconds}.{body}");
        let tags = self.0.iter().map(|key| hmac::sign(key, content.as_bytes()));
        tags.map(|tag| format!("v1,{}", BASE64_STANDARD.encode(tag))).join(" ")
    }
}

/// Why the receiver has not taken a webhook.
pub struct Undelivered {
    /// This never holds the URL, which may have a secret in it.
    pub cause: String,
    /// The receiver has asked for this much time, or else it is 0.
    pub retry_after: Millis,
}

impl From<anyhow::Error> for Undelivered {
    fn from(error: anyhow::Error) -> Self {
        Self { cause: error.root_cause().to_string(), retry_after: 0 }
    }
}

/// The one URL that webhooks go to.
pub struct Receiver {
    http: Client,
    url: Url,
    secret_file: PathBuf,
}

impl Receiver {
    /// Gives None if the settings name no receiver.
    pub fn new(settings: &WebhookSettings) -> anyhow::Result<Option<Self>> {
        let (Some(url), Some(secret_file)) = (&settings.webhook, &settings.webhook_secret_file)
        else {
            return Ok(None);
        };
        let url =
            Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("--webhook is not a URL; write it like https://example.com/weir")?;
        Secrets::read(secret_file)?;
        let mut http = Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(ANSWER_TIMEOUT)
            .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")));
        // The system's authorities are not even looked for unless they are needed.
        if url.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        let http = http.build().context("cannot set up TLS for --webhook")?;
        Ok(Some(Self { http, url, secret_file: secret_file.clone() }))
    }

    pub async fn send(&self, Message { id, body }: &Message) -> Result<(), Undelivered> {
        let seconds = system_time() / 1000;
        let signature = Secrets::read(&self.secret_file)?.sign(id, seconds, body);
        let request = self.http.post(self.url.clone()).body(body.clone());
        let request = request
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", signature);
        let answer = request.send().await.map_err(|error| anyhow!(error.without_url()))?;
        if answer.status().is_success() {
            return Ok(());
        }
        let asked = answer.headers().get(header::RETRY_AFTER);
        let asked = asked.and_then(|seconds| seconds.to_str().ok()?.parse::<u64>().ok());
        Err(Undelivered {
            cause: format!("the receiver answered {}", answer.status()),
            retry_after: asked.unwrap_or(0).saturating_mul(1000),
        })
    }
}
