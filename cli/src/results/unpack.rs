//! Unpacks an archive that nobody vouches for into a folder, whole or not at all.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufWriter, ErrorKind, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};
use tar::{Archive, Entry, EntryType};
use tempfile::TempDir;

use super::owner;

/// A hidden folder in `dir`, which is made if it is missing.
pub fn stage(dir: &Path) -> Result<TempDir> {
    let hidden = || {
        owner::make_folders(dir)?;
        access(dir, Access::WRITE_OK | Access::EXEC_OK)?;
        let private = fs::Permissions::from_mode(0o700);
        tempfile::Builder::new().prefix(".heddle-").permissions(private).tempdir_in(dir)
    };
    hidden().with_context(|| format!("cannot write results to {}", dir.display()))
}

/// Nothing in `dir` changes until all of `compressed` has been read, and nothing is in the way.
pub fn unpack(compressed: impl Read, stage: &Path, dir: &Path) -> Result<()> {
    extract(compressed, stage, dir).and_then(|()| merge(stage, dir))
}

pub fn extract(compressed: impl Read, stage: &Path, dir: &Path) -> Result<()> {
    let mut archive = Archive::new(zstd::Decoder::new(compressed)?);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        write(&mut entry, &path, stage)
            .with_context(|| format!("cannot write {}", dir.join(path).display()))?;
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}

pub fn merge(stage: &Path, dir: &Path) -> Result<()> {
    let mut moves = Vec::new();
    plan(stage, dir, &mut moves)?;
    moves.into_iter().try_for_each(|(from, to)| {
        fs::rename(from, &to).with_context(|| format!("cannot write {}", to.display()))
    })
}

fn write(entry: &mut Entry<impl Read>, path: &Path, stage: &Path) -> Result<()> {
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    let parent = path.parent().filter(|_| is_plain).context("it would land outside the folder")?;
    let mut place = stage.to_owned();
    for folder in parent {
        place.push(folder);
        make_folder(&place, 0o777)?;
    }
    let (place, header) = (stage.join(path), entry.header());
    let (mode, modified) = (header.mode()? & 0o777, Duration::from_secs(header.mtime()?));
    match header.entry_type() {
        EntryType::Directory => make_folder(&place, mode | 0o700)?,
        EntryType::Symlink => symlink(entry.link_name()?.unwrap_or_default(), &place)?,
        EntryType::Regular => {
            let file = File::options().write(true).create_new(true).mode(mode).open(&place)?;
            let mut to = BufWriter::with_capacity(entry.size().min(1 << 18) as usize, &file);
            ensure!(io::copy(entry, &mut to)? == entry.size(), "the archive is cut short");
            to.into_inner().map_err(io::IntoInnerError::into_error)?;
            file.set_modified(UNIX_EPOCH.checked_add(modified).unwrap_or(UNIX_EPOCH))?;
        }
        _ => bail!("it is not a file, a folder or a symbolic link"),
    }
    owner::hand_over(&place);
    Ok(())
}

/// A link to a folder will not do.
fn make_folder(place: &Path, mode: u32) -> Result<()> {
    match fs::symlink_metadata(place) {
        Ok(found) => ensure!(found.is_dir(), "it would be written through a link or a file"),
        Err(_) => {
            DirBuilder::new().mode(mode).create(place)?;
            owner::hand_over(place);
        }
    }
    Ok(())
}

