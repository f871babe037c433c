//! What the agent asks of a helper that has become a tenant, and what the helper sends back.

use std::{fs::File, path::PathBuf};

use heddle_proto::{ContainerId, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::dirs::Disk;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Walk {
    pub root: Root,
    /// Only what these match, and all that is below it. Empty means everything.
    pub globs: Vec<String>,
    /// Fail, naming the path that blocks, unless anyone could read it all.
    pub public: bool,
    /// Send each file's descriptor, and not only its metadata.
    pub open: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Root {
    /// An absolute path, opened with the tenant's rights alone. Links on the way are followed.
    /// What is hidden from containers is refused, or left out.
    Path(#[serde(with = "raw_path")] PathBuf),
    /// The same, for where a container ran, which may lie inside what the operator hides.
    Cwd(#[serde(with = "raw_path")] PathBuf),
    Work(Disk, ContainerId),
    /// Where its task wrote partitions.
    Outputs(Disk, ContainerId),
    /// Its application's directory, less the cache and other containers' work directories.
    Scratch(Disk, ContainerId),
    /// The tenant's own log directory. If that is missing, nothing is listed.
    Logs(Disk, ContainerId),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the root, and empty for the root itself.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    /// The permission bits, without the type.
    pub mode: u32,
    pub size: u64,
    /// A file with several names has its space counted under the first.
    pub disk_bytes: u64,
    pub modified: Timestamp,
    pub changed: Timestamp,
    /// The device, and the number on it.
    pub inode: (u64, u64),
    pub kind: Kind,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Kind {
    /// Its descriptor travels beside the message.
    File(#[serde(serialize_with = "omit", deserialize_with = "omitted")] Option<File>),
    Directory,
    Symlink(#[serde(with = "raw_path")] PathBuf),
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    Found(Entry),
    /// Something could not be read. The walk goes on, if there is more.
    Failed(String),
    /// Nothing has matched for a while.
    Searching,
    /// Without this, the helper was cut short.
    Done,
}

fn omit<S: Serializer>(_: &Option<File>, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_unit()
}

fn omitted<'de, D: Deserializer<'de>>(from: D) -> Result<Option<File>, D::Error> {
    <()>::deserialize(from).map(|()| None)
}

/// A path as its bytes, which need not be UTF-8.
pub mod raw_path {
    use std::{
        ffi::OsString,
        os::unix::ffi::{OsStrExt, OsStringExt},
        path::{Path, PathBuf},
    };

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Ok(OsString::from_vec(serde_bytes::deserialize(from)?).into())
    }
}
