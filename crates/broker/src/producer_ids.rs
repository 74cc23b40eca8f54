//! Producer ids, which the controller gives out in blocks.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftsman_controller::Controller;
use raftsman_decisions::AllocateProducerIds;
use raftsman_ids::ProducerId;
use tokio::sync::{Mutex, SetOnce, mpsc};

/// How long a producer waits for a block before it is told to try again.
const BLOCK_WAIT: Duration = Duration::from_secs(2);

/// Hands out producer ids, and always holds a block in reserve so that new producers can start without a quorum.
pub struct ProducerIds {
    supply: Mutex<Supply>,
    stocked: Arc<SetOnce<()>>,
}

struct Supply {
    current: Range<i64>,
    reserve: mpsc::Receiver<Range<i64>>,
}

impl ProducerIds {
    pub(crate) fn new(controller: Controller) -> Self {
        let (blocks, reserve) = mpsc::channel(1);
        let ids = Self { supply: Mutex::new(Supply { current: 0..0, reserve }), stocked: Arc::default() };
        let stocked = ids.stocked.clone();
        tokio::spawn(async move {
            while let Ok(room) = blocks.reserve().await {
                if let Ok(block) = controller.submit(AllocateProducerIds::with_random_start()).await {
                    room.send(block);
                    let _ = stocked.set(());
                }
            }
        });
        ids
    }

    pub(crate) async fn wait_for_first_block(&self) {
        self.stocked.wait().await;
    }

    /// A new producer id, or `None` if no block arrives in time.
    pub async fn next(&self) -> Option<ProducerId> {
        let take = async {
            let mut supply = self.supply.lock().await;
            if supply.current.is_empty() {
                supply.current = supply.reserve.recv().await?;
            }
            supply.current.next().map(ProducerId)
        };
        tokio::time::timeout(BLOCK_WAIT, take).await.ok().flatten()
    }
}
