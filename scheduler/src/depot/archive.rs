//! A home for logs away from the scheduler's disk: a shared directory, or S3.
//!
//! Each scheduler has a folder of its own there, so several can share one place.

use std::{fs, io::Write, time::Duration};

use futures_util::TryStreamExt;
use heddle_proto::text;
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};
use tokio::sync::Semaphore;
use url::Url;

use super::{
    DepotError, Result,
    directory::{Directory, blob_named, file_name},
    stopping,
};
use crate::{config, store::Blob};

/// How many parts are on their way at once. Each is held in memory.
const PUTS: usize = 4;

pub struct Archive {
    place: Place,
    puts: Semaphore,
}

enum Place {
    Directory(Directory),
    Bucket { bucket: AmazonS3, folder: Path },
}

impl Archive {
    pub fn new(settings: &config::Depot, identity: u64) -> Result<Option<Self>> {
        let folder = format!("heddle-{identity:016x}");
        let place = match (&settings.log_dir, &settings.log_s3) {
            (None, None) => return Ok(None),
            (Some(path), None) if path.is_absolute() => {
                Ok(Place::Directory(Directory::new(path.join(folder))))
            }
            (Some(_), None) => Err("depot.log_dir must be an absolute path".into()),
            (None, Some(s3)) => connect(s3).map(|bucket| Place::Bucket {
                bucket,
                folder: Path::from(&*s3.prefix).join(folder),
            }),
            (Some(_), Some(_)) => Err("set depot.log_dir or depot.log_s3, not both".into()),
        };
        Ok(Some(Self { place: place.map_err(DepotError::Settings)?, puts: Semaphore::new(PUTS) }))
    }

    /// Durably copies a blob of `local` here, under the same name.
    pub async fn put(&self, local: &Directory, blob: Blob) -> Result<()> {
        let _turn = self.puts.acquire().await.map_err(stopping)?;
        let bytes = local.run(move |local| fs::read(local.file(blob))).await?;
        match &self.place {
            Place::Directory(directory) => {
                let write = move |directory: &Directory| {
                    let mut file = directory.create(blob)?;
                    file.write_all(&bytes)?;
                    directory.seal(&file)
                };
                directory.run(write).await
            }
            Place::Bucket { bucket, folder } => {
                bucket.put(&object(folder, blob), bytes.into()).await.map(drop).map_err(failed)
            }
        }
    }

    pub async fn get(&self, blob: Blob) -> Result<Vec<u8>> {
        match &self.place {
            Place::Directory(directory) => directory.run(move |it| fs::read(it.file(blob))).await,
            Place::Bucket { bucket, folder } => {
                let found = bucket.get(&object(folder, blob)).await.map_err(failed)?;
                found.bytes().await.map(Vec::from).map_err(failed)
            }
        }
    }

    pub async fn remove(&self, blob: Blob) -> Result<()> {
        match &self.place {
            Place::Directory(directory) => directory.run(move |it| it.remove(blob)).await,
            Place::Bucket { bucket, folder } => match bucket.delete(&object(folder, blob)).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                deleted => deleted.map_err(failed),
            },
        }
    }

    pub async fn list(&self) -> Result<Vec<Blob>> {
        match &self.place {
            Place::Directory(directory) => directory.run(|it| it.list(true)).await,
            Place::Bucket { bucket, folder } => {
                let (mut objects, mut blobs) = (bucket.list(Some(folder)), Vec::new());
                while let Some(found) = objects.try_next().await.map_err(failed)? {
                    blobs.extend(found.location.filename().and_then(|name| blob_named(name, true)));
                }
                Ok(blobs)
            }
        }
    }
}

fn object(folder: &Path, blob: Blob) -> Path {
    folder.clone().join(file_name(blob))
}

fn failed(error: object_store::Error) -> DepotError {
    tracing::warn!(error = text::shorten(&error.to_string(), 1000), "cannot use the S3 bucket");
    DepotError::Bucket
}

/// With both keys given, the client looks for credentials nowhere else.
fn connect(s3: &config::S3) -> Result<AmazonS3, String> {
    // The client panics on text that cannot go into a URL or a header.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let region = s3.region.as_deref().unwrap_or("us-east-1");
    for (name, value) in [("bucket", &*s3.bucket), ("region", region)] {
        if value.is_empty() || !value.chars().all(is_plain) {
            return Err(format!("depot.log_s3.{name} must be letters, digits and ._-"));
        }
    }
    for (name, key) in
        [("access_key_id", &s3.access_key_id), ("secret_access_key", &s3.secret_access_key)]
    {
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_graphic()) {
            return Err(format!("depot.log_s3.{name} must be printable ASCII, and not empty"));
        }
    }
    let endpoint = s3.endpoint.as_deref().map(endpoint).transpose()?;
    let is_http = endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and needs no cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let retry_timeout = Duration::from_secs(30);
    let builder = AmazonS3Builder::new()
        .with_bucket_name(&s3.bucket)
        .with_region(region)
        .with_access_key_id(&s3.access_key_id)
        .with_secret_access_key(&s3.secret_access_key)
        .with_retry(RetryConfig { max_retries: 3, retry_timeout, ..RetryConfig::default() })
        .with_client_options(
            ClientOptions::new().with_allow_http(is_http).with_no_system_certificates(is_http),
        );
    let builder = endpoint.into_iter().fold(builder, AmazonS3Builder::with_endpoint);
    builder.build().map_err(|error| format!("depot.log_s3: {error}"))
}

fn endpoint(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "depot.log_s3.endpoint must be an http or https URL".into())
}
