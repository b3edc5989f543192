//! The enclave of `sealion-eval`.

use std::sync::atomic::AtomicUsize;

use attest::{Reporter, Sealer};
use enclave_heap::Allocator;
use enclave_link::Link;
use enclave_memory as _;

static HEAP_USED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new(&HEAP_USED);

fn main() {
    std::panic::set_hook(Box::new(|_| std::process::abort()));
    let platform = eval_core::Platform {
        sealer: Sealer::enclave(),
        report: |target, data| Reporter::current()?.report(target, data),
        heap_used: &HEAP_USED,
    };
    eval_core::run(platform, Link::new(0));
}
