//! Makes one call. Requests are encoded beforehand and gRPC goes over bare HTTP/2, so that the
//! generator costs less than any service that it measures.

use std::net::SocketAddr;

use anyhow::{Context, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, StatusCode, Uri, client::conn::http1, header::HeaderValue};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::TcpStream;
use weir::api::proto::{
    Entry, RateLimitDescriptor, RateLimitRequest, SERVICE_NAME, rate_limit_response::Code,
};

/// A flag and a length.
const GRPC_PREFIX_BYTES: usize = 5;
const WINDOW_BYTES: u32 = 16 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Protocol {
    Grpc,
    Json,
}

pub enum Caller {
    Grpc(h2::client::SendRequest<Bytes>, Uri),
    Json(http1::SendRequest<Full<Bytes>>),
}

/// The response without the fields that need not be decoded.
#[derive(Message)]
struct Verdict {
    #[prost(enumeration = "Code", tag = "1")]
    overall_code: i32,
}

impl Protocol {
    pub fn body(
        self,
        domain: &str,
        descriptors: &[String],
        client: usize,
    ) -> anyhow::Result<Bytes> {
        let entry = |pair: &str| {
            let (key, value) =
                pair.split_once('=').context("write a descriptor as KEY=VALUE[,KEY=VALUE]")?;
            anyhow::Ok(Entry::new(key, value.replace("{}", &client.to_string())))
        };
        let descriptors = descriptors.iter().map(|pairs| {
            let entries = pairs.split(',').map(entry).collect::<Result<_, _>>()?;
            anyhow::Ok(RateLimitDescriptor { entries, ..RateLimitDescriptor::default() })
        });
        let request = RateLimitRequest {
            domain: domain.into(),
            descriptors: descriptors.collect::<Result<_, _>>()?,
            hits_addend: 0,
        };
        let body = match self {
            Self::Grpc => {
                [&[0], &(request.encoded_len() as u32).to_be_bytes()[..], &request.encode_to_vec()]
                    .concat()
            }
            Self::Json => serde_json::to_vec(&request)?,
        };
        Ok(body.into())
    }

    pub async fn connect(
        self,
        target: SocketAddr,
        connections: usize,
        callers: usize,
    ) -> anyhow::Result<Vec<Caller>> {
        let uri: Uri = format!("http://{target}/{SERVICE_NAME}/ShouldRateLimit").parse()?;
        let mut all: Vec<Caller> = Vec::new();
        for number in 0..callers {
            if let Some(Caller::Grpc(shared, _)) =
                number.checked_sub(connections).map(|earlier| &all[earlier])
            {
                all.push(Caller::Grpc(shared.clone(), uri.clone()));
                continue;
            }
            let socket = TcpStream::connect(target)
                .await
                .with_context(|| format!("nothing listens on {target}"))?;
            socket.set_nodelay(true)?;
            all.push(match self {
                Self::Grpc => {
                    let mut settings = h2::client::Builder::new();
                    let (sender, connection) = settings
                        .initial_connection_window_size(WINDOW_BYTES)
                        .handshake(socket)
                        .await?;
                    tokio::spawn(connection);
                    Caller::Grpc(sender, uri.clone())
                }
                Self::Json => {
                    let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
                    tokio::spawn(connection);
                    Caller::Json(sender)
                }
            });
        }
        Ok(all)
    }
}

impl Caller {
    /// `Code::Unknown` if the service answered with an error.
    pub async fn call(&mut self, body: Bytes) -> anyhow::Result<Code> {
        match self {
            Self::Grpc(sender, uri) => {
                let request = Request::post(uri.clone())
                    .header(
                        hyper::header::CONTENT_TYPE,
                        HeaderValue::from_static("application/grpc"),
                    )
                    .header(hyper::header::TE, HeaderValue::from_static("trailers"));
                std::future::poll_fn(|context| sender.poll_ready(context)).await?;
                let (response, mut stream) = sender.send_request(request.body(())?, false)?;
                stream.send_data(body, true)?;
                let mut response = response.await?.into_body();
                let mut message = Vec::new();
                while let Some(chunk) = response.data().await.transpose()? {
                    response.flow_control().release_capacity(chunk.len())?;
                    message.extend_from_slice(&chunk);
                }
                Ok(Verdict::decode(message.get(GRPC_PREFIX_BYTES..).unwrap_or_default())?
                    .overall_code())
            }
            Self::Json(sender) => {
                let request = Request::post("/json")
                    .header(hyper::header::HOST, HeaderValue::from_static("localhost"))
                    .header(
                        hyper::header::CONTENT_TYPE,
                        HeaderValue::from_static("application/json"),
                    );
                sender.ready().await?;
                let response = sender.send_request(request.body(Full::new(body))?).await?;
                let status = response.status();
                response.into_body().collect().await?;
                Ok(match status {
                    StatusCode::OK => Code::Ok,
                    StatusCode::TOO_MANY_REQUESTS => Code::OverLimit,
                    StatusCode::NOT_FOUND => bail!("the target has no /json"),
                    _ => Code::Unknown,
                })
            }
        }
    }
}
