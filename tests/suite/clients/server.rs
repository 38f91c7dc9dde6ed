//! The Weir that one client's cases run against, and a relay between the two.

use std::{fs, process::Command, sync::Arc};

use parking_lot::Mutex;
use prost::Message;
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use weir::proto::v1::LeaseRequest;

use crate::support::{
    eventually, free_port,
    process::Process,
    try_http,
    weir::{SERVING, Weir, command},
};

/// A Weir that keeps its ports when it is started again.
pub struct RestartableWeir {
    pub weir: Weir,
    command: Command,
}

impl RestartableWeir {
    pub async fn start(policy: &str, flags: &[String]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("weir.yaml"), policy).unwrap();
        let ports = ["grpc", "http"].map(|port| format!("--{port}=127.0.0.1:{}", free_port()));
        let mut command = command();
        command.arg("serve").args(ports).args(flags).envs(SERVING);
        Self { weir: Weir::when_serving(Process::start(&mut command, folder)).await, command }
    }

    pub async fn kill(&mut self) {
        self.weir.process.signal(Signal::KILL);
        self.weir.process.exit_status().await;
    }

    pub async fn start_again(&mut self) {
        self.weir.process.start_again(&mut self.command).await;
        let url = format!("http://{}/healthcheck", self.weir.http);
        eventually("Weir is healthy", async || {
            try_http("GET", &url, &[], b"").await.is_some_and(|answer| answer.status == 200)
        })
        .await;
    }
}

/// Passes bytes between a client and Weir. It keeps what the client sends, and can hold answers.
#[derive(Clone)]
pub struct Relay {
    pub address: String,
    holds_answers: watch::Sender<bool>,
    sent: Arc<Mutex<Vec<u8>>>,
}

impl Relay {
    pub async fn start(weir: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let relay =
            Self { address, holds_answers: watch::Sender::new(false), sent: Arc::default() };
        let (shared, weir) = (relay.clone(), weir.to_owned());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(client, weir.clone()));
            }
        });
        relay
    }

    pub fn hold_answers(&self, holds: bool) {
        self.holds_answers.send_replace(holds);
    }

    /// Each call names its domain once, in JSON and in protobuf alike.
    pub fn calls_to(&self, domain: &str) -> usize {
        memchr::memmem::find_iter(&self.sent.lock(), domain).count()
    }

    /// Reads the last call as a release. Gives None if it is not one, or has not come in full.
    pub fn last_release(&self, domain: &str) -> Option<LeaseRequest> {
        let sent = self.sent.lock();
        if sent.starts_with(b"POST ") {
            let body = memchr::memmem::rfind(&sent, b"\r\n\r\n")?;
            return serde_json::from_slice(&sent[body..]).ok();
        }
        // A gRPC message follows its length, and begins with two bytes and the domain.
        let (before, message) = sent.split_at(memchr::memmem::rfind(&sent, domain.as_bytes())? - 2);
        let length = u32::from_be_bytes(*before.last_chunk()?);
        LeaseRequest::decode(message.get(..length as usize)?).ok()
    }

    /// Weir never learns that the client has left, so it carries out every call that was sent.
    async fn serve(self, mut client: TcpStream, weir: String) -> std::io::Result<()> {
        let mut weir = TcpStream::connect(weir).await?;
        [&client, &weir].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (mut from_weir, mut to_weir)) =
            (client.split(), weir.split());
        let calls = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_client.read_buf(&mut bytes).await? > 0 {
                self.sent.lock().extend(&bytes);
                to_weir.write_all(&bytes.split_off(0)).await?;
            }
            Ok(())
        };
        let answers = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_weir.read_buf(&mut bytes).await? > 0 {
                drop(self.holds_answers.subscribe().wait_for(|holds| !holds).await);
                to_client.write_all(&bytes.split_off(0)).await?;
            }
            Ok(())
        };
        let (calls, answers): (std::io::Result<()>, _) = tokio::join!(calls, answers);
        calls.and(answers)
    }
}
