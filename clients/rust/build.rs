//! Compiles weir.proto into the messages and the gRPC stub of `weir.v1`.

use std::{error::Error, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    // `proto` is a link to the server's folder, which `cargo package` replaces with a copy. On
    // Windows, Git checks a link out as a plain file.
    let folder = if Path::new("proto").is_dir() { "proto" } else { "../../proto/weir/v1" };
    println!("cargo:rerun-if-changed={folder}/weir.proto");

    tonic_prost_build::configure()
        .build_transport(false)
        .build_server(false)
        .codec_path("crate::codec::SmallBuffers")
        // Maps are sorted, so that equal requests encode alike.
        .btree_map(".")
        .compile_fds(protox::compile(["weir.proto"], [folder])?)?;
    Ok(())
}
