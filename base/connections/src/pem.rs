//! Reads files of certificates and keys.

use std::path::Path;

/// Reads a PEM file without byte order marks, of which joined files may have several.
pub fn read_pem(path: &Path) -> std::io::Result<Vec<u8>> {
    Ok(String::from_utf8_lossy(&std::fs::read(path)?).replace('\u{feff}', "").into_bytes())
}
