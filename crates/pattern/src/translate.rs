//! Parses RE2's syntax, in one pass with no recursion, and writes what it means for `regex_lite`.
//!
//! Flags are applied here, and no group captures, since all that matters is whether a whole name matches.

use std::collections::BTreeSet;

use crate::InvalidPattern;
use crate::class::Class;

/// RE2's limit on a count in `{n,m}`.
const MAX_COUNT: u32 = 1000;
/// The most operators on one operand, as in `a*(?i)*`. Each after the first moves the operand's text.
const MAX_STACKED: u32 = 10;

pub(crate) fn translate(expression: &str, max_bytes: usize) -> Result<String, InvalidPattern> {
    let last_posix_end = expression.rfind(":]").map_or(usize::MAX, |at| expression.len() - at);
    let mut parser = Parser { rest: expression, out: "^(?:".into(), last_posix_end, ..Parser::default() };
    while let Some(first) = parser.next() {
        parser.token(first).map_err(InvalidPattern::Malformed)?;
        if parser.out.len() > max_bytes {
            return Err(InvalidPattern::TooLarge);
        }
    }
    if parser.groups.is_empty() {
        Ok(parser.out + ")$")
    } else {
        Err(InvalidPattern::Malformed("a `(` is never closed"))
    }
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    out: String,
    flags: Flags,
    /// The open groups: where each starts in `out`, and the flags outside it.
    groups: Vec<(usize, Flags)>,
    names: BTreeSet<&'a str>,
    /// What a repetition operator would apply to.
    operand: Option<Operand>,
    follows_repetition: bool,
    /// How far from the end the last `:]` starts, so that no `[:` beyond it searches the rest in vain.
    last_posix_end: usize,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    is_multiline: bool,
    dot_matches_newline: bool,
}

#[derive(Clone, Copy)]
struct Operand {
    start: usize,
    repetitions: u32,
}

type Parsed<T> = Result<T, &'static str>;

impl<'a> Parser<'a> {
    fn token(&mut self, first: char) -> Parsed<()> {
        let follows_repetition = std::mem::take(&mut self.follows_repetition);
        if let Some(operator) = self.repetition(first)? {
            if follows_repetition {
                return Err("a repetition is repeated");
            }
            return self.repeat(&operator);
        }
        match first {
            '(' => self.open_group()?,
            ')' => {
                let (start, outside) = self.groups.pop().ok_or("a `)` closes no group")?;
                (self.flags, self.operand) = (outside, Some(Operand { start, repetitions: 0 }));
                self.out.push(')');
            }
            '|' => {
                self.operand = None;
                self.out.push('|');
            }
            '^' => self.atom(if self.flags.is_multiline { "(?m:^)" } else { "^" }),
            '$' => self.atom(if self.flags.is_multiline { "(?m:$)" } else { "$" }),
            '.' => self.atom(if self.flags.dot_matches_newline { r"[\s\S]" } else { "." }),
            '[' => self.bracketed().map(|class| self.class(class))?,
            '\\' => self.escape()?,
            _ => self.literal(first.into()),
        }
        // RE2/J lets no operator follow a `{` that turned out to be a literal.
        self.follows_repetition = first == '{';
        Ok(())
    }

    /// Reads the rest of a repetition operator, if `first` starts one. Any other `{` is a literal.
    fn repetition(&mut self, first: char) -> Parsed<Option<String>> {
        if first != '{' {
            return Ok(matches!(first, '*' | '+' | '?').then(|| first.into()));
        }
        let (counts, rest) = self.split_at_first(|one| !one.is_ascii_digit() && one != ',');
        let (min, max) = counts.split_once(',').unwrap_or((counts, counts));
        let max = if max.is_empty() { min } else { max };
        let (Some(min), Some(max), Some(rest)) = (count(min), count(max), rest.strip_prefix('}')) else {
            return Ok(None);
        };
        self.rest = rest;
        if min <= max && max <= MAX_COUNT {
            Ok(Some(format!("{{{counts}}}")))
        } else {
            Err("the counts of a repetition are out of order, or above 1000")
        }
    }

