use std::{
    fs::{self, File},
    io::{Cursor, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::Arc,
};

use ::tar::{Builder, EntryType, Header};
use ::zip::{ZipWriter, write::SimpleFileOptions};
use flate2::{Compression, write::GzEncoder};
use heddle_proto::Bytes;
use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::*;
use crate::localize::integrity::{Stamp, Survey};

const TIME: u64 = 1_600_000_000;
const LIMITS: Limits = Limits { size: Bytes::mib(4), entries: 200 };

#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    File(u32, &'a [u8]),
    Directory,
    Symlink(&'a str),
    HardLink(&'a str),
    Device,
}

pub const TEXT: Item = Item::File(0o644, b"text");

/// Names go into extended headers, which the builder does not vet.
pub fn tar(items: &[(&str, Item)]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for &(name, item) in items {
        let (kind, mode, content, target) = match item {
            Item::File(mode, content) => (EntryType::Regular, mode, content, None),
            Item::Directory => (EntryType::Directory, 0o700, &[][..], None),
            Item::Symlink(target) => (EntryType::Symlink, 0o777, &[][..], Some(target)),
            Item::HardLink(target) => (EntryType::Link, 0o644, &[][..], Some(target)),
            Item::Device => (EntryType::Char, 0o666, &[][..], None),
        };
        let names = [("path", name)].into_iter().chain(target.map(|target| ("linkpath", target)));
        builder.append_pax_extensions(names.map(|(key, name)| (key, name.as_bytes()))).unwrap();
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_mtime(TIME);
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, "x", content).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn zip(items: &[(&str, Item)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let time = ::zip::DateTime::from_date_and_time(2020, 9, 13, 12, 26, 40).unwrap();
    let options = SimpleFileOptions::default().last_modified_time(time);
    for &(name, item) in items {
        match item {
            Item::File(mode, content) => {
                writer.start_file(name, options.unix_permissions(mode)).unwrap();
                writer.write_all(content).unwrap();
            }
            Item::Directory => writer.add_directory(name, options).unwrap(),
            Item::Symlink(target) => writer.add_symlink(name, target, options).unwrap(),
            Item::HardLink(_) | Item::Device => {}
        }
    }
    writer.finish().unwrap().into_inner()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub struct Scratch(pub TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(path)
    }
}

/// Unpacks into `entry/<name>`. What was summed up on the way must be what is on the disk.
fn unpack_in(
    scratch: &Scratch,
    name: &str,
    pattern: &str,
    bytes: Vec<u8>,
) -> Result<PathBuf, Failure> {
    let base = scratch.at("entry");
    fs::create_dir(&base).unwrap();
    let mut tree = Tree::new(File::open(&base).unwrap(), name.as_ref(), LIMITS, Arc::default());
    Format::of(ResourceType::Pattern, name.as_ref(), pattern)?
        .unpack(Box::new(Cursor::new(bytes)), &mut tree)?;
    let digest = tree.seal()?;
    let survey =
        Survey::of(File::open(&base).unwrap().as_fd(), name.as_ref(), &mut |_| {}).unwrap();
    assert_eq!(survey.check(&digest, &Stamp::default()), Ok(()));
    assert_eq!(fs::read_dir(&base).unwrap().count(), 1);
    Ok(base.join(name))
}

fn refusal(name: &str, bytes: Vec<u8>) -> String {
    unpack_in(&Scratch::new(), name, "", bytes).unwrap_err().to_string()
}

fn files(root: &Path) -> Vec<String> {
    let found = WalkDir::new(root).sort_by_file_name().into_iter().map(Result::unwrap);
    let files = found.filter(|entry| !entry.file_type().is_dir());
    files.map(|entry| entry.path().strip_prefix(root).unwrap().display().to_string()).collect()
}

#[test]
fn links_modes_times_and_long_names_survive_in_every_format() {
    let long = format!("{0}/{0}/数据 'x\"", "long".repeat(60));
    let items = [
        ("bin", Item::Directory),
        ("bin/run", Item::File(0o6700, b"#!")),
        (&long, Item::File(0, b"far")),
        ("bin/sh", Item::Symlink("/bin/sh")),
        ("hard", Item::HardLink("bin/run")),
        ("null", Item::Device),
    ];
    let packed = tar(&items);
    let (front, back) = packed.split_at(700);
    for (name, bytes) in [
        ("a.tar", packed.clone()),
        ("a.tar.gz", gzip(&packed)),
        ("A.TGZ", [gzip(front), gzip(back), vec![0; 900]].concat()),
        ("a.tar.zst", zstd::encode_all(&packed[..], 1).unwrap()),
        ("1.ZIP", zip(&items)),
    ] {
        let scratch = Scratch::new();
        let root = unpack_in(&scratch, name, "", bytes).unwrap();
        let stat = |path: &str| root.join(path).metadata().unwrap();
        assert_eq!(
            ["", "bin", "bin/run", &long].map(|path| stat(path).mode() & 0o7777),
            [0o755, 0o755, 0o555, 0o444]
        );
        assert_eq!(["bin", "bin/run"].map(|path| stat(path).mtime() as u64), [TIME; 2], "{name}");
        assert_eq!(fs::read(root.join(&long)).unwrap(), b"far");
        assert_eq!(root.join("bin/sh").read_link().unwrap(), Path::new("/bin/sh"));
        assert_eq!(stat("bin/run").nlink(), if name == "1.ZIP" { 1 } else { 2 });
        assert!(!root.join("null").exists());
    }
}

#[test]
fn a_later_member_replaces_an_earlier_and_may_pass_through_a_link_that_stays_inside() {
    let items = [
        ("lib/old", TEXT),
        ("a/lib64", Item::Symlink("../lib")),
        ("a/lib64/new", TEXT),
        ("lib/old", Item::File(0o644, b"newer")),
        ("lib/new", Item::HardLink("./lib/new")),
    ];
    let scratch = Scratch::new();
    let root = unpack_in(&scratch, "a.tar", "", tar(&items)).unwrap();
    assert_eq!(files(&root), ["a/lib64", "lib/new", "lib/old"]);
    assert_eq!(fs::read(root.join("lib/old")).unwrap(), b"newer");
}

#[test]
fn a_pattern_keeps_the_jar_beside_the_members_whose_whole_names_match() {
    let jar = zip(&["lib/a.so", "lib/a.so.txt", "x/lib/a.so"].map(|name| (name, TEXT)));
    let scratch = Scratch::new();
    let root = unpack_in(&scratch, "job.jar", r"none|lib/.*\.so", jar.clone()).unwrap();
    assert_eq!(files(&root), ["job.jar", "lib/a.so"]);
    assert_eq!(fs::read(root.join("job.jar")).unwrap(), jar);
    assert!(Format::of(ResourceType::Pattern, "a.jar".as_ref(), "a)|(b").is_err());
}

#[test]
fn a_member_that_would_land_outside_refuses_the_archive() {
    let cases: [&[(&str, Item)]; _] = [
        &[("../x", TEXT)],
        &[("a/../../x", TEXT)],
        &[("/nonexistent/x", TEXT)],
        &[("up", Item::Symlink("..")), ("up/x", TEXT)],
        &[("here", Item::Symlink(".")), ("up", Item::Symlink("here/..")), ("up/x", TEXT)],
        &[("out", Item::Symlink("/nonexistent")), ("out/x", Item::Directory)],
        &[("hard", Item::HardLink("../x"))],
        &[("up", Item::Symlink("..")), ("hard", Item::HardLink("up/x"))],
    ];
    for items in cases {
        let culprit = items.last().unwrap().0;
        let expected = format!("its entry '{culprit}' would land outside its folder");
        assert_eq!(refusal("a.tar", tar(items)), expected);
    }
    assert!(refusal("a.zip", zip(cases[3])).contains("'up/x' would land outside"));
}

#[test]
fn bombs_are_stopped_by_the_limit_that_they_pass() {
    let zeros = vec![0; 3 << 20];
    let big = [("a", Item::File(0o644, &zeros)), ("b", Item::File(0o644, &zeros))];
    let linked = [big[0], ("b", Item::HardLink("a"))];
    for (name, bytes) in
        [("a.tgz", gzip(&tar(&big))), ("a.zip", zip(&big)), ("a.tar", tar(&linked))]
    {
        assert!(refusal(name, bytes).contains("more than 4 MiB"), "{name}");
    }
    let names: Vec<_> = (0..201).map(|number| number.to_string()).collect();
    let many: Vec<_> = names.iter().map(|name| (name.as_str(), TEXT)).collect();
    let deep = ["a", "b", "c"].map(|name| format!("{name}/").repeat(100) + "x");
    let implied = deep.each_ref().map(|name| (name.as_str(), TEXT));
    for (name, bytes) in [("a.tar", tar(&many)), ("a.zip", zip(&many)), ("a.tar", tar(&implied))] {
        assert!(refusal(name, bytes).contains("more than 200 entries"), "{name}");
    }
    assert!(unpack_in(&Scratch::new(), "a.tar", "", tar(&many[1..])).is_ok());
    assert!(refusal("a.tar", tar(&[(&"a/".repeat(150), TEXT)])).contains("128 directories deep"));
    assert!(refusal("a.tar", tar(&[(&"a".repeat(2 << 20), TEXT)])).contains("in no file"));
}

#[test]
fn an_archive_that_is_cut_short_is_refused() {
    let items = [("a", Item::File(0o644, &[7; 700])), ("b", TEXT)];
    let packed = tar(&items);
    let end_marker = packed.len() - 512;
    let zstd = zstd::encode_all(&packed[..], 1).unwrap();
    let formats = [
        ("a.tar", packed[..end_marker].to_vec()),
        ("a.tgz", gzip(&packed)),
        ("a.tar.zst", zstd),
        ("a.zip", zip(&items)),
    ];
    for (name, bytes) in formats {
        for length in
            (0..bytes.len()).step_by(if name == "a.tar" { 128 } else { 7 }).chain([bytes.len() - 1])
        {
            let message = refusal(name, bytes[..length].to_vec());
            assert!(message.contains("not a sound archive"), "{name} at {length}: {message}");
        }
    }
}

fn name() -> impl Strategy<Value = String> {
    let step = prop::sample::select(&["a", "b", "a", "b", "c", ".", "..", "outside", "kept"][..]);
    prop::collection::vec(step, 1..4).prop_map(|steps| steps.join("/"))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::with_cases(500) })]

    /// `unpack_in` also holds every tree that is accepted to its digest.
    #[test]
    fn no_tangle_of_links_touches_anything_outside(
        members in prop::collection::vec((0..6u8, "[ab](/[ab]){0,2}", name()), 1..7),
    ) {
        let scratch = Scratch::new();
        let outside = [scratch.at("outside"), scratch.at("outside/kept")];
        fs::create_dir(&outside[0]).unwrap();
        fs::write(&outside[1], "kept").unwrap();
        let stamps = || outside.each_ref().map(|path| Stamp::of(path).unwrap());
        let (before, absolute) = (stamps(), outside[0].display().to_string());
        let items = members.iter().map(|(kind, name, target)| {
            let links = [target, "../../outside", &absolute].map(Item::Symlink);
            let kinds = [TEXT, Item::Directory, Item::HardLink(target), links[0], links[1], links[2]];
            (name.as_str(), kinds[usize::from(*kind)])
        });

        let result = unpack_in(&scratch, "a.tar", "", tar(&items.collect::<Vec<_>>()));
        prop_assert!(!matches!(result, Err(Failure::Disk(_))), "{result:?}");
        prop_assert_eq!(stamps(), before);
        prop_assert_eq!(outside[1].metadata().unwrap().nlink(), 1);
        let strays = files(&scratch.at("")).into_iter().filter(|path| !path.starts_with("entry/a.tar/"));
        prop_assert_eq!(strays.collect::<Vec<_>>(), ["outside/kept"]);
    }

    #[test]
    fn a_flipped_byte_never_yields_other_content(at: prop::sample::Index, flip in 1..=255u8, zipped: bool) {
        let items = [("a", Item::File(0o644, &[7; 300]))];
        let (name, mut bytes) = if zipped { ("a.zip", zip(&items)) } else { ("a.tgz", gzip(&tar(&items))) };
        let at = at.index(bytes.len());
        bytes[at] ^= flip;
        let scratch = Scratch::new();
        match unpack_in(&scratch, name, "", bytes).map(|root| fs::read(root.join("a"))) {
            Ok(Ok(content)) => prop_assert_eq!(content, [7; 300]),
            other => prop_assert!(!matches!(other, Err(Failure::Disk(_)))),
        }
    }
}
