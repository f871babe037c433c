//! Which scheduler a command talks to.

use std::{
    env,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use heddle_proto::daemon::config;

#[derive(clap::Args)]
pub struct Server {
    /// The scheduler's socket, as PATH or unix:PATH [default: HEDDLE_SERVER, else `server` in
    /// ~/.config/heddle/client.toml or /etc/heddle/client.toml, else the local cluster]
    #[arg(long, global = true, value_name = "SOCKET", display_order = 100)]
    server: Option<PathBuf>,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct ClientConfig {
    server: Option<PathBuf>,
}

impl Server {
    /// `None` stands for the local cluster.
    pub fn socket(&self) -> Result<Option<PathBuf>> {
        let from_env = || env::var_os("HEDDLE_SERVER").filter(|value| !value.is_empty());
        let address = match self.server.clone().or_else(|| from_env().map(PathBuf::from)) {
            None => configured()?,
            given => given,
        };
        address.as_deref().map(socket_of).transpose()
    }
}

fn configured() -> Result<Option<PathBuf>> {
    let own = env::home_dir().map(|home| home.join(".config"));
    for dir in own.into_iter().chain(["/etc".into()]) {
        let file = dir.join("heddle/client.toml");
        if file.exists()
            && let ClientConfig { server: Some(server) } = config::load(&file)?
        {
            return Ok(Some(server));
        }
    }
    Ok(None)
}

fn socket_of(address: &Path) -> Result<PathBuf> {
    let bytes = address.as_os_str().as_bytes();
    if let Some(path) = bytes.strip_prefix(b"unix:") {
        return Ok(std::ffi::OsStr::from_bytes(path).into());
    }
    ensure!(
        !bytes.iter().take_while(|&&byte| byte != b'/').any(|&byte| byte == b':'),
        "the server '{}' is not a Unix socket: write PATH or unix:PATH",
        address.display()
    );
    Ok(address.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unix_sockets_are_addresses() {
        let socket = |address: &str| socket_of(address.as_ref()).ok();
        for address in ["/run/h.sock", "unix:/run/h.sock", "unix:///run/h.sock"] {
            assert_eq!(socket(address), Some("/run/h.sock".into()));
        }
        assert_eq!(socket("run/a:b.sock"), Some("run/a:b.sock".into()));
        assert_eq!(socket("localhost:8030"), None);
        assert_eq!(socket("https://localhost"), None);
    }
}
