//! Every kind of source, with its credentials, its failures, and the operator's say in it.

use std::net::Ipv4Addr;

use heddle_tests::fixtures::archive::{self, Entry};
use heddle_tests::fixtures::{Manner, S3, Site, WebHdfs, sh};
use heddle_tests::{Cluster, Mode, Process, noise};

use super::{assert_unlocalized, setup, tree};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_changed_source_is_never_served_stale),
        case!(a_plain_path_is_uploaded_once),
        case!(retries_are_bounded_and_redirects_followed),
        case!(https_needs_a_trusted_certificate).needs("openssl"),
        case!(the_operator_decides_where_nodes_may_fetch),
        case!(webhdfs_is_read_as_the_tenant),
        case!(s3_is_read_with_the_tenants_key).needs("weed"),
    ];
    cases.map(Case::host_only).into()
}

fn a_changed_source_is_never_served_stale() {
    let (cluster, site, hdfs) = (Cluster::start(Mode::Root), Site::start(), WebHdfs::start());
    // Each version has the same size, and a file's also the same time.
    for version in ["one", "one", "two", "one"].chunk_by(|a, b| a == b) {
        let text = version[0];
        let script = "mkdir -p tree/deep; printf $v | tee file tree/deep/file; touch -d @9 file tree/deep/file";
        sh(cluster.shared(""), &format!("v={text}; {script}"));
        let (page, remote) = (site.publish("page", text), hdfs.put("/remote", "x", 0o644, text));
        let files =
            "--file file#a --file file://$SHARED/file#b --file tree#c --file file://$SHARED/tree#d";
        let job = format!("--visibility private {files} --file {page} --file {remote}");
        for _ in version {
            let seen =
                cluster.stdout(&format!("{job} -- cat a b c/deep/file d/deep/file page remote"));
            assert_eq!(seen, text.repeat(6));
        }
    }
    assert_eq!((site.downloads("page"), hdfs.downloads()), (3, 3));
}

fn a_plain_path_is_uploaded_once() {
    let (cluster, data) = (Cluster::start(Mode::Root), noise(3_000_000));
    // Only the client can read these, as if they were on another machine.
    sh(cluster.shared(""), "mkdir -m 700 away; mkdir -p away/tree/empty; ln -s run away/tree/link");
    cluster.share("away/data", &data, 0o600);
    cluster.share("data", &data, 0o644);
    cluster.share("away/copy", &data, 0o600);
    cluster.share("away/tree/run", "#!/bin/sh\necho ran", 0o700);

    let stored = || {
        let files = tree(cluster.home().join("scheduler/depot")).into_iter();
        files.filter(|path| path.is_file()).collect::<Vec<_>>()
    };
    cluster.run("--file away/data -- cmp data $SHARED/data").exited(0);
    let first = stored();
    cluster.run("--file away/copy -- cmp copy $SHARED/data").exited(0);
    assert!(first.len() == 1 && stored() == first, "{first:?}, then {:?}", stored());

    assert_eq!(
        cluster.stdout("--file away/tree -- sh -c 'test -d tree/empty && tree/link'"),
        "ran"
    );
    cluster.heddle("run --file away/missing -- true").refuses("away/missing");
}

fn retries_are_bounded_and_redirects_followed() {
    let (cluster, site) = (Cluster::start(setup("fetch.retries = 2")), Site::start());
    let url = site.publish("page", "text");
    site.set("page", Manner::Busy(2));
    assert_eq!(cluster.stdout(&format!("--file {url} -- cat page")), "text");
    site.set("moved", Manner::RedirectsTo(url));
    assert_eq!(cluster.stdout(&format!("--file {} -- cat moved", site.url("moved"))), "text");

    for (name, manner, reason, requests) in [
        ("missing", Manner::Honest, "404", 1..=2),
        ("broken", Manner::Fails(500), "500", 3..=6),
        ("loop", Manner::RedirectsTo(site.url("loop")), "redirect", 2..=64),
    ] {
        site.set(name, manner);
        let url = site.url(name);
        assert_unlocalized(&cluster, &format!("--file {url}"), &[&url, reason]);
        assert!(requests.contains(&site.requests(name)), "{name}: {}", site.requests(name));
    }
    assert_unlocalized(&cluster, "--file file://$SHARED/absent", &["absent", "no such file"]);
}

fn https_needs_a_trusted_certificate() {
    let cluster = Cluster::unstarted(Mode::Root);
    let [trusted, unknown] = ["trusted", "unknown"].map(|name| {
        sh(cluster.shared(""), &format!("mkdir {name}"));
        Site::start_tls(&cluster.shared(name))
    });
    let mut start = cluster.command("heddle local start");
    Process::spawn(start.env("SSL_CERT_FILE", cluster.shared("trusted/ca.pem"))).finish().exits(0);

    let url = trusted.publish("page", noise(500_000));
    cluster.run(&format!("--file {url} -- cat page")).exited(0).output.prints(noise(500_000));
    let url = unknown.publish("page", "forged");
    assert_unlocalized(&cluster, &format!("--file {url}"), &["certificate"]);
    assert_eq!(unknown.requests("page"), 0);
}

