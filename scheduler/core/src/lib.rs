//! What runs when: the workflow model, the calendar, the instance graph and the dispatcher.
//!
//! Nothing here does I/O or reads a clock. The time is always an argument.

pub mod calendar;
pub mod dispatch;
pub mod events;
pub mod fan_out;
pub mod instance_graph;
pub mod min_heap;
pub mod plan;
pub mod prefetch;
pub mod priority;
mod recurrence;
pub mod subscription;
pub mod table_graph;
pub mod volume;
pub mod workflow;
