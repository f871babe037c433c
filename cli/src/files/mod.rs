//! The files that a job asks for: from its flags to the resources that it is submitted with.

mod content;
mod credentials;
mod hints;
mod memo;
mod per_task;
pub mod syntax;
mod upload;

use std::{
    collections::HashSet,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use heddle_proto::{
    resource::{Packing, upload_url},
    v1::{self, ResourceType},
};
pub use hints::Hints;
pub use per_task::PerTask;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
pub use syntax::is_url;
use syntax::{Options, Resource, Source, Visibility};
use upload::Upload;
pub use upload::Uploads;

use crate::console;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(clap::Args)]
#[group(skip)]
pub struct Inputs {
    /// Put a file or directory in the work directory: a path here, or a file, http, https, s3 or
    /// webhdfs URL. May be repeated [default: none]
    #[arg(long, value_name = "SRC[#NAME]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(Resource::parse))]
    file: Vec<Resource>,
    /// The same, but unpacked: zip, jar, tar, tar.gz, tgz or tar.zst [default: none]
    #[arg(long, value_name = "SRC[#NAME]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(Resource::parse))]
    archive: Vec<Resource>,
    /// Who shares a node's copy: everyone (public), all your jobs (private), or this job
    #[arg(long, value_name = "WHO", value_enum, ignore_case = true, hide_possible_values = true)]
    #[arg(default_value = "application")]
    visibility: Visibility,
    /// A TOML file with a [[credential]] for each URL prefix that needs one [default: none]
    #[arg(long, value_name = "FILE")]
    fetch_credentials: Option<PathBuf>,
}

impl Inputs {
    /// Takes out the files whose source has a `{}`.
    pub fn per_task(&mut self) -> PerTask {
        let templates = self.file.extract_if(.., |file| per_task::has_slot(file));
        PerTask(templates.collect(), self.visibility)
    }

    /// Adds them to `spec`, and returns what may have to be uploaded for that.
    pub async fn add_to(self, spec: &mut v1::ContainerSpec) -> Result<Uploads> {
        let credentials = self.fetch_credentials.as_deref().map(credentials::load).transpose()?;
        spec.credentials = credentials.unwrap_or_default();
        let files = self.file.into_iter().map(|file| (ResourceType::File, file));
        let archives = self.archive.into_iter().map(|archive| (ResourceType::Archive, archive));
        let mut resources: Vec<_> = files.chain(archives).collect();
        settle_names(resources.iter_mut().map(|(_, resource)| resource))?;

        let mut uploads = Uploads::default();
        for (kind, Resource { source, name, options }) in resources {
            let has_pattern = options.pattern.is_some();
            let mut resource = describe(kind, name, options, self.visibility)?;
            point_at(source, &mut resource, &mut uploads).await?;
            if let Some(caveat) = caveat(&resource, has_pattern) {
                console::note(format_args!(
                    "'{}' {caveat}",
                    String::from_utf8_lossy(&resource.name)
                ));
            }
            spec.local_resources.push(resource);
        }
        Ok(uploads)
    }
}

/// Gives each a name, and finds a clash before anything large is read.
fn settle_names<'a>(resources: impl Iterator<Item = &'a mut Resource>) -> Result<()> {
    let mut taken = HashSet::new();
    for resource in resources {
        if resource.name.is_empty() {
            resource.name = own_name(&resource.source)?;
        }
        ensure!(
            taken.insert(resource.name.clone()),
            "two resources are called '{}': give one another name, as in SRC#NAME",
            String::from_utf8_lossy(&resource.name)
        );
    }
    Ok(())
}

fn own_name(source: &Source) -> Result<Vec<u8>> {
    let last = |path: &Path| Some(path.file_name()?.as_bytes().to_vec());
    let (name, shown) = match source {
        // Only its real path tells what `.` is called.
        Source::Path(path) => {
            (last(path).or_else(|| last(&path.canonicalize().ok()?)), path.display().to_string())
        }
        Source::Url(url) => {
            let segment = url.path().rsplit('/').find(|segment| !segment.is_empty());
            (segment.map(|segment| percent_decode_str(segment).collect()), url.to_string())
        }
    };
    name.with_context(|| format!("{shown} ends in no name: give it one, as in SRC#NAME"))
}

