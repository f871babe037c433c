//! The file that `--fetch-credentials` names.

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
        Err(ConfigError::Invalid { place, problem }) => {
            let path = path.display().to_string();
            let line = place.strip_prefix(&path).and_then(|rest| rest.split(" (").next());
            bail!("{path}{}: {}", line.unwrap_or_default(), discreet(&problem))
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

/// The parser quotes a value of the wrong type, which may be a secret.
fn discreet(problem: &str) -> &str {
    if !problem.starts_with("invalid type") {
        problem
    } else if problem.ends_with("expected a string") {
        "the value must be a string, in quotes"
    } else {
        "write [[credential]] above each credential, with two pairs of brackets"
    }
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
        let said = with("session_token = 987654321").unwrap_err().to_string();
        assert!(said.ends_with("line 3: the value must be a string, in quotes"), "{said}");
        fs::write(&file, "[credential]\nprefix = 's3://b/'").unwrap();
        assert!(load(file.path()).unwrap_err().to_string().contains("write [[credential]]"));
    }
}
