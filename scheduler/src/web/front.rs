//! What every request to the web port passes before a page sees it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::to_bytes,
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority};
use tower::ServiceExt;

use crate::access::Browser;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_SECRET: usize = 256;
const ON_EVERY_ANSWER: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub struct Front {
    /// Where people are sent: a scheme, a host and perhaps a port.
    pub origin: String,
    pub has_tls: bool,
    pub port: u16,
    pub pages: Router,
}

impl Front {
    pub async fn answer(&self, browser: Arc<Browser>, request: Request) -> Response {
        let mut response = match self.refusal(request.method(), request.headers()) {
            Some(refusal) => (StatusCode::FORBIDDEN, refusal).into_response(),
            None => {
                tokio::time::timeout(PATIENCE, self.route(browser, request)).await.unwrap_or_else(
                    |_| (StatusCode::GATEWAY_TIMEOUT, "it took too long").into_response(),
                )
            }
        };
        for (name, value) in ON_EVERY_ANSWER {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        response
    }

    /// Keeps out other sites, also one whose name has been pointed at this machine.
    fn refusal(&self, method: &Method, headers: &HeaderMap) -> Option<&'static str> {
        let host = text(headers, header::HOST).unwrap_or_default();
        let origin = self.origin_at(headers);
        // With TLS the browser has checked the name.
        if !(self.has_tls || origin == self.origin || is_loopback(host)) {
            return Some("this is not the scheduler's name: use its address, or set web.url");
        }
        let is_ours = match headers.get(header::ORIGIN) {
            Some(named) => named == &origin || named == &self.origin,
            // A browser names the origin of whatever may change something, so this is a script.
            None => method.is_safe() || self.cookie(headers).is_none(),
        };
        (!is_ours).then_some("another site may not ask for this")
    }

    /// A tunnel or a proxy may stand in between.
    fn origin_at(&self, headers: &HeaderMap) -> String {
        let host = text(headers, header::HOST).unwrap_or_default();
        match self.origin.split_once("://") {
            Some((_, own)) if own == host => self.origin.clone(),
            _ => format!("{}://{host}", if self.has_tls { "https" } else { "http" }),
        }
    }

    async fn route(&self, browser: Arc<Browser>, mut request: Request) -> Response {
        let cookie = self.cookie(request.headers()).map(String::from);
        match (request.method(), request.uri().path()) {
            (&Method::POST, "/sign-in") => {
                let link = to_bytes(request.into_body(), MAX_SECRET).await.unwrap_or_default();
                match browser.sign_in(&String::from_utf8_lossy(&link)) {
                    Some(secret) => {
                        (self.set_cookie(&secret, ""), StatusCode::NO_CONTENT).into_response()
                    }
                    None => {
                        (StatusCode::UNAUTHORIZED, "the link is used or expired").into_response()
                    }
                }
            }
            (&Method::POST, "/sign-out") => {
                cookie.inspect(|cookie| browser.sign_out(cookie));
                (self.set_cookie("", "; Max-Age=0"), Redirect::to("/sign-in")).into_response()
            }
            _ => {
                let token = token(request.headers()).or(cookie);
                let viewer = browser.viewer(token.as_deref(), self.origin_at(request.headers()));
                request.extensions_mut().insert(viewer);
                self.pages.clone().oneshot(request).await.into_response()
            }
        }
    }

    /// A cookie's prefix and its attribute, where browsers reach the port over TLS.
    fn secure(&self) -> (&'static str, &'static str) {
        if self.origin.starts_with("https:") { ("__Host-", "; Secure") } else { ("", "") }
    }

    /// Browsers do not keep apart the cookies of one host's ports.
    fn cookie_name(&self) -> String {
        format!("{}heddle-{}=", self.secure().0, self.port)
    }

    fn cookie<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let name = self.cookie_name();
        // Other servers' cookies may be any bytes.
        let all = headers.get(header::COOKIE)?.as_bytes().split(|&byte| byte == b';');
        all.filter_map(|pair| str::from_utf8(pair).ok())
            .find_map(|it| it.trim().strip_prefix(&name))
    }

    /// It is `Lax`, so that a link in a message opens signed in. No `GET` changes anything.
    fn set_cookie(&self, secret: &str, age: &str) -> [(header::HeaderName, String); 1] {
        let (name, (_, secure)) = (self.cookie_name(), self.secure());
        [(
            header::SET_COOKIE,
            format!("{name}{secret}; Path=/; HttpOnly; SameSite=Lax{secure}{age}"),
        )]
    }
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    })
}

/// A bearer's, or for clients that know no other way, a password.
pub fn token(headers: &HeaderMap) -> Option<String> {
    let (scheme, given) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(given.trim().into()),
        "basic" => {
            let pair = String::from_utf8(STANDARD.decode(given.trim()).ok()?).ok()?;
            Some(pair.split_once(':')?.1.into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(lines: &str) -> HeaderMap {
        let pairs = lines.split(", ").filter_map(|line| line.split_once(": "));
        pairs
            .map(|(name, value)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap()))
            .collect()
    }

    #[test]
    fn only_its_own_pages_and_scripts_get_through() {
        let origin = "https://heddle.example".into();
        let front = Front { origin, has_tls: false, port: 80, pages: Router::new() };
        for (method, lines, passes) in [
            (Method::GET, "host: localhost:9", true),
            (Method::GET, "host: [::1]:9, cookie: __Host-heddle-80=a", true),
            (Method::GET, "host: localhost.evil.example", false),
            (Method::GET, "", false),
            (Method::POST, "host: 127.0.0.1:9, origin: http://127.0.0.1:9", true),
            (Method::POST, "host: heddle.example, origin: https://heddle.example", true),
            (Method::POST, "host: 127.0.0.1:9, origin: http://127.0.0.1:10", false),
            (Method::POST, "host: 127.0.0.1:9, origin: null", false),
            (Method::PUT, "host: 127.0.0.1:9, authorization: Bearer a", true),
            (Method::PUT, "host: 127.0.0.1:9, cookie: b=é; __Host-heddle-80=a", false),
        ] {
            assert_eq!(front.refusal(&method, &headers(lines)).is_none(), passes, "{lines}");
        }
    }

    #[test]
    fn a_token_is_a_bearers_or_a_password() {
        for (given, found) in
            [("BEARER a:b", Some("a:b")), ("Basic eDphOmI=", Some("a:b")), ("Basic !", None)]
        {
            assert_eq!(token(&headers(&format!("authorization: {given}"))).as_deref(), found);
        }
    }
}
