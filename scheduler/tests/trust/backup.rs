//! A backup, and the scheduler that is made from it.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown, symlink},
};

use heddle_proto::v1::{self, revoke_request::What, scheduler_client::SchedulerClient};
use heddle_scheduler::{RestoreError, init_authority, restore};
use tokio_stream::StreamExt;

use crate::harness::{Node, Site, job, submit, who};

#[test]
fn root_writes_the_state_with_its_owners_rights_alone() {
    let site = Site::new("");
    let (config, roots) = (site.config(), site.dir.path().join("roots"));
    let (state, authority) = (&config.state_dir, config.state_dir.join("authority"));
    fs::create_dir(state).and(fs::create_dir(&roots)).unwrap();
    if chown(state, Some(100_000), Some(100_000)).is_err() {
        return eprintln!("skipped: it needs root");
    }
    symlink(&roots, &authority).unwrap();
    symlink(roots.join("made"), state.join("scheduler.lock")).unwrap();
    assert!(init_authority(&config).is_err() && restore(&[][..], &config).is_err());
    assert_eq!(fs::read_dir(&roots).unwrap().count(), 0);

    fs::remove_file(&authority).unwrap();
    init_authority(&config).unwrap();
    assert_eq!(fs::metadata(authority.join("ca.key")).unwrap().uid(), 100_000);
    fs::write(roots.join("as root again"), "").unwrap();
}

#[tokio::test]
async fn a_restored_scheduler_knows_the_same_work_credentials_and_revocations() {
    let old = Site::start("").await;
    let (alices, eves) = (old.token("alice").await, old.token("eve").await);
    let certificate = old.enrolled("a", false).await;
    let node = Node::join(&old.holding(&certificate).await, "a").await.unwrap();
    let target = submit(&old.bearing(&alices).await, job()).await;
    old.revoke(What::User("eve".into())).await;
    let chunks = old.admin().await.backup(v1::BackupRequest {}).await.unwrap().into_inner();
    let archive = chunks.map(|chunk| chunk.unwrap().data).collect::<Vec<_>>().await.concat();
    assert!(matches!(restore(&*archive, &old.config()), Err(RestoreError::Occupied(_))));

    let new = Site::new("");
    let mut altered = archive.clone();
    altered[archive.len() / 2] ^= 1;
    for bad in [&altered, &archive[..archive.len() / 2], &archive[..700], &[], &[b'x'; 2000]] {
        let outcome = restore(bad, &new.config());
        assert!(matches!(outcome, Err(RestoreError::Damaged(_))), "{outcome:?}");
    }
    restore(&*archive, &new.config()).unwrap();
    let new = new.run().await;

    let mut alice = SchedulerClient::new(new.bearing(&alices).await);
    let known = alice.explain(v1::ExplainRequest { target: target.clone() }).await.unwrap();
    assert_eq!(known.into_inner().application.unwrap().id, target);
    assert!(who(&new.bearing(&eves).await).await.unwrap_err().message().contains("revoked"));
    let returned = Node::join(&new.holding(&certificate).await, "a").await.unwrap();
    assert_eq!(returned.welcome.keys, node.welcome.keys);
    assert_ne!(returned.welcome.store, node.welcome.store);
    let acts = new.acts().await;
    let done: Vec<_> = acts.iter().filter(|act| !act.refused).map(|act| &*act.method).collect();
    assert_eq!(
        done,
        ["IssueCredential", "IssueCredential", "Invite", "Enroll", "Revoke", "Backup"]
    );
}
