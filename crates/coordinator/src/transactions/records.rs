//! The records of `__transaction_state`, in Kafka's formats.

use bytes::BufMut;
use raftsman_ids::{ProducerEpoch, ProducerId, Timestamp, TopicPartition};

use super::{State, Transaction};
use crate::record::reader::{MalformedRecord, Reader};
use crate::record::writer::{put_compact_length, put_compact_string, put_string, put_varint};
use crate::record::{known_time, millis};
use crate::{ProducerIdAndEpoch, Record};

const KEY: i16 = 0;
/// The value version that is written, which is flexible. Version 0 has the same fields, less the tagged ones.
const WRITTEN_VALUE: i16 = 1;

const PREVIOUS_ID_TAG: usize = 0;
const NEXT_ID_TAG: usize = 1;
/// Our own tag for the previous epoch, which Kafka skips. Kafka keeps that epoch in memory only, and so fences a
/// producer whose retry reaches a new coordinator.
const PREVIOUS_EPOCH_TAG: usize = 10_000;

pub(super) fn encode(id: &str, transaction: Option<&Transaction>) -> Record {
    let mut key = KEY.to_be_bytes().to_vec();
    put_string(&mut key, Some(id));
    Record::new(key, transaction.map(encode_value))
}

pub(super) fn size(transaction: &Transaction) -> usize {
    encode_value(transaction).len()
}

/// Decodes a transactional id and its new state, or returns `None` for a record of an unknown type.
pub(super) fn decode<'a>(
    key: &'a [u8],
    value: Option<&[u8]>,
) -> Result<Option<(&'a str, Option<Transaction>)>, MalformedRecord> {
    let mut key = Reader::new(key);
    Ok(if key.i16()? == KEY { Some((key.string()?, value.map(decode_value).transpose()?)) } else { None })
}

fn encode_value(transaction: &Transaction) -> Vec<u8> {
    let Transaction { producer, timeout, state, partitions, started, updated, previous, next_id } = transaction;
    let mut out = WRITTEN_VALUE.to_be_bytes().to_vec();
    out.put_i64(producer.id.0);
    out.put_i16(producer.epoch.0);
    out.put_i32(timeout.as_millis() as i32);
    out.put_u8(State::ALL.iter().take_while(|other| *other != state).count() as u8);

    let partitions = Vec::from_iter(partitions);
    let topics = Vec::from_iter(partitions.chunk_by(|first, second| first.topic == second.topic));
    put_varint(&mut out, if *state == State::Empty { 0 } else { topics.len() + 1 });
    for topic in topics {
        put_compact_string(&mut out, Some(&topic[0].topic));
        put_compact_length(&mut out, topic.len());
        topic.iter().for_each(|partition| out.put_i32(partition.index));
        put_varint(&mut out, 0);
    }
    out.put_i64(updated.0);
    out.put_i64(started.map_or(-1, |started| started.0));

    let tagged = [
        previous.map(|previous| (PREVIOUS_ID_TAG, previous.id.0.to_be_bytes().to_vec())),
        next_id.map(|next| (NEXT_ID_TAG, next.0.to_be_bytes().to_vec())),
        previous.map(|previous| (PREVIOUS_EPOCH_TAG, previous.epoch.0.to_be_bytes().to_vec())),
    ];
    put_varint(&mut out, tagged.iter().flatten().count());
    for (tag, field) in tagged.into_iter().flatten() {
        put_varint(&mut out, tag);
        put_varint(&mut out, field.len());
        out.extend(field);
    }
    out
}

fn decode_value(value: &[u8]) -> Result<Transaction, MalformedRecord> {
    let (_, mut value) = Reader::versioned(value, WRITTEN_VALUE)?;
    let producer = ProducerIdAndEpoch { id: ProducerId(value.i64()?), epoch: ProducerEpoch(value.i16()?) };
    let timeout = millis(value.i32()?).ok_or(MalformedRecord::Invalid("timeout"))?;
    let state = *State::ALL.get(usize::from(value.i8()?.cast_unsigned())).ok_or(MalformedRecord::Invalid("state"))?;
    let topics = value.array(|value| {
        let topic = value.topic()?;
        let partitions = value.array(|value| Ok(TopicPartition { topic: topic.clone(), index: value.i32()? }))?;
        value.skip_tagged_fields().map(|()| partitions)
    })?;
    let (updated, started) = (Timestamp(value.i64()?), known_time(value.i64()?));
    let (mut previous_id, mut previous_epoch, mut next_id) = (None, None, None);
    value.tagged_fields(|tag, mut field| {
        match tag {
            PREVIOUS_ID_TAG => previous_id = Some(ProducerId(field.i64()?)),
            PREVIOUS_EPOCH_TAG => previous_epoch = Some(ProducerEpoch(field.i16()?)),
            NEXT_ID_TAG => next_id = Some(ProducerId(field.i64()?)),
            _ => {}
        }
        Ok(())
    })?;
    let previous = previous_id.zip(previous_epoch).map(|(id, epoch)| ProducerIdAndEpoch { id, epoch });
    let partitions = topics.into_iter().flatten().collect();
    Ok(Transaction { producer, timeout, state, partitions, started, updated, previous, next_id })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use raftsman_ids::TxnResult;

    use super::*;
    use crate::record::hex;

    #[test]
    fn records_are_in_kafkas_formats() {
        let (producer, partitions) =
            (ProducerIdAndEpoch::first(ProducerId(7)), ["t-1", "t-2"].map(TopicPartition::parse));
        let empty = Transaction::empty(producer, None, Duration::from_millis(16), Timestamp(8));
        let ongoing = empty.extended(&partitions.map(Option::unwrap), Timestamp(9));
        let bumped = ongoing.bumped(TxnResult::Abort, Some(producer), Timestamp(10));
        let (id, nine) = ("0000000000000007", "0000000000000009");
        #[rustfmt::skip]
        let rows = [
            (&empty, true, format!("0001 {id} 0000 00000010 00 00 0000000000000008 ffffffffffffffff 00")),
            (&ongoing, true, format!("0001 {id} 0000 00000010 01 02 0274 03 00000001 00000002 00 {nine} {nine} 00")),
            (&ongoing, false,
                format!("0000 {id} 0000 00000010 01 00000001 000174 00000002 00000001 00000002 {nine} {nine}")),
            (&bumped, true, format!(
                "0001 {id} 0001 00000010 03 02 0274 03 00000001 00000002 00 000000000000000a {nine} \
                 02 0008{id} 904e020000")),
        ];
        for (transaction, is_written, value) in rows {
            let record = Record::new(hex("0000 0001 78"), Some(hex(&value)));
            assert_eq!(encode("x", Some(transaction)) == record, is_written, "{value}");
            assert_eq!(decode(&record.key, record.value.as_deref()), Ok(Some(("x", Some(transaction.clone())))));
        }
    }
}
