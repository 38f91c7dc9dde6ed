//! Reports whose API key was revoked while their work was under way.

use super::{dollars_left, priced};
use crate::support::{calls::Service, weir::Weir};

#[tokio::test]
async fn a_report_settles_for_the_last_owner_what_began_before_the_revocation() {
    let policy = "limits:
  budget: { quota: $1/month, meter: usd }
  running: { concurrent: 1 }
tenants: { in-policy: { keys: [k-in-policy] } }";
    let weir = Weir::start(&priced(policy), &[]).await;
    weir.tell("key add added k-added");
    for tenant in ["in-policy", "added"] {
        let call = format!("api_key=k-{tenant} remote_address=192.0.2.1 model=large-1");
        let run = async |lease: &str, meanwhile: &dyn Fn()| {
            let ask = format!("{call} lease={lease} | meter=output #hits=4000");
            assert!(weir.call(&ask).await.allowed());
            meanwhile();
            let report = format!("{call} lease={lease} release={lease} | spent=output #hits=1000");
            weir.call(&report).await;
        };
        run("before", &|| drop(weir.tell(&format!("key revoke k-{tenant}")))).await;
        assert_eq!(dollars_left(&weir, tenant).await, "0.925");
        assert_eq!(weir.used(tenant, "running").await.0, 0);

        // Whoever still has the key calls as an anonymous client, and pays as one.
        run("after", &|| ()).await;
        assert_eq!(dollars_left(&weir, tenant).await, "0.925");

        weir.call(&format!("{call} | spent=output #hits=1000")).await;
        assert_eq!(dollars_left(&weir, tenant).await, "0.85");
    }
    let anonymous = weir.call("remote_address=192.0.2.1 #hits=0").await;
    assert_eq!(anonymous.header("X-RateLimit-Remaining-Usd"), Some("0.85"));
}
