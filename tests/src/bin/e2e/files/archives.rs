//! Archives of every type arrive as they were packed, and hostile ones do not arrive.

use std::fs;

use heddle_tests::fixtures::archive::{self, Entry};
use heddle_tests::fixtures::sh;
use heddle_tests::{Cluster, MIB, Mode, host, noise, wait};

use super::{assert_unlocalized, cached, setup, unfinished};
use crate::case::Case;

const TEXT: Entry = Entry::File(0o644, b"text");

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(links_modes_and_long_names_survive).needs("zip"),
        case!(a_pattern_unpacks_part_of_a_jar),
        case!(no_entry_lands_outside_its_folder),
        case!(no_entry_becomes_setuid_or_a_device),
        case!(bombs_and_rubbish_are_refused),
        case!(a_local_script_runs_in_a_packed_python_environment).needs("/usr/bin/python3"),
    ];
    cases.map(Case::host_only).into()
}

fn links_modes_and_long_names_survive() {
    let (cluster, long) = (Cluster::start(Mode::Root), "long-".repeat(40));
    sh(
        cluster.shared(""),
        &format!(
            "mkdir -p tree/empty tree/{long}/{long}; cd tree; seq 99999 >{long}/{long}/数据
             echo 'echo ran' >run; chmod 755 run; echo text >plain; ln plain hard
             ln -s {long}/{long}/数据 soft; ln -s /bin/sh absolute; ln -s nowhere dangling
             tar cf ../a.tar .; tar czf ../a.tar.gz --format=pax *; cp ../a.tar.gz ../a.tgz
             tar caf ../a.tar.zst .; zip -qry ../a.zip .; cp ../a.zip ../a.jar; cp ../a.zip ../1.ZIP"
        ),
    );
    for name in ["a.tar", "a.tar.gz", "a.tgz", "a.tar.zst", "a.zip", "a.jar", "1.ZIP"] {
        // A zip has no hard links.
        let links = if name.starts_with("a.t") { 2 } else { 1 };
        let script = format!(
            "diff -r --no-dereference {name}/ $SHARED/tree && cd {name} && stat -c %a:%h run hard"
        );
        for source in [name.to_owned(), format!("file://$SHARED/{name}")] {
            let seen = cluster.stdout(&format!("--archive {source} -- sh -c '{script}'"));
            assert_eq!(seen, format!("555:1\n444:{links}"), "{source}");
        }
    }
    cluster.run("--file a.zip -- cmp a.zip $SHARED/a.zip").exited(0);
}

fn a_pattern_unpacks_part_of_a_jar() {
    let cluster = Cluster::start(Mode::Root);
    let entries = ["lib/a.so", "lib/a.so.txt", "classes/A"].map(|name| (name, TEXT));
    cluster.share("job.jar", archive::zip(&entries), 0o644);
    cluster.share("job.tar", archive::tar(&entries), 0o644);
    for (resource, files) in [
        (r"job.jar#job#pattern=lib/.*\.so", "job.jar lib/a.so"),
        ("job.jar#job#pattern=classes/.*", "classes/A job.jar"),
        ("job.tar#job#pattern=classes/.*", "classes/A lib/a.so lib/a.so.txt"),
    ] {
        let list = r#"sh -c 'echo $(find job/ -type f -printf "%P\n" | sort)'"#;
        let seen =
            cluster.stdout(&format!("--visibility private --archive '{resource}' -- {list}"));
        assert_eq!(seen, files);
    }
}

fn no_entry_lands_outside_its_folder() {
    let cluster = Cluster::start(Mode::Root);
    sh(cluster.shared(""), "mkdir -m 777 out; printf kept >out/old; chmod 666 out/old");
    let out = cluster.shared("out").display().to_string();
    let (new, old) = (format!("{out}/new"), format!("{out}/old"));
    let table: [(&str, &[(&str, Entry)]); _] = [
        ("../new", &[("fine", TEXT), ("../new", TEXT)]),
        ("a/../../new", &[("a/../../new", TEXT)]),
        (&new, &[(&new, TEXT)]),
        ("door/new", &[("door", Entry::Symlink(&out)), ("door/new", TEXT)]),
        ("up/new", &[("up", Entry::Symlink("..")), ("up/new", TEXT)]),
        ("hard", &[("hard", Entry::HardLink(&old))]),
        ("hard", &[("door", Entry::Symlink(&out)), ("hard", Entry::HardLink("door/old"))]),
    ];
    for (culprit, entries) in table {
        cluster.share("bad.tar", archive::tar(entries), 0o644);
        assert_unlocalized(&cluster, "--visibility private --archive bad.tar", &[culprit]);
        if culprit != "hard" {
            cluster.share("bad.zip", archive::zip(entries), 0o644);
            assert_unlocalized(&cluster, "--visibility private --archive bad.zip", &[culprit]);
        }
    }
    // A file may replace a link or be refused, but is never written through it.
    cluster.share("bad.tar", archive::tar(&[("a", Entry::Symlink(&old)), ("a", TEXT)]), 0o644);
    cluster.run("--archive bad.tar -- true");

    assert_eq!((host::entries(&out).len(), host::read(&old)), (1, "kept".into()));
    assert!(!super::tree(cluster.node_dir()).iter().any(|path| path.ends_with("new")));
    wait::until("nothing to be cached", || cached(&cluster).is_empty());
}

