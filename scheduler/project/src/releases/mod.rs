//! Where releases come from, and how two of them differ. Publishing them is the engine's job.

mod branch;
mod comparison;
mod hook;
mod remote;
mod watch;
mod write_back;
mod writers;

pub use branch::{Branch, Commit, GitError};
pub use comparison::{Change, Comparison, FileChange, ReleaseView, TaskChange, WorkflowChange};
pub use hook::PushHook;
pub use remote::Remote;
pub use watch::FolderWatcher;
pub use write_back::{WriteBack, WriteBackError};
