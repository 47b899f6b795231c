//! What each task type implements.

use crate::ProcessSpec;
use crate::preparation::Preparation;
use crate::validation::Validator;

pub(crate) trait TaskType {
    /// Reports every problem that can be found before the task runs, and records in
    /// `validator.uses` the tables, programs and files that it needs.
    fn validate(&self, validator: &mut Validator<'_>);

    /// Fills in the templates. An error says why the attempt cannot start.
    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String>;

    /// The names of the connections that it uses.
    fn connections(&self) -> Vec<&str> {
        Vec::new()
    }

    fn is_unsafe_to_rerun(&self) -> bool {
        false
    }

    fn keeps_position(&self) -> bool {
        false
    }

    fn uses_checkpoints(&self) -> bool {
        false
    }

    fn as_task(&self) -> &dyn TaskType
    where
        Self: Sized,
    {
        self
    }
}
