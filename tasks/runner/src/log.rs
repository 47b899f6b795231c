//! Turns a task's output into a masked, size-capped text log.

use landfall_connections::{Masker, MaskingStream};

const MAX_TAIL_BYTES: usize = 256 * 1024;

pub(crate) struct Log {
    /// The bytes of an incomplete UTF-8 character.
    incomplete: Vec<u8>,
    masking: MaskingStream,
    /// How many more bytes may be forwarded immediately.
    head_remaining: usize,
    /// Later output, whose end is forwarded when the task finishes.
    tail: String,
    tail_cap: usize,
    omitted_bytes: usize,
}

impl Log {
    pub fn new(cap: usize, masker: Masker) -> Self {
        let tail_cap = (cap / 2).min(MAX_TAIL_BYTES);
        let (incomplete, tail) = Default::default();
        let masking = masker.into_stream();
        Self {
            incomplete,
            masking,
            head_remaining: cap - tail_cap,
            tail,
            tail_cap,
            omitted_bytes: 0,
        }
    }

    pub fn masker(&self) -> &Masker {
        self.masking.masker()
    }

    /// Adds output, and returns the text to forward now.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let mut whole = std::mem::take(&mut self.incomplete);
        whole.extend_from_slice(bytes);
        let unfinished = whole.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.incomplete = whole.split_off(whole.len() - unfinished);
        let text = self.masking.push(&String::from_utf8_lossy(&whole).replace('\0', "\u{fffd}"));
        self.apply_cap(text)
    }

    /// Returns the remaining text at the end of the task.
    pub fn finish(&mut self) -> String {
        let held = self.masking.finish() + &String::from_utf8_lossy(&self.incomplete);
        let mut text = self.apply_cap(held);
        self.shorten_tail();
        if self.omitted_bytes > 0 {
            text += &format!(
                "\n[the log is too long: {} bytes are left out here]\n",
                self.omitted_bytes
            );
        }
        text + &self.tail
    }

    fn apply_cap(&mut self, mut text: String) -> String {
        let length = text.floor_char_boundary(self.head_remaining);
        self.head_remaining = if length < text.len() { 0 } else { self.head_remaining - length };
        self.tail.push_str(&text[length..]);
        if self.tail.len() > 2 * self.tail_cap {
            self.shorten_tail();
        }
        text.truncate(length);
        text
    }

    fn shorten_tail(&mut self) {
        let excess = self.tail.ceil_char_boundary(self.tail.len().saturating_sub(self.tail_cap));
        self.tail.drain(..excess);
        self.omitted_bytes += excess;
    }
}

#[cfg(test)]
mod tests {
    use landfall_connections::Secret;

    use super::*;

    fn byte_by_byte(cap: usize, bytes: &[u8]) -> String {
        let mut masker = Masker::default();
        masker.add(&Secret::new("sésame"));
        let mut log = Log::new(cap, masker);
        bytes.iter().map(|&byte| log.push(&[byte])).collect::<String>() + &log.finish()
    }

    #[test]
    fn characters_and_secrets_survive_being_divided() {
        assert_eq!(byte_by_byte(100, "数据 sésame 🦀".as_bytes()), "数据 *** 🦀");
        assert_eq!(byte_by_byte(100, b"a\xffb\0c\xe6"), "a\u{fffd}b\u{fffd}c\u{fffd}");
    }

    #[test]
    fn a_long_log_keeps_its_start_and_its_end() {
        assert_eq!(byte_by_byte(10, b"0123456789"), "0123456789");
        let expected = "01234\n[the log is too long: 16 bytes are left out here]\n***yz";
        assert_eq!(byte_by_byte(10, "0123456789abcdefghijksésameyz".as_bytes()), expected);
    }
}
