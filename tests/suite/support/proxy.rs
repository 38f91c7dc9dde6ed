//! Stands between Weir and Redis, to delay, hold or lose replies, or to play a managed service.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::BytesMut;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{resp::take_command, while_set};

#[derive(Default)]
pub struct Faults {
    /// Closes the connection in place of the next reply to a script.
    pub cut_next_reply: AtomicBool,
    /// Closes the connection in place of the next reply to a transaction with `LPUSH`.
    pub cut_next_push: AtomicBool,
    pub hold_replies: AtomicBool,
    pub scripts_answered: AtomicU64,
    /// Every reply comes this many milliseconds late.
    pub delay: AtomicU64,
    /// Nothing passes in either direction, and no connection is closed.
    pub is_partitioned: AtomicBool,
}

/// How the server behind the proxy seems to differ from Redis.
#[derive(Clone, Copy, Default)]
pub struct Disguise {
    /// INFO says that it is no Cluster.
    pub hides_cluster: bool,
    /// It answers with an error to a script of which this holds, given its text and how many keys it declares.
    pub refuses_script: Option<fn(&str, usize) -> bool>,
}

/// Returns the proxy's URL.
pub async fn start(redis_port: u16) -> (String, Arc<Faults>) {
    start_as(redis_port, Disguise::default()).await
}

pub async fn start_as(redis_port: u16, disguise: Disguise) -> (String, Arc<Faults>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let faults = Arc::<Faults>::default();
    let shared = Arc::clone(&faults);
    tokio::spawn(async move {
        while let Ok((weir, _)) = listener.accept().await {
            tokio::spawn(relay(weir, redis_port, disguise, Arc::clone(&shared)));
        }
    });
    (url, faults)
}

async fn relay(
    mut weir: TcpStream,
    redis_port: u16,
    disguise: Disguise,
    faults: Arc<Faults>,
) -> std::io::Result<()> {
    let mut redis = TcpStream::connect(("127.0.0.1", redis_port)).await?;
    [&weir, &redis].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let ((mut from_weir, mut to_weir), (mut from_redis, mut to_redis)) =
        (weir.split(), redis.split());
    let (awaits_script, (replies, mut due)) = (AtomicBool::new(false), mpsc::unbounded_channel());
    let is_cut = AtomicBool::new(false);
    let forward = async {
        let mut buffer = BytesMut::with_capacity(1 << 16);
        while from_weir.read_buf(&mut buffer).await? > 0 {
            while_set(&faults.is_partitioned).await;
            while let Some(words) = take_command(&mut buffer) {
                // Weir's regular check runs a script too, which does nothing.
                awaits_script.fetch_or(
                    words[0].starts_with(b"EVAL") && !words[1].ends_with(b"return 1"),
                    SeqCst,
                );
                let cuts = words[0] == b"LPUSH" && faults.cut_next_push.swap(false, SeqCst);
                is_cut.fetch_or(cuts, SeqCst);
                let words =
                    if disguise.refuses(&words) { vec![b"REFUSED".to_vec()] } else { words };
                to_redis.write_all(&redis::Cmd::new().arg(words).get_packed_command()).await?;
            }
        }
        Ok(())
    };
    let receive = async {
        let mut reply = Vec::with_capacity(1 << 16);
        while from_redis.read_buf(&mut reply).await? > 0 {
            let flag = b"cluster_enabled:1";
            if let Some(at) = memchr::memmem::find(&reply, flag).filter(|_| disguise.hides_cluster)
            {
                reply[at + flag.len() - 1] = b'0';
            }
            let time = Instant::now() + Duration::from_millis(faults.delay.load(SeqCst));
            let _ = replies.send((time, awaits_script.swap(false, SeqCst), reply.split_off(0)));
        }
        Ok(())
    };
    let answer = async {
        while let Some((time, is_of_script, reply)) = due.recv().await {
            if time > Instant::now() {
                sleep_until(time).await;
            }
            while_set(&faults.is_partitioned).await;
            if is_cut.load(SeqCst) || is_of_script && !faults.lets_reply_through().await {
                break;
            }
            to_weir.write_all(&reply).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = forward => ended,
        ended = receive => ended,
        ended = answer => ended,
    }
}

impl Disguise {
    fn refuses(&self, words: &[Vec<u8>]) -> bool {
        let text = |place: usize| str::from_utf8(&words[place]).unwrap();
        words[0] == b"EVAL"
            && self.refuses_script.is_some_and(|it| it(text(1), text(2).parse().unwrap()))
    }
}

impl Faults {
    async fn lets_reply_through(&self) -> bool {
        self.scripts_answered.fetch_add(1, SeqCst);
        while_set(&self.hold_replies).await;
        !self.cut_next_reply.swap(false, SeqCst)
    }
}
