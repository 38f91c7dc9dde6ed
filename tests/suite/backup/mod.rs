//! `weir backup` and `weir restore`.

mod files;
mod merging;
mod moving;

use serde_json::Value;

use crate::support::weir::Weir;

const POLICY: &str = "
default_tier: free
limits:
  hour: { rate: 1000/hour, match: { case: window } }
  bucket: { rate: 1/day, burst: 1000, match: { case: bucket } }
  user: { quota: 1000/month, per: [user], match: { case: user } }
  jobs: { concurrent: 1, match: { case: lease } }
  pack: { balance: requests, match: { case: pack } }
tiers:
  free: { month: { quota: 10/month, notify: 80%, match: { case: quota } } }
  pro: { month: { quota: 1000/month, match: { case: quota } } }
shared:
  pool: { quota: 1000/month, match: { case: pool } }";

impl Weir {
    /// Writes a backup in the service's folder, and returns its path.
    fn back_up(&self) -> String {
        let path = self.process.path("backup.weir").display().to_string();
        self.tell(&format!("backup {path}"));
        path
    }

    /// Lists the actions in the audit log, newest first.
    fn actions(&self, arguments: &str) -> Vec<String> {
        let log = self.json(format!("audit {arguments}").trim());
        let action = |entry: &Value| entry["action"].as_str().unwrap().to_owned();
        log.as_array().unwrap().iter().map(action).collect()
    }
}
