//! Entries over time: damage, eviction and restarts.

use std::fs;

use heddle_proto::{
    Bytes, Span,
    v1::{CacheAction, Visibility::*},
};

use super::{rig::*, site::Site};
use crate::localize::unpack::tests::{TEXT, tar};

#[tokio::test]
async fn a_copy_that_was_emptied_or_deleted_is_fetched_again() {
    let (rig, site) = (Rig::new(|_| {}), Site::serving("text").await);
    let resource = file(&site.url("f"), Public);
    damage(&rig.path(&rig.get(&resource).await), |copy| fs::write(copy, ""));
    assert_eq!(rig.text(&resource).await, "text");
    damage(&rig.path(&rig.get(&resource).await), |copy| fs::remove_file(copy));
    assert_eq!((rig.text(&resource).await.as_str(), site.heard("GET")), ("text", 3));
    until(async || rig.on_disk() == ["12"]).await;
}

#[tokio::test]
async fn deep_damage_withdraws_an_entry_whoever_finds_it() {
    for finder in ["verify", "suspect", "scrub"] {
        let interval = if finder == "scrub" { Span::millis(20) } else { Span::days(1) };
        let mut rig = Rig::new(|settings| settings.cache.scrub_interval = interval);
        let site = Site::serving(tar(&[("lib/app.jar", TEXT)])).await;
        let resource = archive(&site.url("a.tar"), Public);
        let user = rig.get(&resource).await;
        assert_eq!(rig.manage(CacheAction::Verify, "").await[0].damage, "");
        damage(&rig.path(&user).join("lib/app.jar"), |jar| fs::write(jar, "TEXT"));
        match finder {
            "verify" => _ = rig.manage(CacheAction::Verify, "").await,
            "suspect" => rig.get(&resource).await.suspect(),
            _ => {}
        }
        until(async || rig.list().await[0].damage.contains("it holds 4 bytes in 3 entries")).await;
        until(async || !rig.scratch.at("local/filecache/10/.heddle-entry").exists()).await;

        let sound = rig.path(&rig.get(&resource).await);
        assert_eq!(fs::read(sound.join("lib/app.jar")).unwrap(), b"text");
        assert_eq!(rig.on_disk(), ["10", "11"]);
        rig.restart();
        let adopted =
            rig.cache.resume(&"ann".parse().unwrap(), container().application, &user.place());
        rig.cache.start_upkeep();
        assert_eq!(rig.path(&rig.get(&resource).await), sound);
        drop(adopted.unwrap());
        until(async || rig.on_disk() == ["11"]).await;
    }
}

#[tokio::test]
async fn the_least_recently_used_goes_as_soon_as_the_target_is_passed() {
    let rig = Rig::new(|settings| settings.cache.target_size = Bytes(3 * 4096));
    let site = Site::serving("text").await;
    let _held = rig.get(&file(&site.url("a"), Public)).await;
    for name in ["b", "c", "b", "d"] {
        rig.get(&file(&site.url(name), Public)).await;
    }
    until(async || rig.on_disk() == ["10", "11", "13"]).await;
}

#[tokio::test]
async fn a_restart_keeps_what_is_whole_and_clears_the_rest() {
    let (mut rig, site) = (Rig::new(|_| {}), Site::serving("text").await);
    let resources =
        [("a", Public), ("b", Private), ("c", Application), ("d", Application), ("e", Public)]
            .map(|(name, visibility)| file(&site.url(name), visibility));
    let mut places = Vec::new();
    for resource in &resources {
        places.push(rig.get(resource).await.place());
    }
    damage(&rig.scratch.at("local/filecache/14/.heddle-entry"), |record| {
        fs::write(record, fs::read_to_string(record)?.replace("\"format\":1", "\"format\":2"))
    });
    fs::create_dir_all(rig.scratch.at("local/filecache/15_tmp/half")).unwrap();

    rig.restart();
    let resume =
        |user: &str| rig.cache.resume(&user.parse().unwrap(), container().application, &places[2]);
    let (_adopted, None) = (resume("ann").unwrap(), resume("bob")) else { panic!("not Bob's") };
    rig.cache.start_upkeep();
    until(async || rig.on_disk() == ["10", "12", "11"]).await;
    for (resource, number) in resources.iter().zip([10, 11, 12, 16, 17]) {
        assert_eq!(rig.get(resource).await.place().number, number);
    }
    rig.cache.end_application(container().application);
    assert_eq!(rig.list().await.len(), 3);
}

#[tokio::test]
async fn a_user_sees_public_entries_but_evicts_only_their_own() {
    let (rig, site) = (Rig::new(|_| {}), Site::serving("text").await);
    for (user, visibility) in [("ann", Public), ("ann", Private), ("bob", Private)] {
        rig.ask(user, &file(&site.url("f"), visibility)).await.unwrap().unwrap();
    }
    until(async || rig.list().await.iter().all(|entry| entry.references == 0)).await;
    let ids = async |action| Vec::from_iter(rig.manage(action, "ann").await.iter().map(|e| e.id));
    assert_eq!(ids(CacheAction::List).await, [10, 11]);
    assert_eq!(ids(CacheAction::Evict).await, [11]);
    assert_eq!(rig.on_disk(), ["10", "12"]);
}
