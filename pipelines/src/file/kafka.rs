//! A `kafka` table: how to use a cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use super::table::{Table, Value};
use super::units;
use crate::Error;
use crate::error::Place;

const MOST_REPLICAS: u32 = 16;

/// What a file says of a Kafka cluster. Whatever it leaves out has a default.
#[derive(Clone, Debug, Default)]
pub struct Kafka {
    /// The least time between a shard's steps.
    pub step_interval: Option<Duration>,
    /// The copies of each topic that is made.
    pub replicas: Option<u32>,
    /// librdkafka's, by name.
    pub properties: BTreeMap<String, Property>,
}

/// The value of one of librdkafka's properties.
#[derive(Clone)]
pub struct Property {
    /// It may be a password.
    pub value: String,
    place: Place,
}

impl Kafka {
    /// The table `kafka` in `parent`, if it has one.
    pub(super) fn read(parent: &Table<'_>, folder: &Path) -> Result<Option<Self>, Error> {
        let Some(table) = parent.get("kafka").map(Value::table).transpose()? else { return Ok(None) };
        table.allow(&["step_interval", "replicas", "properties"], &[])?;
        let mut kafka = Self {
            step_interval: table.get("step_interval").map(units::duration).transpose()?,
            replicas: table.get("replicas").map(|value| value.count(MOST_REPLICAS)).transpose()?,
            properties: BTreeMap::new(),
        };
        kafka.add_properties("", &table.table("properties")?, folder)?;
        Ok(Some(kafka))
    }

    /// TOML reads a name with dots and no quotes as tables within tables.
    fn add_properties(&mut self, prefix: &str, table: &Table<'_>, folder: &Path) -> Result<(), Error> {
        for item in table.values() {
            let name = format!("{prefix}{}", item.key);
            if item.is_table() {
                self.add_properties(&format!("{name}."), &item.table()?, folder)?;
                continue;
            }
            let mut value = item.plain()?;
            // `probe` has librdkafka look in the system's usual places.
            if name.ends_with(".location") && !matches!(value.as_str(), "" | "probe") {
                value = folder.join(value).to_string_lossy().into_owned();
            }
            self.properties.insert(name, Property { value, place: item.text_place() });
        }
        Ok(())
    }
}

impl Property {
    /// An error at its line.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        self.place.error(message.to_string())
    }
}

impl fmt::Debug for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Property").finish_non_exhaustive()
    }
}
