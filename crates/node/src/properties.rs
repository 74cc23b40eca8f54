//! Java's `.properties` files.

use std::path::Path;

use anyhow::ensure;
use java_properties::PropertiesIter;
use raftsman_host::fs;

/// A wrong path may lead to a segment or a device. Any real file is far smaller than this.
const MAX_BYTES: u64 = 1 << 20;

/// Returns a file's pairs, in its order. The file is UTF-8, unless a byte order mark says otherwise.
pub fn read(path: &Path) -> anyhow::Result<Vec<(String, String)>> {
    let bytes = fs::read_at_most(path, MAX_BYTES + 1)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is too large to be a properties file");
    parse(&bytes)
}

/// Reads a value as it would be read from a file, on one line.
pub fn unescape(value: &str) -> anyhow::Result<String> {
    let line = format!("value={}", value.replace(['\r', '\n'], " "));
    Ok(parse(line.as_bytes())?.pop().unwrap_or_default().1)
}

fn parse(bytes: &[u8]) -> anyhow::Result<Vec<(String, String)>> {
    let (text, mut pairs) = (without_comments(&encoding_rs::UTF_8.decode(bytes).0), Vec::new());
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| pairs.push((key, value.trim().to_owned())))?;
    for (key, value) in &pairs {
        ensure!(!value.contains(char::REPLACEMENT_CHARACTER), "the value of {key:?} is not UTF-8");
    }
    Ok(pairs)
}

/// Blanks each comment. `java-properties` reads escapes in them, which Java does not, and so fails on `C:\users`.
fn without_comments(text: &str) -> String {
    let mut is_continued = false;
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\r', '\n']).map(|line| {
        let line = if !is_continued && line.trim_start().starts_with(['#', '!']) { "" } else { line };
        is_continued = line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
        line
    });
    Vec::from_iter(lines).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_may_hold_any_text_and_a_continued_line_is_none() {
        let pairs = parse(b"\xef\xbb\xbf# C:\\users\\\r\n ! \xff\r\na=1\\\r\n #2\r\n").unwrap();
        assert_eq!(pairs, [("a".to_owned(), "1#2".to_owned())]);
    }
}
