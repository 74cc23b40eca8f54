//! The object store that all nodes share. Each request takes time, and meets whatever ails the store as it is sent.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use raftsman_host::simulated::{Machine, elapsed};
use tokio::time::sleep;
use tracing::{debug, info};

use crate::chance::{millis, percent, pick};
use crate::trace::tally;

/// A cluster's prefix follows this.
pub(crate) const BUCKET_URL: &str = "s3://simulated/";

#[derive(Default)]
pub(crate) struct Bucket {
    objects: InMemory,
    /// Each strikes one machine, or all.
    pub(crate) ailments: Mutex<Vec<(Ailment, Option<Machine>)>>,
    /// The writes that are on their way, by when they land. They do so even if their sender has died. `None` deletes.
    writes: Mutex<BTreeMap<Duration, Vec<Write>>>,
}

type Write = (Path, Option<PutPayload>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ailment {
    Slow,
    Down,
    /// Requests get no answer.
    Hung,
    /// Some requests fail.
    Flaky,
    /// It takes no new object, and still deletes.
    Full,
    ReadOnly,
    /// Some writes fail, and land anyway, perhaps much later.
    LosesAnswers,
}

/// One node's way to the bucket.
#[derive(Clone)]
struct Access {
    bucket: Arc<Bucket>,
    machine: Machine,
    own_prefix: Option<Path>,
}

impl Bucket {
    /// The store of a node that may write only under `own_prefix`.
    pub(crate) fn seen_from(self: &Arc<Self>, machine: Machine, own_prefix: Option<String>) -> Arc<dyn ObjectStore> {
        Arc::new(Access { bucket: self.clone(), machine, own_prefix: own_prefix.map(Path::from) })
    }

    /// A copy of the objects at this moment.
    pub(crate) fn snapshot(&self) -> InMemory {
        self.objects().fork()
    }

    /// Waits until the writes that are on their way have landed.
    pub(crate) async fn settle(&self) {
        let last = self.writes.lock().last_key_value().map(|(at, _)| *at);
        sleep(last.unwrap_or_default().saturating_sub(elapsed())).await;
    }

    fn objects(&self) -> &InMemory {
        let mut writes = self.writes.lock();
        for (path, payload) in writes.extract_if(..=elapsed(), |_, _| true).flat_map(|(_, due)| due) {
            debug!("{path} is {}", if payload.is_some() { "stored" } else { "deleted" });
            let outcome = match payload {
                Some(payload) => self.objects.put(&path, payload).map_ok(drop).now_or_never(),
                None => self.objects.delete(&path).now_or_never(),
            };
            outcome.expect("memory never waits").expect("memory never fails");
        }
        &self.objects
    }
}

impl Access {
    /// Reads halfway through the request's time.
    async fn read<T>(&self, read: impl AsyncFnOnce(&InMemory) -> Result<T>) -> Result<T> {
        self.admit().await?;
        sleep(self.delay()).await;
        let outcome = read(self.bucket.objects()).await;
        sleep(self.delay()).await;
        outcome
    }

    async fn write(&self, path: &Path, payload: Option<PutPayload>) -> Result<()> {
        let is_own = self.own_prefix.as_ref().is_some_and(|own| path.prefix_matches(own));
        assert!(is_own, "{} writes to {path}, which is not its cluster's", self.machine.name());
        self.admit().await?;
        if self.suffers(Ailment::ReadOnly) || payload.is_some() && self.suffers(Ailment::Full) {
            return self.fail("it refuses the write").await;
        }
        let (way_there, is_unanswered) = (self.delay(), self.suffers(Ailment::LosesAnswers) && percent(25));
        let lateness = if is_unanswered { millis(0..=pick(&[0, 2000, 15_000])) } else { Duration::ZERO };
        self.bucket.writes.lock().entry(elapsed() + way_there + lateness).or_default().push((path.clone(), payload));
        sleep(way_there).await;
        if is_unanswered {
            info!("a write to {path} fails, and lands in {lateness:?}");
            tally("failed writes to the bucket that landed");
            return self.fail("the connection broke").await;
        }
        sleep(self.delay()).await;
        Ok(())
    }

    async fn admit(&self) -> Result<()> {
        if self.suffers(Ailment::Hung) {
            std::future::pending::<()>().await;
        }
        let fails = self.suffers(Ailment::Down) || self.suffers(Ailment::Flaky) && percent(15);
        if fails { self.fail("it is away").await } else { Ok(()) }
    }

    async fn fail(&self, cause: &str) -> Result<()> {
        sleep(self.delay()).await;
        Err(Error::Generic { store: "simulated", source: cause.into() })
    }

    /// The time of one way.
    fn delay(&self) -> Duration {
        millis(1..=if self.suffers(Ailment::Slow) { pick(&[200, 1500]) } else { 15 })
    }

    fn suffers(&self, ailment: Ailment) -> bool {
        let ailments = self.bucket.ailments.lock();
        ailments.contains(&(ailment, None)) || ailments.contains(&(ailment, Some(self.machine)))
    }
}

#[tonic::async_trait]
impl ObjectStore for Access {
    /// Conditions are ignored, as some real stores ignore them.
    async fn put_opts(&self, path: &Path, payload: PutPayload, _: PutOptions) -> Result<PutResult> {
        self.write(path, Some(payload)).await?;
        InMemory::new().put(path, PutPayload::new()).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.read(async |objects| objects.get_opts(path, options).await).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Path| {
            let this = this.clone();
            async move { this.write(&path, None).await.map(|()| path) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix) = (self.clone(), prefix.cloned());
        let listed = async move { this.read(async |objects| Ok(objects.list(prefix.as_ref()))).await };
        stream::once(listed).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.read(async |objects| objects.list_with_delimiter(prefix).await).await
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        panic!("{path} is uploaded in parts, which is not simulated")
    }

    async fn copy_opts(&self, from: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        panic!("{from} is copied, which is not simulated")
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(BUCKET_URL)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
