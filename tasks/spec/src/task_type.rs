//! The trait that each task type implements.

use crate::ProcessSpec;
use crate::preparation::Preparation;
use crate::validation::Validator;

pub(crate) trait TaskType {
    /// Reports every problem that can be found before the task runs, and records in
    /// `validator.uses` the tables, programs and files that it needs.
    fn validate(&self, validator: &mut Validator<'_>);

    /// Renders the templates, and builds the process to start.
    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String>;

    /// Returns the names of the connections that the task uses.
    fn connections(&self) -> Vec<&str> {
        Vec::new()
    }

    fn hides_tables(&self) -> bool {
        false
    }

    fn is_remote(&self) -> bool {
        false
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

    /// Returns the task's name in its workflow file, if the loader split that task into several.
    fn written_name(&self) -> Option<&str> {
        None
    }

    fn as_task(&self) -> &dyn TaskType
    where
        Self: Sized,
    {
        self
    }
}
