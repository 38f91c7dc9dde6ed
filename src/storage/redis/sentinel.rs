//! Asks a Sentinel for the primary, and listens for its news of a failover.

use std::{collections::HashMap, sync::Arc};

use futures_util::StreamExt;
use itertools::Itertools;
use redis::aio::MultiplexedConnection;
use tokio::{sync::Notify, task::JoinHandle};

use super::{
    dial::{Address, Dialer},
    discovery::Failure,
};

/// A Sentinel names the new primary from the first of these events on, or if it does not lead the
/// failover, from the second.
const FAILOVER_EVENTS: [&str; 2] = ["+promoted-slave", "+switch-master"];

pub struct Sentinels {
    /// The name that Sentinels know the primary by.
    pub watched: Option<String>,
    listener: Option<(Address, JoinHandle<()>)>,
}

impl Sentinels {
    pub fn new(watched: Option<String>) -> Self {
        Self { watched, listener: None }
    }

    pub async fn primary(
        &mut self,
        sentinel: &mut MultiplexedConnection,
    ) -> Result<Address, Failure> {
        let name = match &self.watched {
            Some(name) => name,
            None => self.watched.insert(only_watched(sentinel).await?),
        };
        let mut question = redis::cmd("SENTINEL");
        let named: Option<(String, u16)> =
            question.arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(sentinel).await?;
        let (host, port) =
            named.ok_or_else(|| Failure::Passing(format!("it watches no primary `{name}`")))?;
        Ok(format!("{host}:{port}").into())
    }

    /// Has `stale` notified of each failover from now on. Where the Sentinel's user may not
    /// subscribe, the next regular check finds the new primary.
    pub fn listen(&mut self, sentinel: &Address, dialer: &Dialer, stale: &Arc<Notify>) {
        if self.listener.as_ref().is_some_and(|(to, task)| to == sentinel && !task.is_finished()) {
            return;
        }
        let (address, dialer, stale) = (sentinel.clone(), dialer.clone(), Arc::clone(stale));
        let listen = async move {
            let Ok(mut events) = dialer.subscribe(&address, &FAILOVER_EVENTS).await else { return };
            while events.on_message().next().await.is_some() {
                stale.notify_one();
            }
        };
        self.stop_listening();
        self.listener = Some((sentinel.clone(), tokio::spawn(listen)));
    }

    fn stop_listening(&mut self) {
        if let Some((_, task)) = self.listener.take() {
            task.abort();
        }
    }
}

impl Drop for Sentinels {
    fn drop(&mut self) {
        self.stop_listening();
    }
}

async fn only_watched(sentinel: &mut MultiplexedConnection) -> Result<String, Failure> {
    let watched: Vec<HashMap<String, String>> =
        redis::cmd("SENTINEL").arg("MASTERS").query_async(sentinel).await?;
    let mut names = watched.into_iter().filter_map(|mut it| it.remove("name")).collect_vec();
    if names.len() > 1 {
        let names = names.iter().sorted().join(", ");
        return Err(Failure::Lasting(format!("choose a primary with --redis-sentinel: {names}")));
    }
    names.pop().ok_or(Failure::Passing("it watches no primary".into()))
}
