//! A terminal for a command to write to.

use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

/// The side of a terminal that shows what is written, without waiting for more; and the side for a program.
#[expect(unsafe_code, reason = "`openpty` has no safe wrapper among our libraries")]
pub fn terminal() -> (File, OwnedFd) {
    let (mut screen, mut program) = (0, 0);
    // SAFETY: it fills the two integers with new descriptors, which nothing else owns.
    let (screen, program) = unsafe {
        assert_eq!(libc::openpty(&raw mut screen, &raw mut program, null_mut(), null_mut(), null_mut()), 0);
        (File::from_raw_fd(screen), OwnedFd::from_raw_fd(program))
    };
    rustix::fs::fcntl_setfl(&screen, rustix::fs::OFlags::NONBLOCK).unwrap();
    (screen, program)
}
