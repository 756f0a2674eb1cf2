//! What every command's process sets up: its threads, its log, and when it must stop.

use anyhow::{Context, anyhow, bail};
use tokio::signal::unix::{SignalKind, signal};

/// Set by `run` for its children, to its process id.
pub(crate) const SUPERVISOR_VARIABLE: &str = "STYLUS_SUPERVISOR";

/// Planning and evaluating SQL recurse. Stack that is not used costs no memory.
pub(crate) const STACK_BYTES: usize = 64 << 20;

/// Runs a command to its end.
pub(crate) fn run<F: Future<Output = anyhow::Result<()>>>(
    command: impl FnOnce() -> F + Send + 'static,
) -> anyhow::Result<()> {
    end_with_supervisor()?;
    share_freed_memory();
    let main = move || {
        // The async threads only move bytes; computing and files have threads of their own.
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(std::thread::available_parallelism().map_or(1, usize::from).min(4));
        let runtime = runtime.thread_stack_size(STACK_BYTES).enable_all().build().context("cannot start threads")?;
        // A write past `ulimit -f` then fails with an error, where it would have killed the process.
        let _ = runtime.block_on(async { signal(SignalKind::from_raw(libc::SIGXFSZ)) })?;
        let outcome = tokio::task::LocalSet::new().block_on(&runtime, command());
        // A thread may be blocked on standard input for ever.
        runtime.shutdown_background();
        outcome
    };
    let main = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(main).context("cannot start a thread")?;
    main.join().unwrap_or_else(|_| Err(anyhow!("stopped by a bug; please report the lines above")))
}

/// glibc gives each thread an arena of its own, and each arena keeps what was freed in it. Steps move
/// between threads, so that multiplies the memory that a process holds.
#[expect(unsafe_code, reason = "glibc's settings have no safe wrapper")]
fn share_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and no other thread has been started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Has the kernel kill a child of `run` when `run` ends, however that ends.
fn end_with_supervisor() -> anyhow::Result<()> {
    let Ok(supervisor) = std::env::var(SUPERVISOR_VARIABLE) else { return Ok(()) };
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    if std::os::unix::process::parent_id().to_string() != supervisor {
        bail!("the `stylus run` that started this process has ended");
    }
    Ok(())
}

/// Resolves at the next SIGINT or SIGTERM, which from now on no longer end the process.
pub(crate) fn stop_signal() -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
