//! Where the operator lets a node fetch from. No I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::localize::{config::FetchSettings, error::Failure};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    File,
    Http,
    Https,
    S3,
    Webhdfs,
    Upload,
}

/// `*`, `files.example.com`, `*.example.com`, `10.1.2.3` or `10.0.0.0/8`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum HostRule {
    Any,
    Name(String),
    Below(String),
    Network(IpNet),
}

#[derive(Clone)]
pub struct Policy {
    schemes: Vec<Scheme>,
    hosts: Vec<HostRule>,
    allow_loopback: bool,
}

/// Addresses that lead to the node itself, or to its cloud's word on who it is.
#[derive(Clone, Copy, PartialEq)]
enum Inside {
    Loopback,
    LinkLocal,
}

impl Scheme {
    pub const ALL: [Self; 6] =
        [Self::File, Self::Http, Self::Https, Self::S3, Self::Webhdfs, Self::Upload];

    pub fn of(url: &Url) -> Result<Self, Failure> {
        Self::deserialize(serde::de::value::StrDeserializer::new(url.scheme())).map_err(
            |_: serde::de::value::Error| {
                Failure::Refused("a source must be a file, http, https, s3 or webhdfs URL".into())
            },
        )
    }
}

impl TryFrom<String> for HostRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = |text: &str| match Host::parse(text) {
            Ok(Host::Domain(name)) if !name.contains('*') => {
                Some(name.trim_end_matches('.').into())
            }
            _ => None,
        };
        let rule = if text == "*" {
            Some(Self::Any)
        } else if let Ok(network) =
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        {
            Some(Self::Network(network))
        } else if let Some(domain) = text.strip_prefix("*.") {
            name(domain).map(Self::Below)
        } else {
            name(&text).map(Self::Name)
        };
        rule.ok_or_else(|| format!("{text:?} is not *, a name, *.domain, an address or a network"))
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        match rule {
            HostRule::Any => "*".into(),
            HostRule::Name(name) => name,
            HostRule::Below(domain) => format!("*.{domain}"),
            HostRule::Network(network) => network.to_string(),
        }
    }
}

impl Policy {
    pub fn new(settings: &FetchSettings) -> Self {
        let FetchSettings { schemes, hosts, allow_loopback, .. } = settings.clone();
        Self { schemes, hosts, allow_loopback }
    }

    pub fn check_scheme(&self, url: &Url) -> Result<Scheme, Failure> {
        Some(Scheme::of(url)?).filter(|scheme| self.schemes.contains(scheme)).ok_or_else(|| {
            let scheme = url.scheme();
            Failure::Refused(format!("this node does not fetch {scheme} URLs (fetch.schemes)"))
        })
    }

    /// All that can be told of an http or https URL before its name is looked up.
    pub fn check_host(&self, url: &Url) -> Result<(), Failure> {
        let has_networks = self.networks().next().is_some();
        match url.host() {
            Some(Host::Ipv4(address)) => self.check_address(None, address.into()),
            Some(Host::Ipv6(address)) => self.check_address(None, address.into()),
            Some(Host::Domain(name)) if has_networks || self.lists(Some(name)) => Ok(()),
            _ => Err(unlisted(url.host_str().unwrap_or_default())),
        }
    }

    /// `name` is what resolved to `address`. No name lets an inside address in.
    pub fn check_address(&self, name: Option<&str>, address: IpAddr) -> Result<(), Failure> {
        let address = address.to_canonical();
        let host = name.map_or(address.to_string(), |name| format!("{name} ({address})"));
        let mut around = self.networks().filter(|network| network.contains(&address));
        let kind = inside(address);
        let refusal = match kind.filter(|&kind| kind != Inside::Loopback || !self.allow_loopback) {
            None if self.lists(name) || around.next().is_some() => return Ok(()),
            None => return Err(unlisted(&host)),
            _ if around.any(|net| [net.network(), net.broadcast()].map(inside) == [kind; 2]) => {
                return Ok(());
            }
            Some(Inside::LinkLocal) => "a link-local address, which must be listed in fetch.hosts",
            Some(Inside::Loopback) => "a loopback address, which needs fetch.allow_loopback",
        };
        Err(Failure::Refused(format!("this node may not fetch from {host}: it is {refusal}")))
    }

