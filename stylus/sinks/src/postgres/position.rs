//! A shard's row in `stylus_positions`, which changes in the same transaction as the rows that it delivers.
//!
//! The row moves only from the value that the shard last saw, and only under the newest epoch. So neither a copy that
//! has been fenced nor one whose database was restored under it can commit. The row also holds the step's rejects, as
//! the shard may die before its journal has them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stylus::Result;
use stylus::versioned::Format;
use tokio_postgres::types::Type;

use super::server::{Connection, Fault};
use super::sql::TableName;
use super::{Parameter, table};
use crate::{Context, Positions, Rejects, Resume};

const POSITION: Format = Format { name: "position in PostgreSQL", version: 1 };
const REJECTS: Format = Format { name: "list of rejects", version: 1 };
const TABLE: &str = "stylus_positions";
const IS_OURS: &str = "target = $1 AND shard = $2 AND epoch = $3 AND position = $4";

pub(super) struct Row {
    table: TableName,
    target: String,
    shard: String,
    epoch: i64,
    /// As it was last read or written. Empty before the first step.
    position: Vec<u8>,
    /// As they were read at the start.
    rejects: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Position {
    offsets: Positions,
    stream_numbers: BTreeMap<String, u32>,
}

impl Row {
    /// Fences earlier copies, having waited for any that is committing. A table that `is_new` has had nothing.
    pub(super) async fn claim(
        connection: &Connection,
        target: &TableName,
        context: &Context,
        is_new: bool,
    ) -> Result<Self, Fault> {
        let (table, target, shard) = (target.beside(TABLE), target.name.clone(), context.name());
        let create = format!(
            "CREATE TABLE {table} (target text, shard text, epoch bigint NOT NULL, position bytea NOT NULL, \
             rejects bytea NOT NULL, PRIMARY KEY (target, shard))"
        );
        table::ensure(connection, &table, &create).await?;
        if is_new {
            let forget = format!("UPDATE {table} SET position = '', rejects = '' WHERE target = $1");
            connection.query(&forget, &[(&target, Type::TEXT)]).await?;
        }
        let claim = format!(
            "INSERT INTO {table} AS p VALUES ($1, $2, $3, '', '') ON CONFLICT (target, shard) \
             DO UPDATE SET epoch = $3 WHERE p.epoch <= $3 RETURNING p.position, p.rejects"
        );
        let epoch = context.epoch.0.cast_signed();
        let rows =
            connection.query(&claim, &[(&target, Type::TEXT), (&shard, Type::TEXT), (&epoch, Type::INT8)]).await?;
        let row =
            rows.first().ok_or_else(|| Fault::Broken(format!("a later copy of {shard} holds its row in {table}")))?;
        Ok(Self { position: row.try_get(0)?, rejects: row.try_get(1)?, table, target, shard, epoch })
    }

    /// Where the database stood when it was claimed.
    pub(super) fn resume(&mut self, context: &Context) -> Result<Resume> {
        if self.position.is_empty() {
            return Ok(Resume::At { positions: Positions::new(), rejects: Rejects::default() });
        }
        let Position { offsets: mut positions, stream_numbers } = POSITION.decode(&self.position)?;
        let mut rejects: Rejects = REJECTS.decode(&std::mem::take(&mut self.rejects))?;
        let is_replaced = |stream: &String| {
            stream_numbers.get(stream).zip(context.stream_numbers.get(stream)).is_some_and(|(was, now)| was != now)
        };
        positions.retain(|of, _| !is_replaced(&of.stream));
        rejects.list.retain(|it| !is_replaced(&it.at.of.stream));
        Ok(Resume::At { positions, rejects })
    }

    /// What [`Self::advance`] stores.
    pub(super) fn encode(context: &Context, to: &Positions, rejects: &Rejects) -> Result<(Vec<u8>, Vec<u8>)> {
        let position = Position { offsets: to.clone(), stream_numbers: context.stream_numbers.clone() };
        Ok((POSITION.encode(&position)?, REJECTS.encode(rejects)?))
    }

    pub(super) async fn advance(&mut self, connection: &Connection, to: (Vec<u8>, Vec<u8>)) -> Result<(), Fault> {
        let update = format!("UPDATE {} SET position = $5, rejects = $6 WHERE {IS_OURS} RETURNING 1", self.table);
        self.ours(connection, &update, &[(&to.0, Type::BYTEA), (&to.1, Type::BYTEA)]).await?;
        self.position = to.0;
        Ok(())
    }

    /// Fails if the row has changed, or `target` has been dropped.
    pub(super) async fn confirm(&self, connection: &Connection, target: &TableName) -> Result<(), Fault> {
        let select = format!("SELECT 1 FROM {} WHERE {IS_OURS} AND to_regclass($5) IS NOT NULL", self.table);
        self.ours(connection, &select, &[(&target.to_string(), Type::TEXT)]).await
    }

    async fn ours(&self, connection: &Connection, statement: &str, more: &[Parameter<'_>]) -> Result<(), Fault> {
        let own: [Parameter<'_>; 4] = [
            (&self.target, Type::TEXT),
            (&self.shard, Type::TEXT),
            (&self.epoch, Type::INT8),
            (&self.position, Type::BYTEA),
        ];
        if connection.query(statement, &[&own[..], more].concat()).await?.is_empty() {
            return Err(Fault::Broken(format!(
                "the table, or its position in {}, is not as this shard left it",
                self.table
            )));
        }
        Ok(())
    }
}
