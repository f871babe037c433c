//! Files of certificates and keys. Each error names its file.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::Bytes;

const MAX_SIZE: Bytes = Bytes::mib(1);

fn unusable(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{} {why}", path.display()))
}

fn failed(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

/// The file's text, without a byte order mark.
pub fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_SIZE.0 + 1).read_to_string(&mut text));
    if read.map_err(|error| failed("read", path, &error))? as u64 > MAX_SIZE.0 {
        return Err(unusable(path, format_args!("is larger than {MAX_SIZE}")));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The certificates in `text`. `None` if it has none, or a damaged one.
pub fn parse_certificates(text: &str) -> Option<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty())
}

/// The certificates in a file, of which there is at least one.
pub fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    parse_certificates(&read(path)?).ok_or_else(|| unusable(path, "holds no certificate in PEM"))
}

pub fn key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(read(path)?.as_bytes());
    key.map_err(|_| unusable(path, "holds no unencrypted private key in PEM"))
}

/// Replaces the file durably, and all at once.
pub fn write(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let _ = fs::remove_file(&draft);
        let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        let dir = path.parent().filter(|dir| *dir != Path::new(""));
        File::open(dir.unwrap_or(Path::new(".")))?.sync_all()
    };
    write().map_err(|error| failed("write", path, &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_saved_by_an_editor_is_the_same_key() {
        let dir = tempfile::tempdir().unwrap();
        let (path, text) = (dir.path().join("key.pem"), crate::trust::new_key().unwrap());
        write(&path, &text, 0o600).unwrap();
        let clean = key(&path).unwrap();
        write(&path, &format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")), 0o600).unwrap();
        assert_eq!(key(&path).unwrap(), clean);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(certificates(&path).unwrap_err().to_string().contains("key.pem holds no"));
    }
}
