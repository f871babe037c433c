//! The one HTTP client. It holds every address, first or redirected to, to the operator's policy.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use heddle_proto::{Span, v1::Credential};
use reqwest::{
    Client, Method, Response, StatusCode,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{AUTHORIZATION, HeaderMap, HeaderValue, LOCATION},
    redirect,
};
use tokio::{net::lookup_host, time::timeout};
use url::Url;

use super::{policy::Policy, s3};
use crate::localize::{
    config::FetchSettings,
    error::{Failure, root_cause},
    pipe::Inlet,
};

const MAX_REDIRECTS: usize = 10;

pub struct Web {
    policy: Arc<Policy>,
    connect_timeout: Span,
    stall_timeout: Span,
    /// Made on first use, because that reads the system's certificates.
    client: OnceLock<Result<Client, Failure>>,
}

/// Who a request says that it is from.
pub enum Bearer<'a> {
    Nobody,
    Header(&'a str),
    S3 { key: &'a Credential, region: &'a str },
}

impl Web {
    pub fn new(settings: &FetchSettings) -> Self {
        let FetchSettings { connect_timeout, stall_timeout, .. } = *settings;
        let policy = Arc::new(Policy::new(settings));
        Self { policy, connect_timeout, stall_timeout, client: OnceLock::new() }
    }

    /// Follows redirects. Once one leaves the first origin, `bearer` stays behind for good.
    pub async fn send(
        &self,
        method: Method,
        first: &Url,
        headers: HeaderMap,
        mut bearer: &Bearer<'_>,
    ) -> Result<Response, Failure> {
        let client = self.client.get_or_init(|| self.connect()).as_ref().map_err(Failure::clone)?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            self.policy.check_host(&url)?;
            if url.origin() != first.origin() {
                bearer = &Bearer::Nobody;
            }
            let request = client.request(method.clone(), url.clone()).headers(headers.clone());
            let request = request.headers(bearer.headers(&method, &url)?).send();
            let response =
                timeout(self.stall_timeout.0, request).await.map_err(|_| self.stalled())?;
            let response = response.map_err(|error| self.broken(&url, error))?;
            match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
                Some(location) => url = self.follow(&url, location)?,
                None => return Ok(response),
            }
        }
        Err(Failure::Refused(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    /// Sends on a body of `size` bytes, if that is known.
    pub async fn pour(
        &self,
        mut response: Response,
        size: Option<u64>,
        to: &Inlet,
    ) -> Result<(), Failure> {
        let mut received = 0;
        let broke_off = |received| {
            let whole = size.map(|size| format!(" of {size}")).unwrap_or_default();
            Failure::Interrupted(format!("the download broke off after {received}{whole} bytes"))
        };
        while let Some(chunk) = self.chunk(&mut response).await?.map_err(|_| broke_off(received))? {
            received += chunk.len() as u64;
            to.send(chunk).await?;
        }
        if size.is_some_and(|size| received < size) { Err(broke_off(received)) } else { Ok(()) }
    }

    /// Reads a body that is to be parsed.
    pub async fn read(&self, mut response: Response, limit: usize) -> Result<Vec<u8>, Failure> {
        let (mut body, url) = (Vec::new(), response.url().clone());
        while let Some(chunk) =
            self.chunk(&mut response).await?.map_err(|e| self.broken(&url, e))?
        {
            body.extend(chunk);
            if body.len() > limit {
                return Err(Failure::Refused(format!("the server's answer is over {limit} bytes")));
            }
        }
        Ok(body)
    }

    async fn chunk(
        &self,
        response: &mut Response,
    ) -> Result<reqwest::Result<Option<bytes::Bytes>>, Failure> {
        timeout(self.stall_timeout.0, response.chunk()).await.map_err(|_| self.stalled())
    }

    fn follow(&self, from: &Url, location: &HeaderValue) -> Result<Url, Failure> {
        let to = from.join(&String::from_utf8_lossy(location.as_bytes())).ok();
        let mut to = to.filter(|to| ["http", "https"].contains(&to.scheme())).ok_or_else(|| {
            Failure::Refused("it redirects to something that is not an http or https URL".into())
        })?;
        if to.scheme() != from.scheme() {
            self.policy.check_scheme(&to)?;
        }
        let _ = (to.set_username(""), to.set_password(None));
        Ok(to)
    }

    fn connect(&self) -> Result<Client, Failure> {
        #[allow(deprecated, reason = "ring has no post-quantum exchange, but builds anywhere")]
        let _already = rustls::crypto::ring::default_provider().install_default();
        let builder = || {
            Client::builder()
                .user_agent(concat!("heddle/", env!("CARGO_PKG_VERSION")))
                .dns_resolver(Arc::new(Resolver(Arc::clone(&self.policy))))
                .redirect(redirect::Policy::none())
                .connect_timeout(self.connect_timeout.0)
                .pool_max_idle_per_host(4)
                // A proxy would resolve names out of the policy's sight.
                .no_proxy()
                // HTTP/2 would put every tenant's download behind one flow-control window.
                .http1_only()
        };
        // A host with no certificates can still speak plain HTTP.
        builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(|error| {
            Failure::Refused(format!("this node has no HTTP client: {}", root_cause(&error)))
        })
    }

    fn stalled(&self) -> Failure {
        let limit = self.stall_timeout;
        Failure::Interrupted(format!("it stalled: nothing came for {limit} (fetch.stall_timeout)"))
    }

    fn broken(&self, url: &Url, error: reqwest::Error) -> Failure {
        let (error, server) = (error.without_url(), url.authority());
        let cause = root_cause(&error);
        cause.downcast_ref().cloned().unwrap_or_else(|| {
            Failure::Interrupted(if error.is_connect() && error.is_timeout() {
                format!(
                    "cannot connect to {server} in {} (fetch.connect_timeout)",
                    self.connect_timeout
                )
            } else if error.is_connect() {
                format!("cannot connect to {server}: {cause}")
            } else {
                format!("{server} gave no proper answer: {cause}")
            })
        })
    }
}

impl Bearer<'_> {
    fn headers(&self, method: &Method, url: &Url) -> Result<HeaderMap, Failure> {
        match self {
            Self::Nobody => Ok(HeaderMap::new()),
            Self::Header(value) => Ok(HeaderMap::from_iter([(AUTHORIZATION, secret(value)?)])),
            Self::S3 { key, region } => s3::sign(method, url, key, region),
        }
    }
}