    fn repeat(&mut self, operator: &str) -> Parsed<()> {
        let operand = self.operand.as_mut().ok_or("a repetition has nothing to repeat")?;
        // Flags or an empty quote may stand between two operators.
        operand.repetitions += 1;
        if operand.repetitions > MAX_STACKED {
            return Err("a repetition is repeated too often");
        } else if operand.repetitions > 1 {
            self.out.insert_str(operand.start, "(?:");
            self.out.push(')');
        }
        self.out.push_str(operator);
        // A lazy repetition matches the same whole names.
        self.eat("?");
        self.follows_repetition = true;
        Ok(())
    }

    fn open_group(&mut self) -> Parsed<()> {
        let outside = self.flags;
        if self.eat("?P<") || self.eat("?<") {
            let name;
            (name, self.rest) = self.split_at_first(|one| !one.is_ascii_alphanumeric() && one != '_');
            if name.is_empty() || !self.eat(">") {
                return Err("a group's name is malformed, or the group looks behind");
            } else if !self.names.insert(name) {
                return Err("two groups have the same name");
            }
        } else if self.eat("?") {
            self.set_flags()?;
            if self.eat(")") {
                return Ok(());
            } else if !self.eat(":") {
                return Err("`(?` is followed by neither flags nor a name");
            }
        }
        self.groups.push((self.out.len(), outside));
        self.operand = None;
        self.out.push_str("(?:");
        Ok(())
    }

    fn set_flags(&mut self) -> Parsed<()> {
        for is_on in [true, false] {
            let letters;
            (letters, self.rest) = self.split_at_first(|one| !matches!(one, 'i' | 'm' | 's' | 'U'));
            let Flags { ignores_case, is_multiline, dot_matches_newline } = &mut self.flags;
            for (letter, flag) in [('i', ignores_case), ('m', is_multiline), ('s', dot_matches_newline)] {
                *flag = if letters.contains(letter) { is_on } else { *flag };
            }
            if !is_on && letters.is_empty() {
                return Err("a `-` clears no flag");
            } else if is_on && !self.eat("-") {
                break;
            }
        }
        Ok(())
    }

