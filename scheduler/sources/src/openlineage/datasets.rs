//! Translates between OpenLineage's names of datasets and Landfall's names of tables.

use landfall_connections::Connection;
use landfall_model::table::Table;
use reqwest::Url;

const MAX_NAME_BYTES: usize = 1000;
const FILE_SYSTEMS: [&str; 10] =
    ["s3", "s3a", "s3n", "gs", "hdfs", "abfs", "abfss", "wasb", "wasbs", "oss"];

/// Returns a dataset as a table whose `connection` is its namespace, in one spelling for all
/// producers: some give the port or a login, and others do not.
pub(super) fn to_table(namespace: &str, name: &str) -> Table {
    let (scheme, address) = namespace.trim().split_once("://").unwrap_or(("", namespace.trim()));
    let address = address.trim_end_matches('/');
    let address = address.rsplit_once('@').map_or(address, |(login, host)| {
        // In Azure's storage, the container comes before the `@`.
        if FILE_SYSTEMS.contains(&scheme) && !login.contains(':') { address } else { host }
    });
    let scheme = match scheme {
        "postgresql" => "postgres",
        "s3a" | "s3n" => "s3",
        other => other,
    };
    let name = match (scheme, name.split('.').count()) {
        _ if FILE_SYSTEMS.contains(&scheme) => {
            format!("{scheme}://{address}/{}", name.trim_matches('/'))
        }
        // SQL on PostgreSQL names a table without its database.
        ("postgres", 3) => name.split_once('.').unwrap_or_default().1.to_owned(),
        _ => name.to_owned(),
    };
    let name = name.replace(['"', '`'], "").replace(char::is_control, "_");
    let host = address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let namespace = format!("{scheme}://{}", host.map_or(address, |(host, _)| host)).to_lowercase();
    let [name, namespace] =
        [&name, &namespace].map(|text| &text[..text.floor_char_boundary(MAX_NAME_BYTES)]);
    Table { connection: Some(namespace.to_owned()), ..Table::named(name) }
}

/// Returns a table's namespace and name. Of a connection's URL, they hold only the host, the port
/// and the database, since the rest may be a login.
pub(super) fn from_table(
    table: &Table,
    connection: Option<&Connection>,
    own_namespace: &str,
) -> (String, String) {
    let name = table.name.clone();
    if let Some((scheme, rest)) = name.split_once("://") {
        let (address, path) = rest.split_once('/').unwrap_or((rest, "/"));
        return (
            format!("{scheme}://{}", address.rsplit('@').next().unwrap_or(address)),
            path.into(),
        );
    }
    let url = connection.and_then(|own| Url::parse(own.url.split(';').next()?).ok());
    let Some((url, host)) = url.as_ref().and_then(|url| Some((url, url.host_str()?))) else {
        let suffix = table.connection.as_ref().map(|name| format!("/{name}"));
        return (format!("{own_namespace}{}", suffix.unwrap_or_default()), name);
    };
    let (scheme, port) = match url.scheme() {
        "postgres" | "postgresql" => ("postgres", Some(5432)),
        "mysql" | "mariadb" => ("mysql", Some(3306)),
        "hive2" => ("hive", Some(10_000)),
        other => (other, None),
    };
    let database = url.path().trim_matches('/');
    let name = match (scheme, name.split('.').count()) {
        _ if database.is_empty() => name,
        ("postgres", 1) => format!("{database}.public.{name}"),
        ("postgres", 2) | ("mysql" | "hive", 1) => format!("{database}.{name}"),
        _ => name,
    };
    let port = url.port().or(port).map(|port| format!(":{port}"));
    (format!("{scheme}://{host}{}", port.unwrap_or_default()), name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_that_spell_a_dataset_differently_name_one_table() {
        let orders = to_table("postgres://db:5432", "shop.ods.orders");
        assert_eq!(orders, to_table("postgresql://etl:pw@DB/", "\"ODS\".\"Orders\""));
        assert!(orders.matches(&Table::named("ods.orders")));
        assert!(!orders.matches(&to_table("mysql://db", "ods.orders")));
        assert_eq!(to_table("s3a://lake", "/raw/orders/").name, "s3://lake/raw/orders");
    }

    #[test]
    fn a_table_is_named_by_the_conventions_and_without_its_login() {
        let named = |url: &str, name| {
            let connection = Connection { url: url.to_owned(), ..Connection::default() };
            let table = Table { connection: Some("db".to_owned()), ..Table::named(name) };
            let (namespace, name) = from_table(&table, Some(&connection), "landfall");
            format!("{namespace} {name}")
        };
        assert_eq!(
            named("postgres://etl@db/mart?sslkey=k", "ods.a"),
            "postgres://db:5432 mart.ods.a"
        );
        assert_eq!(named("mariadb://etl@db:3307/shop", "a"), "mysql://db:3307 shop.a");
        assert_eq!(named("hive2://hs2/dw;principal=hive/x@Y", "a"), "hive://hs2:10000 dw.a");
        assert_eq!(named("sqlite:mart.db", "a"), "landfall/db a");
    }
}
