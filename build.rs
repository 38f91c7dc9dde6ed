//! Compiles proto/ into gRPC code, proto3 JSON and the descriptors that reflection serves.

use std::{env, error::Error, fs, path::Path};

use prost::Message;

/// This message is written by hand in src/proto/envoy.rs, so that a value need not be UTF-8.
const ENTRY: &str = ".envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    // The console is built in, and a file that is added to it would otherwise go unseen.
    println!("cargo:rerun-if-changed=console/src");
    let served = ["envoy/service/ratelimit/v3/rls.proto", "weir/v1/weir.proto"];
    let xds =
        ["envoy/service/discovery/v3/ads.proto", "ratelimit/config/ratelimit/v3/config.proto"];

    tonic_prost_build::configure()
        .build_transport(false)
        // Maps are sorted, so that equal requests encode alike.
        .btree_map(".")
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .extern_path(ENTRY, "crate::proto::envoy::Entry")
        .compile_fds(protox::compile([served, xds].concat(), ["proto"])?)?;

    let descriptors = protox::compile(served, ["proto"])?.encode_to_vec();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), &descriptors)?;
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors)?
        .exclude([ENTRY])
        .build(&[".envoy"])?;
    // Zeros and falses are written out, so that `allowed` and `remaining` are always there.
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors)?
        .btree_map(["."])
        .emit_fields()
        .build(&[".weir"])?;
    Ok(())
}
