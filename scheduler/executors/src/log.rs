//! Turns what a task writes into its log: text, masked, and no longer than its cap.

use landfall_connections::{Masker, MaskingStream};

const LONGEST_TAIL: usize = 256 * 1024;

pub(crate) struct Log {
    /// The start of a character whose rest has not arrived.
    incomplete: Vec<u8>,
    masking: MaskingStream,
    /// How much more may be passed on at once.
    room: usize,
    /// What came after that, of which the end is passed on when the task is over.
    tail: String,
    tail_cap: usize,
    left_out: usize,
}

impl Log {
    pub fn new(cap: usize, masker: Masker) -> Self {
        let tail_cap = (cap / 2).min(LONGEST_TAIL);
        let (incomplete, tail) = Default::default();
        let masking = masker.into_stream();
        Self { incomplete, masking, room: cap - tail_cap, tail, tail_cap, left_out: 0 }
    }

    pub fn masker(&self) -> &Masker {
        self.masking.masker()
    }

    /// The text to pass on now.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let mut whole = std::mem::take(&mut self.incomplete);
        whole.extend_from_slice(bytes);
        let unfinished = whole.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.incomplete = whole.split_off(whole.len() - unfinished);
        let text = self.masking.push(&String::from_utf8_lossy(&whole).replace('\0', "\u{fffd}"));
        self.admit(text)
    }

    /// The rest of the log.
    pub fn finish(&mut self) -> String {
        let held = self.masking.finish() + &String::from_utf8_lossy(&self.incomplete);
        let mut text = self.admit(held);
        self.shorten_tail();
        if self.left_out > 0 {
            text +=
                &format!("\n[the log is too long: {} bytes are left out here]\n", self.left_out);
        }
        text + &self.tail
    }

    fn admit(&mut self, mut text: String) -> String {
        let length = text.floor_char_boundary(self.room);
        self.room = if length < text.len() { 0 } else { self.room - length };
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
        self.left_out += excess;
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
