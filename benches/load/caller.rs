//! Makes one call. Requests are encoded beforehand and gRPC goes over bare HTTP/2, so that the
//! generator costs less than any service that it measures.

use std::net::SocketAddr;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, StatusCode, Uri,
    client::conn::http1,
    header::{HeaderName, HeaderValue},
};
use hyper_util::rt::TokioIo;
use itertools::Itertools;
use prost::Message;
use tokio::net::TcpStream;
use weir::proto::{
    envoy::{
        Entry, RateLimitDescriptor, RateLimitRequest, SERVICE_NAME, rate_limit_response::Code,
    },
    v1::CheckRequest,
};
use weir_client::{Call, Client, Error};

/// A flag and a length.
const GRPC_PREFIX_BYTES: usize = 5;
static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const WINDOW_BYTES: u32 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    /// ShouldRateLimit
    Grpc,
    /// POST /json
    Json,
    /// weir.v1's Check
    V1,
    /// POST /v1/check
    V1Json,
    /// weir.v1's Check, through the Rust client
    Client,
    /// Forward auth as from Caddy. The descriptor names headers, as in x-forwarded-for=2001:db8:{}::1
    Auth,
    /// The same over HTTP/2
    AuthH2,
}

pub enum Caller {
    Grpc(h2::client::SendRequest<Bytes>, Uri),
    Json(http1::SendRequest<Full<Bytes>>, Uri),
    Client(Client),
    Auth(http1::SendRequest<Full<Bytes>>, Uri),
    AuthH2(h2::client::SendRequest<Bytes>, Uri),
}

/// The first field of either answer. 1 is `OK`, and also `allowed: true`.
#[derive(Message)]
struct Verdict {
    #[prost(int32, tag = "1")]
    code: i32,
}

impl Protocol {
    pub fn body(
        self,
        domain: &str,
        descriptors: &[String],
        client: usize,
    ) -> anyhow::Result<Bytes> {
        let pair = |pair: &str| {
            let (key, value) =
                pair.split_once('=').context("write a descriptor as KEY=VALUE[,KEY=VALUE]")?;
            anyhow::Ok((key.to_owned(), value.replace("{}", &client.to_string())))
        };
        let lists = descriptors.iter().map(|pairs| pairs.split(',').map(pair).collect());
        let lists: Vec<Vec<_>> = lists.collect::<Result<_, _>>()?;
        if matches!(self, Self::Grpc | Self::Json) {
            let descriptors = lists.into_iter().map(|pairs| RateLimitDescriptor {
                entries: pairs.into_iter().map(|(key, value)| Entry::new(key, value)).collect(),
                ..RateLimitDescriptor::default()
            });
            return self.encode(&RateLimitRequest {
                domain: domain.into(),
                descriptors: descriptors.collect(),
                hits_addend: 0,
            });
        }
        if matches!(self, Self::Auth | Self::AuthH2) {
            let lines =
                lists.into_iter().flatten().map(|(name, value)| format!("{name}\n{value}\n"));
            return Ok(lines.collect::<String>().into());
        }
        let attributes = lists.into_iter().flatten().collect();
        self.encode(&CheckRequest { domain: domain.into(), attributes, ..CheckRequest::default() })
    }

    fn encode(self, request: &(impl Message + serde::Serialize)) -> anyhow::Result<Bytes> {
        let body = match self {
            Self::Grpc | Self::V1 => {
                [&[0], &(request.encoded_len() as u32).to_be_bytes()[..], &request.encode_to_vec()]
                    .concat()
            }
            Self::Json | Self::V1Json => serde_json::to_vec(request)?,
            _ => request.encode_to_vec(),
        };
        Ok(body.into())
    }

