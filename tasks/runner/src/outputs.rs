//! The file in which a task may leave its outputs. Only the task creates it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use landfall_connections::Masker;
use landfall_spec::{MAX_OUTPUT_BYTES, Outputs, is_identifier};
use nix::fcntl::OFlag;

pub struct OutputFile {
    pub path: PathBuf,
    /// The task's user, if that is not the worker's.
    pub owner: Option<u32>,
}

impl OutputFile {
    /// Reads the outputs and removes the file. Fails if one holds a secret.
    pub fn take_outputs(&self, masker: &Masker) -> Result<Outputs, String> {
        let written = self.take(MAX_OUTPUT_BYTES).map_err(|error| error.to_string());
        let outputs = written.and_then(|text| parse_outputs(&text, masker));
        outputs.map_err(|cause| format!("cannot use the outputs in $LANDFALL_OUTPUT: {cause}"))
    }

    /// Reads and removes the file. A missing file counts as empty.
    pub fn take(&self, limit: usize) -> io::Result<String> {
        // The task must not get the worker to wait on a pipe, or to read a file on its behalf.
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let opened = File::options().read(true).custom_flags(flags.bits()).open(&self.path);
        if opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(String::new());
        }
        let _ = fs::remove_file(&self.path);
        let file = opened?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || self.owner.is_some_and(|owner| owner != metadata.uid()) {
            return Err(io::Error::other("it is not a plain file of the task's own"));
        }
        if metadata.len() > limit as u64 {
            return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
        }
        io::read_to_string(file.take(limit as u64))
    }
}

/// Reads lines of `name=value`. A later line replaces an earlier one of the same name.
pub fn parse_outputs(text: &str, masker: &Masker) -> Result<Outputs, String> {
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    let outputs = lines.filter(|(line, _)| !line.trim().is_empty()).map(|(line, number)| {
        let pair = line.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
        match pair.filter(|(name, value)| is_identifier(name) && !value.contains('\0')) {
            None => Err(format!(
                "line {number} is not `name=value`, with a name of ASCII letters, digits and `_`"
            )),
            Some((_, value)) if masker.mask(value) != value => {
                Err(format!("line {number} holds a secret, and outputs are stored and shown"))
            }
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        }
    });
    outputs.collect()
}
