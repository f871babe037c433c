//! What clients, the scheduler and nodes must agree on about the files that a job asks for.

/// What Heddle itself puts in a work directory: `$TMPDIR`, the script that repeats the launch, and
/// `$HEDDLE_OUTPUTS`.
pub const TMP: &str = "tmp";
pub const SCRIPT: &str = "launch_container.sh";
pub const OUTPUTS: &str = ".heddle-outputs";

const UPLOAD: &str = "upload:///";

/// Why a file cannot have a name in a work directory.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadName {
    #[error("its name is longer than 255 bytes")]
    Long,
    #[error("its name must be that of one file: not empty, . or .., and with no / or NUL")]
    NotPlain,
    #[error("every work directory has that name already: give it another, as in SRC#NAME")]
    Reserved,
}

pub fn check_name(name: &[u8]) -> Result<(), BadName> {
    match name {
        _ if name.len() > 255 => Err(BadName::Long),
        b"" | b"." | b".." => Err(BadName::NotPlain),
        _ if name.contains(&b'/') || name.contains(&0) => Err(BadName::NotPlain),
        _ if [TMP, SCRIPT, OUTPUTS].map(str::as_bytes).contains(&name) => Err(BadName::Reserved),
        _ => Ok(()),
    }
}

/// How an archive is packed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Zip,
    Jar,
    Tar,
    TarGzip,
    TarZstd,
}

impl Packing {
    pub const SUFFIXES: [(&str, Self); 6] = [
        (".zip", Self::Zip),
        (".jar", Self::Jar),
        (".tar", Self::Tar),
        (".tar.gz", Self::TarGzip),
        (".tgz", Self::TarGzip),
        (".tar.zst", Self::TarZstd),
    ];

    /// As in YARN, the suffix decides, in any letter case.
    pub fn of(name: &[u8]) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let found = Self::SUFFIXES.into_iter().find(|(it, _)| name.ends_with(it.as_bytes()));
        found.map(|(_, packing)| packing)
    }
}

/// The URL of a file that was uploaded to the scheduler. `name` is percent-encoded.
pub fn upload_url(sha256: &str, name: impl std::fmt::Display) -> String {
    format!("{UPLOAD}{sha256}/{name}")
}

/// The SHA-256 in such a URL.
pub fn upload_in(url: &str) -> Option<&str> {
    Some(url.strip_prefix(UPLOAD)?.split_once('/')?.0)
}
