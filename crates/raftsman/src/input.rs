//! What commands read: a file that the user names, and the answer to a question.

use std::fs;
use std::io::{self, IsTerminal, Read};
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
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        output::note("\nType yes to go ahead.");
        io::stdin().read_line(&mut answer)?;
    }
    Ok(answer.trim().eq_ignore_ascii_case("yes"))
}