fn no_entry_becomes_setuid_or_a_device() {
    let cluster = Cluster::start(Mode::Root);
    let entries = [
        ("setuid", Entry::File(0o6777, b"")),
        ("null", Entry::Device),
        ("shut", Entry::File(0, b"")),
    ];
    cluster.share("odd.tar", archive::tar(&entries), 0o644);
    let found =
        cluster.stdout(r"--archive odd.tar -- find odd.tar/ ! -type d -printf '%P %y %m\n'");
    let mut found: Vec<_> = found.lines().collect();
    found.sort();
    assert_eq!(found, ["setuid f 555", "shut f 444"]);
}

fn bombs_and_rubbish_are_refused() {
    let cluster = Cluster::start(setup("[cache]\nmax_unpacked_size = '4M'\nmax_entries = 100"));
    let zeros = vec![0; 16 * MIB as usize];
    let large = [("zeros", Entry::File(0o644, &zeros))];
    let many: Vec<_> = (0..1000).map(|n| (n.to_string(), TEXT)).collect();
    let whole = archive::gzip(&archive::tar(&[("data", Entry::File(0o644, &noise(99_999)))]));
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    sh(cluster.shared(""), "truncate -s 1G holes; tar cSf sparse.tar holes; rm holes");
    let sparse = fs::read(cluster.shared("sparse.tar")).unwrap();

    for (name, bytes, reason) in [
        ("large.tgz", archive::gzip(&archive::tar(&large)), "max_unpacked_size"),
        ("large.zip", archive::zip(&large), "max_unpacked_size"),
        ("sparse.tar", sparse, "max_unpacked_size"),
        ("many.tar", archive::tar(&many), "max_entries"),
        ("many.zip", archive::zip(&many), "max_entries"),
        ("cut.tgz", whole[..whole.len() / 2].into(), "cut.tgz"),
        ("flipped.tgz", flipped, "flipped.tgz"),
        ("empty.jar", Vec::new(), "empty.jar"),
        ("empty.tar", Vec::new(), "empty.tar"),
        ("page.tar.zst", b"<html>".into(), "page.tar.zst"),
    ] {
        cluster.share(name, bytes, 0o644);
        let options = format!("--visibility public --archive file://$SHARED/{name}");
        assert_unlocalized(&cluster, &options, &[reason]);
    }
    wait::until("the pieces to go", || unfinished(cluster.node_dir()).is_empty());
    cluster.share("fine.tar", archive::tar(&many[..90]), 0o644);
    assert_eq!(cluster.stdout("--archive fine.tar -- cat fine.tar/89"), "text");
}

/// The manual's recipe, but for a module that is copied in where `pip install` would fetch it.
fn a_local_script_runs_in_a_packed_python_environment() {
    let cluster = Cluster::start(Mode::Root);
    sh(
        cluster.shared(""),
        "/usr/bin/python3 -m venv --without-pip env
         echo 'THREADS = 42' >$(echo env/lib/*/site-packages)/loom.py
         tar czf env.tar.gz -C env .; rm -r env",
    );
    let script = "import loom, os, sys\n\
                  print(loom.THREADS, sys.prefix != sys.base_prefix, os.access(loom.__file__, os.W_OK))";
    cluster.share("train.py", script, 0o644);
    let files = "--archive env.tar.gz#env#visibility=private --file train.py";
    for _ in 0..2 {
        assert_eq!(cluster.stdout(&format!("{files} -- env/bin/python train.py")), "42 True False");
    }
    cluster.heddle("cache verify").exits(0);
}
