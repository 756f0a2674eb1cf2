//! Making the table, or learning its columns.

use tokio_postgres::types::Type;

use super::server::{Connection, Fault};
use super::sql::{Found, TableName};

const COLUMNS: &str = "SELECT a.attname::text, format_type(a.atttypid, a.atttypmod), t.typcategory::text, \
    a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND t.typdefault IS NULL, \
    a.attgenerated <> '' OR a.attidentity = 'a' \
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid \
    WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";
/// Shards that start together would race to make the same tables. The number is arbitrary.
const TAKE_TURNS: &str = "SELECT pg_advisory_xact_lock(8319404581727007081)";

/// Runs `create` unless the table exists, so that a user who may not make tables can use one. True if it did.
pub(super) async fn ensure(connection: &Connection, table: &TableName, create: &str) -> Result<bool, Fault> {
    if !columns(connection, table).await?.is_empty() {
        return Ok(false);
    }
    connection.run(TAKE_TURNS).await?;
    connection.run("SAVEPOINT making").await?;
    match connection.run(create).await {
        Err(fault) if fault.is_in(&["42P07"]) => connection.run("ROLLBACK TO making").await.map(|()| false),
        made => made.map(|()| true),
    }
}

/// None if there is no such table.
pub(super) async fn columns(connection: &Connection, table: &TableName) -> Result<Vec<Found>, Fault> {
    let mut columns = Vec::new();
    for row in connection.query(COLUMNS, &[(&table.to_string(), Type::TEXT)]).await? {
        columns.push(Found {
            name: row.try_get(0)?,
            type_name: row.try_get(1)?,
            category: row.try_get(2)?,
            is_required: row.try_get(3)?,
            is_generated: row.try_get(4)?,
        });
    }
    Ok(columns)
}
