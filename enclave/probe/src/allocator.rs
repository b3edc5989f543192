//! Grows, shrinks and frees blocks of the sizes that the allocator keeps on shelves, and beyond.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use enclave_heap::Allocator;

static USED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new(&USED);

/// What has gone wrong, if anything.
pub(crate) fn first_fault() -> Option<&'static str> {
    let (before, mut state) = (USED.load(Relaxed), 1_u64);
    let mut random = |below: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % below
    };
    let mut blocks = vec![Vec::new(); 255];
    for _ in 0..200_000 {
        let (index, longest) = (random(blocks.len()), [64, 2_400, 20_000][random(3)]);
        let (block, mark, len) = (&mut blocks[index], index as u8 + 1, random(longest));
        if random(4) == 0 {
            *block = vec![0; len];
            if block.iter().any(|&byte| byte != 0) {
                return Some("a zeroed block is not");
            }
            block.fill(mark);
        }
        block.reserve_exact(len.saturating_sub(block.len()));
        block.resize(len, mark);
        block.shrink_to_fit();
        if block.iter().fold(0, |bits, byte| bits | byte ^ mark) != 0 {
            return Some("a block has lost its bytes");
        }
    }
    let held: usize = blocks.iter().map(Vec::len).sum();
    if USED.load(Relaxed) < held {
        return Some("the count is too low");
    }
    drop(blocks);
    (USED.load(Relaxed) > before + (6 << 20)).then_some("the shelves hold too much")
}
