//! The cluster's metadata level: who may join at it, what it allows, and raising it.

use raftsman_ids::NodeId;
use raftsman_metadata::{Change, Feature, Image, Level, Node};

use super::{Cause, Draft, Operation, Refusal, listed};

/// Raises the level to the highest that every node supports. No release that lacks that level can run here afterwards.
#[derive(Debug)]
pub struct RaiseLevel {
    pub validate_only: bool,
}

/// The two are equal if no node supports a higher level.
#[derive(Debug, PartialEq, Eq)]
pub struct LevelChange {
    pub from: Level,
    pub to: Level,
}

impl Operation for RaiseLevel {
    // A founder that has yet to register may support less.
    const AWAITS_VOTERS: bool = true;
    type Reply = LevelChange;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<LevelChange, Refusal> {
        let (from, highest) = (draft.image.level(), || draft.image.nodes().map(|node| node.levels().highest));
        let (shared, best) = (highest().min().unwrap_or(from), highest().max().unwrap_or(from));
        if best <= from {
            return Ok(LevelChange { from, to: from });
        }
        if shared <= from {
            let behind = listed(&nodes_where(draft, |node| node.levels().highest <= from));
            return Err(Cause::UnsupportedLevel.because(format!(
                "node {behind} supports no metadata level above {from}; restart it on the release that the others run, \
                 without max.metadata.level"
            )));
        }
        // A node that is down may be on its way back to an older release.
        let down = nodes_where(draft, |node| !draft.is_live(node.id));
        if !down.is_empty() {
            return Err(Cause::Unsafe.because(format!(
                "node {} is down, so nothing shows that it will support metadata level {shared}; start it, or remove it \
                 with `raftsman node decommission`",
                listed(&down)
            )));
        }
        if !self.validate_only {
            draft.push(Change::SetLevel(shared));
        }
        Ok(LevelChange { from, to: shared })
    }

    fn reason(&self) -> String {
        "the cluster was upgraded".to_owned()
    }
}

fn nodes_where(draft: &Draft<'_>, wanted: impl Fn(&Node) -> bool) -> Vec<NodeId> {
    draft.image.nodes().filter(|node| wanted(node)).map(|node| node.id).collect()
}

/// Refuses a feature that is above the image's level.
pub fn check_feature(image: &Image, feature: Option<Feature>) -> Result<(), Refusal> {
    match feature.filter(|feature| feature.level > image.level()) {
        None => Ok(()),
        Some(Feature { name, level }) => Err(Cause::UnsupportedLevel.because(format!(
            "{name} needs metadata level {level}, and the cluster is at level {}; once every node runs release {} or \
             later, run `raftsman cluster upgrade`",
            image.level(),
            level.first_release()
        ))),
    }
}

/// Gives a new cluster the level that its founders share, and then refuses a node that does not support the level.
pub(super) fn admit(draft: &mut Draft<'_>, node: &Node) -> Result<(), Refusal> {
    if let Some(level) = draft.facts.founding_level.filter(|level| draft.image.version() == 0 && *level > Level::FIRST)
    {
        draft.push(Change::SetLevel(level));
    }
    let (level, supported) = (draft.image.level(), node.levels());
    if supported.contains(level) {
        return Ok(());
    }
    let advice = match level > supported.highest {
        true => format!("run release {} or later there, without a lower max.metadata.level", level.first_release()),
        false => "first run `raftsman cluster upgrade` on an earlier release".to_owned(),
    };
    Err(Cause::UnsupportedLevel.because(format!(
        "the cluster is at metadata level {level}, and node {} supports {supported}; {advice}",
        node.id
    )))
}
