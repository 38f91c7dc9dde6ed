//! Compiles proto/ into gRPC code, proto3 JSON and the descriptors that reflection serves.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

/// Written by hand in src/api/proto.rs, so that a value need not be UTF-8.
const ENTRY: &str = ".envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["envoy/service/ratelimit/v3/rls.proto"], ["proto"])?;
    let encoded = descriptors.encode_to_vec();
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), &encoded)?;

    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::api::codec::SmallBuffers")
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .extern_path(ENTRY, "crate::api::proto::Entry")
        .compile_fds(descriptors)?;
    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .exclude([ENTRY])
        .build(&[".envoy"])?;
    Ok(())
}
