//! Imports rows as fast as Weir lets it, and fails none.
//!
//! ```sh
//! weir serve --policy config/imports.yaml
//! cargo run --example paced_import -- 127.0.0.1:8081
//! ```

use std::{
    error::Error,
    time::{Duration, Instant},
};

use weir_client::{Call, Client};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).ok_or("give Weir's gRPC address")?;
    let weir = Client::new(&address, "imports")?;
    let call = Call::new().tenant("acme");

    let started = Instant::now();
    for row in 0..10 {
        weir.wait_until_allowed(&call, Duration::from_secs(60)).await?;
        println!("row {row} after {} ms", started.elapsed().as_millis());
    }
    Ok(())
}
