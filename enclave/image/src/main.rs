//! Sealion's enclave: a node behind three links to the host.

use enclave_link::Link;

fn main() {
    // Unwinding would end one thread and leave the others relaying without it.
    std::panic::set_hook(Box::new(|_| std::process::abort()));
    let link = |index| Box::new(Link::new(index)) as Box<dyn node::Link>;
    node::run(
        attest::Sealer::enclave(),
        Some(enclave_link::heap_size()),
        [link(0), link(1), link(2)],
    );
}
