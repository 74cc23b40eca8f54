//! Offsets that are committed in transactions.

use raftsman_ids::TxnResult::{Abort, Commit};
use raftsman_ids::{ProducerEpoch, ProducerId};

use super::*;
use crate::ProducerIdAndEpoch;

/// Runs a script on one partition's offset, live and through a loader. `a5` is a commit of 5 in the transaction of
/// producer `a`, `a+` and `a-` are its markers, `=5` is a plain commit, and `=x` deletes the group.
fn play(script: &str) -> (Option<i64>, bool) {
    let (mut world, mut loader) = (World::new(), Loader::default());
    for word in script.split(' ') {
        let (shard, now, id) = (&mut world.shard, world.now, ProducerId(word.as_bytes()[0].into()));
        let request = || CommitRequest {
            requester: RequestingMember::non_member(GROUP),
            retention: None,
            partitions: vec![commit_of("a-0", word[1..].parse().unwrap())],
        };
        match word.split_at(1) {
            ("=", "x") => shard.handle_delete_group(now, GROUP).value.unwrap(),
            ("=", _) => shard.handle_commit(now, &request()).value[0].unwrap(),
            (_, marker @ ("+" | "-")) => {
                let outcome = if marker == "+" { Commit } else { Abort };
                shard.handle_marker(now, id, outcome);
                loader.replay_marker(id, outcome);
            }
            _ => shard
                .handle_transactional_commit(now, ProducerIdAndEpoch { id, epoch: ProducerEpoch(0) }, &request())
                .value[0]
                .unwrap(),
        }
        let effects = shard.take_effects();
        for Record { key, value, topic_id } in effects.batches.iter().flatten() {
            match effects.transactional.get(&0) {
                Some(producer) => loader.replay_pending(producer.id, key, value.as_deref(), *topic_id).unwrap(),
                None => loader.replay(key, value.as_deref(), *topic_id).unwrap(),
            }
        }
    }
    let [live, loaded] = [loader.finish(world.config, world.image, world.now, 0), world.shard].map(|shard| {
        (shard.offsets(GROUP).value.get("a", 0).map(|committed| committed.offset.0), shard.pending(GROUP).count() > 0)
    });
    assert_eq!(live, loaded, "{script}");
    live
}

#[test]
fn a_pending_offset_counts_from_its_marker_unless_a_later_record_has_taken_effect() {
    for (script, offset, is_pending) in [
        ("=1 a2", Some(1), true),
        ("=1 a2 a+", Some(2), false),
        ("=1 a2 a- a+", Some(1), false),
        ("a2 =3 a+", Some(3), false),
        ("a2 b3 b+ a+", Some(3), false),
        ("a2 b3 b- a+", Some(2), false),
        ("a2 b3 a+", Some(2), true),
        ("a2 =x a+", None, false),
    ] {
        assert_eq!(play(script), (offset, is_pending), "{script}");
    }
}

#[test]
fn a_producer_that_names_a_member_is_fenced_with_it() {
    let mut world = World::new();
    world.form(&["ann"]);
    let (ann, producer) = (world.client("ann"), ProducerIdAndEpoch { id: ProducerId(1), epoch: ProducerEpoch(0) });
    let stale = RequestingMember { generation: ann.generation - 1, ..ann.requester("ann") };
    let outcomes = [RequestingMember::non_member(GROUP), ann.requester("ann"), stale].map(|requester| {
        let request = CommitRequest { requester, retention: None, partitions: vec![commit_of("a-0", 1)] };
        world.shard.handle_transactional_commit(world.now, producer, &request).value[0]
    });
    assert_eq!(outcomes, [Ok(()), Ok(()), Err(GroupError::IllegalGeneration)]);
}
