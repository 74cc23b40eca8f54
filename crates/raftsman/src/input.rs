//! What commands read: a file that the user names, and the answer to a question.

use std::fs;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use anyhow::Context;

use crate::output;

/// Reads a file, or standard input for `-`, with `parse`.
pub(crate) fn read<T>(path: &Path, parse: fn(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => io::stdin().read_to_end(&mut bytes),
        false => fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {}", name(path)))?;
    parse(&bytes).context(name(path))
}

/// What messages call the file that [`read`] reads.
pub(crate) fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// Asks the user to go ahead. Without a terminal, the answer is no.
pub(crate) fn is_confirmed() -> io::Result<bool> {
    if io::stdin().is_terminal() { ask(io::stdin().lock()) } else { Ok(false) }
}

/// As [`is_confirmed`], for a command whose standard input was a file. It fails without a terminal.
pub(crate) fn is_confirmed_at_terminal() -> io::Result<bool> {
    ask(BufReader::new(fs::File::open("/dev/tty")?))
}

fn ask(mut terminal: impl BufRead) -> io::Result<bool> {
    output::note("\nType yes to go ahead.");
    let mut answer = String::new();
    terminal.read_line(&mut answer)?;
    Ok(answer.trim().eq_ignore_ascii_case("yes"))
}
