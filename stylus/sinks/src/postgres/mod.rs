//! Rows into a PostgreSQL table, exactly once. Each step is one transaction, which also moves the shard's position.

mod position;
mod server;
mod sql;
mod table;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use position::Row;
pub use server::Server;
use server::{Connection, Fault};
pub use sql::TableName;
use stylus::codec::untimed;
use stylus::node::Input;
use stylus::schema::Column;
use stylus::{Error, Result};
use tokio_postgres::types::{ToSql, Type};

use crate::held::{Batches, Held, Item, json_array};
use crate::{Batching, Context, Destination, Records, Rejects, Resume, Sink, Step, shared_columns};

/// The SQLSTATE classes that a row's values can cause: cardinality, data, constraints, a view's check, limits, and an
/// exception that a trigger raises.
const ROW_FAULTS: [&str; 7] = ["21", "22", "23", "44", "54", "P0001", "P0004"];
/// Those that only a person can mend: what is not supported, no such schema, and names, types and privileges.
const SETUP_FAULTS: [&str; 4] = ["0A", "3F", "42", UNFIT];
/// A table that cannot take the statement, such as a view, or one whose key is deferrable. The first row may be the
/// first to show it.
const UNFIT: &str = "55000";

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// A sink that writes a table.
#[derive(Clone, Debug)]
pub struct Postgres {
    /// Where the table is.
    pub server: Server,
    /// It is made if it is missing.
    pub table: TableName,
    /// The columns by which a row replaces an earlier one; none to append.
    pub key: Vec<String>,
    /// For connecting, and for each statement.
    pub timeout: Duration,
    /// What one statement holds.
    pub batch: Batching,
}

struct Writer {
    settings: Postgres,
    context: Context,
    connection: Connection,
    insert: String,
    row: Row,
    held: Held,
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = if self.key.is_empty() { String::new() } else { format!(", by {}", self.key.join(", ")) };
        write!(f, "the table {} in {}{by}", self.table, self.server)
    }
}

#[async_trait]
impl Sink for Postgres {
    fn age(&self) -> Duration {
        self.batch.age
    }

    fn check(&self, inputs: &[Input]) -> Result<(), String> {
        let names: Vec<_> = shared_columns(inputs)?.iter().map(|column| column.name.as_str()).collect();
        for (index, name) in self.key.iter().enumerate() {
            if !names.contains(&name.as_str()) {
                return Err(format!("`key`: there is no column `{name}`, only {}", names.join(", ")));
            }
            if self.key[..index].contains(name) {
                return Err(format!("`key`: `{name}` is named twice"));
            }
        }
        names.into_iter().try_for_each(sql::check_name)
    }

    async fn open(&self, context: &Context, _: Option<&[u8]>) -> Result<(Box<dyn Destination>, Resume)> {
        let columns = shared_columns(&context.shard.node.inputs).map_err(Error::Refused)?;
        let connection = self.server.connect(self.timeout).await?;
        let (insert, mut row) = match self.set_up(&connection, context, columns).await {
            Ok(Ok(ready)) => ready,
            Ok(Err(why)) => return Err(Error::Refused(format!("cannot use {self}: {why}"))),
            Err(fault) if fault.is_in(&["42P10"]) => {
                return Err(Error::Refused(format!(
                    "cannot use {self}: it needs a primary key or a unique index on `key`"
                )));
            }
            Err(fault) if fault.is_in(&SETUP_FAULTS) => {
                return Err(Error::Refused(format!("cannot use {self}: {fault}")));
            }
            Err(fault) => return Err(connection.failed(&format!("set up {}", self.table), &fault)),
        };
        let (resume, settings, context) = (row.resume(context)?, self.clone(), context.clone());
        Ok((Box::new(Writer { settings, context, connection, insert, row, held: Held::default() }), resume))
    }
}

impl Postgres {
    /// Gives the statement that inserts, and the shard's position; or says why the table does not fit.
    async fn set_up(
        &self,
        connection: &Connection,
        context: &Context,
        columns: &[Column],
    ) -> Result<Result<(String, Row), String>, Fault> {
        connection.begin().await?;
        let is_new = table::ensure(connection, &self.table, &sql::create(&self.table, columns, &self.key)).await?;
        let found = table::columns(connection, &self.table).await?;
        let insert = match sql::fit(columns, &found) {
            Ok(types) => sql::insert(&self.table, columns, &types, &self.key),
            Err(why) => return Ok(Err(why)),
        };
        // Privileges and indexes are found wanting now, and not at the first record.
        connection.query(&format!("EXPLAIN {insert}"), &[(&"[]", Type::TEXT)]).await?;
        let row = Row::claim(connection, &self.table, context, is_new).await?;
        connection.run("COMMIT").await?;
        if is_new {
            tracing::info!("made {self}");
        }
        Ok(Ok((insert, row)))
    }
}

impl Writer {
    async fn insert(&self, items: &[Item], rejects: &mut Rejects) -> Result<(), Fault> {
        let (connection, mut batches) = (&self.connection, Batches::of(items, self.settings.batch));
        connection.begin().await?;
        connection.run("SAVEPOINT batch").await?;
        while let Some(batch) = batches.pop() {
            let rows = String::from_utf8_lossy(&json_array(batch)).into_owned();
            match connection.query(&self.insert, &[(&rows, Type::TEXT)]).await {
                Ok(_) => connection.run("RELEASE batch; SAVEPOINT batch").await?,
                Err(fault) if fault.is_in(&ROW_FAULTS) => {
                    connection.run("ROLLBACK TO batch").await?;
                    if let Some(item) = batches.halve(batch) {
                        rejects.refuse(item.at.clone(), item.record(), format!("PostgreSQL refused it: {fault}"));
                    }
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Opening the table again tells an outage from a change that needs a person.
    fn failed(&self, fault: &Fault) -> Error {
        if fault.is_in(&[UNFIT]) {
            return Error::Refused(format!("cannot use {}: {fault}", self.settings));
        }
        self.connection.failed(&format!("write {}", self.settings.table), fault)
    }
}

#[async_trait]
impl Destination for Writer {
    async fn write(&mut self, records: &Records<'_>, rejects: &mut Rejects) -> Result<()> {
        let rows = records.rows(rejects)?;
        for ((record, _), json) in rows.records.iter().zip(untimed::to_json(&records.input.columns, &rows.columns)?) {
            let original = (json != record.value).then(|| record.value.to_vec());
            self.held.push(Item { at: records.position(record), json, original });
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.held.fills(self.settings.batch)
    }

    fn age(&self) -> Duration {
        self.settings.batch.age
    }

    async fn prepare(&mut self, _: &Step<'_>) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn commit(&mut self, step: &Step<'_>, rejects: &mut Rejects) -> Result<()> {
        let items = self.held.take();
        self.insert(&items, rejects).await.map_err(|fault| self.failed(&fault))?;
        let to = Row::encode(&self.context, step.to, rejects)?;
        self.row.advance(&self.connection, to).await.map_err(|fault| self.failed(&fault))?;
        self.connection.run("COMMIT").await.map_err(|fault| self.failed(&fault))
    }

    async fn confirm(&mut self) -> Result<()> {
        self.row.confirm(&self.connection, &self.settings.table).await.map_err(|fault| self.failed(&fault))
    }
}
