//! The shell form of a command, and YARN's placeholders, which expand in that form alone.
//!
//! YARN turns every `{{` into `$` and deletes every `}}`, which damages JSON and makes `{{A}}B`
//! into `$AB`. Here only a whole `{{NAME}}` is a placeholder.

use std::{os::unix::ffi::OsStrExt, path::Path};

use heddle_proto::Bytes;

use crate::error::{OsError, OsResult};

/// The kernel's limit for one argument or variable.
const MAX_EXPANDED: Bytes = Bytes(128 << 10);

pub fn command(words: &[Vec<u8>], log_dir: &Path) -> OsResult<Vec<Vec<u8>>> {
    let line = expand(&words.join(&b' '), log_dir, |name| [b"${", name, b"}"].concat())?;
    Ok(vec!["/bin/bash".into(), "-c".into(), "--".into(), line])
}

/// Makes each `{}` in a line one word, read from HEDDLE_ITEM, so that bash never parses an item.
pub fn refer_to_item(mut line: &[u8]) -> Vec<u8> {
    // This is quoted both inside and outside of double quotes.
    const ITEM: &[u8] = br#"${HEDDLE_ITEM+"$HEDDLE_ITEM"}"#;
    // What each construct that is still open ends with.
    let (mut result, mut open) = (Vec::new(), Vec::new());
    while let Some(&byte) = line.first() {
        let within = open.last().copied();
        if let Some(rest) = line.strip_prefix(b"{}") {
            let quote: &[u8] = if within == Some(b'\'') { b"'" } else { b"" };
            result.extend([quote, ITEM, quote].concat());
            line = rest;
            continue;
        }
        let mut length = 1;
        match (within, line) {
            _ if within == Some(byte) => drop(open.pop()),
            (Some(b'\''), _) => {}
            (_, [b'\\', _, ..]) => length = 2,
            (_, [b'$', b'(', ..]) => {
                open.push(b')');
                length = 2;
            }
            (Some(b'"'), [b'\'' | b'(', ..]) => {}
            (_, [b'(', ..]) => open.push(b')'),
            (_, [b'\'' | b'"' | b'`', ..]) => open.push(byte),
            _ => {}
        }
        result.extend(&line[..length]);
        line = &line[length..];
    }
    result
}

/// What a placeholder expands to is not expanded again.
pub fn expand(
    mut text: &[u8],
    log_dir: &Path,
    variable: impl Fn(&[u8]) -> Vec<u8>,
) -> OsResult<Vec<u8>> {
    // The last is for a JVM's options, which YARN takes from the one that the node runs on.
    let constants: [(&[u8], &[u8]); 3] =
        [(b"<LOG_DIR>", log_dir.as_os_str().as_bytes()), (b"<CPS>", b":"), (b"<ADD_OPENS>", b"")];
    let mut expanded = Vec::new();
    while let Some((&byte, rest)) = text.split_first() {
        let constant =
            constants.iter().find_map(|(name, value)| Some((*value, text.strip_prefix(*name)?)));
        text = if let Some((value, rest)) = constant {
            expanded.extend(value);
            rest
        } else if let Some((name, rest)) = leading_variable(text) {
            expanded.extend(variable(name));
            rest
        } else {
            expanded.push(byte);
            rest
        };
        if expanded.len() as u64 >= MAX_EXPANDED.0 {
            let reason = format!("a command or variable must stay below {MAX_EXPANDED}");
            return Err(OsError::new("expand the placeholders", reason));
        }
    }
    Ok(expanded)
}

/// The name in a leading `{{NAME}}`, and what follows it.
fn leading_variable(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"{{")?;
    let length = text.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')?;
    let (name, rest) = text.split_at(length);
    Some((name, rest.strip_prefix(b"}}")?))
        .filter(|_| name.first().is_some_and(|first| !first.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(words: &[&str]) -> OsResult<String> {
        let words: Vec<_> = words.iter().map(|&word| word.into()).collect();
        let mut command = command(&words, "/logs/<CPS>".as_ref())?;
        Ok(String::from_utf8(command.pop().unwrap()).unwrap())
    }

    #[test]
    fn whole_placeholders_expand_once() {
        let words = ["java <ADD_OPENS>-cp", "{{PWD}}<CPS>{{A}}B", "1><LOG_DIR>/out"];
        assert_eq!(line(&words).unwrap(), "java -cp ${PWD}:${A}B 1>/logs/<CPS>/out");
    }

    #[test]
    fn other_braces_are_left_alone() {
        let text = r#"echo '{"a":{"b":1}}' {{.Name}} {{}} {{1}} {{A} <LOG_DIR {{A"#;
        assert_eq!(line(&[text]).unwrap(), text);
    }

    #[test]
    fn an_item_is_one_word_that_bash_never_reads() {
        let line = br#"printf '<%s>' {} "a{}" 'b{}' "it's $(printf %s '{}' {})" \'{}"#;
        for item in ["", "two  words *", "'\"$(exit 1)`x`\\"] {
            let line = String::from_utf8(refer_to_item(line)).unwrap();
            let mut bash = std::process::Command::new("bash");
            let output = bash.args(["-c", &line]).env("HEDDLE_ITEM", item).output().unwrap();
            let expected = format!("<{item}><a{item}><b{item}><it's {item}{item}><'{item}>");
            assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
        }
    }

    #[test]
    fn growth_is_bounded() {
        assert!(line(&[&"<LOG_DIR>".repeat(14_000)]).unwrap_err().to_string().contains("128 KiB"));
    }
}
