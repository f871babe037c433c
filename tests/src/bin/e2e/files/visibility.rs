//! A file is shared exactly as far as its visibility allows.

use heddle_tests::fixtures::archive::{self, Entry};
use heddle_tests::fixtures::{Manner, Site, sh};
use heddle_tests::{Cluster, Mode, noise, wait};

use super::{USERS, assert_unlocalized, cached, setup, sha256};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(two_hundred_containers_share_downloads, ["public", "private"]).host_only(),
        case!(each_visibility_has_yarns_path_and_lifetime).host_only(),
        case!(public_needs_a_source_that_anyone_can_read).host_only(),
        case!(nobody_gains_a_file_that_they_could_not_read).host_only(),
        case!(a_tenant_cannot_alter_a_cached_file, [Mode::Root, Mode::Rootless]).old_vm(),
    ]
}

fn two_hundred_containers_share_downloads(visibility: &str) {
    let (cluster, site, data) = (Cluster::start(setup("")), Site::start(), noise(100_000));
    let url = site.publish("lib.tar", archive::tar(&[("data", Entry::File(0o644, &data))]));
    cluster.share("data", &data, 0o644);
    let start = |user| {
        let options = format!("--user {user} --visibility {visibility} --archive {url}#lib");
        cluster.stdout(&format!(
            "--detach --mem 16M --cpus 0.01 {options} -- cmp lib/data $SHARED/data"
        ))
    };

    // Most ask while the download is under way, and the rest as it ends or later.
    site.set("lib.tar", Manner::Stalls);
    let mut users = USERS.iter().cycle();
    let mut applications: Vec<_> = users.by_ref().take(150).map(start).collect();
    wait::until("all of them to wait for it", || {
        let rows = cluster.heddle("ps --json").json().list("");
        rows.iter().filter(|row| row.0["container_state"] == "localizing").count() == 150
    });
    site.set("lib.tar", Manner::Honest);
    applications.extend(users.take(50).map(start));
    for application in applications {
        cluster.heddle(&format!("wait {application}")).exits(0);
    }

    let copies = if visibility == "public" { 1 } else { USERS.len() };
    assert_eq!((site.downloads("lib.tar"), cached(&cluster).len()), (copies, copies));
    assert_eq!(cluster.records("--cause exited --limit 999").len(), 200);
}

fn each_visibility_has_yarns_path_and_lifetime() {
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    let [a, b, c] = ["a", "b", "c"].map(|name| site.publish(name, name));
    let files = format!("--file {a}##visibility=public --file {b}##visibility=private --file {c}");
    for _ in 0..2 {
        let ended = cluster.run(&format!("{files} -- sh -c 'readlink a b c; cat a b c'"));
        let (output, application) =
            (ended.exited(0).output.out(), ended.record.text("/application"));
        let own = format!("usercache/nobody/appcache/{application}/filecache");
        let lines: Vec<_> = output.lines().map(std::path::Path::new).collect();
        for (link, folder) in lines.iter().zip(["filecache", "usercache/nobody/filecache", &own]) {
            let expected = cluster.node_dir().join("local").join(folder);
            assert_eq!(link.ancestors().nth(2), Some(&*expected));
        }
        assert!(output.ends_with("\nabc"), "{output}");
        wait::until("the application's copy to go", || !lines[2].exists());
        assert!(lines[0].exists() && lines[1].exists());
    }
    assert_eq!(["a", "b", "c"].map(|name| site.downloads(name)), [1, 1, 2]);
    assert_eq!(cached(&cluster).len(), 2);
}

