//! Comparing a partition's replicas on disk. Both products store plain batches, in files named for their first offsets.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use raftsman_records::{Batch, Header};
use raftsman_tests::Replica;

const READ_BYTES: usize = 64 << 10;

/// Checks that the replicas hold the same batches, with good checksums and no gap, up to `end`. Under retention they
/// are compared from the first offset that it has left to all.
pub(crate) fn compare(replicas: &[Replica], end: i64, has_retention: bool) -> anyhow::Result<()> {
    let first_offset = |replica: &Replica| replica.segments().first()?.file_stem()?.to_str()?.parse::<i64>().ok();
    let start = replicas.iter().filter_map(first_offset).max().filter(|_| has_retention).unwrap_or(0);
    let mut agreed = None;
    for replica in replicas {
        let digest = digest(replica, start, end).with_context(|| replica.directory.display().to_string())?;
        ensure!(*agreed.get_or_insert(digest) == digest, "{} holds other records", replica.directory.display());
    }
    Ok(())
}

fn digest(replica: &Replica, start: i64, end: i64) -> anyhow::Result<u64> {
    let (mut hasher, mut next) = (DefaultHasher::new(), start);
    for segment in replica.segments() {
        for_each_batch(&segment, |header| {
            if header.base_offset().0 >= start {
                ensure!(header.base_offset().0 == next, "offset {next} is missing");
                next = header.end_offset().0;
                (next, header.crc()).hash(&mut hasher);
            }
            Ok(())
        })?;
    }
    ensure!(next == end, "it ends at {next}, and not at {end}");
    Ok(hasher.finish())
}

fn for_each_batch(segment: &Path, mut visit: impl FnMut(&Header) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let (mut file, mut bytes) = (BufReader::with_capacity(READ_BYTES, File::open(segment)?), vec![0; Header::SIZE]);
    while !file.fill_buf()?.is_empty() {
        file.read_exact(&mut bytes[..Header::SIZE])?;
        let header = Header::parse(&bytes)?;
        bytes.resize(header.size(), 0);
        file.read_exact(&mut bytes[Header::SIZE..])?;
        Batch::parse(&bytes)?.check_crc()?;
        visit(&header)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use raftsman_ids::{LeaderEpoch, Offset, Timestamp};
    use raftsman_tests::requests::batch_at;

    use super::*;

    fn batch(offset: i64, value: &str) -> Vec<u8> {
        let batch = batch_at(Timestamp(0), value);
        let header = Header::parse(&batch).unwrap().placed(Offset(offset), LeaderEpoch(0));
        [header.as_bytes(), &batch[Header::SIZE..]].concat()
    }

    #[test]
    fn a_replica_passes_only_with_every_record_intact() {
        let [a, b, c] = [batch(0, "a"), batch(1, "b"), batch(2, "c")];
        let mut rotten = b.clone();
        *rotten.last_mut().unwrap() ^= 1;
        for (first, batches, passes) in [
            (0, vec![&a, &b, &c], true),
            (1, vec![&b, &c], true),
            (0, vec![&a, &b], false),
            (0, vec![&a, &c], false),
            (0, vec![&a, &batch(1, "x"), &c], false),
            (0, vec![&a, &rotten, &c], false),
        ] {
            let root = tempfile::tempdir().unwrap();
            let replica = |name: &str, first: i64, batches: Vec<&Vec<u8>>| {
                let directory = root.path().join(name);
                fs::create_dir(&directory).unwrap();
                let bytes: Vec<u8> = batches.into_iter().flatten().copied().collect();
                fs::write(directory.join(format!("{first:020}.log")), bytes).unwrap();
                Replica { directory }
            };
            let outcome =
                compare(&[replica("leader", 0, vec![&a, &b, &c]), replica("follower", first, batches)], 3, true);
            assert_eq!(outcome.is_ok(), passes, "{outcome:?}");
        }
    }
}
