//! Creating, changing, promoting and deleting mirrors.

use std::collections::BTreeSet;
use std::sync::Arc;

use raftsman_ids::{TopicId, TopicName};
use raftsman_metadata::acl::Acl;
use raftsman_metadata::{Change, Feature, Mirror, MirrorSource, MirroredTopic};

use super::{Cause, CreateAcls, Draft, Operation, Refusal, SourceTopic};

/// The most mirrors. Each has connections and buffers of its own on every broker.
const MAX_MIRRORS: usize = 32;

/// Creates a mirror together with the topics that its source has now, or nothing.
#[derive(Debug)]
pub struct CreateMirror {
    pub mirror: Mirror,
    pub topics: Vec<SourceTopic>,
    pub validate_only: bool,
}

impl Operation for CreateMirror {
    const AWAITS_VOTERS: bool = true;
    /// The topics that cannot be created, each with the reason. If there is any, nothing has changed.
    type Reply = Vec<(String, String)>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Self::Reply, Refusal> {
        let name = &self.mirror.name;
        if name.parse::<TopicName>().is_err() {
            let rule = "a mirror's name has 1 to 249 letters, digits, dots, underscores and hyphens";
            return Err(Cause::InvalidRequest.because(rule));
        }
        if draft.image.mirror(name).is_some() {
            return Err(Cause::MirrorExists.because(format!("mirror {name} already exists")));
        }
        if draft.image.mirrors().count() >= MAX_MIRRORS {
            return Err(Cause::InvalidRequest.because(format!("a cluster has at most {MAX_MIRRORS} mirrors")));
        }
        draft.push(Change::PutMirror(Arc::new(self.mirror.clone())));
        let refused = SourceTopic::sync_all(draft, name, &self.topics);
        if self.validate_only || !refused.is_empty() {
            draft.changes.clear();
        }
        Ok(refused)
    }

    fn reason(&self) -> String {
        "a mirror was created".to_owned()
    }

    fn feature(&self) -> Option<Feature> {
        Some(Feature::MIRRORS)
    }
}

#[derive(Debug)]
pub struct AlterMirror {
    pub name: String,
    pub edits: Vec<MirrorEdit>,
}

#[derive(Debug)]
pub enum MirrorEdit {
    /// Replaces the addresses and the secrets together, so that no stored password is sent to a new address.
    Source(MirrorSource),
    Throttle(Option<u64>),
}

impl Operation for AlterMirror {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let mut mirror = Mirror::clone(&*draft.mirror_named(&self.name)?);
        for edit in &self.edits {
            match edit {
                MirrorEdit::Source(source) => mirror.source = source.clone(),
                MirrorEdit::Throttle(throttle) => mirror.throttle = *throttle,
            }
        }
        draft.push(Change::PutMirror(Arc::new(mirror)));
        Ok(())
    }

    fn reason(&self) -> String {
        "a mirror was changed".to_owned()
    }
}

/// Creates the ACLs that the source has gained since they were last copied, and deletes those that it has lost.
#[derive(Debug)]
pub struct CopyAcls {
    pub mirror: String,
    pub acls: BTreeSet<Acl>,
}

impl Operation for CopyAcls {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let mirror = draft.mirror_named(&self.mirror)?;
        if mirror.is_promoted || !mirror.copies_acls || mirror.copied_acls == self.acls {
            return Ok(());
        }
        for lost in mirror.copied_acls.difference(&self.acls) {
            if draft.image.acls().contains(lost) {
                draft.push(Change::RemoveAcl(lost.clone()));
            }
        }
        let mut copied_acls = BTreeSet::from_iter(mirror.copied_acls.intersection(&self.acls).cloned());
        // An ACL that was here already is not the mirror's to delete later.
        for gained in self.acls.difference(&mirror.copied_acls) {
            if !draft.image.acls().contains(gained) {
                CreateAcls(vec![gained.clone()]).decide(draft)?;
                copied_acls.insert(gained.clone());
            }
        }
        if copied_acls != mirror.copied_acls {
            draft.push(Change::PutMirror(Arc::new(Mirror { copied_acls, ..Mirror::clone(&mirror) })));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        format!("mirror {} copied its source's ACLs", self.mirror)
    }
}

/// Opens mirrored topics to producers. Their partitions begin a leader epoch in which the mirror can append nothing.
#[derive(Debug)]
pub struct PromoteTopics {
    pub mirror: String,
    /// The ids of the topics that were found complete, so that one which was copied anew meanwhile is not promoted.
    pub topics: BTreeSet<TopicId>,
    /// Whether the mirror ends with this, and so must be left with no topic to copy.
    pub is_whole: bool,
}

impl Operation for PromoteTopics {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let (mirror, image) = (draft.mirror_named(&self.mirror)?, draft.image.clone());
        let (chosen, left): (Vec<_>, Vec<_>) =
            image.topics_of_mirror(&self.mirror).partition(|topic| self.topics.contains(&topic.id));
        if chosen.len() < self.topics.len() || self.is_whole && left.iter().any(|topic| !topic.is_promoted) {
            return Err(Cause::Unsafe.because("the mirror's topics changed during the promotion; run it again"));
        }
        promote(draft, chosen);
        if self.is_whole {
            draft.push(Change::PutMirror(Arc::new(Mirror { is_promoted: true, ..Mirror::clone(&mirror) })));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        format!("topics of mirror {} were promoted", self.mirror)
    }
}

/// Deletes a mirror and its secrets. Its topics stay, as ordinary ones.
#[derive(Debug)]
pub struct DeleteMirror(pub String);

impl Operation for DeleteMirror {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        draft.mirror_named(&self.0)?;
        promote(draft, draft.image.clone().topics_of_mirror(&self.0));
        draft.push(Change::RemoveMirror(self.0.clone()));
        Ok(())
    }

    fn reason(&self) -> String {
        "a mirror was deleted".to_owned()
    }
}

fn promote<'a>(draft: &mut Draft<'_>, topics: impl IntoIterator<Item = &'a Arc<MirroredTopic>>) {
    let mut promoted = BTreeSet::new();
    for topic in topics.into_iter().filter(|topic| !topic.is_promoted) {
        promoted.insert(topic.id);
        let after = MirroredTopic { is_promoted: true, ..MirroredTopic::clone(topic) };
        draft.push(Change::PutMirroredTopic(Arc::new(after)));
    }
    // Any transition takes such a partition out of the mirrored epochs.
    draft.edit_where(|topic, _| promoted.contains(&topic.id), |_| {});
}
