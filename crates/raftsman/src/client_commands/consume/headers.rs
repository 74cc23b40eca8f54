//! Reads a record's headers. rdkafka panics on a name that is not UTF-8, and has no safe call that gives its bytes.

use std::cell::Cell;
use std::{panic, process};

use rdkafka::Message;
use rdkafka::message::Headers;

use crate::output;

thread_local! {
    /// The partition and offset of the record whose headers are being read.
    static READING: Cell<Option<(i32, i64)>> = const { Cell::new(None) };
}

/// Has such a name end the command with an error that says where it is. A release cannot catch a panic.
pub(super) fn explain_unreadable_names() {
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let Some((partition, offset)) = READING.get() else { return report_panic(panic) };
        output::note(format_args!(
            "error: the record at offset {offset} of partition {partition} has a header whose name is not UTF-8\nGo on \
             after it with --partition {partition} --offset {}, or look at it in the console.",
            offset + 1
        ));
        process::exit(1);
    }));
}

/// Each header's name and value, in order.
pub(super) fn of(message: &impl Message) -> impl Iterator<Item = (&str, Option<&[u8]>)> + Clone {
    let (all, place) = (message.headers(), (message.partition(), message.offset()));
    (0..all.map_or(0, Headers::count)).filter_map(move |index| {
        READING.set(Some(place));
        let header = all?.try_get(index);
        READING.set(None);
        header.map(|header| (header.key, header.value))
    })
}
