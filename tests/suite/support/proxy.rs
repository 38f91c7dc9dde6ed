use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

/// Stands between Weir and Redis, to lose or hold the replies to scripts.
#[derive(Default)]
pub struct Faults {
    /// Closes the connection in place of the next reply.
    pub cut_next_reply: AtomicBool,
    pub hold_replies: AtomicBool,
    pub scripts_answered: AtomicU64,
}

/// Returns the proxy's URL.
pub async fn start(redis_port: u16) -> (String, Arc<Faults>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let faults = Arc::<Faults>::default();
    let shared = Arc::clone(&faults);
    tokio::spawn(async move {
        while let Ok((weir, _)) = listener.accept().await {
            tokio::spawn(relay(weir, redis_port, Arc::clone(&shared)));
        }
    });
    (url, faults)
}

async fn relay(mut weir: TcpStream, redis_port: u16, faults: Arc<Faults>) -> std::io::Result<()> {
    let mut redis = TcpStream::connect(("127.0.0.1", redis_port)).await?;
    let (mut command, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let mut awaits_script = false;
    loop {
        tokio::select! {
            read = weir.read(&mut command) => {
                let read @ 1.. = read? else { return Ok(()) };
                awaits_script |= has_script(&command[..read]);
                redis.write_all(&command[..read]).await?;
            }
            read = redis.read(&mut reply) => {
                let read @ 1.. = read? else { return Ok(()) };
                if std::mem::take(&mut awaits_script) && !faults.lets_reply_through().await {
                    return Ok(());
                }
                weir.write_all(&reply[..read]).await?;
            }
        }
    }
}

fn has_script(commands: &[u8]) -> bool {
    let has = |word: &[u8]| commands.windows(word.len()).any(|it| it == word);
    has(b"weir:") && (has(b"EVAL") || !has(b"EXISTS") && !has(b"ZADD") && !has(b"ZREM"))
}

impl Faults {
    async fn lets_reply_through(&self) -> bool {
        self.scripts_answered.fetch_add(1, SeqCst);
        while self.hold_replies.load(SeqCst) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        !self.cut_next_reply.swap(false, SeqCst)
    }
}
