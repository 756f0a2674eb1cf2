//! A runtime in which only one thread ever runs, and time moves only when nothing else can.
//!
//! `tokio::fs` goes through the blocking pool whatever the seams say. So the pool has one thread, which is made when
//! there is work, waits until the runtime is idle, does all the work in order while the runtime waits, and ends.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, Default, PartialEq)]
enum Pool {
    #[default]
    Empty,
    Waiting,
    Running,
    /// The run is over, and the runtime must be able to shut down.
    Free,
}

#[derive(Default)]
struct Turns {
    pool: Mutex<Pool>,
    changed: Condvar,
}

impl Turns {
    fn change(&self, from: Pool, to: Pool) {
        let mut pool = self.pool.lock();
        if *pool == from {
            *pool = to;
            self.changed.notify_all();
        }
    }

    fn wait_while(&self, state: Pool) {
        self.changed.wait_while(&mut self.pool.lock(), |pool| *pool == state);
    }
}

struct FreeOnDrop(Arc<Turns>);

impl Drop for FreeOnDrop {
    fn drop(&mut self) {
        *self.0.pool.lock() = Pool::Free;
        self.0.changed.notify_all();
    }
}

/// Runs `work`, and then drops every task that it left.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let turns = Arc::new(Turns::default());
    let [made, started, stopped, idle] = [(); 4].map(|()| turns.clone());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .max_blocking_threads(1)
        .thread_keep_alive(Duration::ZERO)
        // Of all the hooks, only this one runs on the thread that asks for a new one.
        .thread_name_fn(move || {
            made.change(Pool::Empty, Pool::Waiting);
            "lockstep".into()
        })
        .on_thread_start(move || started.wait_while(Pool::Waiting))
        .on_thread_stop(move || stopped.change(Pool::Running, Pool::Empty))
        .on_thread_park(move || {
            idle.change(Pool::Waiting, Pool::Running);
            idle.wait_while(Pool::Running);
        })
        .build()
        .unwrap();
    let _free = FreeOnDrop(turns);
    runtime.block_on(work)
}
