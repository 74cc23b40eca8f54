//! Sets of characters, and the names that RE2 has for some.

use std::fmt::Write;

const LAST: u32 = char::MAX as u32;
const SURROGATES: (u32, u32) = (0xd800, 0xdfff);

/// Each named class is the pairs of first and last characters of its ranges.
const POSIX: &[(&str, &str)] = &[
    ("alnum", "09AZaz"),
    ("alpha", "AZaz"),
    ("ascii", "\0\x7f"),
    ("blank", "\t\t  "),
    ("cntrl", "\0\x1f\x7f\x7f"),
    ("digit", "09"),
    ("graph", "!~"),
    ("lower", "az"),
    ("print", " ~"),
    ("punct", "!/:@[`{~"),
    ("space", "\t\r  "),
    ("upper", "AZ"),
    ("word", "09AZ__az"),
    ("xdigit", "09AFaf"),
];

/// The ASCII members of Unicode's general categories. A name of one letter is all those that start with it.
const CATEGORIES: &[(&str, &str)] = &[
    ("Cc", "\0\x1f\x7f\x7f"),
    ("Ll", "az"),
    ("Lu", "AZ"),
    ("Nd", "09"),
    ("Pc", "__"),
    ("Pd", "--"),
    ("Pe", "))]]}}"),
    ("Po", "!#%'**,,./:;?@\\\\"),
    ("Ps", "(([[{{"),
    ("Sc", "$$"),
    ("Sk", "^^``"),
    ("Sm", "++<>||~~"),
    ("Zs", "  "),
];

/// The categories and scripts that RE2/J knows and that have no ASCII member.
const BEYOND_ASCII: &str = "Cf Co Cs Lm Lo Lt M Mc Me Mn Nl No Pf Pi So Zl Zp Arabic Armenian Avestan Balinese Bamum \
    Batak Bengali Bopomofo Brahmi Braille Buginese Buhid Canadian_Aboriginal Carian Cham Cherokee Coptic Cuneiform \
    Cypriot Cyrillic Deseret Devanagari Egyptian_Hieroglyphs Ethiopic Georgian Glagolitic Gothic Greek Gujarati \
    Gurmukhi Han Hangul Hanunoo Hebrew Hiragana Imperial_Aramaic Inherited Inscriptional_Pahlavi \
    Inscriptional_Parthian Javanese Kaithi Kannada Katakana Kayah_Li Kharoshthi Khmer Lao Lepcha Limbu Linear_B Lisu \
    Lycian Lydian Malayalam Mandaic Meetei_Mayek Mongolian Myanmar New_Tai_Lue Nko Ogham Ol_Chiki Old_Italic \
    Old_Persian Old_South_Arabian Old_Turkic Oriya Osmanya Phags_Pa Phoenician Rejang Runic Samaritan Saurashtra \
    Shavian Sinhala Sundanese Syloti_Nagri Syriac Tagalog Tagbanwa Tai_Le Tai_Tham Tai_Viet Tamil Telugu Thaana Thai \
    Tibetan Tifinagh Ugaritic Unknown Vai Yi";

/// Ranges of code points, both ends included, in any order.
#[derive(Debug, Default)]
pub(crate) struct Class(Vec<(u32, u32)>);

impl Class {
    pub(crate) fn range(first: u32, last: u32) -> Self {
        Self(vec![(first, last)])
    }

    fn of_pairs(pairs: &str) -> Self {
        Self(pairs.as_bytes().chunks_exact(2).map(|pair| (pair[0].into(), pair[1].into())).collect())
    }

    /// The class of `\d`, `\s` or `\w`.
    pub(crate) fn perl(letter: char) -> Option<Self> {
        match letter {
            'd' => Self::posix("digit"),
            's' => Some(Self::of_pairs("\t\n\x0c\r  ")),
            'w' => Self::posix("word"),
            _ => None,
        }
    }

    pub(crate) fn posix(name: &str) -> Option<Self> {
        POSIX.iter().find(|(known, _)| *known == name).map(|(_, pairs)| Self::of_pairs(pairs))
    }

    /// A Unicode category or script, with only its ASCII members, since topic names have no others.
    pub(crate) fn unicode(name: &str) -> Option<Self> {
        match name {
            "" => None,
            "Any" => Some(Self::range(0, LAST)),
            "Latin" => Self::posix("alpha"),
            "Common" => Some(Self::of_pairs("\0@[`{\x7f")),
            _ => {
                let within = CATEGORIES.iter().filter(|(category, _)| category.starts_with(name));
                let pairs: String = within.map(|(_, pairs)| *pairs).collect();
                let is_known = !pairs.is_empty() || BEYOND_ASCII.split(' ').any(|known| known == name);
                is_known.then(|| Self::of_pairs(&pairs))
            }
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Adds the other case of each ASCII letter. The Kelvin sign and the long s count as cases of `k` and `s`.
    pub(crate) fn in_any_case(mut self) -> Self {
        let letters = ('a'..='z').map(|letter| {
            let third = match letter {
                'k' => '\u{212a}',
                's' => '\u{17f}',
                _ => letter,
            };
            [letter, letter.to_ascii_uppercase(), third].map(u32::from)
        });
        let has = |point: &u32| self.0.iter().any(|(first, last)| (first..=last).contains(&point));
        let more: Vec<_> = letters.filter(|cases| cases.iter().any(has)).flatten().map(|one| (one, one)).collect();
        self.0.extend(more);
        self.merged()
    }

    pub(crate) fn negated(self) -> Self {
        let (mut gaps, mut next) = (Vec::new(), 0);
        for (first, last) in self.merged().0 {
            gaps.extend((next < first).then(|| (next, first - 1)));
            next = last + 1;
        }
        gaps.extend((next <= LAST).then_some((next, LAST)));
        Self(gaps)
    }

    /// Sorts the ranges, and joins those that overlap or touch.
    fn merged(mut self) -> Self {
        self.0.sort_unstable();
        self.0.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1 + 1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        self
    }

    /// Writes the class in the syntax of `regex_lite`, which has no way to name a surrogate.
    pub(crate) fn write(self, out: &mut String) {
        let mut outside = self.negated();
        outside.0.push(SURROGATES);
        match &outside.negated().0[..] {
            [] => out.push_str(r"[^\s\S]"),
            [(first, last)] if first == last => write_character(*first, out),
            ranges => {
                out.push('[');
                for (first, last) in ranges {
                    write_character(*first, out);
                    if first != last {
                        out.push('-');
                        write_character(*last, out);
                    }
                }
                out.push(']');
            }
        }
    }
}

fn write_character(point: u32, out: &mut String) {
    match char::from_u32(point).filter(char::is_ascii_alphanumeric) {
        Some(plain) => out.push(plain),
        None => write!(out, r"\x{{{point:x}}}").expect("a string takes any write"),
    }
}
