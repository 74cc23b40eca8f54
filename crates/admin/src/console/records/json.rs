//! Lays JSON out by changing its white space alone. Parsing and printing it would round long numbers, and drop repeated keys.

use maud::{Markup, html};
use serde::de::IgnoredAny;

use crate::figures::visible;

/// Deeper levels are indented no further.
const MAX_INDENT: usize = 16;
/// A text of more tokens is shown as it is. Laid out, it would make a page of many megabytes.
const MAX_TOKENS: usize = 50_000;
const PUNCTUATION: [char; 6] = ['{', '}', '[', ']', ',', ':'];

/// Returns `None` unless the text is a JSON object or array.
pub(super) fn lay_out(text: &str) -> Option<Markup> {
    let is_json = text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok();
    let tokens = Vec::from_iter(is_json.then(|| tokens(text))?.take(MAX_TOKENS + 1));
    let mut depth = 0;
    let mut space_after = |token, next| {
        let (opens, closes) = (matches!(token, "{" | "["), matches!(next, Some("}" | "]")));
        depth = depth + usize::from(opens) - usize::from(closes);
        match token {
            ":" => " ".to_owned(),
            _ if opens != closes || token == "," => format!("\n{}", "  ".repeat(depth.min(MAX_INDENT))),
            _ => String::new(),
        }
    };
    (tokens.len() <= MAX_TOKENS).then(|| {
        html! {
            @for (index, &token) in tokens.iter().enumerate() {
                @let next = tokens.get(index + 1).copied();
                @if token.starts_with(PUNCTUATION) {
                    (token)
                } @else {
                    @let kind = if next == Some(":") { "member" } else if token.starts_with('"') { "string" } else { "literal" };
                    span.(kind) { (visible(token)) }
                }
                (space_after(token, next))
            }
        }
    })
}

/// Splits text that is valid JSON.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let length = match rest.chars().next()? {
            '"' => {
                let mut is_escaped = false;
                let closes = |c| {
                    let was_escaped = is_escaped;
                    is_escaped = c == '\\' && !was_escaped;
                    c == '"' && !was_escaped
                };
                rest[1..].find(closes)? + 2
            }
            first if PUNCTUATION.contains(&first) => 1,
            _ => rest.find(|c: char| c.is_whitespace() || PUNCTUATION.contains(&c))?,
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_white_space_changes() {
        let text = r#" {"z" :12345678901234567890.10,"z":["<\\","\",{",{},[ ],null]}"#;
        let laid_out = lay_out(text).unwrap().0;
        let without_tags: String = laid_out.split(['<', '>']).step_by(2).collect();
        let expected = r#"{
  "z": 12345678901234567890.10,
  "z": [
    "&lt;\\",
    "\",{",
    {},
    [],
    null
  ]
}"#;
        assert_eq!(without_tags.replace("&quot;", "\""), expected);
        for other in ["12", "\"a\"", "{\"a\":", "{} {}", "[1,]", &format!("[{}0]", "0,".repeat(MAX_TOKENS))] {
            assert!(lay_out(other).is_none(), "{other}");
        }
    }
}
