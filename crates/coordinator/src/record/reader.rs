//! Reads Kafka's primitive types.

use raftsman_ids::{TopicId, TopicName};

/// A cursor over a key or a value. It allocates for what it has read, never for what a length claims.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    /// Whether the version is flexible (KIP-482): lengths are varints, and structs end in tagged fields.
    flexible: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MalformedRecord {
    #[error("the record ends in the middle of a field")]
    Truncated,
    #[error("the record holds an invalid {0}")]
    Invalid(&'static str),
    #[error("the record's value has version {0}, which this release cannot read")]
    UnknownVersion(i16),
}

pub(crate) type Read<T> = Result<T, MalformedRecord>;

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    /// Reads the version that starts a value. `newest` is the highest known version, and the only flexible one.
    pub(crate) fn versioned(value: &'a [u8], newest: i16) -> Read<(i16, Self)> {
        let mut value = Self::new(value);
        let version = value.i16()?;
        value.flexible = version == newest;
        if (0..=newest).contains(&version) {
            Ok((version, value))
        } else {
            Err(MalformedRecord::UnknownVersion(version))
        }
    }

    pub(crate) fn i8(&mut self) -> Read<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub(crate) fn i16(&mut self) -> Read<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> Read<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Read<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub(crate) fn nullable_string(&mut self) -> Read<Option<&'a str>> {
        let length = if self.flexible { self.length()? } else { usize::try_from(self.i16()?).ok() };
        let Some(length) = length else { return Ok(None) };
        let text = str::from_utf8(self.take(length)?).ok().filter(|text| fits_a_string(text));
        text.map(Some).ok_or(MalformedRecord::Invalid("string"))
    }

    /// Reads a string. Null reads as empty, as it does for bytes and arrays.
    pub(crate) fn string(&mut self) -> Read<&'a str> {
        self.nullable_string().map(Option::unwrap_or_default)
    }

    pub(crate) fn topic(&mut self) -> Read<TopicName> {
        self.string()?.parse().map_err(|_| MalformedRecord::Invalid("topic name"))
    }

    pub(crate) fn topic_id(&mut self) -> Read<TopicId> {
        self.fixed().map(u128::from_be_bytes).map(TopicId::from_u128)
    }

    pub(crate) fn bytes(&mut self) -> Read<&'a [u8]> {
        let length = self.length()?.unwrap_or(0);
        self.take(length)
    }

    pub(crate) fn array<T>(&mut self, mut element: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        (0..self.length()?.unwrap_or(0)).map(|_| element(self)).collect()
    }

    pub(crate) fn skip_tagged_fields(&mut self) -> Read<()> {
        self.tagged_fields(|_, _| Ok(()))
    }

    /// Reads past all of a struct's tagged fields, and returns the one that is `wanted`.
    pub(crate) fn tagged_field(&mut self, wanted: usize) -> Read<Option<Self>> {
        let mut found = None;
        self.tagged_fields(|tag, field| {
            found = found.take().or((tag == wanted).then_some(field));
            Ok(())
        })?;
        Ok(found)
    }

    pub(crate) fn tagged_fields(&mut self, mut field: impl FnMut(usize, Self) -> Read<()>) -> Read<()> {
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (tag, size) = (self.varint()?, self.varint()?);
            field(tag, Self { rest: self.take(size)?, flexible: true })?;
        }
        Ok(())
    }

    fn length(&mut self) -> Read<Option<usize>> {
        Ok(if self.flexible { self.varint()?.checked_sub(1) } else { self.i32()?.try_into().ok() })
    }

    fn varint(&mut self) -> Read<usize> {
        let last =
            self.rest.iter().take(5).position(|byte| byte & 0x80 == 0).ok_or(MalformedRecord::Invalid("length"))?;
        Ok(self.take(last + 1)?.iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
    }

    fn fixed<const N: usize>(&mut self) -> Read<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| MalformedRecord::Truncated)
    }

    fn take(&mut self, length: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..length).ok_or(MalformedRecord::Truncated)
    }
}

/// Whether a record can hold `text`. A request's compact strings can be longer than a record's 16-bit lengths allow.
pub(crate) fn fits_a_string(text: &str) -> bool {
    i16::try_from(text.len()).is_ok()
}
