//! What validation reports.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The key path within the task, such as `["sql", "connection"]` or `["env", "X"]`.
    pub key: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
}
