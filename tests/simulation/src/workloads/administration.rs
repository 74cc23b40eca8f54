//! Topics that come, grow and go. A decision that was confirmed stands, and a deleted topic leaves no files.

use std::collections::BTreeMap;
use std::path::Path;

use kafka_protocol::messages::CreatePartitionsRequest;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;

use super::Context;
use crate::chance::{number, percent};
use crate::client::admin::TIMEOUT_MS;
use crate::client::{Client, Outcome, Partition, batch_of, check, topic_name};
use crate::cluster::DATA_DIR;
use crate::plan::Topic;
use crate::progress::{RECOVERY_TIME, within};
use crate::trace::tally;

/// The topics whose state is known, each with its least number of partitions, or `None` if it is deleted.
type Known = BTreeMap<String, Option<i32>>;

pub(super) async fn run(cx: Context) {
    let (mut client, mut known, mut created) = (cx.client(), Known::new(), 0);
    while cx.goes_on_after(0..=3000).await {
        // A request that fails may yet take effect, so its topic is never used again.
        let chosen = known.keys().nth(number(0..=known.len())).cloned().and_then(|name| known.remove_entry(&name));
        created += usize::from(chosen.is_none());
        let (name, partitions) = chosen.unwrap_or((format!("passing{created}"), None));
        match change(&mut client, &name, partitions).await {
            Ok(partitions) => _ = known.insert(name, partitions),
            Err(_) => client.back_off().await,
        }
    }
    for (name, partitions) in known {
        let settled = || async {
            let mut client = cx.client();
            let metadata =
                client.metadata(client.any_broker(), Some(&name)).await.map_err(|error| error.to_string())?;
            let found = metadata.topics[0].partitions.len() as i32;
            let directory = Path::new(DATA_DIR).join(format!("{name}-0"));
            let copies = cx
                .cluster
                .brokers()
                .into_iter()
                .filter(|node| !node.machine.with_disk(|disk| disk.files(&directory)).is_empty())
                .count();
            let is_right = partitions.map_or(found == 0 && copies == 0, |partitions| found == partitions && copies > 0);
            if is_right {
                Ok(())
            } else {
                Err(format!("it has {found} partitions, and {copies} nodes have files of it"))
            }
        };
        within(RECOVERY_TIME, &format!("{name} to have {partitions:?} partitions"), settled).await;
        tally("passing topics checked");
    }
}

/// Creates, grows or deletes a topic, and returns how many partitions it then has.
async fn change(client: &mut Client, name: &str, partitions: Option<i32>) -> Outcome<Option<i32>> {
    match partitions {
        None => {
            client.create_topics(&[Topic::idle(name.to_owned())]).await?.remove(0)?;
            client.produce_all(&Partition::new(name, 0), &[batch_of([("key", Some("value"))]).finish()]).await;
            Ok(Some(1))
        }
        Some(count) if percent(25) => {
            let topic = CreatePartitionsTopic::default()
                .with_name(topic_name(name))
                .with_count(count + 1)
                .with_assignments(None);
            let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
            check(client.call_any(3, &request).await?.results[0].error_code).map(|()| Some(count + 1))
        }
        Some(_) => client.delete_topic(name).await.map(|()| None),
    }
}
