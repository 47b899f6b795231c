//! What validation reports.

/// Something wrong with a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The keys that lead to it from the task, such as `["sql", "connection"]` or `["env", "X"]`.
    pub key: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
}
