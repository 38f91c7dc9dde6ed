//! The front ends. They only translate: none knows an algorithm.

mod codec;
pub mod grpc;
pub mod http;
pub mod proto;
mod rls;
