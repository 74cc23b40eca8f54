//! Regular expressions that match whole names, in the syntax of RE2, which Kafka uses.
//!
//! `regex_lite` does the matching, in time proportional to the name. Its syntax differs from RE2's in many small ways,
//! so an expression is parsed here and written out again in forms that can mean only one thing. `regex_syntax` cannot
//! do the parsing, since it refuses `[\w-.]` and `\Q`, and reads `[`, `&&` and `--` inside brackets as operators.

mod class;
#[cfg(test)]
mod tests;
mod translate;

use regex_lite::{Regex, RegexBuilder};

/// The limits under which an expression is compiled before the caller's own, since nothing else tells its size.
const SIZE_CLASSES: [usize; 2] = [2 << 10, 8 << 10];
/// How many times longer than the limit on its compiled size an expression's translation may be.
const TEXT_PER_COMPILED_BYTE: usize = 4;

#[derive(Clone, Debug)]
pub struct NamePattern {
    regex: Regex,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPattern {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("it is too large, or nested too deeply")]
    TooLarge,
}

impl NamePattern {
    pub fn new(expression: &str, max_compiled_bytes: usize) -> Result<Self, InvalidPattern> {
        let text = translate::translate(expression, TEXT_PER_COMPILED_BYTE * max_compiled_bytes)?;
        let compile = |limit| {
            let regex = RegexBuilder::new(&text).size_limit(limit).build().ok()?;
            Some(Self { regex, bytes: text.len() + 2 * limit })
        };
        let smaller = SIZE_CLASSES.into_iter().filter(|limit| *limit < max_compiled_bytes);
        smaller.chain([max_compiled_bytes]).find_map(compile).ok_or(InvalidPattern::TooLarge)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name)
    }

    /// The memory that the pattern takes once it has been used, with the tables that matching keeps.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
