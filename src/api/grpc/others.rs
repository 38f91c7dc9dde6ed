//! Hands the streams that are not decisions to tonic, which serves health and reflection.

use std::{error::Error, future::poll_fn, mem};

use bytes::Bytes;
use futures_util::stream::poll_fn as stream_of;
use h2::{RecvStream, server::SendResponse};
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use tonic::{body::Body, service::Routes};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tower::Service;

use super::IncomingCall;
use crate::{
    api::is_grpc,
    proto::{DESCRIPTORS, envoy::SERVICE_NAME},
};

/// Health is given under each of these names. The second is the one that envoyproxy/ratelimit has.
const HEALTH_NAMES: [&str; 4] = ["", "ratelimit", SERVICE_NAME, "weir.v1.Limiter"];
/// A request for health or reflection holds only a name.
const MAX_MESSAGE_BYTES: usize = 4 << 10;

/// The services that tonic provides.
pub struct OtherServices(Routes);

impl OtherServices {
    pub fn new(health: HealthReporter) -> Result<Self, tonic_reflection::server::Error> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let health = HealthServer::new(HealthService::from_health_reporter(health));
        let routes = Routes::new(health.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(
                reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE_BYTES),
            );
        Ok(Self(routes.prepare()))
    }

    /// Answers a stream in a task of its own. An unknown method gets tonic's error.
    pub fn serve(&self, IncomingCall { request, mut respond, .. }: IncomingCall) {
        let mut routes = self.0.clone();
        tokio::spawn(async move {
            let response = if request.headers().get(CONTENT_TYPE).is_some_and(is_grpc) {
                tokio::select! {
                    Ok(response) = routes.call(request.map(to_body)) => response,
                    _ = poll_fn(|context| respond.poll_reset(context)) => return,
                }
            } else {
                not_grpc()
            };
            if let Err(error) = send(response, respond).await {
                tracing::debug!("a stream ended: {error}");
            }
        });
    }
}

/// Gives the answer to a request that is not gRPC. A gRPC error would come with HTTP status 200,
/// which a caller of /json would take for a yes.
pub fn not_grpc() -> Response<Body> {
    let text = "This port serves gRPC. JSON goes to the --http port.\n".to_owned();
    let mut response = Response::new(Body::new(text));
    *response.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
    response
}

/// Sets the status that the health service gives under each of its names.
pub async fn report_health(health: &HealthReporter, healthy: bool) {
    let status = if healthy { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in HEALTH_NAMES {
        health.set_service_status(service, status).await;
    }
}

/// Makes a body that lets the caller send more as it is read.
fn to_body(mut stream: RecvStream) -> Body {
    Body::new(StreamBody::new(stream_of(move |context| {
        stream.poll_data(context).map(|data| {
            let data = data?.and_then(|data| {
                stream.flow_control().release_capacity(data.len())?;
                Ok(Frame::data(data))
            });
            Some(data)
        })
    })))
}

/// Sends a response that may go on for good, as that of a health watch does. It takes the next part
/// only when the caller has made room for the last, so a caller that does not read costs no memory.
async fn send(
    response: Response<Body>,
    mut respond: SendResponse<Bytes>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (head, mut body) = response.into_parts();
    let mut stream = respond.send_response(Response::from_parts(head, ()), body.is_end_stream())?;
    if body.is_end_stream() {
        return Ok(());
    }
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame.transpose()?,
            reset = poll_fn(|context| stream.poll_reset(context)) => return Ok(reset.map(drop)?),
        };
        match frame.map(Frame::into_data) {
            None => return Ok(stream.send_data(Bytes::new(), true)?),
            Some(Err(mut trailers)) => {
                let trailers = trailers.trailers_mut().map(mem::take).unwrap_or_default();
                return Ok(stream.send_trailers(trailers)?);
            }
            Some(Ok(data)) => {
                stream.reserve_capacity(1);
                while stream.capacity() == 0 {
                    poll_fn(|context| stream.poll_capacity(context))
                        .await
                        .ok_or("it was reset")??;
                }
                stream.send_data(data, false)?;
            }
        }
    }
}
