//! Sends a span for each call by OTLP. The span continues the caller's trace.

use std::sync::OnceLock;

use anyhow::Context as _;
use http::HeaderMap;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{SpanKind, TraceContextExt, Tracer, TracerProvider, get_active_span},
};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

use crate::activity::Verdict;

const TRACES_PATH: &str = "/v1/traces";

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Turns traces on. Spans wait in a bounded queue for a thread of the provider's own.
pub fn start(collector: &str) -> anyhow::Result<SdkTracerProvider> {
    // The error does not quote it, since it may hold a password.
    let is_url = ["http://", "https://"].iter().any(|scheme| collector.starts_with(scheme));
    anyhow::ensure!(is_url, "write --otlp like http://collector:4318");
    let url = collector.trim_end_matches('/').trim_end_matches(TRACES_PATH);
    let exporter = SpanExporter::builder().with_http().with_endpoint([url, TRACES_PATH].concat());
    let exporter = exporter.build().ok().context("--otlp is not a valid URL")?;
    let mut resource = Resource::builder();
    if std::env::var_os("OTEL_SERVICE_NAME").is_none() {
        resource = resource.with_service_name("weir");
    }
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter);
    let provider = provider.with_resource(resource.build()).build();
    TRACER.get_or_init(|| provider.tracer("weir"));
    Ok(provider)
}

/// Starts a call's span, unless traces are off. The span ends when its context is dropped.
pub fn span(name: &str, headers: &HeaderMap) -> Option<Context> {
    let tracer = TRACER.get()?;
    let caller = TraceContextPropagator::new().extract(&HeaderExtractor(headers));
    let span = tracer.span_builder(name.to_owned()).with_kind(SpanKind::Server);
    Some(caller.with_span(span.start_with_context(tracer, &caller)))
}

/// Tells the current span of the decision.
pub fn describe(domain: &str, verdict: Verdict, limit: Option<&str>) {
    if TRACER.get().is_some() {
        let facts = [("weir.domain", domain), ("weir.result", verdict.name())];
        let facts = facts.into_iter().chain(limit.map(|limit| ("weir.limit", limit)));
        let facts = facts.map(|(name, value)| KeyValue::new(name, value.to_owned()));
        get_active_span(|span| span.set_attributes(facts));
    }
}
