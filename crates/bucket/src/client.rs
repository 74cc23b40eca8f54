//! The calls to one bucket. Each has a deadline, and an error that is fit to show.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future, stream};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use raftsman_host::time;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::error::{BucketError, Result};
use crate::stores::{Connection, Stores};
use crate::url::BucketUrl;

/// The deadline of a call about one object.
const DEADLINE: Duration = Duration::from_secs(30);
/// The further time for each MiB of a block. A broker moves several at once, and they share its link.
const TIME_FOR_A_MIB: Duration = Duration::from_secs(16);
/// The deadline of a call that may take many requests.
const LONG_DEADLINE: Duration = Duration::from_mins(5);
/// A failed call has the client set up again, with the credentials of that moment, once it is this old.
const MIN_CONNECTION_AGE: Duration = Duration::from_secs(10);
/// More than a backup of the largest cluster takes.
const MAX_OBJECT_BYTES: u64 = 1 << 30;
const MAX_CAUSE_CHARS: usize = 600;

/// One prefix of one store. Nothing is sent until the first call.
#[derive(Clone)]
pub struct Bucket(Arc<Inner>);

struct Inner {
    url: BucketUrl,
    stores: Stores,
    connection: Mutex<Option<(Connection, Instant)>>,
}

impl Bucket {
    pub fn new(stores: &Stores, url: BucketUrl) -> Self {
        Self(Arc::new(Inner { url, stores: stores.clone(), connection: Mutex::default() }))
    }

    pub fn url(&self) -> &BucketUrl {
        &self.0.url
    }

    pub(crate) async fn put(&self, path: Path, bytes: Bytes) -> Result<()> {
        let length = bytes.len() as u64;
        self.call(deadline_for(length), async move |store| store.put(&path, bytes.into()).await).await?;
        self.0.stores.meters.uploaded_bytes.fetch_add(length, Relaxed);
        Ok(())
    }

    /// Reads a whole object, of `size` if that is known. One that is larger counts as damaged.
    pub(crate) async fn get(&self, path: &Path, size: Option<u64>) -> Result<Bytes> {
        let (own, max_bytes) = (path.clone(), size.unwrap_or(MAX_OBJECT_BYTES));
        let got = self.call(deadline_for(size.unwrap_or(0)), async move |store| match store.get(&own).await {
            Err(object_store::Error::NotFound { .. }) => Ok(Err(BucketError::Missing(own.to_string()))),
            Ok(found) if found.meta.size > max_bytes => Ok(Err(BucketError::damaged(&own, "it is too long"))),
            found => found?.bytes().await.map(Ok),
        });
        got.await?.inspect(|bytes| _ = self.0.stores.meters.downloaded_bytes.fetch_add(bytes.len() as u64, Relaxed))
    }

    /// The objects and the directories right under `dir`.
    pub(crate) async fn list(&self, dir: Path) -> Result<ListResult> {
        self.long_call(async move |store| store.list_with_delimiter(Some(&dir)).await).await
    }

    /// The objects under `dir`, at any depth.
    pub(crate) async fn list_all(&self, dir: Path) -> Result<Vec<ObjectMeta>> {
        self.long_call(async move |store| store.list(Some(&dir)).try_collect().await).await
    }

    /// Deletes objects, unless they are gone already.
    pub(crate) async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let is_news = |outcome: &_| future::ready(!matches!(outcome, Err(object_store::Error::NotFound { .. })));
        let deleted = self.long_call(async move |store| {
            let outcomes = store.delete_stream(stream::iter(paths).map(Ok).boxed());
            outcomes.filter(is_news).try_for_each(|_| future::ok(())).await
        });
        deleted.await
    }

    /// A call that may take many requests, and does no harm twice. Backups wait for these calls, so one that has not ended
    /// by the usual deadline is sent again beside the first, in case that was lost.
    async fn long_call<T, F>(
        &self,
        request: impl FnOnce(Arc<dyn ObjectStore>) -> F + Clone + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let raced = self.call(LONG_DEADLINE, move |store| {
            let first = request.clone()(store.clone());
            let second = async move {
                sleep(DEADLINE).await;
                request(store).await
            };
            future::select(Box::pin(first), Box::pin(second)).map(|ended| match ended {
                future::Either::Left((outcome, _)) | future::Either::Right((outcome, _)) => outcome,
            })
        });
        raced.await
    }

    async fn call<T, F>(
        &self,
        deadline: Duration,
        request: impl FnOnce(Arc<dyn ObjectStore>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let this = self.clone();
        let task = self.0.stores.runtime.spawn(async move {
            let Connection { store, secrets } = this.connection()?;
            let outcome = timeout(deadline, request(store)).await;
            outcome.map_err(|_| format!("it gave no answer in {deadline:?}"))?.map_err(|error| cause(&error, &secrets))
        });
        AbortOnDropHandle::new(task).await.unwrap_or_else(|stopped| Err(stopped.to_string())).map_err(|cause| {
            self.0.stores.meters.failed_requests.fetch_add(1, Relaxed);
            self.0.connection.lock().take_if(|(_, made)| time::since(*made) >= MIN_CONNECTION_AGE);
            BucketError::Unavailable { url: self.url().to_string(), cause }
        })
    }

    fn connection(&self) -> Result<Connection, String> {
        let known = self.0.connection.lock().clone();
        known.map(|(connection, _)| Ok(connection)).unwrap_or_else(|| {
            let connection = (self.0.stores.connect)(self.url())?;
            *self.0.connection.lock() = Some((connection.clone(), time::now()));
            Ok(connection)
        })
    }
}

fn deadline_for(bytes: u64) -> Duration {
    (DEADLINE + TIME_FOR_A_MIB * (bytes >> 20) as u32).min(LONG_DEADLINE)
}

/// A store's error as one line, with no credentials.
fn cause(error: &(dyn Error + 'static), secrets: &[String]) -> String {
    let mut text = error.to_string();
    let root = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string();
    if !text.contains(&root) {
        text = format!("{text}: {root}");
    }
    // After its message, S3 quotes the request with its token.
    text.truncate(text.find("</Message>").unwrap_or(text.len()));
    let text = secrets.iter().fold(text, |text, secret| text.replace(secret, "(hidden)"));
    text.chars().take(MAX_CAUSE_CHARS).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_neither_credentials_nor_a_second_line() {
        let error = std::io::Error::other("<Message>No key\nAKIA7</Message><CanonicalRequest>x-amz-security-token:T");
        assert_eq!(cause(&error, &["AKIA7".to_owned()]), "<Message>No key (hidden)");
    }
}
