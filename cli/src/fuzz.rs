//! What must hold of the client's parsers, whatever they are given. `fuzz/` feeds them.
//!
//! Each returns `Some` if the input was accepted, and panics if a rule is broken.

use std::{ffi::OsStr, io::Cursor, os::unix::ffi::OsStrExt, path::Path};

use clap::Parser;

pub use crate::client::Settings;
use crate::{
    commands::Cli,
    files::syntax::{Resource, Source},
    flags::values,
    job_file::{self, JobFile},
    map::{Array, Items},
    results::unpack,
};

/// Words are parted by spaces. Nothing is run, and a misuse is explained.
pub fn command_line(input: &[u8]) -> Option<()> {
    let words = input.split(|&byte| byte == b' ').map(OsStr::from_bytes);
    let parsed = Cli::try_parse_from([OsStr::new("heddle")].into_iter().chain(words));
    parsed.map(drop).map_err(|error| assert!(!crate::in_one_line(error).is_empty())).ok()
}

/// A graph comes out in order, and a fault has its place.
pub fn job_file(input: &[u8]) -> Option<()> {
    match job_file::parse(str::from_utf8(input).ok()?) {
        Ok(JobFile::Graph(graph)) => {
            assert!(graph.edges.iter().all(|it| it.from < it.to && it.to < graph.vertices.len()));
            graph.vertices.iter().for_each(|it| drop(it.flags.describe(&it.name)));
        }
        Ok(JobFile::Master(master)) => assert_eq!(master.unmanaged, master.command.is_empty()),
        Err(error) => {
            let said = format!("{error:#}");
            assert!(said.starts_with("line ") || said.starts_with("before the first"), "{said}");
            return None;
        }
    }
    Some(())
}

/// The items that were read, once Windows has saved them, are the same items.
pub fn item_list(input: &[u8]) -> Option<()> {
    let read = |bytes: Vec<u8>| {
        let (list, mut items) =
            (Items::Stream("list".into(), b'\n', Box::new(Cursor::new(bytes))), vec![]);
        let keep = |item, _| {
            items.push(item);
            true
        };
        list.each(keep).ok().map(|()| items)
    };
    let items = read(input.into())?;
    assert_eq!(read([&b"\xef\xbb\xbf\r\n"[..], &items.join(&b"\r\n"[..])].concat()), Some(items));
    Some(())
}

/// Its items are numbers, and as many as it says.
pub fn array(input: &[u8]) -> Option<()> {
    let array: Array = str::from_utf8(input).ok()?.parse().ok()?;
    let items: Vec<_> = array.items().take(100).collect();
    assert_eq!(items.len() as u64, array.count().min(100));
    assert!(items.iter().all(|item| item.len() <= 255 && item.iter().all(u8::is_ascii_digit)));
    Some(())
}

/// `SRC#NAME#OPTIONS`. Any bytes can be a name, once they are escaped.
pub fn file_flag(input: &[u8]) -> Option<()> {
    let parse = |bytes: &[u8]| Resource::parse(OsStr::from_bytes(bytes).into()).ok();
    let escape = |&byte: &u8| b"\\#".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    let named: Vec<_> = b"a#".iter().copied().chain(input.iter().flat_map(escape)).collect();
    assert_eq!(parse(&named).map(|it| it.name).as_deref(), Some(input));
    assert_ne!(parse(input)?.source, Source::Path("".into()));
    Some(())
}

/// A share, a moment or a count.
pub fn flag_value(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let share = values::share(text).map(|share| assert!((0.0..=1.0).contains(&share)));
    let moment = values::moment(text).map(|it| assert_eq!(it.to_string().parse(), Ok(it)));
    let count = values::count(text).map(|(name, _)| assert!(text.starts_with(&name)));
    share.or(moment).or(count).ok()
}

/// A tar archive, compressed as a node would. Unless it is taken whole, `folder` stays empty.
pub fn results(input: &[u8], folder: &Path) -> Option<()> {
    let (compressed, stage) = (zstd::encode_all(input, 1).ok()?, unpack::stage(folder).ok()?);
    let unpacked = unpack::unpack(&compressed[..], stage.path(), folder);
    assert!(unpacked.is_ok() || folder.read_dir().is_ok_and(|entries| entries.count() == 1));
    unpacked.ok()
}
