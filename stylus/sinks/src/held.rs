//! The records of a step, for a destination that holds them in memory and sends them as JSON arrays.

use std::time::Duration;

use stylus_client::protocol::Position;

/// How much goes in one transaction or request.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    /// The most records.
    pub records: usize,
    /// The most bytes, unless one record has more.
    pub bytes: usize,
    /// The longest that a record waits for others.
    pub age: Duration,
}

/// One record.
pub(crate) struct Item {
    pub(crate) at: Position,
    /// What is sent.
    pub(crate) json: Vec<u8>,
    /// What the log has, if that is something else.
    pub(crate) original: Option<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct Held {
    items: Vec<Item>,
    bytes: usize,
}

/// The batches of a step, in order. One that is refused is halved, until the record at fault is alone.
pub(crate) struct Batches<'a> {
    /// The next comes last.
    left: Vec<&'a [Item]>,
}

impl Held {
    pub(crate) fn push(&mut self, item: Item) {
        self.bytes += item.json.len().max(item.record().len());
        self.items.push(item);
    }

    pub(crate) fn fills(&self, batching: Batching) -> bool {
        self.items.len() >= batching.records || self.bytes >= batching.bytes
    }

    pub(crate) fn take(&mut self) -> Vec<Item> {
        std::mem::take(self).items
    }
}

impl Item {
    pub(crate) fn record(&self) -> &[u8] {
        self.original.as_ref().unwrap_or(&self.json)
    }
}

impl<'a> Batches<'a> {
    pub(crate) fn of(mut items: &'a [Item], batching: Batching) -> Self {
        let mut left = Vec::new();
        while !items.is_empty() {
            // Each takes a comma or a bracket.
            let mut total = 1;
            let fits = |item: &&Item| {
                total += item.json.len() + 1;
                total <= batching.bytes
            };
            let (batch, rest) = items.split_at(items.iter().take(batching.records).take_while(fits).count().max(1));
            left.push(batch);
            items = rest;
        }
        left.reverse();
        Self { left }
    }

    pub(crate) fn pop(&mut self) -> Option<&'a [Item]> {
        self.left.pop()
    }

    /// Puts back the halves of a batch that was refused, or gives its only record.
    pub(crate) fn halve(&mut self, batch: &'a [Item]) -> Option<&'a Item> {
        if let [alone] = batch {
            return Some(alone);
        }
        let (first, second) = batch.split_at(batch.len() / 2);
        self.left.extend([second, first]);
        None
    }
}

pub(crate) fn json_array(batch: &[Item]) -> Vec<u8> {
    let values: Vec<_> = batch.iter().map(|item| item.json.as_slice()).collect();
    [&b"["[..], &values.join(&b','), b"]"].concat()
}

#[cfg(test)]
mod tests {
    use stylus::Offset;
    use stylus_client::protocol::PartitionId;

    use super::*;

    #[test]
    fn batches_keep_to_both_limits_and_halves_keep_the_order() {
        let at = Position { of: PartitionId::new("a", 0), offset: Offset(0) };
        let item = |json: &str| Item { at: at.clone(), json: json.into(), original: None };
        let items = ["1", "2", "3", "4444", "5555", "6", "777777777777", "8"].map(item);
        let mut batches = Batches::of(&items, Batching { records: 3, bytes: 11, age: Duration::ZERO });
        let first = batches.pop().unwrap();
        assert!(batches.halve(first).is_none());
        let rest: Vec<_> = std::iter::from_fn(|| batches.pop()).map(json_array).collect();
        assert_eq!(rest.concat(), b"[1][2,3][4444,5555][6][777777777777][8]");
    }
}
