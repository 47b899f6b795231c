//! Built-in log rules for common failures of shells, databases, Python and the JVM.

use std::sync::LazyLock;

use landfall_alerting::catalogue::{self, Text};
use regex::Regex;

pub struct BuiltIn {
    pub name: &'static str,
    pattern: &'static str,
    pub diagnosis: fn() -> Text,
    pub remedy: fn() -> Text,
}

/// If two rules match one line, the first wins.
pub static BUILT_IN: [BuiltIn; 5] = [
    BuiltIn {
        name: "out_of_memory",
        pattern: r"out of memory|OutOfMemoryError|(?-u:\b)MemoryError|cannot allocate memory|std::bad_alloc|memory allocation of [0-9]+ bytes failed|OOMKilled|oom-kill|exceeding (physical |virtual )?memory limits|beyond (physical|virtual) memory limits|memory limit.{0,20} exceeded",
        diagnosis: catalogue::out_of_memory,
        remedy: catalogue::out_of_memory_remedy,
    },
    BuiltIn {
        name: "disk_full",
        pattern: r"no space left on device|disk quota exceeded|disk (is )?full|ENOSPC|DSQuotaExceededException|the table .{1,200} is full",
        diagnosis: catalogue::disk_full,
        remedy: catalogue::disk_full_remedy,
    },
    BuiltIn {
        name: "access_denied",
        pattern: r"access ?denied|permission denied|authentication failed|AccessControlException|command denied to user|login failed for user|ORA-01017|ORA-01031|401 unauthorized|403 forbidden",
        diagnosis: catalogue::access_denied,
        remedy: catalogue::access_denied_remedy,
    },
    BuiltIn {
        name: "missing_table",
        pattern: r#"no such table|relation "[^"]{1,200}" does not exist|table .{1,200} (doesn't|does not) exist|table (or view )?not found|TABLE_OR_VIEW_NOT_FOUND|NoSuchTableException|ORA-00942|invalid object name"#,
        diagnosis: catalogue::missing_table,
        remedy: catalogue::missing_table_remedy,
    },
    BuiltIn {
        name: "connection_refused",
        pattern: r"connection refused|ECONNREFUSED|can't connect to (local )?(mysql )?server|could(n't| not) connect to server",
        diagnosis: catalogue::connection_refused,
        remedy: catalogue::connection_refused_remedy,
    },
];

pub static COMPILED: LazyLock<Vec<(&BuiltIn, Regex)>> = LazyLock::new(|| {
    let compile = |rule: &BuiltIn| Regex::new(&format!("(?i){}", rule.pattern));
    BUILT_IN.iter().map(|rule| (rule, compile(rule).expect("the tests compile each"))).collect()
});
