//! Replaces known secrets in text with `***`.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::{Connection, Secret, SecretSource, encode_path_segment};

const MIN_NAMED_LENGTH: usize = 6;

/// Finds each secret as it is written, and as it would be in a URL or a JSON string.
#[derive(Clone, Default)]
pub struct Masker {
    encodings: Vec<Secret>,
    /// Built on first use, and shared by clones until one of them adds a secret.
    searcher: Arc<OnceLock<AhoCorasick>>,
}

/// Omits the searcher, whose states would reveal the secrets.
impl fmt::Debug for Masker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Masker").finish_non_exhaustive()
    }
}

impl Masker {
    pub fn add(&mut self, secret: &Secret) {
        let text = secret.expose().trim();
        let in_url = encode_path_segment(text);
        let in_json = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        for encoding in [text.to_owned(), in_url, in_json].map(Secret::new) {
            if !text.is_empty() && !self.encodings.contains(&encoding) {
                self.encodings.push(encoding);
                self.searcher = Arc::default();
            }
        }
    }

    /// Adds whichever of the connection's passwords can be read on this machine.
    pub fn add_connection(&mut self, connection: &Connection, base: &Path) {
        for endpoint in [false, true].into_iter().filter_map(|is_test| connection.endpoint(is_test))
        {
            if let Ok(Some(password)) = endpoint.read_password(base) {
                self.add(&password);
            }
        }
    }

    /// Adds whichever of these secrets can be read on this machine. Any publisher can name one, so
    /// this never blocks on a pipe or masks a short, common word.
    pub fn add_named(&mut self, sources: &[SecretSource], base: &Path) {
        let readable = sources.iter().filter(|source| match source {
            SecretSource::File(path) => base.join(path).is_file(),
            SecretSource::Env(_) => true,
        });
        let values = readable.filter_map(|source| source.read(base).ok());
        values
            .filter(|value| value.expose().len() >= MIN_NAMED_LENGTH)
            .for_each(|value| self.add(&value));
    }

    /// Leaves out the secrets that are short enough to occur in ordinary words.
    pub fn without_short_secrets(mut self) -> Self {
        self.encodings.retain(|secret| secret.expose().len() >= MIN_NAMED_LENGTH);
        Self { searcher: Arc::default(), ..self }
    }

    pub fn mask(&self, text: &str) -> String {
        self.mask_between(text, 0, text.len()).0
    }

    /// Returns a masker for streamed text, where a secret may span chunks.
    pub fn into_stream(self) -> MaskingStream {
        MaskingStream { masker: self, pending: String::new(), masked_length: 0 }
    }

    /// Masks `text[from..to]`. Also returns the end offset of the secrets that start in that range.
    fn mask_between(&self, text: &str, from: usize, to: usize) -> (String, usize) {
        let searcher = self.searcher.get_or_init(|| {
            // Each attempt may add secrets and force a rebuild, so this kind builds fastest.
            let built = AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(self.encodings.iter().map(Secret::expose));
            built.expect("secrets are far below the searcher's size limit")
        });
        let matches = searcher.find_overlapping_iter(text);
        let mut matches: Vec<_> = matches.map(|found| (found.start(), found.end())).collect();
        matches.sort_unstable();
        let (mut masked, mut cursor) = (String::with_capacity(to), from);
        for (start, end) in matches.into_iter().filter(|(start, _)| *start < to) {
            if start >= cursor {
                masked.push_str(&text[cursor..start]);
                masked.push_str("***");
            }
            cursor = cursor.max(end);
        }
        masked.push_str(&text[cursor.min(to)..to]);
        (masked, cursor)
    }

    /// Returns the start of the longest suffix of `text` that is a prefix of a secret.
    fn partial_match_start(&self, text: &str) -> usize {
        let starts = self.encodings.iter().filter_map(|secret| {
            let secret = secret.expose().as_bytes();
            let mut candidates = (text.len() + 1).saturating_sub(secret.len())..text.len();
            candidates.find(|&at| secret.starts_with(&text.as_bytes()[at..]))
        });
        starts.min().unwrap_or(text.len())
    }
}

/// Holds back only what may be the start of a secret, so that a log can be followed live.
pub struct MaskingStream {
    masker: Masker,
    pending: String,
    /// The length of the prefix of `pending` that belongs to a secret that is already masked.
    masked_length: usize,
}

impl MaskingStream {
    pub fn push(&mut self, text: &str) -> String {
        self.pending.push_str(text);
        self.release(self.masker.partial_match_start(&self.pending))
    }

    /// Flushes the buffered text at the end of the stream.
    pub fn finish(&mut self) -> String {
        self.release(self.pending.len())
    }

    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    fn release(&mut self, length: usize) -> String {
        let (masked, masked_until) =
            self.masker.mask_between(&self.pending, self.masked_length, length);
        self.masked_length = masked_until.saturating_sub(length);
        self.pending.drain(..length);
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masker(secrets: &[&str]) -> Masker {
        let mut masker = Masker::default();
        secrets.iter().for_each(|&secret| masker.add(&Secret::new(secret)));
        masker
    }

    #[test]
    fn a_secret_is_masked_wherever_the_text_is_divided() {
        let masker = masker(&["hunter2", "er2-gäte", "hunt", "two\nlines", ""]);
        let text = "a hunter2 b hunter2-gäte c hunted two\nlines hun";
        let expected = "a *** b *** c ***ed *** hun";
        assert_eq!(masker.mask(text), expected);
        let cuts: Vec<_> = text.char_indices().map(|(at, _)| at).collect();
        for (index, &first) in cuts.iter().enumerate() {
            for &second in &cuts[index..] {
                let mut stream = masker.clone().into_stream();
                let pieces = [&text[..first], &text[first..second], &text[second..]];
                let masked = pieces.map(|piece| stream.push(piece)).concat() + &stream.finish();
                assert_eq!(masked, expected, "{pieces:?}");
            }
        }
    }

    #[test]
    fn a_secret_is_masked_in_a_url_and_in_json() {
        let text = r#"db://me:p%40%22ss@host {"key": "p@\"ss"}"#;
        assert_eq!(masker(&["p@\"ss"]).mask(text), r#"db://me:***@host {"key": "***"}"#);
    }

    #[test]
    fn text_that_cannot_start_a_secret_is_not_held_back() {
        let mut stream = masker(&["hunter2"]).into_stream();
        assert_eq!(stream.push("50% done"), "50% done");
        assert_eq!(stream.push(", hun"), ", ");
    }
}
