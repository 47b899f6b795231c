//! Prints each result against its target, and derives the exit status.

use std::process::ExitCode;

#[derive(Default)]
pub struct Targets {
    has_miss: bool,
}

impl Targets {
    pub fn check(&mut self, text: String, is_met: bool) {
        println!("{text}: {}", if is_met { "met" } else { "MISSED" });
        self.has_miss |= !is_met;
    }

    pub fn status(self) -> ExitCode {
        if self.has_miss { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}
