//! Loads an enclave through the Linux SGX driver.

#![allow(unsafe_code)]

use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::ffi::CStr;
use std::io::ErrorKind;
use std::path::Path;

use sgxs::loader::{Load, Tcs};
use sgxs_loaders::isgx::{Device, DriverFamily};

use crate::run::{Exit, Gate, Registers, RunRecord, call_vdso};
use crate::{Error, Fault, Image, Signature};

const DEVICE: &str = "/dev/sgx_enclave";

/// An initialised enclave, entered through the kernel's vDSO.
pub(crate) struct Hardware {
    vdso: usize,
    threads: Vec<u64>,
    _mapping: sgxs_loaders::MappingInfo,
}

pub(crate) fn probe() -> Result<(), Error> {
    open_device(cpu_has_sgx(), Path::new(DEVICE))?;
    kernel_entry().map(drop)
}

impl Hardware {
    pub(crate) fn load(image: &Image, signature: &Signature) -> Result<Self, Error> {
        let sigstruct = signature.sigstruct();
        let mapping = open_device(cpu_has_sgx(), Path::new(DEVICE))?
            .load(
                &mut image.sgxs(),
                sigstruct,
                sigstruct.attributes,
                sigstruct.miscselect,
            )
            .map_err(|error| Error::Hardware(format!("{error:#}")))?;
        Ok(Self {
            vdso: kernel_entry()?,
            threads: mapping
                .tcss
                .iter()
                .map(|tcs| tcs.address() as u64)
                .collect(),
            _mapping: mapping.info,
        })
    }
}

impl Gate for Hardware {
    fn threads(&self) -> Vec<u64> {
        self.threads.clone()
    }

    unsafe fn enter(&self, tcs: u64, registers: &mut Registers) -> Exit {
        // SAFETY: this is the kernel's entry point, and the caller vouches for the rest.
        unsafe { enter_by(self.vdso, tcs, registers) }
    }
}

/// # Safety
/// As for [`call_vdso`].
unsafe fn enter_by(vdso: usize, tcs: u64, registers: &mut Registers) -> Exit {
    let mut record = RunRecord::new(tcs);
    // SAFETY: the caller vouches for this.
    match unsafe { call_vdso(vdso, registers, &mut record) } {
        0 if record.exited() => Ok(()),
        0 => Err(Error::Fault(Fault {
            vector: record.exception_vector,
            instruction: None,
        })),
        errno => Err(Error::Runner(
            std::io::Error::from_raw_os_error(-errno).to_string(),
        )),
    }
}

fn cpu_has_sgx() -> bool {
    const SGX: u32 = 1 << 2;
    __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ebx & SGX != 0
}

fn open_device(cpu_has_sgx: bool, path: &Path) -> Result<Device, Error> {
    if !cpu_has_sgx {
        return Err(Error::NoSgx);
    }
    let device = Device::open(path, DriverFamily::Augusta).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::NoDevice,
        ErrorKind::PermissionDenied => Error::DeviceDenied,
        _ => Error::Device(error),
    })?;
    Ok(device.build())
}

fn kernel_entry() -> Result<usize, Error> {
    vdso_symbol(c"__vdso_sgx_enter_enclave").ok_or(Error::NoVdso)
}

/// Searches the vDSO alone, because this program has a symbol of the same name.
fn vdso_symbol(name: &CStr) -> Option<usize> {
    // SAFETY: both strings end in NUL, and RTLD_NOLOAD runs no library's code.
    let address = unsafe {
        let vdso = libc::dlopen(
            c"linux-vdso.so.1".as_ptr(),
            libc::RTLD_NOW | libc::RTLD_NOLOAD,
        );
        if vdso.is_null() {
            return None;
        }
        libc::dlsym(vdso, name.as_ptr())
    };
    (!address.is_null()).then_some(address as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_cpu_feature_and_a_missing_device_are_told_apart() {
        let folder = tempfile::tempdir().unwrap();
        let absent = folder.path().join("sgx_enclave");
        assert!(matches!(open_device(false, &absent), Err(Error::NoSgx)));
        assert!(matches!(open_device(true, &absent), Err(Error::NoDevice)));
        assert!(matches!(
            open_device(true, folder.path()),
            Err(Error::Device(_))
        ));
    }

    /// Reports as the kernel does, by the offsets in its `struct sgx_enclave_run`. TCS 1 exits
    /// with R8 and R9 swapped, TCS 2 takes a page fault, and any other is an invalid argument.
    #[unsafe(naked)]
    unsafe extern "C" fn mock_vdso() {
        std::arch::naked_asm!(
            "mov r11, [rsp + 8]",
            "mov eax, -22",
            "cmp ecx, 2",
            "jne 3f",
            "cmp qword ptr [r11], 2",
            "ja 3f",
            "mov eax, 0",
            "je 2f",
            "mov dword ptr [r11 + 8], 4",
            "xchg r8, r9",
            "ret",
            "2:",
            "mov dword ptr [r11 + 8], 3",
            "mov word ptr [r11 + 12], 14",
            "3:",
            "ret",
        )
    }

    #[test]
    fn the_vdsos_exits_faults_and_errors_are_told_apart() {
        let mut registers = [1, 2, 3, 4, 5];
        // SAFETY: the mock keeps the vDSO's convention, and enters nothing.
        let mut enter =
            |tcs| unsafe { enter_by(mock_vdso as *const () as usize, tcs, &mut registers) };
        assert!(enter(1).is_ok());
        assert!(matches!(
            enter(2),
            Err(Error::Fault(Fault { vector: 14, .. }))
        ));
        assert!(matches!(enter(3), Err(Error::Runner(_))));
        assert_eq!(registers, [1, 2, 3, 5, 4]);
    }

    #[test]
    fn the_kernels_entry_point_is_never_confused_with_our_hook() {
        assert!(vdso_symbol(c"__vdso_clock_gettime").is_some());
        assert_ne!(kernel_entry().ok(), Some(crate::run::hook_address()));
    }
}