/// All of a resource but its source.
fn describe(
    kind: ResourceType,
    name: Vec<u8>,
    options: Options,
    usual: Visibility,
) -> Result<v1::LocalResource> {
    let kind = match (kind, &options.pattern) {
        (kind, None) => kind,
        (ResourceType::Archive, Some(_)) => ResourceType::Pattern,
        _ => bail!("pattern= chooses what to unpack, so it needs --archive and not --file"),
    };
    Ok(v1::LocalResource {
        name,
        url: String::new(),
        r#type: kind.into(),
        visibility: v1::Visibility::from(options.visibility.unwrap_or(usual)).into(),
        pattern: options.pattern.unwrap_or_default(),
        size_bytes: options.size.map(|size| size.0),
        modified_micros: options.modified.map(|time| time.0),
        sha256: options.sha256.unwrap_or_default(),
    })
}

/// What a node will not do with an archive, though the job asks for it.
fn caveat(resource: &v1::LocalResource, has_pattern: bool) -> Option<String> {
    let path = resource.url.split('?').next().unwrap_or_default().trim_end_matches('/');
    let names = [percent_decode_str(path).collect(), resource.name.clone()];
    match names.iter().find_map(|name: &Vec<u8>| Packing::of(name)) {
        _ if resource.r#type() == ResourceType::File => None,
        None => Some(format!(
            "will not be unpacked: neither its source nor its name ends in one of {}",
            Packing::SUFFIXES.map(|(suffix, _)| suffix).join(" ")
        )),
        Some(Packing::Jar) => None,
        Some(_) => has_pattern.then(|| "will be unpacked whole: pattern= is only for a jar".into()),
    }
}

/// A path joins `uploads`. The node knows an archive's format by the name at the end of its URL.
async fn point_at(
    source: Source,
    resource: &mut v1::LocalResource,
    uploads: &mut Uploads,
) -> Result<()> {
    let upload = match source {
        Source::Path(path) => Upload::prepare(&path).await?,
        Source::Url(url) => {
            resource.url = url.into();
            return Ok(());
        }
    };
    let mut name = upload.content.path.file_name().unwrap_or_default().as_bytes();
    if upload.content.is_directory {
        name = b"directory.tar";
        resource.set_type(ResourceType::Archive);
        resource.pattern.clear();
    }
    resource.url = upload_url(&upload.header.sha256, percent_encode(name, ESCAPED));
    uploads.all.push(upload);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(given: &[&str]) -> Result<Vec<String>> {
        let mut all: Vec<_> = given.iter().map(|it| Resource::parse(it.into()).unwrap()).collect();
        settle_names(all.iter_mut())?;
        Ok(all.into_iter().map(|it| String::from_utf8(it.name).unwrap()).collect())
    }

    #[test]
    fn what_will_not_be_unpacked_as_asked_is_told() {
        let told = |url: &str, name: &str, has_pattern| {
            let (url, name, r#type) = (url.into(), name.into(), ResourceType::Archive.into());
            caveat(&v1::LocalResource { url, name, r#type, ..Default::default() }, has_pattern)
        };
        assert_eq!(told("http://h/get?id=1", "env.TGZ", false), None);
        assert_eq!(told("http://h/a.jar?id=1", "a.zip", true), None);
        assert!(told("http://h/a.tar.xz", "a", false).unwrap().contains("not be unpacked"));
        assert!(told("http://h/a.zip", "a.jar", true).unwrap().contains("only for a jar"));
    }

    #[test]
    fn a_resource_is_named_after_its_source_unless_it_says_otherwise() {
        let given =
            ["a/100%41/", "http://h/%23%20é?q=1", "s3://b/k#other", "/usr/bin/..", "x##size=1"];
        assert_eq!(names(&given).unwrap(), ["100%41", "# é", "other", "usr", "x"]);
        assert!(names(&["http://h/"]).unwrap_err().to_string().contains("no name"));
        assert!(names(&["a/x", "file:///x"]).unwrap_err().to_string().contains("called 'x'"));
    }
}
