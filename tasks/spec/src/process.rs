//! The process that carries out an attempt.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::Serialize;

/// Linux refuses an argument or a variable of 128 KiB.
pub const MAX_ARGUMENT_BYTES: usize = 120 * 1024;

/// The `landfall` program, even after an upgrade has replaced its file.
pub const THIS_PROGRAM: &str = "/proc/self/exe";

/// The environment variable with the address of a [`SharedProcess`].
pub const SHARED_SOCKET: &str = "LANDFALL_SHARED_SOCKET";
/// The variable that tells a [`SharedProcess`] which of its variables are secrets, with commas.
pub const SECRET_VARIABLES: &str = "LANDFALL_SECRET_VARIABLES";

#[derive(Default)]
pub struct ProcessSpec {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub env: Vec<(String, String)>,
    pub input: Vec<u8>,
    /// Whether the process is this program, which writes a report in place of outputs.
    pub is_built_in: bool,
    pub shared: Option<Box<SharedProcess>>,
}

/// A process that is slow to start, and so does the work of several attempts. The runner starts it
/// unless one with this `key` is running, and it exits once it is idle.
///
/// It listens on the abstract Unix socket that [`SHARED_SOCKET`] names for it and its attempts. It
/// may make a folder at `LANDFALL_OUTPUT`, which is removed when it ends.
pub struct SharedProcess {
    pub key: String,
    pub process: ProcessSpec,
}

impl ProcessSpec {
    /// Runs this program with a job on stdin. `kind` is a variant of the connectors' `Job`.
    pub(crate) fn built_in(kind: &str, job: &impl Serialize) -> Result<Self, String> {
        let input = serde_json::to_vec(&BTreeMap::from([(kind, job)]));
        Ok(Self {
            program: THIS_PROGRAM.into(),
            arguments: vec!["built-in-task".into()],
            input: input.map_err(|error| error.to_string())?,
            is_built_in: true,
            ..Self::default()
        })
    }
}
