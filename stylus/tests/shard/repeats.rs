//! A processor that is not deterministic is found out when its steps are repeated.

use stylus::Result;
use stylus::processor::{Advance, Context, InputTime, Processor, Records};

use crate::rig::{RULES, Rig, batch, node, source, stream, until};
use crate::small;

/// Emits each run of records as many times as it is told, which no journal entry records.
struct Echo(usize);

impl Processor for Echo {
    fn process(&mut self, _: usize, records: &Records, context: &mut Context<'_>) -> Result<()> {
        (0..self.0).try_for_each(|_| context.emit(0, records.columns(), None))
    }

    fn advance(&mut self, inputs: &[InputTime], _: &mut Context<'_>) -> Result<Advance> {
        Ok(Advance { watermarks: vec![inputs[0].watermarks.clone()], pending: false })
    }
}

#[tokio::test]
async fn a_repeat_that_differs_is_counted_in_the_journal_and_not_emitted() {
    let (rig, node) = (Rig::new(&[stream("a", 1)]).await, node("echo", 1, vec![source("a", 1, RULES)]));
    // Each life reads one more record, after it has repeated the steps of all the earlier ones.
    for (copies, differing, results) in [(1, 0, 1), (1, 0, 2), (2, 2, 4)] {
        let running = rig.start(&node, 0, rig.log(), small(), Echo(copies));
        rig.append([batch("a", 0, [0])]).await;
        let emitted = async || rig.entry(&node, 0).await.marks.get("echo").and_then(|it| it.ends.get(&0).copied());
        until("the record is read", async || emitted().await.is_some_and(|end| end.0 >= results)).await;
        running.kill().await;
        assert_eq!(rig.entry(&node, 0).await.differing, differing);
        assert_eq!(rig.client.stream("echo").await.unwrap().partitions[0].end.0, results);
    }
}
