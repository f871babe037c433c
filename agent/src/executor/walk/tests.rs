use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    thread,
};

use tempfile::TempDir;

use super::{check_way_is_public, send};
use crate::{
    ipc::{
        Channel,
        walk::{Entry, Kind, Step},
    },
    tenant_files::Listing,
    tree::{Selection, Tree},
};

fn tree(files: &[&str]) -> TempDir {
    let root = tempfile::tempdir_in("/tmp").unwrap();
    set_mode(root.path(), 0o755);
    for file in files {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, file).unwrap();
        set_mode(&path, 0o644);
        set_mode(path.parent().unwrap(), 0o755);
    }
    root
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Walks `root` as a work directory, on a thread that stands in for the helper.
fn walk(root: &Path, globs: &[&str], public: bool) -> Vec<Result<Entry, String>> {
    let globs: Vec<_> = globs.iter().map(|&glob| glob.to_owned()).collect();
    let (ours, theirs) = Channel::pair().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let local_dirs = [PathBuf::from("/local")];
            let selection = Selection::new(&globs, Some(&local_dirs)).unwrap();
            let mut sink = |step| send(&theirs, &step);
            let tree = Tree::new(root, &selection, &mut sink).opening(true).public(public);
            tree.list(fs::File::open(root).unwrap().into());
            send(&theirs, &Step::Done);
        });
        Listing::new(ours).collect()
    })
}

fn paths(root: &Path, globs: &[&str]) -> Vec<String> {
    let path = |entry: Result<Entry, _>| entry.unwrap().path.to_string_lossy().into_owned();
    walk(root, globs, false).into_iter().map(path).collect()
}

#[test]
fn a_tree_arrives_in_order_with_its_descriptors_and_no_link_is_followed() {
    let (root, outside) = (tree(&["b/z", "b/a", "a"]), tree(&["secret"]));
    symlink(outside.path(), root.path().join("link")).unwrap();
    fs::hard_link(root.path().join("a"), root.path().join(OsStr::from_bytes(b"\xff"))).unwrap();
    nix::unistd::mkfifo(&root.path().join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();

    let entries: Vec<_> = walk(root.path(), &[], false).into_iter().map(Result::unwrap).collect();
    let described = entries.iter().map(|entry| {
        let content = match &entry.kind {
            Kind::File(file) => io::read_to_string(file.as_ref().unwrap()).unwrap(),
            Kind::Directory => "/".into(),
            Kind::Symlink(target) => (target == outside.path()).to_string(),
        };
        format!("{} {content}", entry.path.as_os_str().as_bytes().escape_ascii())
    });
    let expected = [" /", "a a", "b /", "b/a b/a", "b/z b/z", "link true", r"\xff a"];
    assert_eq!(described.collect::<Vec<_>>(), expected);
    assert_eq!((entries[6].inode, entries[6].disk_bytes), (entries[1].inode, 0));
}

#[test]
fn globs_take_matches_and_what_is_below_them_but_nothing_of_heddles() {
    let root = tree(&["a.csv", "launch_container.sh", "out/b.csv", "out/deep/c", "tmp/d.csv"]);
    symlink("/local/filecache/7/in.csv", root.path().join("in.csv")).unwrap();
    let matched = |globs: &[&str]| paths(root.path(), globs);
    assert_eq!(matched(&["*.csv", "*.sh"]), ["a.csv"]);
    assert_eq!(matched(&["**/*.csv"]), ["a.csv", "out/b.csv"]);
    assert_eq!(matched(&["./out/deep/", "tmp/*"]), ["out/deep", "out/deep/c", "tmp/d.csv"]);
    assert_eq!(matched(&["{out/deep,none}/c"]), ["out/deep/c"]);
    assert_eq!(matched(&["."]), ["", "a.csv", "out", "out/b.csv", "out/deep", "out/deep/c"]);
    assert_eq!(matched(&["../*", "none"]), [""; 0]);
}

#[test]
fn a_hidden_directory_is_left_out_under_any_name() {
    let root = tree(&["hidden/a", "open/a"]);
    let selection = Selection::default().hiding(&[root.path().join("hidden")]);
    let is_left_out = |name| {
        selection.leaves_out(Path::new("any"), &root.path().join(name).metadata().unwrap(), None)
    };
    assert_eq!(["hidden", "open"].map(is_left_out), [true, false]);
}

#[test]
fn what_is_not_public_is_named() {
    let root = tree(&["a/open", "a/own"]);
    let faults =
        || walk(root.path(), &[], true).into_iter().filter_map(Result::err).collect::<Vec<_>>();
    assert_eq!(faults(), [""; 0]);
    let own = root.path().join("a/own");
    set_mode(&own, 0o604);
    let said = "as public: not everyone may read it, since its mode is 0604";
    assert_eq!(faults(), [format!("cannot share {} {said}", own.display())]);

    // The outermost is the one to mend first.
    set_mode(&root.path().join("a"), 0o750);
    let inner = check_way_is_public(&own).unwrap_err().to_string();
    set_mode(root.path(), 0o750);
    let outer = check_way_is_public(&own).unwrap_err().to_string();
    assert!(inner.ends_with(&format!("the folder {}/a", root.path().display())), "{inner}");
    assert!(outer.ends_with(&format!("the folder {}", root.path().display())), "{outer}");
}

#[test]
fn a_helper_that_is_cut_short_is_an_error() {
    let (ours, theirs) = Channel::<(), Step>::pair().unwrap();
    theirs.send(&Step::Searching, &[]).unwrap();
    drop(theirs);
    let items: Vec<_> = Listing::new(ours).map(|item| item.unwrap_err()).collect();
    assert!(matches!(&items[..], [only] if only.contains("cut short")), "{items:?}");
}
