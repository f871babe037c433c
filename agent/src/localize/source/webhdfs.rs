//! Files in HDFS, through its REST interface.

use heddle_proto::Timestamp;
use reqwest::{Method, Response, header::HeaderMap};
use serde::Deserialize;
use url::Url;

use super::{
    Origin,
    web::{Bearer, Web, expect_ok},
};
use crate::localize::{
    error::Failure,
    integrity::{Hash, Version},
    pipe::Inlet,
};

const NAME_NODE_PORT: u16 = 9870;
const MAX_STATUS: usize = 64 << 10;

#[derive(Deserialize)]
struct Answer {
    #[serde(rename = "FileStatus")]
    status: Status,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    r#type: String,
    length: u64,
    /// In milliseconds.
    modification_time: u64,
    file_id: Option<u64>,
    owner: String,
    group: String,
    permission: String,
}

pub async fn check(web: &Web, origin: &Origin) -> Result<Version, Failure> {
    let body = web.read(call(web, origin, "GETFILESTATUS").await?, MAX_STATUS).await?;
    let refuse = |reason: &str| Failure::Refused(reason.into());
    let Answer { status } =
        serde_json::from_slice(&body).map_err(|_| refuse("the server does not speak WebHDFS"))?;
    let Status { r#type, length, modification_time, file_id, owner, group, permission } = status;
    if r#type != "FILE" {
        return Err(refuse("it is not a file; from HDFS, pack a directory into an archive"));
    }
    if origin.public && !permission.ends_with(['4', '5', '6', '7']) {
        return Err(refuse("it cannot be public, because not everyone can read it"));
    }
    // Anyone may see a status. With the rights in the version, a change to them forces a new read.
    let marks = [format!("{modification_time} {file_id:?}"), owner, group, permission];
    Ok(Version {
        size: Some(length),
        modified: Some(Timestamp(modification_time.saturating_mul(1000))),
        coarse: false,
        validator: Some(Hash::of(marks)),
    })
}

/// A data node does not say what version it sends, so the name node is asked again afterwards.
pub async fn pour(
    web: &Web,
    origin: &Origin,
    checked: &Version,
    to: &Inlet,
) -> Result<(), Failure> {
    let poured = web.pour(call(web, origin, "OPEN").await?, checked.size, to).await;
    if check(web, origin).await? == *checked { poured } else { Err(Failure::changed()) }
}

async fn call(web: &Web, origin: &Origin, operation: &str) -> Result<Response, Failure> {
    let url = locate(origin, operation)?;
    expect_ok(web.send(Method::GET, &url, HeaderMap::new(), &Bearer::Nobody).await?)
}

/// The source's own query is dropped, so a job cannot choose whose name is given.
fn locate(
    Origin { url, user, public, credential, .. }: &Origin,
    operation: &str,
) -> Result<Url, Failure> {
    let port = url.port().unwrap_or(NAME_NODE_PORT);
    let rest = url.host_str().map(|host| format!("http://{host}:{port}/webhdfs/v1{}", url.path()));
    let mut rest: Url = rest.and_then(|text| text.parse().ok()).ok_or_else(|| {
        Failure::Refused("a file in HDFS is written webhdfs://HOST:PORT/PATH".into())
    })?;
    let token = credential.as_ref().map(|one| one.delegation_token.as_str());
    let identity = match token.filter(|token| !token.is_empty()) {
        Some(token) => ("delegation", token),
        None => ("user.name", user.as_str()),
    };
    rest.query_pairs_mut().append_pair("op", operation).extend_pairs((!public).then_some(identity));
    Ok(rest)
}
