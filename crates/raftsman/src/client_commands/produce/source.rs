//! Where records come from. Each source ends early on an interrupt.

use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;
use std::{iter, thread};

use anyhow::{Context, ensure};

use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::output;

/// The longest line. No broker takes a longer request by default, and input with no line ends must not fill the memory.
const MAX_LINE_BYTES: u64 = 100 << 20;
/// Lines read ahead of the producer, which has a queue of its own.
const READ_AHEAD_LINES: usize = 64;
/// Some Windows editors start a file with this mark.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

type Lines<'a> = Box<dyn Iterator<Item = anyhow::Result<Vec<u8>>> + 'a>;

pub(super) fn standard_input(interrupt: &Interrupt) -> Lines<'_> {
    if io::stdin().is_terminal() {
        output::note("Each line is a record. Ctrl-D ends the input.");
    }
    // A read cannot be interrupted, so it gets a thread that nothing waits for.
    let (sender, receiver) = mpsc::sync_channel(READ_AHEAD_LINES);
    thread::spawn(move || lines(io::stdin().lock(), MAX_LINE_BYTES).try_for_each(|line| sender.send(line)));
    Box::new(iter::from_fn(move || {
        while !interrupt.is_raised() {
            match receiver.recv_timeout(CHECK_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
        }
        None
    }))
}

/// The numbers from 1, each on a schedule that a slow acknowledgement does not shift.
pub(super) fn numbered(count: u64, rate: Option<f64>, interrupt: &Interrupt) -> Lines<'_> {
    let start = Instant::now();
    Box::new((0..count).map_while(move |before| {
        let due = rate.map_or(0.0, |rate| before as f64 / rate);
        while !interrupt.is_raised() {
            let early = due - start.elapsed().as_secs_f64();
            if early <= 0.0 {
                return Some(Ok((before + 1).to_string().into_bytes()));
            }
            thread::sleep(CHECK_INTERVAL.mul_f64((early / CHECK_INTERVAL.as_secs_f64()).min(1.0)));
        }
        None
    }))
}

/// A line's key and value, or nothing if it lacks the separator.
pub(super) fn split<'a>(line: &'a [u8], separator: Option<&str>) -> Option<(Option<&'a [u8]>, &'a [u8])> {
    let Some(separator) = separator else { return Some((None, line)) };
    let at = line.windows(separator.len()).position(|window| window == separator.as_bytes())?;
    Some((Some(&line[..at]), &line[at + separator.len()..]))
}

fn lines(mut input: impl BufRead, max_bytes: u64) -> impl Iterator<Item = anyhow::Result<Vec<u8>>> {
    let mut read = move |number: u64| {
        let mut line = Vec::new();
        let length = (&mut input).take(max_bytes + 1).read_until(b'\n', &mut line);
        let length = length.context("cannot read standard input")?;
        ensure!(length as u64 <= max_bytes, "line {number} is longer than {max_bytes} bytes: each line is one record");
        if number == 1 && line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        if line.is_empty() {
            return Ok(None);
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        Ok(Some(line))
    };
    (1..).map_while(move |number| read(number).transpose())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_a_record_however_it_was_saved() {
        for (input, expected) in [
            ("", &[][..]),
            ("\u{feff}", &[]),
            ("a\n\nb", &["a", "", "b"]),
            ("\u{feff}a\r\n\u{feff}b\r\n", &["a", "\u{feff}b"]),
            ("a\rb\r", &["a\rb\r"]),
        ] {
            let read: Vec<_> =
                lines(input.as_bytes(), 9).map(|line| String::from_utf8(line.unwrap()).unwrap()).collect();
            assert_eq!(read, expected, "{input:?}");
        }
    }

    #[test]
    fn an_endless_line_is_an_error() {
        let error = lines(io::BufReader::new(io::repeat(b'x')), 9).next().unwrap().unwrap_err();
        assert!(error.to_string().starts_with("line 1 is longer than 9 bytes"));
    }

    #[test]
    fn a_key_ends_at_the_first_separator() {
        assert_eq!(split(b"k::v::w", Some("::")), Some((Some(&b"k"[..]), &b"v::w"[..])));
        assert_eq!(split(b"k:v", None), Some((None, &b"k:v"[..])));
        assert_eq!(split(b"k", Some("::")), None);
    }
}
