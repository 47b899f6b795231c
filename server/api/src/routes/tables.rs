//! Routes for tables.

use landfall_app::use_cases::tables::{self, Table, TableDetail, TableQuery};
use landfall_app::{Page, Paging};

use crate::route::routes;

routes! {
    tag "tables" {
        /// List the tables that tasks read and write, with their last and next landings
        get "/api/v1/tables" => tables::list_tables, query(TableQuery), page(Paging)
            -> OK "By name, then connection": Page<Table>;

        /// Show a table with its lineage, its record, and what is late if it is late
        get "/api/v1/tables/{table}" => tables::get_table, path("table" = String)
            -> OK "The table with that `id` or name": TableDetail;
    }
}
