//! `MirrorService.PromoteMirror`.

use std::collections::BTreeSet;
use std::time::Duration;

use raftsman_decisions::PromoteTopics;
use raftsman_host::time;
use raftsman_ids::TopicId;
use raftsman_peer::mirror::{CompleteCopy, Completion};
use raftsman_rpc::admin::{PromoteMirrorRequest, PromoteMirrorResponse};
use tonic::Status;

use super::listing;
use crate::admin::{Admin, RetryDeadline};

/// How long a promotion tries to show that it has all of the source.
const PATIENCE: Duration = Duration::from_secs(30);
/// A forced one tries for long enough to get the last of a source that is there and has stopped.
const FORCED_PATIENCE: Duration = Duration::from_secs(3);

pub(super) async fn promote(admin: &Admin, request: PromoteMirrorRequest) -> Result<PromoteMirrorResponse, Status> {
    let PromoteMirrorRequest { name, topics, force } = request;
    if admin.mirror(&name).await?.1.is_promoted {
        return Ok(PromoteMirrorResponse::default());
    }
    let (pattern, deadline) =
        (Some(topics).filter(|it| !it.is_empty()), time::now() + if force { FORCED_PATIENCE } else { PATIENCE });
    let request = || {
        let patience = deadline.saturating_duration_since(time::now()).max(FORCED_PATIENCE);
        CompleteCopy { name: name.clone(), topics: pattern.clone(), patience }
    };
    let Completion { topics, missing, mut notes } = admin.call_mirror_coordinator(&name, request).await?;
    if !force && !missing.is_empty() {
        return Err(Status::failed_precondition(format!(
            "nothing was promoted, because the copy cannot be shown to be complete. What is or may be missing:{}\n\
             Stop the source's clients and try again. If the source is gone for good, --force promotes what is here.",
            listing(&missing)
        )));
    }
    admin.submit(PromoteTopics { mirror: name, topics: topics.clone(), is_whole: pattern.is_none() }).await?;
    notes.extend(
        wait_for_leaders(admin, &topics)
            .await
            .into_iter()
            .map(|name| format!("{name} takes writes once it has a leader")),
    );
    let image = admin.controller.image();
    let names = BTreeSet::from_iter(topics.iter().filter_map(|id| Some(image.topic(*id)?.name.to_string())));
    Ok(PromoteMirrorResponse { topics: names.into_iter().collect(), missing, notes })
}

/// Waits until the leaders of promoted topics take writes. Returns the partitions whose leaders do not answer.
pub(super) async fn wait_for_leaders(admin: &Admin, topics: &BTreeSet<TopicId>) -> Vec<String> {
    let retry = RetryDeadline::new();
    loop {
        let image = admin.controller.image();
        let partitions = || {
            topics
                .iter()
                .filter_map(|id| image.topic(*id))
                .flat_map(|topic| topic.partitions().map(move |(id, _)| (topic, id)))
        };
        let reports = admin.leader_reports(&image, partitions().map(|(_, id)| id).collect()).await;
        let unready =
            partitions().filter(|(_, id)| reports.get(id).is_none_or(|report| report.leader_epoch.is_mirrored()));
        let unready = Vec::from_iter(unready.map(|(topic, id)| topic.partition_name(id.index).to_string()));
        if unready.is_empty() || !retry.pause().await {
            return unready;
        }
    }
}
