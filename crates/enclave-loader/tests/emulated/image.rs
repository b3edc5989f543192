//! Laying a program out, and scanning its code.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::process::Command;

use enclave_loader::scan::forbidden_instructions;
use enclave_loader::{EnclaveSize, Error, Image};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::probe::{self, ELF, IMAGE};

#[test]
fn the_layout_is_byte_for_byte_that_of_fortanixs_tool() {
    let folder = tempfile::tempdir().unwrap();
    let elf = folder.path().join("probe");
    fs::write(&elf, &*ELF).unwrap();
    for &size in EnclaveSize::ALL {
        let status = Command::new("ftxsgx-elf2sgxs")
            .arg(&elf)
            .arg(format!("--heap-size={}", size.heap_size()))
            .arg(format!("--stack-size={}", Image::STACK_SIZE))
            .arg(format!("--threads={}", size.threads()))
            .status();
        if status
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            // Unlike `eprintln!`, this is not captured.
            writeln!(std::io::stderr(), "skipped: ftxsgx-elf2sgxs is not on PATH").unwrap();
            return;
        }
        assert!(status.unwrap().success());
        let theirs = fs::read(elf.with_extension("sgxs")).unwrap();
        let (image, mut ours) = (Image::from_elf(&ELF, size).unwrap(), Vec::new());
        image.sgxs().read_to_end(&mut ours).unwrap();
        assert!(ours == theirs && ours.len() == image.sgxs_len(), "{size}");
    }
}

#[test]
fn the_memory_size_covers_heap_stacks_and_program() {
    let fixed =
        EnclaveSize::Small.heap_size() + EnclaveSize::Small.threads() as u64 * Image::STACK_SIZE;
    assert!((fixed + 1..fixed + 2 * ELF.len() as u64).contains(&IMAGE.memory_size()));
}

#[test]
fn the_enclave_knows_the_size_of_its_heap() {
    assert_eq!(probe::run("heap", vec![]).unwrap(), (256 << 20).to_string());
}

#[test]
fn the_enclaves_own_memory_functions_are_right() {
    assert_eq!(probe::run("memory", vec![]).unwrap(), "None");
}

#[test]
fn the_enclaves_own_allocator_keeps_every_byte_and_few_blocks() {
    assert_eq!(probe::run("allocator", vec![]).unwrap(), "None");
}

#[test]
fn what_is_no_enclave_program_is_refused() {
    let native = fs::read(std::env::current_exe().unwrap()).unwrap();
    for bytes in [b"", &ELF[..ELF.len() / 2], &native] {
        assert!(matches!(
            Image::from_elf(bytes, EnclaveSize::Small),
            Err(Error::BadImage(_))
        ));
    }
}

#[test]
fn the_probe_holds_no_forbidden_instruction() {
    assert_eq!(forbidden_instructions(&ELF).unwrap(), []);
}

#[test]
fn the_scan_finds_planted_instructions_but_not_their_bytes_in_an_operand() {
    let file = object::File::parse(&ELF[..]).unwrap();
    let (text, entry) = (
        file.section_by_name(".text").unwrap(),
        file.symbol_by_name("sgx_entry").unwrap(),
    );
    let offset = (entry.address() - text.address() + text.file_range().unwrap().0) as usize;
    let scan_with = |code: &[u8]| {
        let mut elf = ELF.clone();
        // The first instruction there is nine bytes long.
        elf[offset..][..9].fill(0x90);
        elf[offset..][..code.len()].copy_from_slice(code);
        forbidden_instructions(&elf)
            .unwrap()
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
    };
    for (code, name) in [
        ([0x0f, 0xa2], "CPUID"),
        ([0x0f, 0x05], "SYSCALL"),
        ([0x0f, 0x31], "RDTSC"),
        ([0xcd, 0x80], "INT"),
    ] {
        assert_eq!(
            scan_with(&code),
            [format!("{name} at {:#x}, in sgx_entry", entry.address())]
        );
    }
    assert!(scan_with(&[0xb8, 0x0f, 0xa2, 0x0f, 0x05]).is_empty());
}

#[test]
#[allow(unsafe_code)]
fn the_runner_does_not_put_the_vdso_ahead_of_libc() {
    // SAFETY: the strings end in NUL, and RTLD_NOLOAD runs no library's code.
    let [found, libcs] = unsafe {
        let libc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        [libc::RTLD_DEFAULT, libc].map(|scope| libc::dlsym(scope, c"clock_gettime".as_ptr()))
    };
    assert_eq!(found, libcs);
}
