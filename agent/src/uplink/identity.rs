//! The node's key and certificates, as files.

use std::{
    fs::File,
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use heddle_proto::{
    trust::{Anchor, Certificate, Identity, Tls, pem},
    v1,
};

/// The PEM files by which a node and its scheduler know each other.
#[derive(Clone)]
pub struct IdentityFiles {
    pub authority: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl IdentityFiles {
    /// In the state directory.
    pub const FOLDER: &str = "identity";

    pub fn within(folder: &Path) -> Self {
        let [authority, certificate, key] =
            ["authority.pem", "certificate.pem", "key.pem"].map(|name| folder.join(name));
        Self { authority, certificate, key }
    }

    pub fn tls(self) -> Tls {
        let identity = Identity { certificate: self.certificate, key: self.key };
        Tls { anchor: Some(Anchor::File(self.authority)), identity: Some(identity) }
    }

    /// Saves what the scheduler issued, unless it could only lock the node out.
    pub fn install(&self, issued: &v1::EnrollResponse) -> io::Result<Certificate> {
        let unsound = || io::Error::other("the scheduler sent no sound certificate");
        let chain = pem::parse_certificates(&issued.certificate_pem).ok_or_else(unsound)?;
        let certificate = Certificate::parse(&chain[0]).map_err(|_| unsound())?;
        pem::parse_certificates(&issued.authority_pem).ok_or_else(unsound)?;
        pem::write(&self.authority, &issued.authority_pem, 0o644)?;
        pem::write(&self.certificate, &issued.certificate_pem, 0o644)?;
        Ok(certificate)
    }

    /// Gives the folder, and each of the files that is there, to the agent's uid.
    pub fn hand_over(folder: &Path, uid: u32) -> io::Result<()> {
        let Self { authority, certificate, key } = Self::within(folder);
        [folder, &authority, &certificate, &key].into_iter().try_for_each(|path| give(path, uid))
    }
}

/// The agent can write in these folders, so no link there is followed, and no file that has a
/// second name is given away.
pub(super) fn give(path: &Path, uid: u32) -> io::Result<()> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    let file = match file {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ELOOP)) => {
            return Ok(());
        }
        file => file?,
    };
    let found = file.metadata()?;
    let is_ours = found.is_dir() || found.is_file() && found.nlink() == 1;
    if is_ours { fchown(&file, Some(uid), Some(uid)) } else { Ok(()) }
}
