//! A job for the client program of Spark, MapReduce or DataX.

use landfall_connections::{System, Target};
use serde::{Deserialize, Serialize};

use super::spark_placement::Placement;
use crate::preparation::Preparation;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Client {
    SparkSubmit,
    SparkSql,
    Hadoop,
    /// Whether the job has a limit of its own on bad records.
    Datax {
        limits_errors: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct ProgramJob {
    pub client: Client,
    /// Has no URL if the task names no connection.
    pub cluster: Target,
    pub arguments: Vec<String>,
    /// Written to a private file, whose path becomes the last argument.
    pub script: Option<String>,
    /// The YARN tag on the applications of all attempts at this instance.
    pub tag: String,
    pub is_retry: bool,
    /// Set for a Spark application.
    pub placement: Option<Placement>,
    /// How many Spark tasks the last successful attempt ran, which it saved as its checkpoint.
    pub expected_tasks: Option<u64>,
}

impl Client {
    /// Returns the program's name, and the variables that may point to its home folder.
    pub fn program(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::SparkSubmit => ("spark-submit", &["SPARK_HOME"]),
            Self::SparkSql => ("spark-sql", &["SPARK_HOME"]),
            Self::Hadoop => ("hadoop", &["HADOOP_HOME"]),
            Self::Datax { .. } => ("datax.py", &["DATAX_HOME"]),
        }
    }
}

impl ProgramJob {
    pub(super) fn new(
        client: Client,
        cluster: Option<&str>,
        preparation: &mut Preparation<'_>,
    ) -> Result<Self, String> {
        let cluster = cluster.map(|name| preparation.target(name, &[System::Yarn])).transpose()?;
        let tag = format!("landfall-{}", preparation.identity().token());
        let [own, _, latest] = preparation.checkpoints.read();
        Ok(Self {
            expected_tasks: own.or(latest),
            client,
            cluster: cluster.unwrap_or_default(),
            arguments: Vec::new(),
            script: None,
            tag,
            is_retry: preparation.run.number > 1,
            placement: None,
        })
    }

    pub(super) fn add<T: ToString>(&mut self, arguments: impl IntoIterator<Item = T>) {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.to_string()));
    }
}
