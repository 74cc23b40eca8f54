//! Reading a fuzzer's input as choices.

/// A fuzzer's bytes, read as a series of choices. Past their end every byte is zero.
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// A number from zero to `max`, from two bytes.
    pub(crate) fn up_to(&mut self, max: usize) -> usize {
        usize::from(u16::from_be_bytes([self.byte(), self.byte()])) % (max + 1)
    }

    /// A length byte, and then as many bytes as it says or as are left.
    pub(crate) fn bytes(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }
}
