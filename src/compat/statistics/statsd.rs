//! Sends the statistics to statsd.

use std::{io, sync::Arc, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, UdpSocket, lookup_host},
};

use super::{Statistics, hits::KINDS};
use crate::policy::parse_timeout;

/// A datagram of this size fits the packets of any network.
const DATAGRAM_BYTES: usize = 1432;
const SEND_TIMEOUT: Duration = Duration::from_secs(2);
/// Past this many calls of one duration, a sample rate stands for the rest.
const MAX_EQUAL_TIMERS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum StatsdProtocol {
    Tcp,
    Udp,
    /// UDP, with Datadog's tags
    Dogstatsd,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "statsd")]
pub struct StatsdSettings {
    /// Where to send envoyproxy/ratelimit's statistics
    #[arg(long, env = "WEIR_STATSD", value_name = "HOST:PORT")]
    pub statsd: Option<String>,

    /// How to send them
    #[arg(
        long,
        env = "WEIR_STATSD_PROTOCOL",
        value_name = "NAME",
        default_value = "udp",
        ignore_case = true
    )]
    pub statsd_protocol: StatsdProtocol,

    /// How often
    #[arg(long, env = "WEIR_STATSD_EVERY", value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    pub statsd_every: Duration,

    /// Tags for every statistic
    #[arg(
        long,
        env = "WEIR_STATSD_TAGS",
        value_name = "KEY:VALUE[,KEY:VALUE]",
        value_delimiter = ','
    )]
    pub statsd_tags: Vec<String>,
}

/// The task that sends the statistics.
pub struct Statsd {
    address: String,
    settings: StatsdSettings,
    statistics: Arc<Statistics>,
    /// The totals as of the last flush. They are kept because statsd takes differences.
    sent: HashMap<String, u64>,
    sent_durations: Vec<u64>,
    is_failing: bool,
}

impl Statsd {
    /// Gives None if the settings name no statsd.
    pub fn new(settings: &StatsdSettings, statistics: &Arc<Statistics>) -> Option<Self> {
        Some(Self {
            address: settings.statsd.clone()?,
            settings: settings.clone(),
            statistics: Arc::clone(statistics),
            sent: HashMap::default(),
            sent_durations: statistics.durations(),
            is_failing: false,
        })
    }

    /// Flushes at each interval, and once more when `stop` ends.
    pub async fn run(mut self, stop: impl Future) {
        let mut stop = std::pin::pin!(stop);
        while tokio::time::timeout(self.settings.statsd_every, &mut stop).await.is_err() {
            self.flush().await;
        }
        self.flush().await;
    }

    /// What cannot be sent is dropped, so that none is counted twice.
    async fn flush(&mut self) {
        let lines = self.lines();
        if lines.is_empty() {
            return;
        }
        let sent = tokio::time::timeout(SEND_TIMEOUT, self.send(&lines)).await;
        let error = sent.map_err(io::Error::from).flatten().err();
        if let Some(error) = error.as_ref().filter(|_| !self.is_failing) {
            tracing::warn!("cannot send to statsd at {}: {error}", self.address);
        }
        self.is_failing = error.is_some();
    }

    /// Writes a line for all that is new since the last flush.
    fn lines(&mut self) -> Vec<String> {
        let statistics = &self.statistics;
        let (in_name, at_end) = self.tags();
        let durations = statistics.durations();
        let totals = totals(statistics, &durations);
        let mut lines = Vec::new();
        for (name, total) in &totals {
            // A name that was dropped and has come back starts from 0.
            let fresh = total.checked_sub(*self.sent.get(name).unwrap_or(&0)).unwrap_or(*total);
            lines.extend((fresh > 0).then(|| format!("{name}{in_name}:{fresh}|c{at_end}\n")));
        }
        for (millis, (total, sent)) in durations.iter().zip(&self.sent_durations).enumerate() {
            let (fresh, samples) = (total - sent, (total - sent).min(MAX_EQUAL_TIMERS));
            let rate = (samples < fresh).then(|| format!("|@{}", samples as f64 / fresh as f64));
            let name = "ratelimit_server.ShouldRateLimit.response_time";
            let rate = rate.unwrap_or_default();
            lines.extend(
                (0..samples).map(|_| format!("{name}{in_name}:{millis}|ms{rate}{at_end}\n")),
            );
        }
        (self.sent, self.sent_durations) = (totals, durations);
        lines
    }

    /// Writes the tags as the protocol wants them: the text after a name, and that at a line's end.
    fn tags(&self) -> (String, String) {
        let tags = self.settings.statsd_tags.iter().filter_map(|tag| tag.split_once(':')).sorted();
        let safe = |text: &str| text.trim().replace(['.', ':', '|', '\n'], "_");
        let tags = tags.map(|(key, value)| (safe(key), safe(value))).collect_vec();
        if self.settings.statsd_protocol == StatsdProtocol::Dogstatsd && !tags.is_empty() {
            let list = tags.iter().map(|(key, value)| format!("{key}:{value}")).join(",");
            return (String::new(), format!("|#{list}"));
        }
        (tags.iter().map(|(key, value)| format!(".__{key}={value}")).join(""), String::new())
    }

    async fn send(&self, lines: &[String]) -> io::Result<()> {
        if self.settings.statsd_protocol == StatsdProtocol::Tcp {
            return TcpStream::connect(&self.address)
                .await?
                .write_all(lines.concat().as_bytes())
                .await;
        }
        // With no answer to show which address of a name is right, IPv4 is the likelier.
        let target = lookup_host(&self.address).await?.min().ok_or(io::ErrorKind::NotFound)?;
        let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
        let datagrams = lines.iter().cloned().coalesce(|packet, line| {
            if packet.len() + line.len() <= DATAGRAM_BYTES {
                Ok(packet + &line)
            } else {
                Err((packet, line))
            }
        });
        for datagram in datagrams {
            socket.send_to(datagram.as_bytes(), target).await?;
        }
        Ok(())
    }
}

/// Gives every counter's total, by its name in statsd.
fn totals(statistics: &Statistics, durations: &[u64]) -> HashMap<String, u64> {
    let mut totals = HashMap::default();
    for (name, counts) in statistics.hits.read() {
        for (kind, count) in KINDS.iter().zip(counts).filter(|&(_, count)| count > 0) {
            *totals.entry(format!("ratelimit.service.rate_limit.{name}.{kind}")).or_default() +=
                count;
        }
    }
    let events = statistics.events();
    totals.extend(events.map(|((name, _), count)| (format!("ratelimit.service.{name}"), count)));
    totals.insert("ratelimit_server.ShouldRateLimit.total_requests".into(), durations.iter().sum());
    totals
}