fn public_needs_a_source_that_anyone_can_read() {
    let cluster = Cluster::start(Mode::Root);
    sh(
        cluster.shared(""),
        "mkdir -p shut/open tree; echo x | tee own shut/open/file tree/a tree/own fine >/dev/null
         ln -s shut/open/file link; chmod 600 own tree/own; chmod 700 shut
         chown nobody own shut tree/own",
    );
    let table =
        [("own", "own"), ("shut/open/file", "shut"), ("link", "shut"), ("tree", "tree/own")];
    for (source, blocker) in table {
        let file = format!("--file file://$SHARED/{source}#it");
        cluster.run(&format!("{file} --visibility private -- test -r it")).exited(0);
        let options = format!("{file} --visibility public");
        let error = assert_unlocalized(&cluster, &options, &[]).output.err();
        let mut words = error.split([' ', ':', ',', ';', '.', '\n']);
        assert!(words.any(|word| cluster.shared(blocker) == std::path::Path::new(word)), "{error}");
    }

    let public = "--visibility public --file file://$SHARED/fine";
    assert_eq!(cluster.stdout(&format!("{public} -- cat fine")), "x");
    sh(cluster.shared(""), "chown nobody fine; chmod 600 fine");
    assert_unlocalized(&cluster, public, &["fine"]);
    // An upload is public because its owner says so.
    assert_eq!(cluster.stdout("--visibility public --file own -- cat own"), "x");
}

fn nobody_gains_a_file_that_they_could_not_read() {
    let (cluster, site) = (Cluster::start(setup("")), Site::start());
    let url = site.publish("secret", "hush");
    site.set("secret", Manner::Guarded("Bearer s3same"));
    let key = format!("[[credential]]\nprefix = {url:?}\nauthorization = 'Bearer s3same'");
    cluster.share("key.toml", key, 0o600);
    sh(
        cluster.shared(""),
        "printf hush >secret; chown nobody secret; chmod 600 secret
         mkdir tree; ln -s $PWD/secret tree/link; ln -s secret link",
    );

    let with_key = "--fetch-credentials key.toml --visibility private";
    let files = format!("--file {url}#a --file file://$SHARED/secret#b");
    let owner = cluster
        .spawn(&format!("{with_key} {files} -- sh -c 'readlink a b; exec workload ready hold'"));
    let owner = owner.ready();
    let hash = sha256("hush");
    for source in [&url, "file://$SHARED/secret", "file://$SHARED/link"] {
        for visibility in ["public", "private", "application"] {
            let file = format!("--file {source}#it#sha256={hash}&visibility={visibility}");
            assert_unlocalized(&cluster, &format!("--user daemon {file}"), &[]);
        }
    }
    assert_unlocalized(&cluster, &format!("{with_key} --file {url}##visibility=public"), &["401"]);
    cluster.run("--user daemon --file file://$SHARED/tree -- cat tree/link").output.prints("");
    for copy in owner.client.so_far().out().lines().take(2) {
        assert_eq!(heddle_tests::host::read(copy), "hush");
        cluster.run(&format!("--user daemon -- cat {copy}")).exited(1);
        cluster.exec(&format!("setpriv --reuid 1 --regid 1 --clear-groups cat {copy}")).exits(1);
    }

    owner.stop();
    let found =
        cluster.exec(&format!("sh -c 'grep -rl s3same {}/node-1*'", cluster.home().display()));
    found.exits(1).prints("");
}

fn a_tenant_cannot_alter_a_cached_file(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.share("lib.tar", archive::tar(&[("data", Entry::File(0o666, b"whole"))]), 0o644);
    let script =
        "exec 2>/dev/null; chmod -R u+w lib/; echo bad >lib/data; touch lib/new; rm -f lib/data
                  entry=$(readlink lib); mv $entry $entry.old; mv ${entry%/*} ${entry%/*}.old
                  ls lib/; cat lib/data";
    for visibility in ["public", "private", "application"] {
        let options = format!("--visibility {visibility} --archive file://$SHARED/lib.tar#lib");
        assert_eq!(cluster.stdout(&format!("{options} -- sh -c '{script}'")), "data\nwhole");
    }
    cluster.heddle("cache verify").exits(0);
}
