//! Mirrors as tables and sentences.

use raftsman_rpc::admin::{
    CreateMirrorResponse, DescribeMirrorResponse, ListMirrorsResponse, Mirror, MirrorState, MirrorTopic,
    PromoteMirrorResponse, SourceTopic,
};

use crate::output::{byte_size, commas, counted, or_else, span_or, table};

pub(super) fn created(name: &str, created: &CreateMirrorResponse, is_dry_run: bool) -> String {
    let CreateMirrorResponse { topics, groups, acls, notes, .. } = created;
    let row = |topic: &SourceTopic| {
        [
            topic.name.clone(),
            topic.partitions.to_string(),
            or_else(topic.records, "unknown"),
            byte_size(topic.size_bytes),
        ]
    };
    let bytes = topics.iter().try_fold(0_u64, |sum, topic| Some(sum.saturating_add(topic.size_bytes.try_into().ok()?)));
    let size = bytes.map_or(String::new(), |bytes| format!(" of {}", byte_size(bytes)));
    let acls = if *acls > 0 { format!(", with {}", counted(acls, "ACL")) } else { String::new() };
    let what =
        format!("{}{size} and the offsets of {}{acls}", counted(topics.len(), "topic"), counted(groups, "group"));
    let mut lines = match is_dry_run {
        true => vec![
            table(["TOPIC", "PARTITIONS", "RECORDS", "SIZE"], topics.iter().map(row)),
            format!("\nMirror {name} would copy {what}."),
        ],
        false => vec![format!("Mirror {name} is copying {what}. `raftsman mirror status {name}` shows how far it is.")],
    };
    let ineffective = topics.iter().filter(|topic| !topic.ineffective_configs.is_empty());
    lines.extend(ineffective.map(|topic| {
        format!("note: configs of {} have no counterpart here: {}", topic.name, topic.ineffective_configs.join(", "))
    }));
    lines.extend(labelled("note", notes));
    lines.join("\n")
}

pub(super) fn list(listed: &ListMirrorsResponse) -> String {
    let row = |mirror: &Mirror| {
        let (name, state, topics) =
            (mirror.name.clone(), mirror.state().word().into(), mirror.mirrored_topics.to_string());
        [
            name,
            state,
            topics,
            or_else(mirror.lag_records, "unknown"),
            span_or(mirror.lag_ms, "unknown"),
            span_or(mirror.time_left_ms, "unknown"),
            commas(&mirror.source_addresses),
        ]
    };
    table(["MIRROR", "STATE", "TOPICS", "LAG", "BEHIND", "LEFT", "SOURCE"], listed.mirrors.iter().map(row))
}

pub(super) fn status(described: &DescribeMirrorResponse) -> String {
    let Some(mirror) = &described.mirror else { return String::new() };
    let row = |topic: &MirrorTopic| {
        let (name, state) = (topic.name.clone(), topic.state().word().into());
        match topic.state() {
            MirrorState::Promoted => [name, state, String::new(), String::new(), String::new()],
            _ => [
                name,
                state,
                topic.partitions.len().to_string(),
                or_else(topic.lag_records, "unknown"),
                span_or(topic.lag_ms, "unknown"),
            ],
        }
    };
    let mut lines =
        vec![format!("Mirror {} of {}: {}", mirror.name, commas(&mirror.source_addresses), mirror.state().word())];
    if mirror.state() != MirrorState::Promoted {
        let records = if mirror.lag_records < 0 { "unknown".into() } else { counted(mirror.lag_records, "record") };
        lines.push(format!(
            "Lag: {records}, {} behind. Time left: {}.",
            span_or(mirror.lag_ms, "unknown"),
            span_or(mirror.time_left_ms, "unknown")
        ));
        let copied = if mirror.offsets_age_ms < 0 {
            "not copied yet".into()
        } else {
            format!("copied {} ago", span_or(mirror.offsets_age_ms, "unknown"))
        };
        lines.push(format!("Offsets: {}, {copied}.", counted(mirror.groups, "group")));
        lines.extend(
            (mirror.throttle > 0)
                .then(|| format!("Throttle: {} a second for each broker.", byte_size(mirror.throttle))),
        );
    }
    lines
        .push(format!("\n{}", table(["TOPIC", "STATE", "PARTITIONS", "LAG", "BEHIND"], mirror.topics.iter().map(row))));
    lines.extend(labelled("problem", &mirror.all_problems()).chain(labelled("note", &mirror.notes)));
    if mirror.state() == MirrorState::Stopped {
        lines.push(
            "A stopped topic may hold records that the source no longer has. To keep them, promote it with --force. \
             To give them up and copy what the source has now, delete the topic here."
                .into(),
        );
    }
    lines.join("\n")
}

pub(super) fn promoted(PromoteMirrorResponse { topics, missing, notes }: &PromoteMirrorResponse) -> String {
    let first = match topics.len() {
        0 => "No topic was left to promote.".into(),
        count if missing.is_empty() => format!("Promoted {}, with all that the source has.", counted(count, "topic")),
        count => format!("Promoted {} by force.", counted(count, "topic")),
    };
    Vec::from_iter([first].into_iter().chain(labelled("missing", missing)).chain(labelled("note", notes))).join("\n")
}

/// One line for each, even if it quotes what the source said.
fn labelled<'a>(label: &'a str, lines: &'a [String]) -> impl Iterator<Item = String> {
    lines.iter().map(move |line| format!("{label}: {}", line.replace('\n', "\\n")))
}
