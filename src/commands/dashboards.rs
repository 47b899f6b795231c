//! `landfall dashboards`: writes the Grafana dashboards, and Prometheus's settings and rules.

use std::io::{self, Write as _};
use std::path::PathBuf;

use clap::Args;

use crate::failure::Failure;
use crate::scaffold::{embedded, write_new};

const FILES: &[(&str, &str)] = embedded!(
    "dashboards":
    "grafana/dashboards/capacity.json",
    "grafana/dashboards/forecast.json",
    "grafana/dashboards/health.json",
    "grafana/dashboards/review.json",
    "grafana/dashboards/slas.json",
    "grafana/provisioning/dashboards/landfall.yaml",
    "grafana/provisioning/datasources/prometheus.yaml",
    "prometheus/landfall.rules.yml",
    "prometheus/prometheus.yml"
);

#[derive(Args)]
pub struct Arguments {
    /// Where to create the folders grafana/ and prometheus/. Existing files are not overwritten
    #[arg(default_value = ".")]
    directory: PathBuf,
}

pub fn run(Arguments { directory }: Arguments) -> Result<(), Failure> {
    write_new(&directory, FILES)?;
    let mut out = io::stdout().lock();
    for (path, _) in FILES {
        writeln!(out, "{}", directory.join(path).display())?;
    }
    Ok(())
}
