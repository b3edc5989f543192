//! The SGX device, enclave memory, the signature, AESM and the PCCS.

use std::fs;
use std::path::Path;

use enclave_loader::Pccs;

use super::Diagnosis;
use crate::config::{EnclaveMode, HostOptions};
use crate::{enclave, quotes};

const NODES: &str = "/sys/devices/system/node";
/// The image, its stacks and SGX's own tables.
const BESIDES_HEAP: u64 = 64 << 20;

pub(super) fn examine(found: &mut Diagnosis, options: &HostOptions) {
    let (platform, is_real) = (
        enclave::platform(options),
        options.mode == EnclaveMode::Hardware,
    );
    match platform.probe() {
        Err(cause) => found.fail(
            "SGX",
            format_args!("It cannot run: {cause}. EnclaveMode none needs no SGX."),
        ),
        Ok(()) if is_real => found.pass(
            "SGX",
            "The CPU has it, and this user may open /dev/sgx_enclave.",
        ),
        Ok(()) => found.warn("SGX", "The enclave is emulated, which protects nothing."),
    }
    if !options.sgx.signatures.is_empty() {
        found.check(
            "signature",
            enclave::check_signature(options),
            "It is for this image.",
        );
    }
    if is_real {
        memory(
            found,
            Path::new(NODES),
            enclave::heap_size(options.size) + BESIDES_HEAP,
        );
        let answer = quotes::quoting_enclave(&platform, &options.sgx).target().map_err(|cause| {
            format!("The relay would not be attested: {cause}. Install Intel's sgx-aesm-service with its ECDSA plugins, and start aesmd.")
        });
        found.check("AESM", answer, "It has a quoting enclave.");
    }
    if let Some(url) = options
        .sgx
        .pccs
        .as_deref()
        .or(is_real.then_some(Pccs::LOCAL))
    {
        let answer = Pccs::new(url).probe().map_err(|cause| {
            format!("The relay would not be attested: {cause}. Start sgx-dcap-pccs, or name your provider's in PCCS.")
        });
        found.check("PCCS", answer, format_args!("{url} has collateral."));
    }
}

fn memory(found: &mut Diagnosis, nodes: &Path, needed: u64) {
    let size = |node: fs::DirEntry| {
        fs::read_to_string(node.path().join("x86/sgx_total_bytes"))
            .ok()?
            .trim()
            .parse::<u64>()
            .ok()
    };
    let total: u64 = fs::read_dir(nodes)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(size)
        .sum();
    let sizes = format!(
        "The CPU has {} MiB for enclaves, and this EnclaveSize takes {}.",
        total >> 20,
        needed >> 20
    );
    match total {
        0 => found.warn("memory", "The kernel shows no memory for enclaves. That takes SGX, and Linux 5.17 or later."),
        _ if total >= needed => found.pass("memory", sizes),
        _ => found.warn("memory", format_args!("{sizes} Paging is slow: raise the PRMRR size in the firmware, or lower EnclaveSize.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enclave_memory_is_added_up_over_the_nodes() {
        let nodes = tempfile::tempdir().unwrap();
        for node in ["node0/x86", "node1/x86"].map(|name| nodes.path().join(name)) {
            fs::create_dir_all(&node).unwrap();
            fs::write(node.join("sgx_total_bytes"), format!("{}\n", 256 << 20)).unwrap();
        }
        let mut found = Diagnosis::default();
        [320, 1088]
            .into_iter()
            .for_each(|mib| memory(&mut found, nodes.path(), mib << 20));
        let text = found.to_string();
        assert!(
            text.starts_with("ok   memory     The CPU has 512 MiB")
                && text.contains("takes 1088. Paging"),
            "{text}"
        );
    }
}
