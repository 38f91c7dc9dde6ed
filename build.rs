//! Compiles proto/ into gRPC code, proto3 JSON and the descriptors that reflection serves.

use std::error::Error;

/// Written by hand in src/proto/envoy.rs, so that a value need not be UTF-8.
const ENTRY: &str = ".envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    // It is built in, and a file that is added there would otherwise go unseen.
    println!("cargo:rerun-if-changed=console/src");
    let served = ["envoy/service/ratelimit/v3/rls.proto", "weir/v1/weir.proto"];
    let xds =
        ["envoy/service/discovery/v3/ads.proto", "ratelimit/config/ratelimit/v3/config.proto"];
    #[cfg(feature = "server")]
    compile_for_server(&prost::Message::encode_to_vec(&protox::compile(served, ["proto"])?))?;

    tonic_prost_build::configure()
        .build_transport(false)
        .build_server(cfg!(feature = "server"))
        .codec_path("crate::proto::codec::SmallBuffers")
        // In order, so that equal requests encode alike.
        .btree_map(".")
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .extern_path(ENTRY, "crate::proto::envoy::Entry")
        .compile_fds(protox::compile([served, xds].concat(), ["proto"])?)?;
    Ok(())
}

#[cfg(feature = "server")]
fn compile_for_server(descriptors: &[u8]) -> Result<(), Box<dyn Error>> {
    std::fs::write(
        std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors,
    )?;
    pbjson_build::Builder::new()
        .register_descriptors(descriptors)?
        .exclude([ENTRY])
        .build(&[".envoy"])?;
    // With zeros and falses written out, so that `allowed` and `remaining` are always there.
    pbjson_build::Builder::new()
        .register_descriptors(descriptors)?
        .btree_map(["."])
        .emit_fields()
        .build(&[".weir"])?;
    Ok(())
}
