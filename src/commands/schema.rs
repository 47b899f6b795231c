//! `landfall schema`: a JSON Schema with which editors complete and check a project's files.

use std::io::{self, Write};

use clap::{Args, ValueEnum};

use crate::failure::Failure;

#[derive(Args)]
pub struct Arguments {
    /// Which files the schema is for
    #[arg(value_enum, default_value_t = Kind::Workflow)]
    kind: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// The files under workflows/
    Workflow,
    /// landfall.yaml
    Project,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let schema = match arguments.kind {
        Kind::Workflow => landfall_project::workflow_schema(),
        Kind::Project => landfall_project::project_schema(),
    };
    Ok(writeln!(io::stdout(), "{schema:#}")?)
}
