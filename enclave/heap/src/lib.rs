//! The standard allocator, with a count of what it has given out and shelves of small spare blocks.
//!
//! Under LVI hardening the standard one takes longer than a cell's cipher. Code that allocates for
//! each cell, as Arti does, mostly gets back the block that it has just freed.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{dangling_mut, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// The standard allocator's blocks are aligned to this, and hold 8 bytes more than a multiple of it.
const GRAIN: usize = 16;
/// Up to 2 KiB there is a shelf for each size, and from there to 16 KiB one for every 16 grains.
const FINE: usize = 128;
const COARSE_STEP: usize = 16;
const SHELVES: usize = FINE + 56;
/// What one shelf holds at most, which makes under 6 MiB in all. It counts as in use.
const SHELF_BYTES: usize = 32 << 10;

/// A program's `#[global_allocator]`.
pub struct Allocator {
    shelves: [Shelf; SHELVES],
    used: &'static AtomicUsize,
}

/// A stack of spare blocks of one size. A thread that finds it in use goes without, and never waits.
struct Shelf(AtomicPtr<Spare>);

const IN_USE: *mut Spare = dangling_mut();

/// The start of a spare block.
struct Spare {
    below: *mut Spare,
    /// The size of this one and all below it.
    total: usize,
}

impl Shelf {
    #[inline]
    fn take(&self) -> Option<*mut u8> {
        let top = Some(self.0.swap(IN_USE, Acquire)).filter(|&top| top != IN_USE)?;
        // SAFETY: `put` wrote it, and until the store no other thread can reach it.
        let below = unsafe { top.as_ref() }.map(|spare| spare.below);
        self.0.store(below.unwrap_or(null_mut()), Release);
        below.map(|_| top.cast())
    }

    /// Says whether there was room.
    ///
    /// # Safety
    /// The block is of this shelf's size, and nothing else will use it.
    #[inline]
    unsafe fn put(&self, block: *mut u8, size: usize) -> bool {
        let below = self.0.swap(IN_USE, Acquire);
        if below == IN_USE {
            return false;
        }
        // SAFETY: as in `take`.
        let total = size + unsafe { below.as_ref() }.map_or(0, |spare| spare.total);
        let has_room = total <= SHELF_BYTES;
        // SAFETY: the smallest block is large enough, and all are aligned.
        unsafe { block.cast::<Spare>().write(Spare { below, total }) };
        let top = if has_room { block.cast() } else { below };
        self.0.store(top, Release);
        has_room
    }
}

impl Allocator {
    /// It keeps its count of bytes in `used`.
    pub const fn new(used: &'static AtomicUsize) -> Self {
        let shelves = [const { Shelf(AtomicPtr::new(null_mut())) }; SHELVES];
        Self { shelves, used }
    }

    /// The shelf for such a block if it has one, and what the standard allocator is asked for.
    #[inline]
    fn place(&self, size: usize, align: usize) -> (Option<&Shelf>, Layout) {
        let grains = ((size + 7) / GRAIN).max(1);
        let steps = grains.saturating_sub(FINE).div_ceil(COARSE_STEP);
        let (index, grains) = match steps {
            0 => (grains - 1, grains),
            _ => (FINE + steps - 1, FINE + steps * COARSE_STEP),
        };
        let shelf = self.shelves.get(index).filter(|_| align <= GRAIN);
        let size = shelf.map_or(size, |_| grains * GRAIN + 8);
        // SAFETY: a valid layout is only rounded up. The heap is far smaller than any near the limit.
        let layout = unsafe { Layout::from_size_align_unchecked(size, align.max(GRAIN)) };
        (shelf, layout)
    }

    /// Counts a block that has taken the place of one of `old` bytes, unless there was no room.
    #[inline]
    fn counted(&self, block: *mut u8, old: usize, new: usize) -> *mut u8 {
        if !block.is_null() {
            self.used.fetch_add(new.wrapping_sub(old), Relaxed);
        }
        block
    }
}

// SAFETY: every block is the standard allocator's, under the layout that `place` gives, and is
// with one owner or on one shelf.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (shelf, layout) = self.place(layout.size(), layout.align());
        let spare = shelf.and_then(Shelf::take);
        // SAFETY: the size is not zero.
        spare.unwrap_or_else(|| self.counted(unsafe { System.alloc(layout) }, 0, layout.size()))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (shelf, whole) = self.place(layout.size(), layout.align());
        match shelf.and_then(Shelf::take) {
            Some(spare) => {
                // SAFETY: it is ours, and large enough.
                unsafe { spare.write_bytes(0, layout.size()) };
                spare
            }
            // SAFETY: the size is not zero.
            None => self.counted(unsafe { System.alloc_zeroed(whole) }, 0, whole.size()),
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let old = self.place(layout.size(), layout.align()).1;
        let (shelf, new) = self.place(size, layout.align());
        if new == old {
            return block;
        } else if let Some(spare) = shelf.and_then(Shelf::take) {
            // SAFETY: both blocks are ours and have this much, and the caller gives the old one up.
            unsafe {
                spare.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            return spare;
        }
        // SAFETY: the caller vouches that the block is ours, and so the system's.
        let block = unsafe { System.realloc(block, old, new.size()) };
        self.counted(block, old.size(), new.size())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (shelf, layout) = self.place(layout.size(), layout.align());
        // SAFETY: the caller has done with the block, which `place` sized for this shelf.
        if !shelf.is_some_and(|shelf| unsafe { shelf.put(block, layout.size()) }) {
            self.used.fetch_sub(layout.size(), Relaxed);
            // SAFETY: as in `realloc`.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
