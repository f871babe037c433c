//! Who shares a download, and what one request can do to another.

use heddle_proto::v1::{self, Visibility::*};

use super::{rig::*, site::Site};

#[tokio::test]
async fn requests_share_a_download_as_far_as_their_visibility_allows() {
    for (visibility, downloads) in [(Public, 1), (Private, 3)] {
        let (rig, site) = (Rig::new(|_| {}), Site::serving("text").await);
        let resource = file(&site.url("f"), visibility);
        let users = ["ann", "bob", "cy"].into_iter().cycle().take(200);
        for request in users.map(|user| rig.ask(user, &resource)).collect::<Vec<_>>() {
            request.await.unwrap().unwrap();
        }
        assert_eq!((site.heard("GET"), site.heard("HEAD")), (downloads, 200));
        assert_eq!(rig.on_disk().len(), downloads);
    }
}

#[tokio::test]
async fn a_download_with_no_validator_is_not_shared() {
    let (rig, site) = (Rig::new(|_| {}), Site::serving("one").await);
    let resource = file(&site.url("f"), Public);
    site.set(|manner| (manner.etag, manner.stalls) = (None, true));
    let _first = rig.ask("bob", &resource);
    until(async || rig.on_disk() == ["10_tmp"] && site.heard("GET") == 1).await;
    site.set(|manner| manner.body = "two".into());
    let second = rig.ask("ann", &resource);
    until(async || rig.waiting() == 2).await;
    site.set(|manner| manner.stalls = false);
    let lease = second.await.unwrap().unwrap();
    assert_eq!(std::fs::read(rig.path(&lease)).unwrap(), b"two");
}

#[tokio::test]
async fn a_download_outlives_its_first_requester() {
    let (rig, site) = (Rig::new(|_| {}), Site::serving("text").await);
    let resource = file(&site.url("f"), Public);
    site.set(|manner| manner.stalls = true);
    let first = rig.ask("bob", &resource);
    until(async || site.heard("GET") == 1).await;
    let second = rig.ask("ann", &resource);
    until(async || rig.waiting() == 2).await;
    first.abort();
    until(async || rig.waiting() == 1).await;
    site.set(|manner| manner.stalls = false);
    let lease = second.await.unwrap().unwrap();
    assert_eq!((std::fs::read(rig.path(&lease)).unwrap(), site.heard("GET")), (b"text".into(), 1));
}

#[tokio::test]
async fn a_download_that_nobody_waits_for_gives_up_its_turn() {
    let rig = Rig::new(|settings| settings.fetch.downloads_per_user = 1);
    let (slow, quick) = (Site::serving("slow").await, Site::serving("quick").await);
    slow.set(|manner| manner.stalls = true);
    let killed = rig.ask("ann", &file(&slow.url("f"), Private));
    until(async || rig.on_disk() == ["10_tmp"]).await;
    killed.abort();
    assert_eq!(rig.text(&file(&quick.url("f"), Private)).await, "quick");
    assert_eq!(rig.on_disk(), ["11"]);
}

#[tokio::test]
async fn a_failed_download_fails_all_its_waiters_and_is_not_remembered() {
    let (rig, site) = (Rig::new(|_| {}), Site::serving("text").await);
    let resource = file(&site.url("f"), Public);
    site.set(|manner| (manner.stalls, manner.truncates) = (true, true));
    let waiters = ["ann", "bob"].map(|user| rig.ask(user, &resource));
    until(async || rig.waiting() == 2).await;
    site.set(|manner| manner.stalls = false);
    for waiter in waiters {
        let message = waiter.await.unwrap().err().unwrap();
        assert!(message.ends_with("/f: the download broke off after 2 of 4 bytes"), "{message}");
    }
    assert!(rig.list().await.is_empty() && rig.on_disk().is_empty());

    site.set(|manner| manner.truncates = false);
    let _third = rig.get(&resource).await;
    until(async || rig.list().await[0].references == 1).await;
}

#[tokio::test]
async fn nobody_waits_in_another_users_queue() {
    let rig = Rig::new(|settings| settings.fetch.downloads_per_user = 1);
    let (slow, quick) = (Site::serving("slow").await, Site::serving("quick").await);
    slow.set(|manner| manner.stalls = true);
    let _stuck = rig.ask("bob", &file(&slow.url("f"), Public));
    until(async || slow.heard("GET") == 1).await;
    let shared = file(&quick.url("f"), Public);
    let queued = rig.ask("bob", &shared);
    until(async || quick.heard("HEAD") == 1).await;
    assert_eq!(rig.text(&shared).await, "quick");
    assert!(!queued.is_finished());
}

#[tokio::test]
async fn a_credential_is_needed_every_time_and_goes_nowhere_else() {
    let mut rig = Rig::new(|_| {});
    let (site, elsewhere) = (Site::serving("own").await, Site::serving("other").await);
    site.set(|manner| manner.wants = Some("Bearer secret"));
    let (prefix, authorization) = (site.url(""), "Bearer secret".into());
    rig.credentials = vec![v1::Credential { prefix, authorization, ..Default::default() }];
    let url = site.url("f?signature=secret");
    assert_eq!(rig.text(&file(&url, Private)).await, "own");
    assert_eq!(rig.list().await[0].url, site.url("f"));
    let message = rig.refusal(&file(&url, Public)).await;
    assert!(message.contains("401") && !message.contains("secret"), "{message}");

    let credentials = std::mem::take(&mut rig.credentials);
    assert!(rig.refusal(&file(&url, Private)).await.contains("401"));
    rig.credentials = credentials;
    site.set(|manner| manner.redirects = Some(elsewhere.url("f")));
    assert_eq!(rig.text(&file(&site.url("g"), Private)).await, "other");
    assert_eq!(elsewhere.heard("secret"), 0);
}
