//! Watching a folder, and comparing releases. Git is tested through the built command.

mod comparison;
mod watch;