pub fn secret(value: &str) -> Result<HeaderValue, Failure> {
    let refusal = |_| Failure::Refused("its credential holds a control character".into());
    let mut value = HeaderValue::from_str(value).map_err(refusal)?;
    value.set_sensitive(true);
    Ok(value)
}

/// Any answer but a whole body is a failure. What the server wrote may echo a secret, so only its
/// status is told.
pub fn expect_ok(response: Response) -> Result<Response, Failure> {
    let status = response.status();
    let told = format!("the server answered {status}");
    match status {
        StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION => Ok(response),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Failure::Refused(format!(
            "permission denied: {told}; check its credential (a public resource is given none)"
        ))),
        StatusCode::NOT_FOUND => Err(Failure::Refused(format!("it does not exist: {told}"))),
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
            Err(Failure::Interrupted(told))
        }
        _ if status.is_server_error() => Err(Failure::Interrupted(told)),
        _ => Err(Failure::Refused(told)),
    }
}

/// The client connects only to what this returns, so a name cannot change between check and use.
struct Resolver(Arc<Policy>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let policy = Arc::clone(&self.0);
        Box::pin(async move {
            let found: Vec<_> = lookup_host((name.as_str(), 0)).await?.collect();
            let check =
                |address: &SocketAddr| policy.check_address(Some(name.as_str()), address.ip());
            let allowed: Vec<_> = found.iter().copied().filter(|one| check(one).is_ok()).collect();
            if allowed.is_empty() {
                found.iter().try_for_each(check)?;
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}
