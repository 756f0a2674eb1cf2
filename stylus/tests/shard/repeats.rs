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
    for (later_copies, differing) in [(1, 0), (2, 2)] {
        let (rig, node) = (Rig::new(&[stream("a", 1)]).await, node("echo", 1, vec![source("a", 1, RULES)]));
        let emitted = async || rig.entry(&node, 0).await.marks.get("echo").and_then(|it| it.ends.get(&0).copied());
        let mut results = 0;
        // The second life repeats the two steps of the first.
        for (copies, records) in [(1, 2), (later_copies, 1)] {
            let running = rig.start(&node, 0, rig.log(), small(), Echo(copies));
            for _ in 0..records {
                rig.append([batch("a", 0, [0])]).await;
                results += copies as u64;
                until("the record is read", async || emitted().await.is_some_and(|end| end.0 >= results)).await;
            }
            running.kill().await;
        }
        assert_eq!(rig.entry(&node, 0).await.differing, differing);
        assert_eq!(rig.client.stream("echo").await.unwrap().partitions[0].end.0, results);
    }
}