    /// Reads what follows a backslash outside brackets.
    fn escape(&mut self) -> Parsed<()> {
        let assertions = [("A", "^"), ("z", "$"), ("b", r"(?:\b)"), ("B", r"(?:\B)")];
        if let Some((_, assertion)) = assertions.into_iter().find(|(letter, _)| self.eat(letter)) {
            self.atom(assertion);
        } else if self.eat("Q") {
            let quoted;
            (quoted, self.rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            quoted.chars().for_each(|one| self.literal(one.into()));
        } else if let Some(class) = self.escaped_class()? {
            self.class(class);
        } else {
            self.escaped_character().map(|point| self.literal(point))?;
        }
        Ok(())
    }

    /// Reads what follows a backslash, if it names a class: `d`, `W`, `pL`, `P{Greek}` and so on.
    fn escaped_class(&mut self) -> Parsed<Option<Class>> {
        let Some(letter) = self.rest.chars().next().filter(|letter| "dDsSwWpP".contains(*letter)) else {
            return Ok(None);
        };
        self.next();
        let mut is_negated = letter.is_ascii_uppercase();
        let class = Class::perl(letter.to_ascii_lowercase()).or_else(|| {
            let name;
            (name, self.rest) =
                if self.eat("{") { self.rest.split_once('}')? } else { self.rest.split_at_checked(1)? };
            is_negated ^= name.starts_with('^');
            Class::unicode(name.strip_prefix('^').unwrap_or(name))
        });
        Ok(Some(self.under_flags(class.ok_or("there is no such Unicode class")?, is_negated)))
    }

    fn escaped_character(&mut self) -> Parsed<u32> {
        let is_octal = |rest: &str| rest.starts_with(|one: char| one.is_digit(8));
        Ok(match self.next().ok_or("it ends in a backslash")? {
            // Any other single digit would be a backreference.
            first @ '0'..='7' if first == '0' || is_octal(self.rest) => {
                let more = self.rest.bytes().take(2).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
                let digits;
                (digits, self.rest) = self.rest.split_at(more);
                digits
                    .bytes()
                    .fold(u32::from(first) - u32::from(b'0'), |point, digit| point * 8 + u32::from(digit - b'0'))
            }
            'x' => self.hexadecimal().ok_or(r"a `\x` is malformed")?,
            'a' => 0x07,
            't' => 0x09,
            'n' => 0x0a,
            'v' => 0x0b,
            'f' => 0x0c,
            'r' => 0x0d,
            other if other.is_ascii_alphanumeric() => return Err("RE2 has no such escape"),
            other => other.into(),
        })
    }

    fn hexadecimal(&mut self) -> Option<u32> {
        let digits;
        (digits, self.rest) = if self.eat("{") { self.rest.split_once('}')? } else { self.rest.split_at_checked(2)? };
        let point = u32::from_str_radix(digits, 16).ok();
        point.filter(|point| *point <= char::MAX.into() && !digits.starts_with('+'))
    }

    /// Reads what follows a `[`. Classes do not nest and have no operators, so `[`, `&&`, `--` and `~~` are plain.
    fn bracketed(&mut self) -> Parsed<Class> {
        let is_negated = self.eat("^");
        // A `]` that comes first is a member.
        let mut class = self.bracketed_item()?;
        while !self.eat("]") {
            class.add(self.bracketed_item()?);
        }
        Ok(if is_negated { class.negated() } else { class })
    }

    fn bracketed_item(&mut self) -> Parsed<Class> {
        if self.rest.starts_with("[:")
            && self.rest.len() >= self.last_posix_end
            && let Some((name, rest)) = self.rest[1..].split_once(":]")
        {
            self.rest = rest;
            let (name, is_negated) = name.strip_prefix(":^").map_or((name.get(1..), false), |name| (Some(name), true));
            return Ok(self.under_flags(name.and_then(Class::posix).ok_or("there is no such POSIX class")?, is_negated));
        }
        let before = self.rest;
        if self.eat(r"\")
            && let Some(class) = self.escaped_class()?
        {
            return Ok(class);
        }
        self.rest = before;
        let first = self.bracketed_character()?;
        let last = if !self.rest.starts_with("-]") && self.eat("-") { self.bracketed_character()? } else { first };
        if first <= last {
            Ok(self.under_flags(Class::range(first, last), false))
        } else {
            Err("a range runs backwards")
        }
    }

    fn bracketed_character(&mut self) -> Parsed<u32> {
        match self.next().ok_or("a `[` is never closed")? {
            '\\' => self.escaped_character(),
            plain => Ok(plain.into()),
        }
    }

    fn under_flags(&self, class: Class, is_negated: bool) -> Class {
        let class = if self.flags.ignores_case { class.in_any_case() } else { class };
        if is_negated { class.negated() } else { class }
    }

    fn literal(&mut self, point: u32) {
        self.class(self.under_flags(Class::range(point, point), false));
    }

    fn class(&mut self, class: Class) {
        self.atom("");
        class.write(&mut self.out);
    }

    fn atom(&mut self, text: &str) {
        self.operand = Some(Operand { start: self.out.len(), repetitions: 0 });
        self.out.push_str(text);
    }

    fn next(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.rest = &self.rest[first.len_utf8()..];
        Some(first)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn split_at_first(&self, ends: impl Fn(char) -> bool) -> (&'a str, &'a str) {
        self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()))
    }
}

/// A count of repetitions. RE2 reads none with a leading zero.
fn count(digits: &str) -> Option<u32> {
    let is_number = digits == "0" || (!digits.is_empty() && !digits.starts_with('0') && !digits.contains(','));
    is_number.then(|| digits.parse().unwrap_or(u32::MAX))
}
