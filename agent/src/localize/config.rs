//! The `[cache]` and `[fetch]` tables of a node's settings.

use heddle_proto::{Bytes, Span};
use serde::{Deserialize, Serialize};
use url::Url;

use super::source::policy::{HostRule, Scheme};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub cache: CacheSettings,
    pub fetch: FetchSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSettings {
    /// Public and private entries together. Those in use count, but stay.
    pub target_size: Bytes,
    /// The most that one resource may hold, as fetched and again as unpacked.
    pub max_unpacked_size: Bytes,
    /// The most files, directories and links in one resource.
    pub max_entries: u64,
    /// How often each entry is read through in search of damage.
    pub scrub_interval: Span,
    /// How much of that reading is done in a second.
    pub scrub_rate: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FetchSettings {
    pub schemes: Vec<Scheme>,
    pub hosts: Vec<HostRule>,
    pub allow_loopback: bool,
    pub connect_timeout: Span,
    /// How long a source may send nothing.
    pub stall_timeout: Span,
    /// How long one download may take, with its retries and its unpacking.
    pub total_timeout: Span,
    /// Further tries after a failure that may pass.
    pub retries: u32,
    pub downloads_per_user: u16,
    pub s3: S3Settings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct S3Settings {
    /// Buckets are named in the path below it. Without one, `s3:` sources are refused.
    pub endpoint: Option<Url>,
    pub region: String,
}

impl Settings {
    /// The first setting whose value makes no sense, and what is wrong with it.
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        let Self { cache, fetch } = self;
        let is_web = |url: &Url| ["http", "https"].contains(&url.scheme());
        let is_word = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic());
        let positive = "must be above 0";
        let rules = [
            (cache.max_unpacked_size.0 > 0, "cache.max_unpacked_size", positive),
            (cache.max_entries > 0, "cache.max_entries", positive),
            (!cache.scrub_interval.0.is_zero(), "cache.scrub_interval", positive),
            (cache.scrub_rate.0 > 0, "cache.scrub_rate", positive),
            (!fetch.connect_timeout.0.is_zero(), "fetch.connect_timeout", positive),
            (!fetch.stall_timeout.0.is_zero(), "fetch.stall_timeout", positive),
            (!fetch.total_timeout.0.is_zero(), "fetch.total_timeout", positive),
            (fetch.downloads_per_user > 0, "fetch.downloads_per_user", positive),
            (
                fetch.s3.endpoint.as_ref().is_none_or(is_web),
                "fetch.s3.endpoint",
                "must be an http or https URL",
            ),
            (is_word(&fetch.s3.region), "fetch.s3.region", "must be a name such as us-east-1"),
        ];
        rules.into_iter().find(|(holds, ..)| !holds).map(|(_, key, problem)| (key, problem))
    }
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self {
            target_size: Bytes::gib(10),
            max_unpacked_size: Bytes::gib(32),
            max_entries: 1_000_000,
            scrub_interval: Span::days(1),
            scrub_rate: Bytes::mib(16),
        }
    }
}

impl Default for FetchSettings {
    fn default() -> Self {
        Self {
            schemes: Scheme::ALL.into(),
            hosts: vec![HostRule::Any],
            allow_loopback: false,
            connect_timeout: Span::secs(10),
            stall_timeout: Span::secs(60),
            total_timeout: Span::secs(6 * 60 * 60),
            retries: 3,
            downloads_per_user: 4,
            s3: S3Settings::default(),
        }
    }
}

impl Default for S3Settings {
    fn default() -> Self {
        Self { endpoint: None, region: "us-east-1".into() }
    }
}
