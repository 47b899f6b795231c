//! `landfall init`: writes a small working project.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use crate::failure::Failure;
use crate::scaffold::{Scaffold, embedded};

const FILES: &[(&str, &str)] = embedded!(
    "examples/starter": "workflows/orders.yaml", "sql/load_orders.sql", "scripts/report.sh", "landfall.yaml"
);

#[derive(Args)]
pub struct Arguments {
    /// Where to put the project. The folder is made if it is missing
    #[arg(default_value = ".")]
    directory: PathBuf,
}

pub fn run(Arguments { directory }: Arguments) -> Result<(), Failure> {
    let files = FILES.iter().map(|&(path, text)| (path, text.to_owned()));
    let written = Scaffold::new(files).write(&directory)?;
    let mut out = io::stdout().lock();
    for path in written {
        writeln!(out, "{}", directory.join(path).display())?;
    }
    eprintln!(
        "\nIn that folder, try:\n  landfall test . orders/load\n  landfall run . orders\n  \
         landfall serve ."
    );
    Ok(())
}
