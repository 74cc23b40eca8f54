//! Where records come from. Each source ends early on an interrupt.

use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;
use std::{iter, thread};

use anyhow::{Context, ensure};

use super::decoding::decoded;
use super::record::Format;
use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::output;

/// The longest line. No broker takes a longer request by default, and input with no line ends must not fill the memory.
const MAX_LINE_BYTES: u64 = 100 << 20;
/// Lines read ahead of the producer, which has a queue of its own.
const READ_AHEAD_LINES: usize = 64;

type Lines<'a> = Box<dyn Iterator<Item = anyhow::Result<Vec<u8>>> + 'a>;

pub(super) fn standard_input(format: Format, interrupt: &Interrupt) -> Lines<'_> {
    if io::stdin().is_terminal() {
        let unit = if format == Format::Binary { "All that you type" } else { "Each line" };
        output::note(format_args!("{unit} is a record. Ctrl-D ends the input."));
    }
    // A read cannot be interrupted, so it gets a thread that nothing waits for.
    let (sender, receiver) = mpsc::sync_channel(READ_AHEAD_LINES);
    thread::spawn(move || match format {
        Format::Binary => sender.send(whole(io::stdin(), MAX_LINE_BYTES)),
        Format::Text | Format::Json => lines(io::stdin().lock(), MAX_LINE_BYTES).try_for_each(|line| sender.send(line)),
    });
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

/// All of the input, as the only "line".
fn whole(input: impl Read, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(max_bytes + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    ensure!(bytes.len() as u64 <= max_bytes, "the input is longer than {max_bytes} bytes, and would be one record");
    Ok(bytes)
}

fn lines<'a>(input: impl BufRead + 'a, max_bytes: u64) -> Lines<'a> {
    let mut input = match decoded(input) {
        Ok(input) => input,
        Err(error) => return Box::new(iter::once(Err(error).context("cannot read standard input"))),
    };
    let mut read = move |number: u64| {
        let mut line = Vec::new();
        let length = (&mut input).take(max_bytes + 1).read_until(b'\n', &mut line);
        let length = length.with_context(|| format!("cannot read line {number} of standard input"))?;
        ensure!(length as u64 <= max_bytes, "line {number} is longer than {max_bytes} bytes: each line is one record");
        if line.is_empty() {
            return Ok(None);
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        Ok(Some(line))
    };
    Box::new(without_empty_tail((1..).map_while(move |number| read(number).transpose())))
}

/// Holds empty lines back until another follows, since editors and shells leave them at the end of a file.
fn without_empty_tail(
    lines: impl Iterator<Item = anyhow::Result<Vec<u8>>>,
) -> impl Iterator<Item = anyhow::Result<Vec<u8>>> {
    let mut held = 0;
    let released = lines.filter_map(move |line| {
        if line.as_ref().is_ok_and(Vec::is_empty) {
            held += 1;
            return None;
        }
        Some(iter::repeat_with(|| Ok(Vec::new())).take(std::mem::take(&mut held)).chain([line]))
    });
    released.flatten()
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    #[test]
    fn a_line_is_a_record_however_it_was_saved() {
        for (input, expected) in [
            ("", &[][..]),
            ("\u{feff}", &[]),
            ("a\n\nb", &["a", "", "b"]),
            ("\na\r\n\r\n\n", &["", "a"]),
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
        let error = lines(BufReader::new(io::repeat(b'x')), 9).next().unwrap().unwrap_err();
        assert!(error.to_string().starts_with("line 1 is longer than 9 bytes"));
    }

    #[test]
    fn only_a_byte_order_mark_has_the_input_decoded() {
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(order));
        let read = |bytes: &[u8]| Vec::from_iter(lines(bytes, 99).map(Result::unwrap));
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            // One of the bytes of U+010A is a line feed.
            assert_eq!(read(&utf16("\u{feff}é\u{10a}\r\n🦀", order)), ["é\u{10a}".as_bytes(), "🦀".as_bytes()]);
            assert!(read(&utf16("\u{feff}", order)).is_empty());
        }
        assert_eq!(read(b"\xe9\xff\n\xff\xfe"), [b"\xe9\xff", b"\xff\xfe"]);
    }

    #[test]
    fn broken_utf16_is_an_error_at_its_line() {
        // Half a surrogate pair, and then half a code unit.
        for input in [&b"\xff\xfea\0\n\0b\0\0\xd8\n\0c\0"[..], b"\xff\xfea\0\n\0b"] {
            for capacity in [1, 99] {
                let mut lines = lines(BufReader::with_capacity(capacity, input), 99);
                assert_eq!(lines.next().unwrap().unwrap(), b"a");
                let error = format!("{:#}", lines.next().unwrap().unwrap_err());
                assert!(error.contains("line 2") && error.contains("not valid UTF-16LE"), "{error}");
            }
        }
    }

    #[test]
    fn utf32_is_not_taken_for_utf16() {
        let error = lines(&b"\xff\xfe\0\0a\0\0\0"[..], 99).next().unwrap().unwrap_err();
        assert!(format!("{error:#}").contains("UTF-32"));
    }

    #[test]
    fn a_short_first_line_waits_for_no_more() {
        let (reader, mut writer) = io::pipe().unwrap();
        io::Write::write_all(&mut writer, b"a\n").unwrap();
        assert_eq!(lines(BufReader::new(reader), 9).next().unwrap().unwrap(), b"a");
    }
}
