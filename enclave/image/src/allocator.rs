//! The standard allocator, which also counts what is in use.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;

use node::HEAP_USED;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

/// Counts a block that has taken the place of one of `old` bytes, unless there was no room.
#[inline]
fn counted(block: *mut u8, old: usize, new: usize) -> *mut u8 {
    if !block.is_null() {
        HEAP_USED.fetch_add(new.wrapping_sub(old), Relaxed);
    }
    block
}

// SAFETY: each call is passed on unchanged to an allocator that keeps the contract.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        counted(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        counted(unsafe { System.alloc_zeroed(layout) }, 0, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches that the block is ours, and so the system's.
        counted(
            unsafe { System.realloc(block, layout, size) },
            layout.size(),
            size,
        )
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_USED.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
