//! Reads how far a job is from what the client of Spark, MapReduce or DataX prints.

use landfall_spec::tasks::program::{Client, ProgramJob};

pub struct ClientProgress {
    client: Client,
    /// How many Spark tasks the last successful attempt ran.
    expected_tasks: u64,
    submitted_tasks: u64,
    pub finished_tasks: u64,
}

impl ClientProgress {
    pub fn of(job: &ProgramJob) -> Self {
        let expected_tasks = job.expected_tasks.unwrap_or(0);
        Self { client: job.client, expected_tasks, submitted_tasks: 0, finished_tasks: 0 }
    }

    /// Returns the share of the job that is done, if the line shows it.
    pub fn read(&mut self, line: &str) -> Option<f64> {
        let between = |before: &str, after: &str| {
            line.split_once(before)?.1.split_once(after)?.0.parse::<f64>().ok()
        };
        match self.client {
            Client::Datax { .. } => Some(between("| Percentage ", "%")? / 100.0),
            Client::Hadoop => Some((between(" map ", "%")? + between("% reduce ", "%")?) / 200.0),
            // Spark announces a stage's tasks only as it starts the stage.
            Client::SparkSubmit | Client::SparkSql => {
                let submitted = between("Submitting ", " missing tasks from ");
                self.submitted_tasks =
                    self.submitted_tasks.saturating_add(submitted.unwrap_or(0.0) as u64);
                if !line.contains("TaskSetManager: Finished task ") {
                    return None;
                }
                self.finished_tasks += 1;
                let total = self.submitted_tasks.max(self.expected_tasks).max(1);
                Some(self.finished_tasks as f64 / total as f64)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(client: Client, expected_tasks: u64, lines: &[&str]) -> Vec<f64> {
        let mut progress =
            ClientProgress { client, expected_tasks, submitted_tasks: 0, finished_tasks: 0 };
        lines.iter().filter_map(|line| progress.read(line)).collect()
    }

    #[test]
    fn spark_counts_finished_tasks_against_the_last_success() {
        let submitted =
            "INFO DAGScheduler: Submitting 2 missing tasks from ShuffleMapStage 0 (RDD[3])";
        let finished =
            "INFO TaskSetManager: Finished task 0.0 in stage 0.0 (TID 0) in 9 ms on a (1/2)";
        let executor = "INFO Executor: Finished task 0.0 in stage 0.0 (TID 0). 9 bytes result sent";
        let lines = [submitted, executor, finished, finished, submitted, finished];
        assert_eq!(shares(Client::SparkSubmit, 4, &lines), [0.25, 0.5, 0.75]);
        assert_eq!(shares(Client::SparkSubmit, 0, &lines), [0.5, 1.0, 0.75]);
    }

    #[test]
    fn mapreduce_and_datax_print_percentages() {
        let lines = ["INFO mapreduce.Job:  map 100% reduce 20%", "Launched map tasks=2"];
        assert_eq!(shares(Client::Hadoop, 0, &lines), [0.6]);
        let lines = ["Total 9 records, 9 bytes | Error 0 records, 0 bytes | Percentage 25.00%"];
        assert_eq!(shares(Client::Datax { limits_errors: false }, 0, &lines), [0.25]);
    }
}
