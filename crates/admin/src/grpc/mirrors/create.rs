//! `MirrorService.CreateMirror`.

use raftsman_decisions::{Cause, CreateMirror, check_feature};
use raftsman_metadata::{Feature, Mirror, MirrorSource, SourceLogin, SourceTls};
use raftsman_peer::mirror::{Survey, SurveySource, SurveyedTopic};
use raftsman_rpc::admin::{self as api, CreateMirrorRequest, CreateMirrorResponse, MirrorLogin, MirrorTls};
use tonic::Status;

use super::listing;
use crate::admin::Admin;
use crate::grpc::throttle;
use crate::status::refused;

const EVERY_NAME: &str = ".*";
/// The most that a source's addresses and secrets may take, since every node holds them. All public authorities fit.
const MAX_SOURCE_BYTES: usize = 1 << 20;

pub(super) async fn create(admin: &Admin, request: CreateMirrorRequest) -> Result<CreateMirrorResponse, Status> {
    let CreateMirrorRequest { name, source: given, topics, groups, copy_acls, throttle: rate, dry_run } = request;
    check_feature(&admin.image().await?, Some(Feature::MIRRORS)).map_err(refused)?;
    let [topics, groups] = [topics, groups].map(|pattern| if pattern.is_empty() { EVERY_NAME.into() } else { pattern });
    let (source, throttle) = (source(given.unwrap_or_default())?, throttle(rate)?);
    let mirror = Mirror { name, source, topics, groups, copies_acls: copy_acls, throttle, ..Mirror::default() };
    let survey = admin.call_mirror_coordinator(&mirror.name, || SurveySource(mirror.clone())).await?;
    let Survey { cluster_id: source_cluster_id, brokers, topics, groups, acls, mut notes } = survey;
    notes
        .extend(topics.is_empty().then(|| format!("no topic that the mirror may see matches {:?} yet", mirror.topics)));

    let mirror = Mirror { source_cluster_id, source: MirrorSource { brokers, ..mirror.source }, ..mirror };
    let created = topics.iter().map(|one| one.topic.clone()).collect();
    let conflicts = match admin
        .controller
        .submit_for(admin.author.clone(), CreateMirror { mirror, topics: created, validate_only: dry_run })
        .await
    {
        Ok(refusals) => Vec::from_iter(refusals.iter().map(|(topic, cause)| format!("{topic}: {cause}"))),
        Err(refusal) if dry_run && refusal.cause == Cause::MirrorExists => vec![refusal.message],
        Err(refusal) => return Err(refused(refusal)),
    };
    if !dry_run && !conflicts.is_empty() {
        let advice = "Delete such a topic here, or leave it out with --topics.";
        return Err(Status::already_exists(format!(
            "nothing was created, because of these topics:{}\n{advice}",
            listing(&conflicts)
        )));
    }
    let topics = topics.into_iter().map(|SurveyedTopic { topic, records, bytes, dropped_configs }| api::SourceTopic {
        name: topic.name.to_string(),
        partitions: topic.partitions as i32,
        records: records.map_or(-1, u64::cast_signed),
        size_bytes: bytes.map_or(-1, u64::cast_signed),
        ineffective_configs: dropped_configs,
    });
    Ok(CreateMirrorResponse { topics: topics.collect(), groups: groups as i32, acls: acls as i32, notes, conflicts })
}

pub(super) fn source(given: api::MirrorSource) -> Result<MirrorSource, Status> {
    if given.addresses.is_empty() || prost::Message::encoded_len(&given) > MAX_SOURCE_BYTES {
        return Err(Status::invalid_argument(format!(
            "a source needs an address, and takes at most {MAX_SOURCE_BYTES} bytes"
        )));
    }
    let api::MirrorSource { addresses, tls, login } = given;
    let bootstrap =
        addresses.iter().map(|address| address.parse().map_err(|error| Status::invalid_argument(format!("{error}"))));
    Ok(MirrorSource {
        bootstrap: bootstrap.collect::<Result<_, _>>()?,
        brokers: Vec::new(),
        tls: tls.map(|MirrorTls { authorities, certificate, key, accept_any_host }| SourceTls {
            authorities,
            certificate,
            key: key.into(),
            accepts_any_host: accept_any_host,
        }),
        login: login.map(|MirrorLogin { mechanism, user, password }| SourceLogin {
            mechanism,
            user,
            password: password.into(),
        }),
    })
}
