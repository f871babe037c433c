//! Addresses and signs a request to S3. Only a tenant's explicit key is ever used.

use heddle_proto::v1::Credential;
use object_store::{
    aws::{AwsAuthorizer, AwsCredential},
    client::{HttpRequest, HttpRequestBody},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use reqwest::{Method, header::HeaderMap};
use url::Url;

use super::web::secret;
use crate::localize::{config::S3Settings, error::Failure};

/// A signature covers a key in exactly this encoding.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn locate(settings: &S3Settings, object: &Url) -> Result<Url, Failure> {
    let refuse = |reason: &str| Failure::Refused(reason.into());
    let endpoint = settings.endpoint.clone();
    let mut url =
        endpoint.ok_or_else(|| refuse("this node has no S3 endpoint (fetch.s3.endpoint)"))?;
    let (Some(bucket), 2..) = (object.host_str(), object.path().len()) else {
        return Err(refuse("an S3 object is written s3://BUCKET/KEY"));
    };
    let mut path = url.path().trim_end_matches('/').to_owned();
    for segment in [bucket].into_iter().chain(object.path().split('/').skip(1)) {
        path.push('/');
        path.extend(percent_encode(&percent_decode_str(segment).collect::<Vec<_>>(), RESERVED));
    }
    url.set_path(&path);
    url.set_query(object.query());
    Ok(url)
}

pub fn sign(
    method: &Method,
    url: &Url,
    key: &Credential,
    region: &str,
) -> Result<HeaderMap, Failure> {
    // The signer takes it for granted that these fit in a header.
    secret(&key.access_key_id).and(secret(&key.session_token))?;
    let credential = AwsCredential {
        key_id: key.access_key_id.clone(),
        secret_key: key.secret_access_key.clone(),
        token: Some(key.session_token.clone()).filter(|token| !token.is_empty()),
    };
    let refusal = || Failure::Refused("a request for it cannot be signed".into());
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = method.clone();
    *request.uri_mut() = url.as_str().parse().map_err(|_| refusal())?;
    let signer = AwsAuthorizer::new(&credential, "s3", region);
    signer.try_authorize(&mut request, None).map_err(|_| refusal())?;
    Ok(request.into_parts().0.headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_encoded_as_signatures_need_it() {
        let settings = S3Settings {
            endpoint: "http://s3.example/base/".parse().ok(),
            ..S3Settings::default()
        };
        let located = |object: &str| locate(&settings, &object.parse().unwrap()).map(String::from);
        let expected = "http://s3.example/base/b/a%20%2B%3A%25%C3%A9/x~.gz?versionId=7";
        assert_eq!(located("s3://b/a +:%25é/x~.gz?versionId=7").unwrap(), expected);
        assert!(located("s3://b/").is_err() && located("s3:///key").is_err());
    }

    #[test]
    fn a_key_that_fits_in_no_header_is_refused_unseen() {
        let key = Credential { access_key_id: "se\ncret".into(), ..Credential::default() };
        let url = "http://s3.example/b/k".parse().unwrap();
        let failure = sign(&Method::GET, &url, &key, "r").unwrap_err();
        assert_eq!(failure.to_string(), "its credential holds a control character");
    }
}
