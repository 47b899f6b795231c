//! A rereadable text file, which may be compressed or in another encoding.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use flate2::read::MultiGzDecoder;
use landfall_spec::transfer::FileLayout;

use crate::Result;

pub struct TextFile {
    pub path: String,
    pub layout: FileLayout,
    file: Rc<File>,
}

/// Keeps its own offset, so that several readers can share a file.
struct OffsetReader {
    file: Rc<File>,
    offset: u64,
}

impl TextFile {
    pub fn new(path: &str, file: File, layout: &FileLayout) -> Self {
        Self { path: path.to_owned(), layout: layout.clone(), file: Rc::new(file) }
    }

    /// Opens the text from the start, as UTF-8 without a byte order mark.
    pub fn read(&self) -> Result<Box<dyn BufRead>> {
        let mut bytes: Box<dyn Read> =
            Box::new(OffsetReader { file: Rc::clone(&self.file), offset: 0 });
        if is_compressed(&self.path) {
            bytes = Box::new(MultiGzDecoder::new(bytes));
        }
        let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        builder
            .encoding(self.layout.encoding()?)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true);
        Ok(Box::new(BufReader::with_capacity(64 << 10, builder.build(bytes))))
    }
}

impl Read for OffsetReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

pub fn is_compressed(path: &str) -> bool {
    path.trim().to_lowercase().ends_with(".gz")
}
