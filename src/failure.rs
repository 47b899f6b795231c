//! How a command fails: what it prints, and with which exit status.

use std::io::ErrorKind;
use std::process::ExitCode;

/// `?` on any error gives [`Failure::Work`]; [`BadInput::bad_input`] marks the user's mistakes.
#[derive(Debug)]
pub enum Failure {
    /// The work failed: status 1.
    Work(anyhow::Error),
    /// Bad usage or input: status 2.
    Input(anyhow::Error),
    /// Bad input, already laid out as diagnostics: status 2.
    Diagnostics(String),
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let (status, text) = match self {
            Self::Work(error) if is_broken_pipe(&error) => return ExitCode::SUCCESS,
            Self::Work(error) => (1, format!("error: {error:#}")),
            Self::Input(error) => (2, format!("error: {error:#}")),
            Self::Diagnostics(text) => (2, text),
        };
        eprintln!("{}", text.trim_end());
        ExitCode::from(status)
    }
}

/// Returns whether the error is a broken pipe, as with `head`, which is not a failure.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Work(error.into())
    }
}

pub trait BadInput<T> {
    fn bad_input(self) -> Result<T, Failure>;
}

impl<T, E: Into<anyhow::Error>> BadInput<T> for Result<T, E> {
    fn bad_input(self) -> Result<T, Failure> {
        self.map_err(|error| Failure::Input(error.into()))
    }
}
