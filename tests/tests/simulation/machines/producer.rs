//! A producer of orders, some out of order, late or malformed.

use std::time::Duration;

use stylus_client::batch::Builder;
use stylus_client::protocol::{Append, Commit, Guard, PartitionId};

use super::network::Route;
use crate::check::{self, Finding, Ledger};
use crate::pipeline::Shape;
use crate::world::World;

/// So few that no hash table of an operator has tombstones, whose number varies with its random keys and would move
/// the operator's flushes.
const ITEMS: u64 = 8;

pub async fn run(world: &World, id: u64, route: Route, shape: Shape, ledger: &Ledger) -> Result<(), Finding> {
    // An impatient one meets unknown outcomes, and must send again by itself.
    let log = route.client(world.pick(&[None, Some(Duration::from_millis(100))]));
    let (mut sequence, mut orders) = (0, id * 1_000_000..);
    while world.is_stormy() {
        world.pause(0..=world.pick(&[20, 600, 600, 600])).await;
        let (mut appends, mut records) = (Vec::new(), Vec::new());
        for _ in 0..world.draw(1..=2) {
            let (partition, mut batch) = (world.draw(0..=u64::from(shape.partitions) - 1) as u32, Builder::new());
            for id in orders.by_ref().take(world.draw(1..=5) as usize) {
                let order = order(world, id);
                batch.push(order.as_bytes());
                records.push((partition, order));
            }
            appends.push(Append { to: PartitionId::new("orders", partition), batch: batch.finish() });
        }
        let commit = Commit { guard: Guard::Producer { id, sequence }, appends };
        check::persist(world, || log.commit(commit.clone())).await.map_err(|finding| finding.within(&route.name))?;
        ledger.acknowledge(id, records);
        sequence += 1;
    }
    Ok(())
}

fn order(world: &World, id: u64) -> String {
    let ts = world.now().minus(world.millis(0..=world.pick(&[0, 100, 100, 600]))).0 / 1000;
    let cents = if world.one_in(25) { "\"many\"".into() } else { world.draw(0..=999).to_string() };
    format!(r#"{{"id":{id},"ts":{ts},"item":{},"cents":{cents}}}"#, world.draw(1..=ITEMS))
}
