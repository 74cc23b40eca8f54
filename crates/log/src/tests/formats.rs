//! The stored bytes of each kind of small file, and files that a newer release wrote.

use raftsman_ids::Removals;
use raftsman_ids::TxnResult::Abort;

use super::transactions::compacting;
use super::*;
use crate::LogError;
use crate::format::Format;
use crate::producers::Producers;
use crate::recovery_point::RecoveryPoint;
use crate::removal_record::RemovalRecord;
use crate::transactions::Transactions;

/// A closed log with every kind of small file. It has one producer, since several would be stored in any order.
fn stored() -> Bench {
    let mut bench = Bench::new(LogConfig { index_interval_bytes: 0, ..compacting() });
    bench.write(0, "a=1");
    bench.transact(1, "k");
    bench.end(1, Abort);
    bench.transact(1, "k");
    bench.log.reach_epoch(LeaderEpoch(2), Offset(4)).unwrap();
    let job = bench.log.plan_advance_start(Offset(1), bench.now).unwrap();
    drop(bench.move_start(job));
    bench.log.close().unwrap();
    bench
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

/// Replaces a file with an intact one of version 2.
fn make_newer(path: &PathBuf) {
    edit(path, |bytes| {
        *bytes = b"\x02unknown".to_vec();
        bytes.extend(crc32c::crc32c(bytes).to_be_bytes());
    });
}

#[test]
fn each_kind_of_file_keeps_its_bytes() {
    let (bench, unused_slots) = (stored(), "00".repeat(7 * 16));
    let golden = [
        (
            "recovery-point",
            "019491929a0004cd0120ce000f4240ce000f424102ce000f424192ccdace353e1e36c0c39292039203ccda920292ce000f424102\
             91920101919304c3c3919401010203525c0b54",
        ),
        (
            ".producers",
            "019281019700ce000f4241049294ff0101ce000f424094ff0103ce000f424192ce000f424100c3c2958101920300910391920102\
             04c06b5f0049",
        ),
        ("log-start-offset", "010110a86ca6"),
        ("reached-epoch", &format!("000000020000000000000004016bf823{unused_slots}")),
        ("removals", "0194000000c07a523b68"),
    ];
    let written = golden.map(|(name, _)| (name, hex(&fs::read(&bench.paths(name)[0]).unwrap())));
    assert_eq!(written, golden.map(|(name, bytes)| (name, bytes.to_owned())));
}

#[test]
fn a_record_of_removals_keeps_its_bytes_with_every_field_set() {
    let source = Some(Removals { end: Offset(4), id: 5, compacted_end: Offset(6) });
    let record = RemovalRecord { end: Offset(1), id: 2, compacted_end: Offset(3), source };
    assert_eq!(hex(&Format::REMOVALS.encode(&record)), "01940102039304050619bcd4cb");
}

#[test]
fn files_that_lack_the_optional_fields_of_version_1_are_read() {
    let (path, point, snapshot) = (
        PathBuf::new(),
        "01949192990006cd01c5cf000001a2b612ecbfcf000001a2b612ecfb05cf000001a2b612ecfc92cd017dce563d6353c0929200c09200c0\
         91920000919306c3c3919401030405f2a28ddf",
        "019281029700cf000001a2b612ecfe029194ff0101cf000001a2b612ecfec0c3c29481029201009101900233d9d459",
    );
    let point: RecoveryPoint = Format::RECOVERY_POINT.decode(&path, &unhex(point)).unwrap().unwrap();
    assert_eq!((point.offset(), point.segments[0].summary.is_dense), (Offset(6), false));
    let (_, transactions): (Producers, Transactions) =
        Format::PRODUCERS.decode(&path, &unhex(snapshot)).unwrap().unwrap();
    assert_eq!((transactions.is_open(ProducerId(2)), transactions.skipped_damage()), (true, None));
}

#[test]
fn a_newer_file_that_nothing_can_replace_stops_the_open_and_changes_nothing() {
    for name in ["log-start-offset", "reached-epoch", "removals"] {
        let bench = stored();
        let contents = || Vec::from_iter(bench.paths("").into_iter().map(|path| (fs::read(&path).unwrap(), path)));
        [name, "recovery-point"].iter().for_each(|name| make_newer(&bench.paths(name)[0]));
        edit(&bench.paths(".log")[0], |bytes| bytes.extend(b"a torn tail"));
        let before = contents();
        let opened = Log::open(bench.log.path(), TOPIC, Arc::default(), &bench.files, false, bench.now);
        let Err(error @ LogError::NewerFormat { version: 2, .. }) = opened else { panic!("{name} was not refused") };
        assert!(error.to_string().contains("a newer release wrote") && error.to_string().contains(name), "{error}");
        assert_eq!(contents(), before, "{name}");
    }
}

#[test]
fn a_newer_file_that_the_segments_can_replace_is_rebuilt() {
    for name in ["recovery-point", ".producers"] {
        let mut bench = stored();
        make_newer(&bench.paths(name)[0]);
        bench.reopen(true);
        assert_eq!((bench.log.start_offset(), bench.stable(), bench.committed()), (Offset(1), 3, vec![]), "{name}");
        bench.log.close().unwrap();
        assert_eq!(fs::read(&bench.paths(name)[0]).unwrap()[0], 1, "{name}");
    }
}

#[test]
fn a_garbled_version_byte_is_not_taken_for_a_newer_release() {
    for name in ["log-start-offset", "reached-epoch", "removals"] {
        let mut bench = stored();
        edit(&bench.paths(name)[0], |bytes| bytes[0] = 2);
        bench.reopen(true);
        assert_eq!((bench.log.end_offset(), bench.paths(name).len()), (Offset(4), 0), "{name}");
    }
}
