//! Percent-encoding for URLs.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const RESERVED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn encode_path_segment(part: impl AsRef<[u8]>) -> String {
    percent_encode(part.as_ref(), RESERVED_IN_URLS).to_string()
}
