//! The `--file`s that have a `{}`, and so differ from task to task.

use std::{
    ffi::OsString,
    fs,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::PermissionsExt,
    },
    path::Path,
};

use anyhow::{Context, Result, ensure};
use heddle_proto::{
    resource::check_name,
    v1::{self, ResourceType},
};

use super::{Options, Resource, Source, Uploads, Visibility, describe, own_name, point_at};

const SLOT: &[u8] = b"{}";
/// How a URL's path spells it.
const ENCODED_SLOT: &str = "%7B%7D";
/// A file up to this size travels with its task.
const MAX_INLINE: u64 = 128 << 10;

pub struct PerTask(pub(super) Vec<Resource>, pub(super) Visibility);

pub(super) fn has_slot(resource: &Resource) -> bool {
    let source = match &resource.source {
        Source::Path(path) => path.as_os_str().as_bytes().to_vec(),
        Source::Url(url) => url.as_str().replace(ENCODED_SLOT, "{}").into(),
    };
    source.windows(SLOT.len()).any(|window| window == SLOT)
}

fn fill(mut template: &[u8], item: &[u8]) -> Vec<u8> {
    let mut filled = Vec::new();
    while let Some(at) = template.windows(SLOT.len()).position(|window| window == SLOT) {
        filled.extend([&template[..at], item].concat());
        template = &template[at + SLOT.len()..];
    }
    [&filled, template].concat()
}

impl PerTask {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// These, or if there are none, the file that the item names.
    pub fn or_the_item(mut self) -> Result<Self> {
        if self.is_empty() {
            self.0.push(Resource::parse(OsString::from_vec(SLOT.into()))?);
        }
        Ok(self)
    }

    /// The task for an item. What may have to be uploaded for it joins `uploads`.
    pub async fn task(
        &self,
        item: &[u8],
        may_inline: bool,
        uploads: &mut Uploads,
    ) -> Result<v1::Task> {
        let mut task = v1::Task { item: item.into(), ..Default::default() };
        for Resource { source: template, name, options } in &self.0 {
            let source = source_for(template, item)?;
            let name = if name.is_empty() { own_name(&source)? } else { fill(name, item) };
            ensure!(
                check_name(&name).is_ok(),
                "a work directory cannot hold a file of that name: choose one, as in '{{}}#input'"
            );
            // The command is to find the file where it has been put, not where it came from.
            if is_whole_item(template) && name != item {
                let no_option: &[u8] = if name.starts_with(b"-") { b"./" } else { b"" };
                task.argument = [no_option, &name].concat();
            }
            if let Source::Path(path) = &source
                && may_inline
                && *options == Options::default()
                && let Some(file) = inline(path, &name)?
            {
                task.files.push(file);
                continue;
            }
            let mut resource = describe(ResourceType::File, name, options.clone(), self.1)?;
            point_at(source, &mut resource, uploads).await?;
            task.local_resources.push(resource);
        }
        Ok(task)
    }
}

fn is_whole_item(template: &Source) -> bool {
    matches!(template, Source::Path(path) if path.as_os_str().as_bytes() == SLOT)
}

/// An item is never read for a `#NAME` or options. Only as the whole source may it be a URL.
fn source_for(template: &Source, item: &[u8]) -> Result<Source> {
    let encoded = || percent_encoding::percent_encode(item, &IN_URL).to_string();
    Ok(match template {
        _ if is_whole_item(template) && super::syntax::is_url(item) => {
            Source::Url(super::syntax::parse_url(str::from_utf8(item)?)?)
        }
        Source::Path(path) => {
            Source::Path(OsString::from_vec(fill(path.as_os_str().as_bytes(), item)).into())
        }
        Source::Url(url) => {
            Source::Url(url.as_str().replace(ENCODED_SLOT, "{}").replace("{}", &encoded()).parse()?)
        }
    })
}

static IN_URL: percent_encoding::AsciiSet = super::ESCAPED.remove(b'/');

fn inline(path: &Path, name: &[u8]) -> Result<Option<v1::InlineFile>> {
    let unreadable = || format!("cannot read {}", path.display());
    let found = fs::metadata(path).with_context(unreadable)?;
    ensure!(found.is_file(), "{} is not a plain file", path.display());
    if found.len() > MAX_INLINE {
        return Ok(None);
    }
    let (data, mode) = (fs::read(path).with_context(unreadable)?, found.permissions().mode());
    Ok(Some(v1::InlineFile { name: name.into(), data, executable: mode & 0o100 != 0 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_item_fills_the_slot_and_is_never_read_as_syntax() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a#b {}.txt");
        fs::write(&path, "small").unwrap();
        let task = async |template: &str, item: &[u8]| {
            let template = Resource::parse(template.into()).unwrap();
            assert!(has_slot(&template));
            PerTask(vec![template], Visibility::Private)
                .task(item, true, &mut Uploads::default())
                .await
        };

        let own = task("{}", path.as_os_str().as_bytes()).await.unwrap();
        assert_eq!(
            (&own.argument[..], &own.files[0].data[..]),
            (&b"a#b {}.txt"[..], &b"small"[..])
        );
        let dashed = dir.path().join("-rf");
        fs::write(&dashed, "").unwrap();
        assert_eq!(task("{}", dashed.as_os_str().as_bytes()).await.unwrap().argument, b"./-rf");
        let remote = task("https://h/{}.csv#in-{}", b"x?y").await.unwrap();
        let resource = &remote.local_resources[0];
        assert_eq!((&*resource.url, &resource.name[..]), ("https://h/x%3Fy.csv", &b"in-x?y"[..]));
        assert!(remote.argument.is_empty());
        assert!(task("{}", b"/nowhere").await.unwrap_err().to_string().contains("/nowhere"));
    }

    #[test]
    fn a_template_may_have_any_number_of_slots() {
        assert_eq!(fill(&b"a{}".repeat(100_000), b"{}b"), b"a{}b".repeat(100_000));
    }
}
