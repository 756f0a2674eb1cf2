//! How a query's operators share its memory.
//!
//! DataFusion's fair pool refuses an operator that starts after the others have filled it, and the query fails although
//! they could spill. Here each gets enough to go on with. The others' shares shrink by as much, so they spill next.

use std::fmt;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

#[derive(Debug)]
pub(super) struct Pool {
    fair: FairSpillPool,
    /// What an operator may always hold. One that can spill gets only its first batch so.
    floor_bytes: usize,
}

impl Pool {
    pub(super) fn new(memory_bytes: usize, floor_bytes: usize) -> Self {
        Self { fair: FairSpillPool::new(memory_bytes), floor_bytes }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(formatter)
    }
}

impl MemoryPool for Pool {
    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let could_spill = reservation.consumer().can_spill() && reservation.size() > 0;
        if could_spill || reservation.size().saturating_add(bytes) > self.floor_bytes {
            return self.fair.try_grow(reservation, bytes);
        }
        self.fair.grow(reservation, bytes);
        Ok(())
    }

    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.fair.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.fair.shrink(reservation, bytes);
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}
