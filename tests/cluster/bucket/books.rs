//! Backups under a transactional pipeline: each has every transaction whole or not at all, with its offsets.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use raftsman_records::Batches;
use raftsman_tests::requests::{self, FETCH_BY_NAME};
use raftsman_tests::{Cluster, Entry, Node, entries, until, until_within};

use super::pipeline::{ACCOUNTS, Worker};
use super::{BRISK, backup_ids, delete_topics, restore, start_at, status, try_back_up, url};
use crate::{planned, running};

const BACKUPS: u64 = 20;
const WORKERS: [i32; 2] = [0, 1];

/// Stops the workers, even if the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn workers(cluster: &Cluster) -> [Worker; 2] {
    WORKERS.map(|number| Worker::new(number, cluster.live().map(Node::kafka_address).collect()))
}

fn back_up_under_load(cluster: &mut Cluster) {
    let (transfers, is_over) = (&AtomicU64::new(0), &AtomicBool::new(false));
    let wait_for_transfers = |more| {
        let goal = transfers.load(Relaxed) + more;
        until_within(Duration::from_secs(60), Duration::from_millis(1), "the pipeline goes on", || {
            ensure!(transfers.load(Relaxed) >= goal, "it does not");
            Ok(())
        });
    };
    thread::scope(|scope| {
        let _stop = StopOnDrop(is_over);
        for mut worker in workers(cluster) {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    worker.transfer();
                    transfers.fetch_add(1, Relaxed);
                }
            });
        }
        for number in 1..=BACKUPS {
            wait_for_transfers(2);
            let admin = cluster.admin();
            let backup = scope.spawn(move || try_back_up(&admin));
            // Each broker dies once, and so does whichever runs the backups. Each death comes a little later in its backup.
            if number % 6 == 0 {
                let victim = number / 6;
                wait_for_transfers(victim - 1);
                cluster[victim as i32].kill();
                if backup.join().unwrap().is_err() {
                    until("a backup is taken with a broker down", || try_back_up(&cluster.admin()));
                }
                cluster.start();
            } else {
                backup.join().unwrap().unwrap();
            }
        }
    });
}

/// What `read_committed` gives of an account, once no transaction is open there. librdkafka takes too long to start.
fn postings(cluster: &Cluster, account: i32) -> Vec<Entry> {
    let (mut client, mut postings, mut next) = (cluster[1].client(), Vec::new(), 0);
    loop {
        let fetched = until("no transaction is open", || {
            let fetch = requests::fetch("accounts", &[(account, next)]).with_isolation_level(1);
            let fetched = client.call_at(FETCH_BY_NAME, &fetch).responses.remove(0).partitions.remove(0);
            ensure!(fetched.error_code == 0 && fetched.last_stable_offset == fetched.high_watermark, "{fetched:?}");
            Ok(fetched)
        });
        if next == fetched.high_watermark {
            return postings;
        }
        let mut aborted = fetched.aborted_transactions.unwrap_or_default();
        for batch in Batches::new(&fetched.records.unwrap()).flatten() {
            let (header, producer) = (batch.header(), batch.header().producer().unwrap().id);
            let begun = aborted.iter().position(|it| it.producer_id.0 == producer.0 && it.first_offset <= next);
            match begun {
                Some(ended) if header.is_control() => _ = aborted.remove(ended),
                None if !header.is_control() => postings.extend(entries(batch.as_bytes())),
                _ => {}
            }
            next = header.end_offset().0;
        }
    }
}

/// Checks that the postings are a debit and an equal credit for each order below its worker's position, and no others.
#[track_caller]
fn assert_balanced<'a>(postings: impl Iterator<Item = &'a Entry>, positions: [i64; 2], what: &str) {
    let parse = |entry: &Entry| Vec::from_iter(entry.value.split(' ').map(|word| word.parse::<i64>().unwrap()));
    let mut postings = Vec::from_iter(postings.map(parse));
    postings.sort();
    let mut pairs = postings.chunks(2);
    for (worker, order) in (0..).zip(positions).flat_map(|(worker, end)| (0..end).map(move |order| (worker, order))) {
        let pair = pairs.next().unwrap_or_else(|| panic!("{what} lacks order {order} of worker {worker}"));
        let amount = pair[0][2].abs();
        assert_eq!(pair, [[worker, order, -amount], [worker, order, amount]], "{what}, at {positions:?}");
    }
    assert_eq!(pairs.next(), None, "{what} has postings past {positions:?}");
}

#[test]
fn each_backup_restores_to_books_that_balance_and_the_pipeline_carries_on_exactly_once() {
    let mut source = planned(3, &[BRISK]);
    start_at(&url(&source), &mut source, 3);
    source.create_topic("orders", "1:2:3,2:3:1", &[]);
    let tiered = ["remote.storage.enable=true", "segment.bytes=4096", "local.retention.bytes=1"];
    source.create_topic("accounts", "1:2:3,2:3:1,3:1:2", &tiered);
    source.transaction_coordinator("any");
    back_up_under_load(&mut source);
    assert!(status(&source).remote_bytes > 0);
    let ids = backup_ids(&source);
    assert!(ids.len() as u64 >= BACKUPS, "{ids:?}");
    (1..=3).for_each(|id| source[id].kill());

    let (target, mut earlier) = (running(1, &[]), [0; 2]);
    target.transaction_coordinator("any");
    for id in ids {
        target.run(&restore(&source, &format!("--backup {id}")));
        let ends = |topic| Vec::from_iter(target.wait_until_replicated(topic).iter().map(|one| one.high_watermark));
        let (restored_ends, mut workers) = (ends("accounts"), workers(&target));
        let positions = workers.each_ref().map(|worker| until("a group has its offset", || worker.position()));
        for ((position, end), earlier) in positions.into_iter().zip(ends("orders")).zip(earlier) {
            assert!((earlier..=end).contains(&position), "{id}: {position} is not in {earlier}..={end}");
        }

        workers.iter_mut().for_each(|worker| (0..2).for_each(|_| worker.transfer()));
        let later = workers.each_ref().map(|worker| until("a group has its offset", || worker.position()));
        assert_eq!(later, positions.map(|position| position + 2), "{id}");
        let accounts = Vec::from_iter((0..ACCOUNTS).map(|account| postings(&target, account)));
        let restored =
            accounts.iter().zip(restored_ends).flat_map(|(all, end)| all.iter().filter(move |it| it.offset < end));
        assert_balanced(restored, positions, &id);
        assert_balanced(accounts.iter().flatten(), later, &format!("the pipeline after {id}"));
        delete_topics(&target, &["orders", "accounts"]);
        earlier = positions;
    }
    assert!(earlier.iter().sum::<i64>() >= BACKUPS as i64, "the last backup is at {earlier:?}");
}
