//! The enclave of `sealion-tls`.

use std::sync::atomic::AtomicUsize;

use enclave_heap::Allocator;
use enclave_link::Link;
use enclave_memory as _;

static HEAP_USED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new(&HEAP_USED);

fn main() {
    // Unwinding would end one thread and leave its clients waiting.
    std::panic::set_hook(Box::new(|_| std::process::abort()));
    for feature in std::env::args_os() {
        cpufeatures::allow(&feature.to_string_lossy());
    }
    let heap = tls_core::Heap {
        used: &HEAP_USED,
        size: enclave_link::heap_size(),
    };
    tls_core::run(attest::Sealer::enclave(), heap, Link::new);
}
