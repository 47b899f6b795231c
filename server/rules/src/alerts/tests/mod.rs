//! Nights on a virtual clock, with the real dispatcher, forecast and router.

mod failures;
mod incidents;
mod messages;
mod nights;
mod pauses;
mod provisional;
mod reports;
mod scenario;
mod service;
mod slas;
mod tables;
mod warnings;

const USERS: &str = "name: users\nschedule: '0 1 * * *'\nowner: people
tasks: {snapshot: {shell: 'true'}}";

const ORDERS: &str = "name: orders\nschedule: '0 1 * * *'\nowner: trade
tasks: {report: {shell: 'true', needs: [users/snapshot], sla: {by: '07:00'}}}";

/// Minutes.
const USUAL: &[(&str, i64)] = &[("users/snapshot", 60), ("orders/report", 60)];
