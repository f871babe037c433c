//! Picks the tenant's credential for a URL, and keeps secrets out of what is shown.

use heddle_proto::{text, v1::Credential};
use url::Url;

/// The one with the longest prefix that matches. It matches whole hosts and whole path segments.
pub fn choose<'a>(credentials: &'a [Credential], url: &Url) -> Option<&'a Credential> {
    let prefix = |credential: &Credential| match Url::parse(&credential.prefix) {
        Ok(prefix) if prefix.has_host() && prefix.path().is_empty() => format!("{prefix}/"),
        Ok(prefix) if prefix.has_host() => prefix.into(),
        _ => credential.prefix.clone(),
    };
    let prefixes = credentials.iter().map(|credential| (prefix(credential), credential));
    let matches = prefixes.filter(|(prefix, _)| covers(prefix, url.as_str()));
    matches.max_by_key(|(prefix, _)| prefix.len()).map(|(_, credential)| credential)
}

fn covers(prefix: &str, url: &str) -> bool {
    url.strip_prefix(prefix).is_some_and(|rest| {
        prefix.ends_with('/') || rest.is_empty() || rest.starts_with(['/', '?'])
    })
}

/// A URL, sound or not, without the parts that can hold a secret.
pub fn redact(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let authority = rest.split('/').next().unwrap_or_default();
    let rest = &rest[authority.rfind('@').map_or(0, |at| at + 1)..];
    text::line(&text::shorten(&format!("{scheme}{rest}"), 500))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_wins_and_never_reaches_another_host() {
        let credentials =
            ["https://A.example:443", "https://a.example/team/", "s3://data", "webhdfs://"]
                .map(|prefix| Credential { prefix: prefix.into(), ..Credential::default() });
        let chosen =
            |url: &str| choose(&credentials, &url.parse().unwrap()).map(|one| &*one.prefix);
        assert_eq!(chosen("https://a.example/x"), Some("https://A.example:443"));
        assert_eq!(chosen("https://a.example/team/x"), Some("https://a.example/team/"));
        assert_eq!(chosen("s3://data/x"), Some("s3://data"));
        assert_eq!(chosen("webhdfs://n:9870/x"), Some("webhdfs://"));
        for other in [
            "https://a.example.org/x",
            "https://a.example:8443/x",
            "http://a.example/x",
            "s3://data2/x",
        ] {
            assert_eq!(chosen(other), None, "{other}");
        }
    }

    #[test]
    fn a_prefix_matches_whole_segments() {
        let covered =
            ["", "/x", "?x", "th"].map(|end| covers("http://h/au", &format!("http://h/au{end}")));
        assert_eq!(covered, [true, true, true, false]);
    }

    #[test]
    fn no_secret_is_shown() {
        assert_eq!(redact("https://ann:p@ss@a.example/x@y?token=t#f"), "https://a.example/x@y");
        assert_eq!(redact("file:///data/a@b"), "file:///data/a@b");
    }
}
