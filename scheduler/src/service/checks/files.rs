//! Checks the files that a submission asks for: its resources, their credentials, and its outputs.
//!
//! No message shows a URL or any part of a credential, since either may hold a secret.

use std::collections::HashSet;

use heddle_proto::{
    Bytes,
    resource::{check_name, upload_in},
    text,
    v1::{self, ResourceType, Visibility},
};
use url::Url;

use super::{Check, quoted, require};

const MAX_RESOURCES: usize = 1000;
const MAX_CREDENTIALS: usize = 100;
const MAX_OUTPUTS: usize = 256;
const MAX_INLINE_FILES: usize = 256;
const MAX_INLINE: Bytes = Bytes::mib(1);
const MAX_URL: usize = 8192;
const MAX_SECRET: usize = 16_384;
/// For a glob, or a regular expression.
const MAX_PATTERN: usize = 1024;
const MAX_COMPILED_PATTERN: usize = 256 << 10;

pub fn check(spec: &v1::ContainerSpec) -> Check {
    for (what, count, most) in [
        ("files and archives", spec.local_resources.len(), MAX_RESOURCES),
        ("credentials", spec.credentials.len(), MAX_CREDENTIALS),
        ("--output globs", spec.outputs.len(), MAX_OUTPUTS),
    ] {
        require(count <= most, || format!("a job may have {most} {what}, and this has {count}"))?;
    }
    check_resources(&spec.local_resources)?;
    for (place, credential) in (1..).zip(&spec.credentials) {
        check_credential(credential).map_err(|problem| format!("credential {place}: {problem}"))?;
    }
    spec.outputs.iter().try_for_each(|glob| {
        check_glob(glob)
            .map_err(|problem| format!("--output {}: {problem}", quoted(glob.as_bytes())))
    })
}