    pub async fn connect(
        self,
        target: SocketAddr,
        domain: &str,
        connections: usize,
        callers: usize,
    ) -> anyhow::Result<Vec<Caller>> {
        let uri: Uri = match self {
            Self::Grpc => format!("http://{target}/{SERVICE_NAME}/ShouldRateLimit").parse()?,
            Self::V1 => format!("http://{target}/weir.v1.Limiter/Check").parse()?,
            Self::Json => Uri::from_static("/json"),
            Self::V1Json => Uri::from_static("/v1/check"),
            Self::Auth => format!("/auth/caddy/{domain}").parse()?,
            Self::AuthH2 => format!("http://{target}/auth/caddy/{domain}").parse()?,
            Self::Client => {
                let clients = (0..connections).map(|_| Client::new(&target.to_string(), domain));
                let clients: Vec<Client> = clients.collect::<Result<_, _>>()?;
                return Ok(clients.into_iter().cycle().take(callers).map(Caller::Client).collect());
            }
        };
        let mut all: Vec<Caller> = Vec::new();
        for number in 0..callers {
            let shared = match number.checked_sub(connections).map(|earlier| &all[earlier]) {
                Some(Caller::Grpc(sender, _)) => Some(Caller::Grpc(sender.clone(), uri.clone())),
                Some(Caller::AuthH2(sender, _)) => {
                    Some(Caller::AuthH2(sender.clone(), uri.clone()))
                }
                _ => None,
            };
            if let Some(shared) = shared {
                all.push(shared);
                continue;
            }
            let socket = TcpStream::connect(target)
                .await
                .with_context(|| format!("nothing listens on {target}"))?;
            socket.set_nodelay(true)?;
            all.push(match self {
                Self::Grpc | Self::V1 | Self::AuthH2 => {
                    let mut settings = h2::client::Builder::new();
                    let (sender, connection) = settings
                        .initial_connection_window_size(WINDOW_BYTES)
                        // Late answers to cancelled calls must not pass for an attack.
                        .data_frame_budget(u32::MAX as usize)
                        .handshake(socket)
                        .await?;
                    tokio::spawn(connection);
                    let caller = if self == Self::AuthH2 { Caller::AuthH2 } else { Caller::Grpc };
                    caller(sender, uri.clone())
                }
                _ => {
                    let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
                    tokio::spawn(connection);
                    let caller = if self == Self::Auth { Caller::Auth } else { Caller::Json };
                    caller(sender, uri.clone())
                }
            });
        }
        Ok(all)
    }
}

impl Caller {
    /// `Code::Unknown` if the service answered with an error.
    pub async fn call(
        &mut self,
        body: Bytes,
        timeout: Option<&HeaderValue>,
    ) -> anyhow::Result<Code> {
        match self {
            Self::Grpc(sender, uri) => {
                let request = Request::post(uri.clone())
                    .header(
                        hyper::header::CONTENT_TYPE,
                        const { HeaderValue::from_static("application/grpc") },
                    )
                    .header(hyper::header::TE, const { HeaderValue::from_static("trailers") });
                let request =
                    timeout.into_iter().fold(request, |it, time| it.header(&GRPC_TIMEOUT, time));
                std::future::poll_fn(|context| sender.poll_ready(context)).await?;
                let (response, mut stream) = sender.send_request(request.body(())?, false)?;
                stream.send_data(body, true)?;
                let message = read_all(response.await?.into_body()).await?;
                let Some(answer) = message.get(GRPC_PREFIX_BYTES..) else {
                    return Ok(Code::Unknown);
                };
                Ok(if Verdict::decode(answer)?.code == 1 { Code::Ok } else { Code::OverLimit })
            }
            Self::Client(client) => {
                let attributes = CheckRequest::decode(body)?.attributes.into_iter();
                let call =
                    attributes.fold(Call::new(), |call, (name, value)| call.attribute(name, value));
                Ok(match client.check(&call).await {
                    Ok(_) => Code::Ok,
                    Err(Error::Refused(_)) => Code::OverLimit,
                    Err(_) => Code::Unknown,
                })
            }
            Self::Json(sender, uri) => {
                let request = Request::post(uri.clone())
                    .header(hyper::header::HOST, HeaderValue::from_static("localhost"))
                    .header(
                        hyper::header::CONTENT_TYPE,
                        HeaderValue::from_static("application/json"),
                    );
                send(sender, request.body(Full::new(body))?).await
            }
            Self::Auth(sender, uri) => {
                let request = with_headers(uri, &body)?
                    .header(hyper::header::HOST, HeaderValue::from_static("localhost"));
                send(sender, request.body(Full::default())?).await
            }
            Self::AuthH2(sender, uri) => {
                std::future::poll_fn(|context| sender.poll_ready(context)).await?;
                let (response, _) =
                    sender.send_request(with_headers(uri, &body)?.body(())?, true)?;
                let (head, body) = response.await?.into_parts();
                read_all(body).await?;
                Ok(verdict(head.status))
            }
        }
    }
}

/// `lines` has each header's name and then its value.
fn with_headers(uri: &Uri, lines: &[u8]) -> anyhow::Result<hyper::http::request::Builder> {
    let headers = str::from_utf8(lines)?.lines().tuples();
    Ok(headers
        .fold(Request::get(uri.clone()), |request, (name, value)| request.header(name, value)))
}

async fn send(
    sender: &mut http1::SendRequest<Full<Bytes>>,
    request: Request<Full<Bytes>>,
) -> anyhow::Result<Code> {
    sender.ready().await?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    body.collect().await?;
    Ok(verdict(head.status))
}

async fn read_all(mut body: h2::RecvStream) -> anyhow::Result<Vec<u8>> {
    let mut all = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        all.extend_from_slice(&chunk);
    }
    Ok(all)
}

fn verdict(status: StatusCode) -> Code {
    match status {
        StatusCode::OK => Code::Ok,
        StatusCode::TOO_MANY_REQUESTS => Code::OverLimit,
        _ => Code::Unknown,
    }
}
