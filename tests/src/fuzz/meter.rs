//! An allocator that knows how much each thread has held.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The system's allocator, with a count.
pub struct Meter;

thread_local! {
    /// The bytes held now and at the most, since the last measurement began.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn add(bytes: isize) {
    let (now, peak) = HELD.get();
    let now = now.saturating_add(bytes);
    HELD.set((now, peak.max(now)));
}

#[expect(unsafe_code, reason = "an allocator has no safe interface")]
// SAFETY: each call is passed on to `System` unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        add(layout.size().cast_signed());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        add(layout.size().cast_signed());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        add(-layout.size().cast_signed());
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub(super) fn peak_during<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HELD.set((0, 0));
    drop(std::hint::black_box(Box::new(0_u8)));
    assert!(HELD.get().1 > 0, "the meter is not the global allocator");
    (work(), HELD.get().1.cast_unsigned())
}