pub fn check_task(task: &v1::Task) -> Check {
    check_inline("a task's small files", &task.files)?;
    let is_plain = |resource: &v1::LocalResource| {
        matches!(resource.r#type(), ResourceType::Unspecified | ResourceType::File)
    };
    let resources = &task.local_resources;
    require(resources.len() <= MAX_RESOURCES && resources.iter().all(is_plain), || {
        format!("a task may have {MAX_RESOURCES} files of its own, and no archive")
    })?;
    check_resources(resources)
}

pub fn check_inline(what: &str, files: &[v1::InlineFile]) -> Check {
    let size = files.iter().map(|file| file.data.len() as u64).sum::<u64>();
    require(files.len() <= MAX_INLINE_FILES && size <= MAX_INLINE.0, || {
        format!("{what} are limited to {MAX_INLINE_FILES} files, and {MAX_INLINE} together")
    })?;
    let mut names = HashSet::new();
    files.iter().try_for_each(|file| {
        let name = || quoted(&file.name);
        check_name(&file.name).map_err(|problem| format!("{what}, {}: {problem}", name()))?;
        require(names.insert(&file.name), || format!("two of {what} are named {}", name()))
    })
}

fn check_resources(resources: &[v1::LocalResource]) -> Check {
    let mut names = HashSet::new();
    resources.iter().try_for_each(|resource| {
        let name = || quoted(&resource.name);
        check_resource(resource).map_err(|problem| format!("resource {}: {problem}", name()))?;
        require(names.insert(&resource.name), || {
            format!("two resources are named {}: give one another name, as in SRC#NAME", name())
        })
    })
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

fn check_length(what: &str, length: usize, most: usize) -> Check {
    require(length <= most, || format!("{what} is longer than {most} bytes"))
}

fn check_resource(resource: &v1::LocalResource) -> Check {
    check_name(&resource.name).map_err(|problem| problem.to_string())?;
    check_url(&resource.url)?;
    let is_known = ResourceType::try_from(resource.r#type).is_ok()
        && Visibility::try_from(resource.visibility).is_ok();
    require(is_known, || "this scheduler does not know its type or visibility".into())?;
    require(resource.sha256.is_empty() || is_sha256(&resource.sha256), || {
        "its sha256 must be 64 digits of hex".into()
    })?;
    if resource.pattern.is_empty() {
        return Ok(());
    }
    require(resource.r#type() == ResourceType::Pattern, || {
        "only an archive of the pattern type takes a pattern".into()
    })?;
    check_length("its pattern", resource.pattern.len(), MAX_PATTERN)?;
    let regex =
        regex_lite::RegexBuilder::new(&resource.pattern).size_limit(MAX_COMPILED_PATTERN).build();
    regex.map(drop).map_err(|error| format!("its pattern is no regular expression: {error}"))
}

fn check_url(text: &str) -> Check {
    check_length("its URL", text.len(), MAX_URL)?;
    let url = Url::parse(text).map_err(|error| format!("its source is no URL: {error}"))?;
    require(url.username().is_empty() && url.password().is_none(), || {
        "its URL holds a user or a password: pass those with --fetch-credentials".into()
    })?;
    match url.scheme() {
        "http" | "https" | "s3" | "webhdfs" => {
            require(url.has_host(), || "its URL names no host or bucket".into())
        }
        "file" => {
            require(!url.has_host(), || "a file URL names no host: write file:///PATH".into())
        }
        "upload" => {
            // Parsing drops `..`, and a node must find in it the same hash as the scheduler.
            let sha256 = upload_in(text).filter(|&sha256| upload_in(url.as_str()) == Some(sha256));
            require(sha256.is_some_and(is_sha256), || {
                "an upload's URL is upload:///<SHA-256 in lower-case hex>/<file name>".into()
            })
        }
        other => Err(format!(
            "{} is not among the schemes: file, http, https, s3 and webhdfs",
            quoted(other.as_bytes())
        )),
    }
}

fn check_credential(credential: &v1::Credential) -> Check {
    check_length("its prefix", credential.prefix.len(), MAX_URL)?;
    let (scheme, rest) = credential.prefix.split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let (needed, optional): (&[_], &[_]) = match &*scheme {
        "http" | "https" => (&["authorization"], &[]),
        "s3" => (&["access_key_id", "secret_access_key"], &["session_token"]),
        "webhdfs" => (&[], &["delegation_token"]),
        _ => return Err("its prefix must begin with http://, https://, s3:// or webhdfs://".into()),
    };
    require(!rest.split('/').next().unwrap_or_default().contains('@'), || {
        "its prefix holds a user or a password".into()
    })?;
    for (field, value) in [
        ("authorization", &credential.authorization),
        ("access_key_id", &credential.access_key_id),
        ("secret_access_key", &credential.secret_access_key),
        ("session_token", &credential.session_token),
        ("delegation_token", &credential.delegation_token),
    ] {
        let is_needed = needed.contains(&field);
        require(!is_needed || !value.is_empty(), || format!("{scheme} needs {field}"))?;
        require(is_needed || optional.contains(&field) || value.is_empty(), || {
            format!("{scheme} has no use for {field}")
        })?;
        check_length(field, value.len(), MAX_SECRET)?;
        require(value.bytes().all(|byte| matches!(byte, b' '..=b'~')), || {
            format!("{field} must be one line of printable ASCII")
        })?;
    }
    Ok(())
}

fn check_glob(glob: &str) -> Check {
    check_length("it", glob.len(), MAX_PATTERN)?;
    require(!glob.is_empty() && !glob.contains('\0'), || "it is empty, or holds a NUL".into())?;
    require(!glob.starts_with('/') && glob.split('/').all(|part| part != ".."), || {
        "it must stay below the directory where the command starts: no leading / and no ..".into()
    })?;
    globset::Glob::new(glob).map(drop).map_err(|error| text::line(&error.kind().to_string()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn sound() -> v1::ContainerSpec {
        let url = "https://example.org/a.jar?key=hush".into();
        let resource = v1::LocalResource { name: "a 'b' %:日".into(), url, ..Default::default() };
        let (prefix, authorization) = ("https://example.org/".into(), "Bearer hush".into());
        v1::ContainerSpec {
            local_resources: vec![resource],
            credentials: vec![v1::Credential { prefix, authorization, ..Default::default() }],
            outputs: vec!["out/**/*.{csv,png}".into()],
            ..Default::default()
        }
    }

    fn problem(change: impl FnOnce(&mut v1::ContainerSpec)) -> String {
        let mut spec = sound();
        change(&mut spec);
        check(&spec).err().unwrap_or_default()
    }

    #[test]
    fn each_fault_gets_one_line_that_names_it_and_no_secret() {
        let named = |name: &str| problem(|spec| spec.local_resources[0].name = name.into());
        let from = |url: &str| problem(|spec| spec.local_resources[0].url = url.into());
        let prefix = |prefix: &str| problem(|spec| spec.credentials[0].prefix = prefix.into());
        let output = |glob: &str| problem(|spec| spec.outputs[0] = glob.into());
        let pattern = |kind: ResourceType, pattern: &str| {
            problem(|spec| {
                spec.local_resources[0].set_type(kind);
                spec.local_resources[0].pattern = pattern.into();
            })
        };
        let upload = format!("upload:///{}/a", "0f".repeat(32));
        assert_eq!(from(&upload) + &from("file:///a") + &from("s3://bucket/a"), "");
        assert_eq!(pattern(ResourceType::Pattern, "lib/.*"), "");
        for (message, expected) in [
            (named(""), "not empty"),
            (named(".."), "one file"),
            (named("a/\n"), r"'a/\n'"),
            (named("tmp"), "has that name already"),
            (named(".heddle-outputs"), "has that name already"),
            (named("launch_container.sh"), "has that name already"),
            (named(&"n".repeat(256)), "255 bytes"),
            (
                problem(|spec| spec.local_resources.extend_from_within(..)),
                "two resources are named",
            ),
            (problem(|spec| spec.local_resources.resize(1001, Default::default())), "1000 files"),
            (problem(|spec| spec.local_resources[0].sha256 = "abc".into()), "64 digits"),
            (problem(|spec| spec.local_resources[0].visibility = 9), "visibility"),
            (from("hush"), "no URL"),
            (from("https://bob:hush@example.org/a"), "--fetch-credentials"),
            (from("ftp://example.org/hush"), "'ftp' is not among"),
            (from("file://host/a"), "file:///PATH"),
            (from("s3:///a"), "bucket"),
            (from("upload:///abc/a"), "upload:///<SHA-256"),
            (from(&format!("{upload}/../../{}/b", "1".repeat(64))), "upload:///<SHA-256"),
            (pattern(ResourceType::File, "a"), "takes a pattern"),
            (pattern(ResourceType::Pattern, "("), "no regular expression"),
            (pattern(ResourceType::Pattern, "(a{999}){999}"), "no regular expression"),
            (prefix("example.org"), "credential 1: its prefix must begin"),
            (prefix("https://bob:hush@example.org"), "a password"),
            (prefix("s3://bucket"), "s3 has no use for authorization"),
            (problem(|spec| spec.credentials[0].authorization.clear()), "needs authorization"),
            (problem(|spec| spec.credentials[0].authorization.push('\n')), "one line"),
            (output(""), "empty"),
            (output("/etc/*"), "no leading /"),
            (output("a/../../*"), "must stay below"),
            (output("[a"), "'[a': unclosed"),
        ] {
            assert!(message.contains(expected), "{message:?} lacks {expected:?}");
            assert!(!message.contains('\n') && !message.contains("hush"), "{message:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn junk_is_taken_or_refused_on_one_line(
            junk in r"(upload:///|s3://|file:|\[)?[-a/.\\@:%{}\[\]\n\x00é]{0,12}",
        ) {
            for message in [
                problem(|spec| spec.local_resources[0].name = junk.clone().into()),
                problem(|spec| spec.local_resources[0].url = junk.clone()),
                problem(|spec| spec.credentials[0].prefix = junk.clone()),
                problem(|spec| spec.outputs[0] = junk.clone()),
            ] {
                prop_assert!(!message.contains(char::is_control), "{:?}", message);
            }
        }
    }
}
