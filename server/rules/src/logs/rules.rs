//! The built-in log rules, which know the usual failures of shells, databases, Python and the JVM.

use std::sync::LazyLock;

use regex::Regex;

pub struct BuiltIn {
    pub name: &'static str,
    pattern: &'static str,
    /// In English, then in Chinese.
    pub diagnosis: [&'static str; 2],
    pub remedy: [&'static str; 2],
}

/// Of two that match one line, the first counts.
const BUILT_IN: [BuiltIn; 5] = [
    BuiltIn {
        name: "out_of_memory",
        pattern: r"out of memory|OutOfMemoryError|(?-u:\b)MemoryError|cannot allocate memory|std::bad_alloc|memory allocation of [0-9]+ bytes failed|OOMKilled|oom-kill|exceeding (physical |virtual )?memory limits|beyond (physical|virtual) memory limits|memory limit.{0,20} exceeded",
        diagnosis: ["Out of memory", "内存不足"],
        remedy: [
            "Give the task more memory, or less data at a time.",
            "请为任务分配更多内存，或减少单次处理的数据量。",
        ],
    },
    BuiltIn {
        name: "disk_full",
        pattern: r"no space left on device|disk quota exceeded|disk (is )?full|ENOSPC|DSQuotaExceededException|the table .{1,200} is full",
        diagnosis: ["Disk full", "磁盘已满"],
        remedy: ["Free some space, or raise the quota.", "请释放磁盘空间或提高配额。"],
    },
    BuiltIn {
        name: "access_denied",
        pattern: r"access ?denied|permission denied|authentication failed|AccessControlException|command denied to user|login failed for user|ORA-01017|ORA-01031|401 unauthorized|403 forbidden",
        diagnosis: ["Access denied", "访问被拒绝"],
        remedy: ["Check the account's password and its rights.", "请检查账号的密码和权限。"],
    },
    BuiltIn {
        name: "missing_table",
        pattern: r#"no such table|relation "[^"]{1,200}" does not exist|table .{1,200} (doesn't|does not) exist|table (or view )?not found|TABLE_OR_VIEW_NOT_FOUND|NoSuchTableException|ORA-00942|invalid object name"#,
        diagnosis: ["Missing table", "表不存在"],
        remedy: [
            "Check whether the table was renamed or dropped, or is not made yet.",
            "请检查该表是否已被改名、删除或尚未创建。",
        ],
    },
    BuiltIn {
        name: "connection_refused",
        pattern: r"connection refused|ECONNREFUSED|can't connect to (local )?(mysql )?server|could(n't| not) connect to server",
        diagnosis: ["Connection refused", "连接被拒绝"],
        remedy: [
            "Check that the server is up, and that its address and port are right.",
            "请检查服务是否在运行，以及地址和端口是否正确。",
        ],
    },
];

pub static COMPILED: LazyLock<Vec<(&BuiltIn, Regex)>> = LazyLock::new(|| {
    let compile = |rule: &BuiltIn| Regex::new(&format!("(?i){}", rule.pattern));
    BUILT_IN.iter().map(|rule| (rule, compile(rule).expect("the tests compile each"))).collect()
});

/// A built-in diagnosis or remedy in Chinese. Any other text is left as it is.
pub fn in_chinese(text: &str) -> &str {
    let mut pairs = BUILT_IN.iter().flat_map(|rule| [rule.diagnosis, rule.remedy]);
    pairs.find(|[english, _]| *english == text).map_or(text, |[_, chinese]| chinese)
}