fn the_operator_decides_where_nodes_may_fetch() {
    let cluster = Cluster::start(setup("[fetch]\nschemes = ['http']\nhosts = ['127.0.0.1']"));
    let (listed, unlisted) = (Site::start(), Site::start_at(Ipv4Addr::new(127, 0, 0, 2)));
    let (allowed, forbidden) = (listed.publish("page", "text"), unlisted.publish("page", "text"));
    cluster.share("file", "text", 0o644);
    listed.set("out", Manner::RedirectsTo(forbidden.clone()));
    listed.set("twice", Manner::RedirectsTo(listed.url("out")));
    listed
        .set("local", Manner::RedirectsTo(format!("file://{}", cluster.shared("file").display())));

    assert_eq!(cluster.stdout(&format!("--file {allowed} -- cat page")), "text");
    for url in [forbidden, listed.url("out"), listed.url("twice")] {
        assert_unlocalized(&cluster, &format!("--file {url}"), &["127.0.0.2", "fetch.hosts"]);
    }
    assert_unlocalized(&cluster, "--file file://$SHARED/file", &["fetch.schemes"]);
    assert_unlocalized(&cluster, &format!("--file {}", listed.url("local")), &[]);
    assert_eq!(unlisted.requests("page"), 0);
}

fn webhdfs_is_read_as_the_tenant() {
    let (cluster, hdfs) = (Cluster::start(setup("")), WebHdfs::start());
    let lib = archive::tar(&[("data", Entry::File(0o644, b"open"))]);
    let open = hdfs.put("/apps/a lib.tar", "hdfs", 0o644, lib).replace(' ', "%20");
    for user in ["nobody", "daemon"] {
        let options = format!("--user {user} --visibility public --archive {open}#lib");
        assert_eq!(cluster.stdout(&format!("{options} -- cat lib/data")), "open");
    }
    assert_eq!(hdfs.downloads(), 1);

    let own = format!("--file {}", hdfs.put("/user/own", "nobody", 0o600, "own"));
    assert_eq!(cluster.stdout(&format!("{own} -- cat own")), "own");
    assert_unlocalized(&cluster, &format!("{own} --user daemon"), &["permission denied"]);
    assert_unlocalized(&cluster, &format!("{own} --visibility public"), &[]);
    let key = format!(
        "[[credential]]\nprefix = '{}'\ndelegation_token = 'token-of-nobody'",
        hdfs.url("/")
    );
    cluster.share("key.toml", key, 0o600);
    assert_eq!(
        cluster.stdout(&format!("{own} --user daemon --fetch-credentials key.toml -- cat own")),
        "own"
    );
    assert_unlocalized(&cluster, &format!("--file {}", hdfs.url("/absent")), &["does not exist"]);
}

fn s3_is_read_with_the_tenants_key() {
    let s3 = S3::start();
    let cluster = Cluster::start(setup(&format!("fetch.s3.endpoint = '{}'", S3::ENDPOINT)));
    for (file, secret) in [("right.toml", S3::SECRET), ("wrong.toml", "guess")] {
        let key = format!("access_key_id = '{}'\nsecret_access_key = '{secret}'", S3::KEY_ID);
        cluster.share(file, format!("[[credential]]\nprefix = 's3://closed/'\n{key}"), 0o600);
    }

    let file = "--visibility private --file s3://closed/deep/a%20b%25%C3%A9#data";
    for data in [noise(2_000_000), noise(1000)] {
        s3.put("closed/deep/a%20b%25%C3%A9", &data);
        let ended = cluster.run(&format!("--fetch-credentials right.toml {file} -- cat data"));
        ended.exited(0).output.prints(data);
    }
    for options in ["--user daemon", "--user daemon --fetch-credentials wrong.toml"] {
        assert_unlocalized(&cluster, &format!("{options} {file}"), &["403"]);
    }
    let public = format!("--fetch-credentials right.toml {file}#visibility=public");
    assert_unlocalized(&cluster, &public, &["403"]);
    assert_unlocalized(
        &cluster,
        "--fetch-credentials right.toml --file s3://closed/absent",
        &["404"],
    );

    let url = s3.put("open/lib.tar", archive::tar(&[("data", Entry::File(0o644, b"open"))]));
    assert_eq!(
        cluster.stdout(&format!("--visibility public --archive {url}#lib -- cat lib/data")),
        "open"
    );
}
