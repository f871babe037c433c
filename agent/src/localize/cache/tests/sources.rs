//! What is taken from a source, and when.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
};

use heddle_proto::{
    Span,
    v1::{self, Visibility::*},
};
use sha2::{Digest, Sha256};

use super::{rig::*, site::Site};
use crate::localize::unpack::tests::{TEXT, gzip, tar, zip};

fn put(rig: &Rig, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = rig.scratch.at(name);
    fs::write(&path, content).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    url(&path)
}

fn url(path: &Path) -> String {
    url::Url::from_file_path(path).unwrap().into()
}

#[tokio::test]
async fn files_and_archives_arrive_in_numbered_directories_with_nothing_left_over() {
    let rig = Rig::new(|_| {});
    let source = put(&rig, "50% #1: é", [7; 512]);
    assert!(rig.refusal(&file(&source, Public)).await.ends_with("is not public"));
    for visibility in [Private, Application] {
        let copy = rig.path(&rig.get(&file(&source, visibility)).await);
        let modes =
            [&copy, copy.parent().unwrap()].map(|path| path.metadata().unwrap().mode() & 0o7777);
        assert!(modes == [0o555, 0o755] && copy.ends_with("50% #1: é"), "{copy:?} {modes:?}");
        assert_eq!(fs::read(copy).unwrap(), [7; 512]);
    }
    let items = [("inner", TEXT)];
    for (name, bytes) in
        [("1.tar", tar(&items)), ("1.tgz", gzip(&tar(&items))), ("1.ZIP", zip(&items))]
    {
        let copy = rig.path(&rig.get(&archive(&put(&rig, name, bytes), Private)).await);
        assert!(copy.ends_with(name) && copy.join("inner").is_file());
    }
    assert_eq!(rig.on_disk(), ["11", "10", "12", "13", "14"]);
}

#[tokio::test]
async fn a_directory_is_copied_again_when_anything_in_it_changes() {
    let rig = Rig::new(|_| {});
    fs::create_dir_all(rig.scratch.at("tree/deep")).unwrap();
    symlink("deep/file", rig.scratch.at("tree/link")).unwrap();
    let resource = file(&url(&rig.scratch.at("tree")), Private);
    for (text, number) in [("one", 10), ("three", 11)] {
        put(&rig, "tree/deep/file", text);
        for _ in 0..2 {
            let lease = rig.get(&resource).await;
            assert_eq!(fs::read_to_string(rig.path(&lease).join("link")).unwrap(), text);
            assert_eq!(lease.place().number, number);
        }
    }
    until(async || rig.on_disk() == ["11"]).await;
}

#[tokio::test]
async fn a_new_version_is_fetched_even_from_a_server_that_botches_head() {
    for status in [200, 404, 405, 501] {
        let (rig, site) = (Rig::new(|_| {}), Site::serving("one").await);
        site.set(|manner| manner.botches_head = Some(status));
        let resource = file(&site.url("f"), Public);
        assert_eq!([rig.text(&resource).await, rig.text(&resource).await], ["one", "one"]);
        site.set(|manner| (manner.body, manner.etag) = ("two".into(), Some(2)));
        assert_eq!(rig.text(&resource).await, "two");
        assert_eq!(site.heard("GET") - site.heard("bytes=0-0"), 2, "{status}");
    }
}

#[tokio::test]
async fn a_download_has_a_deadline() {
    let rig = Rig::new(|all| all.fetch.total_timeout = Span::millis(300));
    let site = Site::serving("text").await;
    site.set(|manner| manner.stalls = true);
    assert!(rig.refusal(&file(&site.url("f"), Public)).await.ends_with("(fetch.total_timeout)"));
    assert!(rig.on_disk().is_empty());
}

#[tokio::test]
async fn a_source_with_no_validator_is_kept_only_if_a_hash_pins_it() {
    let (rig, site) = (Rig::new(|_| {}), Site::serving("one").await);
    site.set(|manner| manner.etag = None);
    let loose = file(&site.url("loose"), Public);
    let sha256 = format!("{:x}", Sha256::digest("one"));
    let pinned = v1::LocalResource { sha256: sha256.clone(), ..file(&site.url("pinned"), Public) };
    assert_eq!([rig.text(&loose).await, rig.text(&pinned).await], ["one", "one"]);
    site.set(|manner| manner.body = "two".into());
    assert_eq!([rig.text(&loose).await, rig.text(&pinned).await], ["two", "one"]);
    until(async || rig.on_disk() == ["11"]).await;

    let message = rig.refusal(&v1::LocalResource { sha256: sha256.clone(), ..loose }).await;
    assert!(message.contains(&sha256) && message.contains(&format!("{:x}", Sha256::digest("two"))));
}

#[tokio::test]
async fn a_stall_is_retried_a_bounded_number_of_times() {
    let rig = Rig::new(|all| (all.fetch.stall_timeout, all.fetch.retries) = (Span::millis(500), 1));
    let site = Site::serving("text").await;
    site.set(|manner| manner.stalls = true);
    assert!(rig.refusal(&file(&site.url("f"), Public)).await.contains("nothing came for 500ms"));
    assert_eq!((site.heard("GET"), rig.on_disk().len()), (2, 0));
}

#[tokio::test]
async fn the_policy_holds_for_what_a_name_resolves_to_and_for_redirects() {
    let (site, hidden) = (Site::serving("").await, Site::serving("").await);
    let by_name = hidden.url("f").replace("127.0.0.1", "localhost");
    let closed = Rig::new(|settings| settings.fetch.allow_loopback = false);
    let message = closed.refusal(&file(&by_name, Public)).await;
    assert!(
        message.contains("from localhost (") && message.ends_with("allow_loopback"),
        "{message}"
    );

    let listed = Rig::new(|all| all.fetch.hosts = vec!["localhost".to_owned().try_into().unwrap()]);
    site.set(|manner| manner.redirects = Some(hidden.url("f")));
    let message =
        listed.refusal(&file(&site.url("f").replace("127.0.0.1", "localhost"), Public)).await;
    assert!(message.ends_with("from 127.0.0.1 (fetch.hosts)"), "{message}");
    assert_eq!((site.heard(""), hidden.heard("")), (1, 0));
}
