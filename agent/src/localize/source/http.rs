//! Sources that describe themselves in HTTP headers: web servers and S3.

use std::time::Duration;

use reqwest::{
    Method, Response, StatusCode,
    header::{
        CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, HeaderMap, HeaderName, HeaderValue,
        LAST_MODIFIED, RANGE,
    },
};
use url::Url;

use super::web::{Bearer, Web, expect_ok};
use crate::localize::{
    error::Failure,
    integrity::{Hash, Version},
    pipe::Inlet,
};

pub async fn check(web: &Web, url: &Url, bearer: &Bearer<'_>) -> Result<Version, Failure> {
    let mut headers = ask(web, url, bearer).await?;
    if is_unsettled(&headers) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        headers = ask(web, url, bearer).await?;
    }
    Ok(describe(&headers))
}

pub async fn pour(
    web: &Web,
    url: &Url,
    bearer: &Bearer<'_>,
    checked: &Version,
    to: &Inlet,
) -> Result<(), Failure> {
    let response = expect_ok(web.send(Method::GET, url, HeaderMap::new(), bearer).await?)?;
    let sent = describe(response.headers());
    if checked.validator.is_some() && sent.validator != checked.validator {
        return Err(Failure::changed());
    }
    if let Some((checked, sent)) = checked.size.zip(sent.size).filter(|(one, other)| one != other) {
        let told = format!("the server gave its size as {checked} bytes, and then as {sent}");
        return Err(Failure::Outdated(told));
    }
    web.pour(response, checked.size.or(sent.size), to).await
}

/// Some servers, and every presigned URL, refuse HEAD, and others answer it with a length of 0 or
/// as if there were no such file. They are asked for the first byte.
async fn ask(web: &Web, url: &Url, bearer: &Bearer<'_>) -> Result<HeaderMap, Failure> {
    let headers = |response: Response| response.headers().clone();
    let response = web.send(Method::HEAD, url, HeaderMap::new(), bearer).await?;
    let status = response.status();
    let head = match expect_ok(response).map(headers) {
        Ok(head) if describe(&head).size != Some(0) => return Ok(head),
        Err(failure) if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED => {
            return Err(failure);
        }
        doubtful => doubtful.unwrap_or_default(),
    };
    let first_byte = HeaderMap::from_iter([(RANGE, HeaderValue::from_static("bytes=0-0"))]);
    let response = web.send(Method::GET, url, first_byte, bearer).await?;
    match response.status() {
        StatusCode::PARTIAL_CONTENT => Ok(headers(response)),
        // It is empty.
        StatusCode::RANGE_NOT_SATISFIABLE => Ok(head),
        _ => expect_ok(response).map(headers),
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// A file that was written in this very second can change again and keep its time, and its ETag
/// too where that is made from the time. S3's is made from the content.
fn is_unsettled(headers: &HeaderMap) -> bool {
    let modified = headers.get(LAST_MODIFIED);
    modified.is_some() && modified == headers.get(DATE) && !headers.contains_key("x-amz-request-id")
}

fn describe(headers: &HeaderMap) -> Version {
    let size = match text(headers, CONTENT_RANGE) {
        Some(range) => range.rsplit('/').next(),
        None => text(headers, CONTENT_LENGTH),
    };
    let modified = text(headers, LAST_MODIFIED);
    // A weak ETag promises only that the meaning is the same.
    let etag = text(headers, ETAG).filter(|etag| !etag.starts_with("W/"));
    let marks = [etag, modified.filter(|_| !is_unsettled(headers))];
    Version {
        size: size.and_then(|size| size.parse().ok()),
        modified: modified.and_then(|date| httpdate::parse_http_date(date).ok()).map(Into::into),
        coarse: true,
        validator: (marks != [None; 2]).then(|| Hash::of(marks.map(Option::unwrap_or_default))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: &str = "Mon, 01 Jan 2024 00:00:01 GMT";
    const EARLIER: &str = "Mon, 01 Jan 2024 00:00:00 GMT";

    fn version(fields: &[(HeaderName, &str)]) -> Version {
        describe(&fields.iter().map(|(name, text)| (name.clone(), text.parse().unwrap())).collect())
    }

    #[test]
    fn neither_a_weak_tag_nor_a_time_in_this_second_validates() {
        assert!(version(&[(DATE, NOW), (LAST_MODIFIED, EARLIER)]).validator.is_some());
        assert!(version(&[(DATE, NOW), (LAST_MODIFIED, NOW)]).validator.is_none());
        assert!(version(&[(ETAG, "\"1\"")]).validator.is_some());
        assert!(version(&[(ETAG, "W/\"1\"")]).validator.is_none());
    }

    #[test]
    fn a_first_byte_tells_the_whole_size() {
        assert_eq!(version(&[(CONTENT_LENGTH, "1"), (CONTENT_RANGE, "bytes 0-0/9")]).size, Some(9));
        assert_eq!(version(&[(CONTENT_LENGTH, "1"), (CONTENT_RANGE, "bytes 0-0/*")]).size, None);
    }
}
