//! `BackupService`.

use raftsman_ids::NodeId;
use raftsman_metadata::ActionKind;
use raftsman_peer::archive::{
    BackupCheck, BackupSummary, CreateBackup, DeleteBackup, ListBackups, RestoreBackup, Restored, VerifyBackup,
    backup_coordinator,
};
use raftsman_peer::{Failure, PeerRequest};
use raftsman_rpc::admin::backup_service_server::BackupService;
use raftsman_rpc::admin::{
    Backup, CreateBackupRequest, CreateBackupResponse, DeleteBackupRequest, DeleteBackupResponse,
    DescribeBucketRequest, DescribeBucketResponse, ListBackupsRequest, ListBackupsResponse, RestoreBackupRequest,
    RestoreBackupResponse, VerifyBackupRequest, VerifyBackupResponse,
};
use tonic::{Request, Response, Status};

use crate::admin::{Admin, RetryDeadline};
use crate::grpc::Reply;
use crate::status::failed;
use crate::views::bucket::{self, millis};
use crate::views::bucket_health;

#[tonic::async_trait]
impl BackupService for Admin {
    async fn create_backup(&self, _: Request<CreateBackupRequest>) -> Reply<CreateBackupResponse> {
        let created = self.change_backups(CreateBackup(self.author.clone())).await?;
        Ok(Response::new(CreateBackupResponse { backup: Some(backup(created)) }))
    }

    async fn list_backups(&self, request: Request<ListBackupsRequest>) -> Reply<ListBackupsResponse> {
        let url = given(request.into_inner().url);
        let listed = self.read_backups(|| ListBackups(url.clone())).await?;
        Ok(Response::new(ListBackupsResponse { backups: listed.into_iter().map(backup).collect() }))
    }

    async fn verify_backup(&self, request: Request<VerifyBackupRequest>) -> Reply<VerifyBackupResponse> {
        let VerifyBackupRequest { url, id } = request.into_inner();
        let (url, id) = (given(url), backup_id(id)?);
        Ok(Response::new(verified(self.read_backups(|| VerifyBackup { url: url.clone(), id: id.clone() }).await?)))
    }

    async fn delete_backup(&self, request: Request<DeleteBackupRequest>) -> Reply<DeleteBackupResponse> {
        let id = backup_id(request.into_inner().id)?;
        let id = id.ok_or_else(|| Status::invalid_argument("the request names no backup"))?;
        self.change_backups(DeleteBackup(id.clone())).await?;
        self.audit([ActionKind::DeleteBackup.on(&id)]).await;
        Ok(Response::new(DeleteBackupResponse {}))
    }

    async fn restore_backup(&self, request: Request<RestoreBackupRequest>) -> Reply<RestoreBackupResponse> {
        let RestoreBackupRequest { url, id, topics } = request.into_inner();
        let url = given(url).ok_or_else(|| Status::invalid_argument("the request names no URL to restore from"))?;
        let request = RestoreBackup { url, id: backup_id(id)?, topics: given(topics), author: self.author.clone() };
        let Restored { backup: used, topics, groups, bytes, notes } = self.change_backups(request).await?;
        let (backup, groups, size_bytes) = (Some(backup(used)), groups as i32, bytes.cast_signed());
        Ok(Response::new(RestoreBackupResponse { backup, topics, groups, size_bytes, notes }))
    }

    async fn describe_bucket(&self, _: Request<DescribeBucketRequest>) -> Reply<DescribeBucketResponse> {
        let bucket = bucket::describe(self, &self.latest_image().await?).await;
        let problems = bucket_health::problems(&bucket).into_iter().map(|problem| problem.message).collect();
        Ok(Response::new(DescribeBucketResponse { bucket: Some(bucket), problems }))
    }
}

impl Admin {
    /// Calls the backup coordinator once, since a call that got no answer may have done part of its work.
    async fn change_backups<Q: PeerRequest>(&self, request: Q) -> Result<Q::Reply, Status> {
        let reply = self.call_broker(self.backup_coordinator().await?, request).await.map_err(failed)?;
        // The caller's next question to this node must show the result, which stands even if this fails.
        _ = self.latest_image().await;
        Ok(reply)
    }

    /// Calls the backup coordinator, and its successor if it goes down. A bucket that is away is not asked again.
    async fn read_backups<Q: PeerRequest>(&self, request: impl Fn() -> Q) -> Result<Q::Reply, Status> {
        let first = self.backup_coordinator().await?;
        let outcome = self.call_broker(first, request()).await;
        if matches!(outcome, Err(Failure::Unavailable(_))) {
            let successor = self.backup_coordinator().await?;
            if successor != first {
                return self.call_broker(successor, request()).await.map_err(failed);
            }
        }
        outcome.map_err(failed)
    }

    async fn backup_coordinator(&self) -> Result<NodeId, Status> {
        let retry = RetryDeadline::new();
        loop {
            match backup_coordinator(&self.image().await?) {
                Some(broker) => return Ok(broker),
                None if retry.pause().await => {}
                None => return Err(Status::unavailable("no broker is up to run backups and restores")),
            }
        }
    }
}

fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

/// Refuses a URL, which may hold a secret that an error about an unknown backup would repeat.
fn backup_id(id: String) -> Result<Option<String>, Status> {
    if id.contains("://") {
        return Err(Status::invalid_argument("a URL was given in place of a backup's id"));
    }
    Ok(given(id))
}

fn backup(summary: BackupSummary) -> Backup {
    Backup {
        id: summary.id,
        timestamp_ms: summary.taken_at.0,
        topics: summary.topics as i32,
        partitions: summary.partitions as i32,
        groups: summary.groups as i32,
        size_bytes: summary.bytes.cast_signed(),
        uploaded_bytes: summary.uploaded_bytes.cast_signed(),
        commit_pause_ms: millis(summary.commit_pause),
        fault: summary.fault.unwrap_or_default(),
    }
}

fn verified(BackupCheck { backup: checked, objects, bytes, mut faults }: BackupCheck) -> VerifyBackupResponse {
    if faults.is_empty() {
        faults.extend(checked.fault.clone());
    }
    let (objects, size_bytes) = (objects.cast_signed(), bytes.cast_signed());
    VerifyBackupResponse { backup: Some(backup(checked)), objects, size_bytes, faults }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_no_id_and_is_not_repeated() {
        assert!(!backup_id("s3://key:hunter2@bucket".into()).unwrap_err().message().contains("hunter2"));
        assert_eq!(backup_id(String::new()).unwrap(), None);
    }

    #[test]
    fn a_backup_that_cannot_be_read_does_not_pass_for_sound() {
        let backup = BackupSummary { fault: Some("it is cut short".into()), ..BackupSummary::default() };
        let check = BackupCheck { backup, objects: 0, bytes: 0, faults: Vec::new() };
        assert_eq!(verified(check).faults, ["it is cut short"]);
    }
}
