//! The fault bounds. An election by recovery is the only step that may cost a committed record, and this says when.

use std::collections::BTreeSet;

use raftsman_decisions::ElectionStrategy;
use raftsman_ids::{IncarnationId, NodeId, Offset};
use raftsman_metadata::Image;

use crate::message::{Answer, RecoveryRound};
use crate::setup::{PARTITION, WriteCaching};
use crate::world::Context;

/// `round` has given the partition a leader.
///
/// The winner may lack a committed record only if no replica that answered still holds it, with the epoch that
/// committed it. Unless an unclean election was asked for, every replica must also have answered or run out of
/// time, and one that answered must have lost the record with an unsynced tail, which takes `write.caching`.
pub(crate) fn judge(cx: &mut Context, round: &RecoveryRound, heartbeating: &BTreeSet<IncarnationId>, before: &Image) {
    let (vacant, filled) = (before.partition(PARTITION).expect("it exists"), cx.partition());
    let leader = filled.leader.expect("it was elected");
    if cx.ledger.is_forfeited() || vacant.elr.contains(&leader) {
        return;
    }
    cx.ledger.count("recoveries that elected");
    let is_current = |Answer { report, process, .. }: &&Answer| {
        report.leader_epoch == vacant.leader_epoch
            && before.node(report.node).is_some_and(|node| node.incarnation == *process && node.is_active())
            && heartbeating.contains(process)
            && !vacant.failed.contains(&report.node)
    };
    let answers: Vec<&Answer> = round.answers.iter().filter(is_current).collect();
    let winner = answers.iter().find(|answer| answer.report.node == leader);
    let winner = winner.unwrap_or_else(|| panic!("node {leader} is elected on a stale report: {round:?}"));

    let requested = round.strategy == ElectionStrategy::Unclean || cx.setup.unclean_elections;
    let may_settle = requested || round.strategy == ElectionStrategy::LastKnownElr;
    let all_answered = answers.len() == vacant.replicas.len();
    if !all_answered && (requested || cx.setup.write_caching != WriteCaching::Off) {
        cx.ledger.note_unsure(filled.leader_epoch);
    }
    let Some((lost, committed_in)) = cx.ledger.first_missing(&winner.log) else { return };
    assert!(all_answered || may_settle, "offset {lost} is lost without a wait for every replica: {round:?}");
    assert!(
        requested || answers.iter().any(|answer| cx.ledger.was_complete(&answer.log)),
        "offset {lost} is lost to replicas that never held everything: {round:?}"
    );
    assert!(
        requested || cx.setup.write_caching != WriteCaching::Off,
        "offset {lost} is lost, though every commit waited for syncs: {round:?}"
    );
    let survivor = answers.iter().find(|Answer { log, report, .. }| {
        cx.ledger.agreement(log, Offset(0)) > lost && report.reached_epoch >= Some(committed_in)
    });
    assert!(survivor.is_none(), "offset {lost} is lost to {winner:?}, though it survived in {survivor:?}");
    trace!(cx.net, "offset {lost} is lost, outside the bounds");
    cx.ledger.forfeit();
}

/// Rules 5 to 7, where they keep a partition available: breaking these costs no record, only a leader.
pub(crate) fn check_sets(before: &Image, after: &Image) {
    let Some(((old_topic, _, old), (topic, _, new))) = before.partitions().zip(after.partitions()).next() else {
        return;
    };
    let is_unfit = |node: &NodeId| after.active_epoch(*node).is_none() || new.failed.contains(node);
    assert!(!new.isr.iter().any(is_unfit), "a fenced, stopping or failed replica is in the ISR: {new:?}");
    assert!(new.leader.is_none() == new.isr.is_empty(), "an ISR has no member that can lead: {new:?}");

    let minimum = new.minimum_isr(topic.min_insync_replicas);
    if new.isr.len() < minimum && minimum == old.minimum_isr(old_topic.min_insync_replicas) {
        let is_same_run =
            |node: NodeId| before.node(node).map(|node| node.epoch) == after.node(node).map(|node| node.epoch);
        let mut left = old.isr.iter().filter(|node| !new.isr.contains(node) && !new.failed.contains(node));
        assert!(
            left.all(|node| !is_same_run(*node) || new.elr.contains(node)),
            "a replica that left is not in the ELR: {new:?}"
        );
    }
}
