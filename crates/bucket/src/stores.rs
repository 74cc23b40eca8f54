//! The object stores that a node can reach: the real ones, or a simulation's.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use tokio::runtime::Handle;

use crate::s3;
use crate::url::BucketUrl;

/// A node's way to any bucket.
#[derive(Clone)]
pub struct Stores {
    pub(crate) runtime: Handle,
    pub(crate) connect: Arc<Connect>,
    pub meters: Arc<BucketMeters>,
}

type Connect = dyn Fn(&BucketUrl) -> Result<Connection, String> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) store: Arc<dyn ObjectStore>,
    /// The credentials, which a store's errors may quote.
    pub(crate) secrets: Arc<[String]>,
}

/// What a node has done with all buckets since it started.
#[derive(Default)]
pub struct BucketMeters {
    pub uploaded_bytes: AtomicU64,
    pub downloaded_bytes: AtomicU64,
    pub failed_requests: AtomicU64,
}

impl Stores {
    /// S3 and the file system. Requests run on `runtime`, since signing and encrypting them takes long.
    pub fn real(runtime: Handle) -> Self {
        let connect = |url: &BucketUrl| match &url.s3_bucket {
            Some(bucket) => {
                s3::connect(bucket).map(|(s3, secrets)| Connection { store: Arc::new(s3), secrets: secrets.into() })
            }
            None => {
                let files = LocalFileSystem::new().with_fsync(true).with_automatic_cleanup(true);
                Ok(Connection { store: Arc::new(files), secrets: Arc::default() })
            }
        };
        Self { runtime, connect: Arc::new(connect), meters: Arc::default() }
    }

    /// One store, whatever the URL.
    pub fn only(store: Arc<dyn ObjectStore>, runtime: Handle) -> Self {
        let connection = Connection { store, secrets: Arc::default() };
        Self { runtime, connect: Arc::new(move |_| Ok(connection.clone())), meters: Arc::default() }
    }
}
