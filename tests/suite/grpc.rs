//! The gRPC port follows the protocol, however a caller frames, limits or abandons its calls.

use bytes::Bytes;
use futures_util::future::join_all;
use rustix::process::Signal;
use tonic::Code;

use crate::support::{
    bare_grpc::{Caller, framed, read_answer},
    calls::Service,
    eventually,
    redis::RedisServer,
    weir::Weir,
};

const TOKENS: &str = "limits: { tokens: { quota: 1000/day, meter: tokens } }";

#[tokio::test]
async fn a_body_may_come_a_byte_at_a_time_and_end_in_a_frame_of_its_own() {
    let weir = Weir::start("limits: { hour: 5/hour }", &[]).await;
    let (answer, mut stream) = Caller::to(&weir).await.begin(&[]).await;
    for &byte in &framed("tenant=a") {
        stream.send_data(vec![byte].into(), false).unwrap();
        tokio::task::yield_now().await;
    }
    stream.send_data(Bytes::new(), true).unwrap();
    assert_eq!(read_answer(answer).await.unwrap().remaining(), 4);
}

#[tokio::test]
async fn bodies_and_answers_may_be_larger_than_the_windows() {
    let weir = Weir::start("limits: { hour: 5/hour }", &[]).await;
    let narrow = h2::client::Builder::new().initial_window_size(7).clone();
    let caller = Caller::with_settings(&weir, &narrow).await;
    let body = framed(&format!("tenant=a filler={}", "x".repeat(3 << 20)));
    let answers = join_all((0..3).map(|_| caller.send(&[], body.clone()))).await;
    assert!(answers.into_iter().all(|answer| answer.unwrap().allowed()));
    assert_eq!(weir.passes("tenant=a", 5).await, 2);
}

#[tokio::test]
async fn a_request_that_is_not_one_plain_message_gets_its_error_and_is_not_charged() {
    let weir = Weir::start("limits: { hour: 5/hour }", &[]).await;
    let (caller, good) = (Caller::to(&weir).await, framed("tenant=a"));
    let bodies = [
        (Vec::new(), Code::Internal),
        (good[..3].to_vec(), Code::Internal),
        (good[..good.len() - 1].to_vec(), Code::Internal),
        (good.repeat(2), Code::Internal),
        ([&[1], &good[1..]].concat(), Code::Internal),
        (vec![0, 0, 0, 0, 2, 0xff, 0xff], Code::Internal),
        (vec![0, 0, 0x40, 0, 1], Code::OutOfRange),
    ];
    for (body, code) in bodies {
        let error = caller.send(&[], body.clone().into()).await.err().unwrap();
        assert_eq!(error.code(), code, "{body:?}");
    }

    let error = caller.send(&[("grpc-encoding", "gzip")], good.clone()).await.err().unwrap();
    assert_eq!(error.code(), Code::Unimplemented);
    assert_eq!(error.metadata().get("grpc-accept-encoding").unwrap(), "identity");
    let mut elsewhere = caller.clone();
    elsewhere.url.push('s');
    assert_eq!(elsewhere.send(&[], good.clone()).await.err().unwrap().code(), Code::Unimplemented);
    let (stalled, _stream) = caller.begin(&[]).await;
    assert_eq!(read_answer(stalled).await.err().unwrap().code(), Code::Unavailable);

    assert_eq!(weir.metric("weir_invalid_calls_total").await, Some(8.0));
    assert_eq!(weir.metric("weir_shed_total").await, Some(1.0));
    assert_eq!(caller.send(&[("grpc-encoding", "identity")], good).await.unwrap().remaining(), 4);
}

#[tokio::test]
async fn a_report_counts_however_late_it_is() {
    let weir = Weir::start(TOKENS, &[]).await;
    let caller = Caller::to(&weir).await;
    assert_eq!(caller.call("tenant=a meter=tokens #hits=300", "1n").await, None);
    assert_eq!(caller.call("tenant=a spent=tokens #hits=300", "1n").await, Some(true));
    assert_eq!(weir.call("tenant=a meter=tokens").await.status().limit_remaining, 699);
}

#[tokio::test]
async fn a_report_counts_though_its_caller_has_left_and_a_request_does_not() {
    let redis = RedisServer::start().await;
    let weir = Weir::start(TOKENS, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    let caller = Caller::to(&weir).await;
    caller.send(&[], framed("tenant=other meter=tokens")).await.unwrap();

    // While Weir is stopped, each call and its reset wait in the socket together.
    weir.process.signal(Signal::STOP);
    for call in ["tenant=a meter=tokens #hits=50", "tenant=a spent=tokens #hits=300"] {
        let (_answer, mut stream) = caller.begin(&[]).await;
        stream.send_data(framed(call), true).unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        stream.send_reset(h2::Reason::CANCEL);
    }
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    weir.process.signal(Signal::CONT);
    eventually("only the report is charged", async || {
        weir.call("tenant=a meter=tokens #hits=2000").await.status().limit_remaining == 700
    })
    .await;
}
