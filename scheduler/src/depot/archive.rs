//! A home for blobs away from the scheduler's disk: a shared directory, or S3.
//!
//! Each store has a folder of its own there, so several can share one place.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    time::Duration,
};

use futures_util::TryStreamExt;
use heddle_proto::{text, v1::MAX_PIECE};
use object_store::{
    ClientOptions, MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig,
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

/// How much of a blob is read at once.
pub const WINDOW: u64 = 16 * MAX_PIECE as u64;
/// How many requests to a bucket carry bytes at once. Those are held in memory.
const PUTS: usize = 4;
/// A larger blob goes to a bucket in several requests, of which S3 allows only so many.
const CHUNK: u64 = 10 << 20;
const MAX_CHUNKS: u64 = 10_000;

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
        Self::in_folder(settings, format!("heddle-{identity:016x}"))
    }

    pub fn in_folder(settings: &config::Depot, folder: String) -> Result<Option<Self>> {
        let place = match (&settings.shared_dir, &settings.shared_s3) {
            (None, None) => return Ok(None),
            (Some(path), None) if path.is_absolute() => {
                Ok(Place::Directory(Directory::new(path.join(folder))))
            }
            (Some(_), None) => Err("depot.shared_dir must be an absolute path".into()),
            (None, Some(s3)) => connect(s3).map(|bucket| Place::Bucket {
                bucket,
                folder: Path::from(&*s3.prefix).join(folder),
            }),
            (Some(_), Some(_)) => Err("set depot.shared_dir or depot.shared_s3, not both".into()),
        };
        Ok(Some(Self { place: place.map_err(DepotError::Settings)?, puts: Semaphore::new(PUTS) }))
    }

    /// Durably copies a blob of `local` here, under the same name.
    pub async fn put(&self, local: &Directory, blob: Blob) -> Result<()> {
        let path = local.file(blob);
        let (bucket, name) = match &self.place {
            Place::Directory(directory) => {
                let copy = move |directory: &Directory| {
                    let mut file = directory.create(blob)?;
                    io::copy(&mut File::open(path)?, &mut file)?;
                    directory.seal(&file)
                };
                return directory.run(copy).await;
            }
            Place::Bucket { bucket, folder } => (bucket, object(folder, blob)),
        };
        let size = local.run(move |_| fs::metadata(path)).await?.len();
        if size <= CHUNK {
            let _turn = self.puts.acquire().await.map_err(stopping)?;
            let bytes = read(local, blob, 0..size).await?;
            return bucket.put(&name, bytes.into()).await.map(drop).map_err(failed);
        }
        let mut upload = bucket.put_multipart(&name).await.map_err(failed)?;
        let sent = self.send_chunks(&mut *upload, local, blob, size).await;
        if sent.is_err() {
            let _ = upload.abort().await;
        }
        sent
    }

    async fn send_chunks(
        &self,
        upload: &mut dyn MultipartUpload,
        local: &Directory,
        blob: Blob,
        size: u64,
    ) -> Result<()> {
        let chunk = CHUNK.max(size.div_ceil(MAX_CHUNKS));
        for start in (0..size).step_by(chunk as usize) {
            let _turn = self.puts.acquire().await.map_err(stopping)?;
            let bytes = read(local, blob, start..size.min(start + chunk)).await?;
            upload.put_part(bytes.into()).await.map_err(failed)?;
        }
        upload.complete().await.map(drop).map_err(failed)
    }

    /// It gives less if the blob is shorter.
    pub async fn get(&self, blob: Blob, range: Range<u64>) -> Result<Vec<u8>> {
        match &self.place {
            _ if range.is_empty() => Ok(Vec::new()),
            Place::Directory(directory) => read(directory, blob, range).await,
            Place::Bucket { bucket, folder } => {
                bucket.get_range(&object(folder, blob), range).await.map(Vec::from).map_err(failed)
            }
        }
    }

    /// With `None`, it is missing or out of reach.
    pub async fn size(&self, blob: Blob) -> Option<u64> {
        match &self.place {
            Place::Directory(directory) => directory.size(blob).await,
            Place::Bucket { bucket, folder } => {
                bucket.head(&object(folder, blob)).await.ok().map(|found| found.size)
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

async fn read(directory: &Directory, blob: Blob, range: Range<u64>) -> Result<Vec<u8>> {
    let read = move |directory: &Directory| {
        let (mut file, mut bytes) = (File::open(directory.file(blob))?, Vec::new());
        file.seek(SeekFrom::Start(range.start))?;
        file.take(range.end - range.start).read_to_end(&mut bytes).map(|_| bytes)
    };
    directory.run(read).await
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
            return Err(format!("depot.shared_s3.{name} must be letters, digits and ._-"));
        }
    }
    for (name, key) in
        [("access_key_id", &s3.access_key_id), ("secret_access_key", &s3.secret_access_key)]
    {
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_graphic()) {
            return Err(format!("depot.shared_s3.{name} must be printable ASCII, and not empty"));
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
    builder.build().map_err(|error| format!("depot.shared_s3: {error}"))
}

fn endpoint(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "depot.shared_s3.endpoint must be an http or https URL".into())
}
