//! The file that `--credentials` names.

use std::path::Path;

use anyhow::{Result, bail};
use heddle_proto::{
    daemon::config::{self, ConfigError},
    v1,
};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    credential: Vec<Credential>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credential {
    prefix: String,
    authorization: Option<String>,
    access_key_id: Option<String>,
    secret_access_key: Option<String>,
    session_token: Option<String>,
    delegation_token: Option<String>,
}

pub fn load(path: &Path) -> Result<Vec<v1::Credential>> {
    let file: Credentials = match config::load(path) {
        // Without the line itself, which may hold a secret.
        Err(ConfigError::Invalid { line, problem, .. }) => {
            bail!("{}, line {line}: {problem}", path.display())
        }
        file => file?,
    };
    let for_wire = |it: Credential| v1::Credential {
        prefix: it.prefix,
        authorization: it.authorization.unwrap_or_default(),
        access_key_id: it.access_key_id.unwrap_or_default(),
        secret_access_key: it.secret_access_key.unwrap_or_default(),
        session_token: it.session_token.unwrap_or_default(),
        delegation_token: it.delegation_token.unwrap_or_default(),
    };
    Ok(file.credential.into_iter().map(for_wire).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn it_is_read_as_people_save_it_and_an_error_shows_no_secret() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let with = |line: &str| {
            fs::write(&file, format!("\u{feff}[[credential]]\r\nprefix = 's3://b/'\r\n{line}\r\n"))
                .unwrap();
            load(file.path())
        };
        assert_eq!(with("session_token = 'hush'").unwrap()[0].session_token, "hush");
        for line in ["session_tokn = 'hush'", "session_token = hush", "session_token = 'hush"] {
            let said = with(line).unwrap_err().to_string();
            assert!(said.contains("line 3") && !said.contains("hush"), "{said}");
        }
    }
}