    fn lists(&self, name: Option<&str>) -> bool {
        let name = name.unwrap_or_default().trim_end_matches('.');
        self.hosts.iter().any(|rule| match rule {
            HostRule::Any => true,
            HostRule::Name(listed) => name == listed,
            HostRule::Below(domain) => {
                name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
            }
            HostRule::Network(_) => false,
        })
    }

    fn networks(&self) -> impl Iterator<Item = &IpNet> {
        self.hosts.iter().filter_map(|rule| match rule {
            HostRule::Network(network) => Some(network),
            _ => None,
        })
    }
}

fn unlisted(host: &str) -> Failure {
    Failure::Refused(format!("this node may not fetch from {host} (fetch.hosts)"))
}

fn inside(address: IpAddr) -> Option<Inside> {
    // Metadata services that have no link-local address.
    const ALIBABA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    const AMAZON: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
    match address {
        IpAddr::V4(v4) if v4.is_loopback() || v4.octets()[0] == 0 => Some(Inside::Loopback),
        IpAddr::V4(v4) if v4.is_link_local() || v4 == ALIBABA => Some(Inside::LinkLocal),
        IpAddr::V6(v6) if v6.is_loopback() || v6.is_unspecified() => Some(Inside::Loopback),
        IpAddr::V6(v6) if v6.is_unicast_link_local() || v6 == AMAZON => Some(Inside::LinkLocal),
        // NAT64 carries an IPv4 address in its last 32 bits.
        IpAddr::V6(v6) if v6.segments().starts_with(&[0x64, 0xff9b]) => {
            inside(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(hosts: &[&str], allow_loopback: bool) -> Policy {
        let hosts = hosts.iter().map(|&rule| rule.to_owned().try_into().unwrap()).collect();
        Policy::new(&FetchSettings { hosts, allow_loopback, ..FetchSettings::default() })
    }

    fn admits(policy: &Policy, host: &str) -> bool {
        policy.check_host(&format!("http://{host}/").parse().unwrap()).is_ok()
    }

    #[test]
    fn inside_addresses_are_refused_however_they_are_spelled() {
        let loopback = ["127.0.0.1", "127.9", "2130706433", "0x7f.1", "0.0.0.0", "[::1]", "[::]"];
        let link_local = [
            "169.254.169.254",
            "0xa9fea9fe",
            "[::ffff:169.254.169.254]",
            "[64:ff9b::a9fe:a9fe]",
            "[fe80::1]",
            "[fd00:ec2::254]",
        ];
        let (wide, local) = (policy(&["*", "0.0.0.0/0", "::/0"], false), policy(&["*"], true));
        for host in loopback {
            assert!(!admits(&wide, host) && admits(&local, host), "{host}");
        }
        for host in link_local {
            assert!(!admits(&wide, host) && !admits(&local, host), "{host}");
        }
        assert!(admits(&wide, "192.0.2.1") && admits(&wide, "[2001:db8::1]"));
    }

    #[test]
    fn only_its_own_address_lists_an_inside_host() {
        let resolves = |rules: &[&str]| {
            policy(rules, false).check_address(Some("a.example"), "169.254.7.7".parse().unwrap())
        };
        assert!(resolves(&["a.example"]).unwrap_err().to_string().contains("link-local"));
        assert_eq!(resolves(&["169.254.7.7"]), Ok(()));
        assert_eq!(resolves(&["169.254.0.0/16"]), Ok(()));
    }

    #[test]
    fn names_match_whole_labels_and_networks_match_what_a_name_resolves_to() {
        let named = policy(&["Files.Example", "*.data.example"], true);
        for host in ["files.example", "FILES.example.", "a.b.data.example"] {
            assert!(admits(&named, host), "{host}");
        }
        for host in ["x.files.example", "data.example", "bigdata.example", "192.0.2.1", "127.0.0.1"]
        {
            assert!(!admits(&named, host), "{host}");
        }
        let network = policy(&["192.0.2.0/24"], false);
        let resolves = |to: &str| network.check_address(Some("a.example"), to.parse().unwrap());
        assert!(admits(&network, "a.example"));
        assert!(resolves("192.0.2.9").is_ok() && resolves("198.51.100.9").is_err());
    }

    #[test]
    fn a_rule_that_could_never_match_is_refused() {
        for rule in ["", "http://a.example", "a.example:80", "a.*.example", "10.0.0.0/33"] {
            assert!(HostRule::try_from(rule.to_owned()).is_err(), "{rule}");
        }
    }
}
