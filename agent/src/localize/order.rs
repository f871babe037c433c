//! One resource of one request, checked and made sense of.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use heddle_proto::{
    ContainerId, Timestamp, UserName,
    resource::{self, BadName, Packing},
    v1::{self, ResourceType, Visibility},
};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{
    error::Failure,
    integrity::{Hash, Pins},
    ledger::{Key, Owner},
    source::{Origin, credentials},
    store,
    unpack::Format,
};
use crate::dirs::Disk;

/// Who asks, for what, and with which rights.
pub struct Request<'a> {
    pub container: ContainerId,
    pub user: UserName,
    /// The container's local directory. Whatever must be fetched goes there.
    pub disk: Disk,
    pub resources: &'a [v1::LocalResource],
    pub credentials: &'a [v1::Credential],
}

pub struct Order {
    pub key: Key,
    pub origin: Origin,
    pub disk: Disk,
    /// What its copy is called: the same as the source, unless only the job's name for it says how
    /// to unpack it.
    pub name: OsString,
    pub kind: ResourceType,
    pub format: Format,
    pub pins: Pins,
}

impl Order {
    pub fn new(request: &Request, resource: &v1::LocalResource) -> Result<Self, Failure> {
        let url = parse(&resource.url)?;
        let user = request.user.clone();
        let owner = match resource.visibility() {
            Visibility::Public => Owner::Public,
            Visibility::Private => Owner::User(user.clone()),
            _ => Owner::Application(user.clone(), request.container.application),
        };
        let kind = match resource.r#type() {
            ResourceType::Unspecified => ResourceType::File,
            kind => kind,
        };
        let name = [name_of(&url), usable(resource.name.clone())]
            .into_iter()
            .find(|name| {
                kind == ResourceType::File || Packing::of(name.as_encoded_bytes()).is_some()
            })
            .unwrap_or_else(|| name_of(&url));
        let format = Format::of(kind, &name, &resource.pattern)?;
        let pins = pins(resource, &url)?;
        let pinned = pins.sha256.map(|hash| hash.to_string()).unwrap_or_default();
        let called = name.to_string_lossy();
        let recipe =
            Hash::of([url.as_str(), &called, kind.as_str_name(), &resource.pattern, &pinned]);

        let public = owner == Owner::Public;
        let credential =
            credentials::choose(request.credentials, &url).filter(|_| !public).cloned();
        let origin = Origin { url, user, container: request.container, public, credential };
        Ok(Self {
            key: Key { owner, recipe },
            origin,
            disk: request.disk,
            name,
            kind,
            format,
            pins,
        })
    }
}

fn parse(text: &str) -> Result<Url, Failure> {
    let mut url =
        Url::parse(text).map_err(|error| Failure::Refused(format!("it is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        let advice = "a URL may not hold a user or password; pass them as a credential";
        return Err(Failure::Refused(advice.into()));
    }
    url.set_fragment(None);
    Ok(url)
}

fn name_of(url: &Url) -> OsString {
    let last = url.path().rsplit('/').find(|segment| !segment.is_empty()).unwrap_or_default();
    usable(percent_decode_str(last).collect())
}

fn usable(name: Vec<u8>) -> OsString {
    let name = OsString::from_vec(name);
    let usable =
        matches!(resource::check_name(name.as_encoded_bytes()), Ok(()) | Err(BadName::Reserved))
            && !store::RESERVED.iter().any(|reserved| name == *reserved);
    if usable { name } else { "resource".into() }
}

fn pins(resource: &v1::LocalResource, url: &Url) -> Result<Pins, Failure> {
    let declared = (!resource.sha256.is_empty()).then(|| resource.sha256.parse()).transpose()?;
    let modified = resource.modified_micros.map(Timestamp);
    let pins = Pins { size: resource.size_bytes, modified, sha256: declared };
    if url.scheme() != "upload" {
        return Ok(pins);
    }
    // An upload is its content, and has no time.
    let content = resource::upload_in(url.as_str()).unwrap_or_default().parse()?;
    pins.check_sha256(content)?;
    Ok(Pins { modified: None, sha256: Some(content), ..pins })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(user: &str, resource: v1::LocalResource) -> Result<Order, Failure> {
        let credential =
            v1::Credential { prefix: "https://a.example".into(), ..Default::default() };
        let request = Request {
            container: "container_1_0001_01_000001".parse().unwrap(),
            user: user.parse().unwrap(),
            disk: Disk(0),
            resources: &[],
            credentials: &[credential],
        };
        Order::new(&request, &resource)
    }

    fn resource(url: &str, visibility: Visibility) -> v1::LocalResource {
        v1::LocalResource { url: url.into(), visibility: visibility.into(), ..Default::default() }
    }

    #[test]
    fn a_public_resource_is_everyones_and_carries_no_credential() {
        let both = |visibility| {
            ["ann", "bob"]
                .map(|user| order(user, resource("https://a.example/f", visibility)).unwrap())
        };
        let [ann, bob] = both(Visibility::Public);
        assert!(ann.key == bob.key && ann.origin.credential.is_none());
        let [ann, bob] = both(Visibility::Private);
        assert!(ann.key != bob.key && ann.origin.credential.is_some());
    }

    #[test]
    fn a_copy_takes_its_sources_name_unless_that_could_mean_something_else() {
        let cases = [
            ("http://h/a%20b%25%23:%C3%A9.txt?x=y", "a b%#:é.txt"),
            ("file:///data/set/", "set"),
            ("http://h/", "resource"),
            ("http://h/..%2F..%2Fx", "resource"),
            ("http://h/a%00", "resource"),
            ("http://h/.heddle-entry", "resource"),
        ];
        for (url, name) in cases {
            assert_eq!(name_of(&url.parse().unwrap()), name, "{url}");
        }
    }

    #[test]
    fn the_jobs_name_tells_a_format_that_the_source_does_not() {
        let called = |url, name: &str| {
            let (name, r#type) = (name.into(), ResourceType::Archive.into());
            let archive = v1::LocalResource { name, r#type, ..resource(url, Visibility::Public) };
            order("ann", archive).unwrap()
        };
        let [packed, plain] = ["env.tgz", "env"].map(|name| called("http://h/get?id=1", name));
        assert!(matches!((packed.format, plain.format), (Format::TarGzip, Format::Plain)));
        assert_ne!(packed.key, plain.key);
        assert!(matches!(called("http://h/a.zip", "env.tgz").format, Format::Zip));
    }

    #[test]
    fn an_upload_is_pinned_by_its_own_hash() {
        let (content, other) = (Hash::of(["content"]), Hash::of(["other"]));
        let upload = resource(&format!("upload:///{content}/f"), Visibility::Private);
        assert_eq!(order("ann", upload.clone()).unwrap().pins.sha256, Some(content));

        let declared = v1::LocalResource { sha256: other.to_string(), ..upload };
        let message = order("ann", declared).err().unwrap().to_string();
        assert_eq!(message, format!("its SHA-256 is {content}, but {other} was expected"));
    }
}
