//! A walk over a message's bytes that proves every length in it before anything is allocated.
//!
//! The decoder reserves room for an array from the length that the sender claims, so twenty bytes could otherwise
//! ask for more memory than there is.

/// The most array elements and tagged fields that one request may have, together. Two bytes on the wire can decode to a
/// few hundred, so the frame limit alone does not bound memory. A replica's fetch of 80,000 one-partition topics fits.
const MAX_ELEMENTS: usize = 250_000;

/// A cursor that steps over a request's fields, and checks each length against the bytes that are left.
pub(crate) struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements: usize,
    max_elements: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("it holds an impossible length")]
    BadLength,
    #[error("it claims more than {0} array elements and tagged fields")]
    TooManyElements(usize),
}

/// As much of a field's definition as it takes to step over it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    kind: Kind,
    since: i16,
    until: i16,
    tag: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Field),
    Structs(&'static [Field]),
    Struct(&'static [Field]),
    NullableStruct(&'static [Field]),
}

pub(crate) const BOOL: Field = Field::of(Kind::Fixed(1));
pub(crate) const INT8: Field = Field::of(Kind::Fixed(1));
pub(crate) const INT16: Field = Field::of(Kind::Fixed(2));
pub(crate) const INT32: Field = Field::of(Kind::Fixed(4));
pub(crate) const INT64: Field = Field::of(Kind::Fixed(8));
pub(crate) const FLOAT64: Field = Field::of(Kind::Fixed(8));
pub(crate) const UUID: Field = Field::of(Kind::Fixed(16));
pub(crate) const STRING: Field = Field::of(Kind::String);
pub(crate) const BYTES: Field = Field::of(Kind::Bytes);

pub(crate) const fn array(element: &'static Field) -> Field {
    Field::of(Kind::Array(element))
}

pub(crate) const fn structs(fields: &'static [Field]) -> Field {
    Field::of(Kind::Structs(fields))
}

pub(crate) const fn structure(fields: &'static [Field]) -> Field {
    Field::of(Kind::Struct(fields))
}

pub(crate) const fn nullable(fields: &'static [Field]) -> Field {
    Field::of(Kind::NullableStruct(fields))
}

impl Field {
    const fn of(kind: Kind) -> Self {
        Self { kind, since: 0, until: i16::MAX, tag: None }
    }

    pub(crate) const fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    pub(crate) const fn until(self, until: i16) -> Self {
        Self { until, ..self }
    }

    /// Makes this a tagged field. Every tag that the decoder knows must be listed: it reads those by their type,
    /// whatever size they claim.
    pub(crate) const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    fn is_in(&self, version: i16) -> bool {
        (self.since..=self.until).contains(&version)
    }
}

impl<'a> Walk<'a> {
    pub(crate) fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self { rest: bytes, version, flexible, elements: 0, max_elements: MAX_ELEMENTS }
    }

    pub(crate) fn allowing(self, max_elements: usize) -> Self {
        Self { max_elements, ..self }
    }

    pub(crate) fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub(crate) fn structure(&mut self, fields: &[Field]) -> Result<(), ShapeError> {
        for field in fields {
            if field.tag.is_none() && field.is_in(self.version) {
                self.value(field.kind)?;
            }
        }
        if self.flexible { self.tagged_fields(fields) } else { Ok(()) }
    }

    fn value(&mut self, kind: Kind) -> Result<(), ShapeError> {
        match kind {
            Kind::Fixed(size) => self.skip(size),
            Kind::String if !self.flexible => {
                let length = i16::from_be_bytes(self.take()?);
                self.skip(null_as_empty(length.into())?)
            }
            Kind::String | Kind::Bytes => self.length().and_then(|length| self.skip(length)),
            Kind::Array(element) => (0..self.array_length()?).try_for_each(|_| self.value(element.kind)),
            Kind::Structs(fields) => (0..self.array_length()?).try_for_each(|_| self.structure(fields)),
            Kind::Struct(fields) => self.structure(fields),
            Kind::NullableStruct(fields) => match i8::from_be_bytes(self.take()?) {
                -1 => Ok(()),
                1 => self.structure(fields),
                _ => Err(ShapeError::BadLength),
            },
        }
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), ShapeError> {
        let count = self.varint()? as usize;
        for _ in 0..self.count(count)? {
            let (tag, size) = (self.varint()?, self.varint()? as usize);
            let before = self.remaining();
            match fields.iter().find(|field| field.tag == Some(tag) && field.is_in(self.version)) {
                Some(known) => self.value(known.kind)?,
                None => self.skip(size)?,
            }
            if before - self.remaining() != size {
                return Err(ShapeError::BadLength);
            }
        }
        Ok(())
    }

    fn array_length(&mut self) -> Result<usize, ShapeError> {
        self.length().and_then(|length| self.count(length))
    }

    fn count(&mut self, elements: usize) -> Result<usize, ShapeError> {
        self.elements = self.elements.saturating_add(elements);
        if self.elements > self.max_elements {
            Err(ShapeError::TooManyElements(self.max_elements))
        } else {
            Ok(elements)
        }
    }

    fn length(&mut self) -> Result<usize, ShapeError> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1) as usize)
        } else {
            null_as_empty(i32::from_be_bytes(self.take()?))
        }
    }

    fn varint(&mut self) -> Result<u32, ShapeError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(ShapeError::BadLength)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], ShapeError> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(ShapeError::Truncated)?;
        self.rest = rest;
        Ok(*taken)
    }

    fn skip(&mut self, length: usize) -> Result<(), ShapeError> {
        self.rest = self.rest.get(length..).ok_or(ShapeError::Truncated)?;
        Ok(())
    }
}

fn null_as_empty(length: i32) -> Result<usize, ShapeError> {
    if length == -1 { Ok(0) } else { length.try_into().map_err(|_| ShapeError::BadLength) }
}

/// A struct of this shape with every field present, two elements in every array, and an unknown tag throughout.
#[cfg(test)]
pub(crate) fn sample(fields: &[Field], version: i16, flexible: bool) -> Vec<u8> {
    let two_of = |width: usize, element: Vec<u8>| {
        let length = if flexible { &[3][..] } else { &[0, 0, 0, 2][4 - width..] };
        [length, &element, &element].concat()
    };
    let value = |kind| match kind {
        Kind::Fixed(1) => vec![1],
        Kind::Fixed(size) => vec![0x55; size],
        Kind::String => two_of(2, vec![b'x']),
        Kind::Bytes => two_of(4, vec![0xee]),
        Kind::Array(element) => {
            let mut element = sample(&[*element], version, flexible);
            element.truncate(element.len() - sample(&[], version, flexible).len());
            two_of(4, element)
        }
        Kind::Structs(fields) => two_of(4, sample(fields, version, flexible)),
        Kind::Struct(fields) => sample(fields, version, flexible),
        Kind::NullableStruct(fields) => [vec![1], sample(fields, version, flexible)].concat(),
    };
    let (tagged, plain): (Vec<&Field>, _) = fields.iter().filter(|f| f.is_in(version)).partition(|f| f.tag.is_some());
    let mut bytes: Vec<u8> = plain.iter().flat_map(|field| value(field.kind)).collect();
    if flexible {
        bytes.push(tagged.len() as u8 + 1);
        for field in tagged {
            let value = value(field.kind);
            bytes.extend([field.tag.unwrap() as u8, value.len() as u8].into_iter().chain(value));
        }
        bytes.extend([99, 1, 0xee]);
    }
    bytes
}