/// The renames that merge `staged` into `dir`. Files and links are replaced, and folders are joined.
fn plan(staged: &Path, dir: &Path, moves: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
    let shown = dir.display();
    access(dir, Access::WRITE_OK | Access::EXEC_OK)
        .with_context(|| format!("cannot write to {shown}"))?;
    ensure!(staged.metadata()?.dev() == dir.metadata()?.dev(), "{shown} is on another file system");
    for entry in fs::read_dir(staged)? {
        let entry = entry?;
        let (from, to) = (entry.path(), dir.join(entry.file_name()));
        let present = match fs::symlink_metadata(&to) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            present => Some(present?.is_dir()),
        };
        match (entry.file_type()?.is_dir(), present) {
            (true, Some(true)) => plan(&from, &to, moves)?,
            (true, Some(false)) => bail!("{} is in the way of a folder", to.display()),
            (false, Some(true)) => bail!("the folder {} is in the way of a file", to.display()),
            _ => moves.push((from, to)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tar::{Builder, Header};
    use walkdir::WalkDir;

    use super::*;

    const FILE: EntryType = EntryType::Regular;
    const LINK: EntryType = EntryType::Symlink;

    /// Names are written as they are, which the library would refuse.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut archive = Builder::new(Vec::new());
        for &(kind, name, text) in entries {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            let data = if kind == FILE { text } else { "" };
            header.set_link_name_literal(&text[data.len()..]).unwrap();
            header.set_entry_type(kind);
            header.set_mode(0o6700);
            header.set_size(data.len() as u64);
            header.set_cksum();
            archive.append(&header, data.as_bytes()).unwrap();
        }
        zstd::encode_all(&archive.into_inner().unwrap()[..], 1).unwrap()
    }

    /// A folder with `out/sub/old`, and a link `out/away` to the empty folder `outside`.
    fn site() -> TempDir {
        let site = tempfile::tempdir().unwrap();
        fs::create_dir_all(site.path().join("out/sub")).unwrap();
        fs::create_dir(site.path().join("outside")).unwrap();
        fs::write(site.path().join("out/sub/old"), "old").unwrap();
        symlink("../outside", site.path().join("out/away")).unwrap();
        site
    }

    fn deliver(site: &TempDir, archive: &[u8]) -> Result<()> {
        let out = site.path().join("out");
        unpack(archive, stage(&out)?.path(), &out)
    }

    fn listing(site: &TempDir) -> Vec<String> {
        let entries = WalkDir::new(site).min_depth(1).sort_by_file_name().into_iter();
        let show = |entry: walkdir::DirEntry| {
            let text = fs::read_to_string(entry.path()).unwrap_or_default();
            format!("{}={text}", entry.path().strip_prefix(site).unwrap().display())
        };
        entries.flatten().map(show).collect()
    }

    #[test]
    fn results_join_what_is_there() {
        let site = site();
        let entries =
            [(FILE, "away", "file"), (FILE, "sub/deep/new", "new"), (LINK, "sub/to", "old")];
        deliver(&site, &archive(&entries)).unwrap();
        let after = "out= out/away=file out/sub= out/sub/deep= out/sub/deep/new=new \
                     out/sub/old=old out/sub/to=old outside=";
        assert_eq!(listing(&site).join(" "), after);
        assert_eq!(fs::metadata(site.path().join("out/away")).unwrap().mode() & 0o7777, 0o700);
    }

    #[test]
    fn a_bad_archive_changes_nothing() {
        let site = site();
        let (before, outside) = (listing(&site), site.path().join("outside"));
        let (outside, absolute) = (outside.to_str().unwrap(), format!("{}/x", outside.display()));
        let first = (FILE, "sub/old", "new");
        let whole = archive(&[first]);
        for bad in [
            archive(&[first, (FILE, "../../outside/x", "x")]),
            archive(&[first, (FILE, &absolute, "x")]),
            archive(&[first, (LINK, "l", outside), (FILE, "l/x", "x")]),
            archive(&[first, (LINK, "l", &absolute), (FILE, "l", "x")]),
            archive(&[first, (FILE, "away/x", "x")]),
            archive(&[first, (EntryType::Link, "l", "sub/old")]),
            archive(&[first, (EntryType::Fifo, "pipe", "")]),
            archive(&[(FILE, "a", "a"), (FILE, "sub", "x")]),
            whole[..whole.len() - 1].to_vec(),
            Vec::new(),
        ] {
            assert!(deliver(&site, &bad).is_err());
            assert_eq!(listing(&site), before);
        }
    }
}
