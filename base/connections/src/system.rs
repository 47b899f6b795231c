//! The kinds of external system.

/// The kind of external system, determined by the scheme of the connection's URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    MySql,
    Postgres,
    Sqlite,
    ClickHouse,
    Trino,
    Hive,
    Elasticsearch,
    HBase,
    Files,
    Yarn,
    Kubernetes,
    Smtp,
    Http,
}

impl System {
    pub const DATABASES: &[Self] =
        &[Self::MySql, Self::Postgres, Self::Sqlite, Self::ClickHouse, Self::Trino];

    pub fn from_scheme(scheme: &str) -> Option<Self> {
        Some(match scheme {
            "mysql" | "mariadb" => Self::MySql,
            "postgres" | "postgresql" => Self::Postgres,
            "sqlite" => Self::Sqlite,
            "hive2" => Self::Hive,
            "file" | "s3" => Self::Files,
            "kubernetes" => Self::Kubernetes,
            "smtp" | "smtps" => Self::Smtp,
            "http" | "https" => Self::Http,
            _ => match scheme.strip_suffix("+https").unwrap_or(scheme) {
                "elasticsearch" | "opensearch" => Self::Elasticsearch,
                "clickhouse" => Self::ClickHouse,
                "trino" => Self::Trino,
                "hbase" => Self::HBase,
                "webhdfs" => Self::Files,
                "yarn" => Self::Yarn,
                _ => return None,
            },
        })
    }

    /// Returns the connection's system, or an error if it is not one of `allowed`.
    pub fn require_one_of(
        allowed: &[Self],
        connection: &str,
        scheme: &str,
    ) -> Result<Self, String> {
        Self::from_scheme(scheme).filter(|system| allowed.contains(system)).ok_or_else(|| {
            let schemes = allowed.iter().flat_map(|system| system.schemes());
            let mut schemes: Vec<_> = schemes.map(|scheme| format!("`{scheme}:`")).collect();
            let last = schemes.pop().unwrap_or_default();
            let or = if schemes.is_empty() { "" } else { " or " };
            let schemes = schemes.join(", ");
            format!("the URL of `{connection}` does not start with {schemes}{or}{last}")
        })
    }

    fn schemes(self) -> &'static [&'static str] {
        match self {
            Self::MySql => &["mysql"],
            Self::Postgres => &["postgres"],
            Self::Sqlite => &["sqlite"],
            Self::ClickHouse => &["clickhouse"],
            Self::Trino => &["trino"],
            Self::Hive => &["hive2"],
            Self::Elasticsearch => &["elasticsearch"],
            Self::HBase => &["hbase"],
            Self::Files => &["file", "s3", "webhdfs"],
            Self::Yarn => &["yarn"],
            Self::Kubernetes => &["kubernetes"],
            Self::Smtp => &["smtp", "smtps"],
            Self::Http => &["http", "https"],
        }
    }
}
