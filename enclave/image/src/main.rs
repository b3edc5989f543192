//! Sealion's enclave: a node behind its links to the host.

use enclave_heap::Allocator;
use enclave_link::Link;
use enclave_memory as _;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new(&node::HEAP_USED);

fn main() {
    // Unwinding would end one thread and leave the others relaying without it.
    std::panic::set_hook(Box::new(|_| std::process::abort()));
    for feature in std::env::args_os() {
        cpufeatures::allow(&feature.to_string_lossy());
    }
    node::run(
        attest::Sealer::enclave(),
        Some(enclave_link::heap_size()),
        |id| Box::new(Link::new(id.index() as u8)),
    );
}

/// Arti captures a backtrace in each internal error, and makes some of those ahead of need: two for
/// every descriptor that it reads. The enclave's unwinder takes about a second over one, which
/// nobody could ever be shown.
#[allow(
    unsafe_code,
    reason = "the name is the one that the linker's --wrap looks for"
)]
#[unsafe(export_name = "__wrap__Unwind_Backtrace")]
extern "C" fn no_backtrace() -> std::ffi::c_int {
    const END_OF_STACK: std::ffi::c_int = 5;
    END_OF_STACK
}
