//! ECREATE and EADD: an enclave's address range, filled from an SGXS stream.

use std::ffi::c_int;
use std::ops::Range;
use std::{io, ptr, slice};

use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use sgx_isa::{PageType, SecinfoFlags, Tcs};
use sgxs::sgxs::{CanonicalSgxsReader, Meas, SgxsRead};

use super::Thread;
use crate::Error;
use crate::image::PAGE;

pub(super) const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];
/// `mov eax, 4; enclu`
const EEXIT: [u8; 8] = [0xb8, 4, 0, 0, 0, 0x0f, 0x01, 0xd7];
/// `jmp rbx; int3`, which is all that EEXIT does outside enclave mode.
const JUMP_OUT: [u8; 3] = [0xff, 0xe3, 0xcc];

/// The mapping of one enclave. Blank pages cost nothing until the enclave touches them.
pub(super) struct Memory {
    base: u64,
    size: u64,
    /// Runs of added pages, as offsets, with their protection.
    regions: Vec<(Range<u64>, c_int)>,
}

impl Memory {
    pub(super) fn load(mut sgxs: impl io::Read) -> Result<(Self, Vec<Thread>), Error> {
        let mut reader = CanonicalSgxsReader::new(&mut sgxs);
        let mut next = || {
            reader
                .read_meas()
                .map_err(|error| Error::BadImage(error.to_string()))
        };
        let mut memory = match next()? {
            Some(Meas::ECreate(create)) if { create.size }.is_power_of_two() => {
                Self::reserve(create.size).map_err(Error::Resources)?
            }
            _ => return Err(Error::BadImage("it has no valid ECREATE".to_owned())),
        };

        let mut tcs_pages = Vec::new();
        while let Some(step) = next()? {
            match step {
                Meas::EAdd(page) if page.offset < memory.size => {
                    if page.secinfo.flags.page_type() == PageType::Tcs as u8 {
                        tcs_pages.push(page.offset);
                    }
                    memory.add_page(page.offset, page.secinfo.flags);
                }
                Meas::EExtend { header, data } => {
                    memory.bytes()[header.offset as usize..][..data.len()].copy_from_slice(&data);
                }
                _ => {
                    return Err(Error::BadImage(
                        "a page is unmeasured or misplaced".to_owned(),
                    ));
                }
            }
        }
        let threads = tcs_pages
            .into_iter()
            .map(|page| memory.read_tcs(page))
            .collect();
        memory.patch_eexit()?;
        memory.restrict().map_err(Error::Resources)?;
        Ok((memory, threads))
    }

    /// The offset of `address`, if it is within the enclave.
    pub(super) fn offset(&self, address: u64) -> Option<u64> {
        address
            .checked_sub(self.base)
            .filter(|&offset| offset < self.size)
    }

    /// Whether `len` bytes at `address` are the enclave's and allow `access`.
    pub(super) fn allows(&self, address: u64, len: usize, access: c_int) -> bool {
        self.offset(address).is_some_and(|start| {
            self.regions.iter().any(|(pages, protection)| {
                protection & access == access
                    && pages.contains(&start)
                    && start + len as u64 <= pages.end
            })
        })
    }

    /// Maps `size` writable bytes, aligned to their size as SGX demands.
    fn reserve(size: u64) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), 2 * size as usize, PROT_NONE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let start = start as u64;
        let base = start.next_multiple_of(size);
        for excess in [start..base, base + size..start + 2 * size] {
            // SAFETY: this is part of the mapping just made, and nothing refers to it.
            unsafe { libc::munmap(excess.start as _, (excess.end - excess.start) as usize) };
        }
        let memory = Self {
            base,
            size,
            regions: Vec::new(),
        };
        memory.protect(&(0..size), PROT_READ | PROT_WRITE)?;
        Ok(memory)
    }

    /// Only for use while loading.
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: until `restrict`, the whole range is writable and no thread runs in it.
        unsafe { slice::from_raw_parts_mut(self.base as *mut u8, self.size as usize) }
    }

    fn add_page(&mut self, offset: u64, flags: SecinfoFlags) {
        let allow = |flag, protection| {
            if flags.contains(flag) {
                protection
            } else {
                PROT_NONE
            }
        };
        let protection = allow(SecinfoFlags::R, PROT_READ)
            | allow(SecinfoFlags::W, PROT_WRITE)
            | allow(SecinfoFlags::X, PROT_EXEC);
        match self.regions.last_mut() {
            Some((pages, last)) if pages.end == offset && *last == protection => pages.end += PAGE,
            _ => self.regions.push((offset..offset + PAGE, protection)),
        }
    }

    fn read_tcs(&mut self, offset: u64) -> Thread {
        let tcs = Tcs::try_copy_from(&self.bytes()[offset as usize..][..PAGE as usize])
            .expect("a TCS is one page long");
        Thread {
            tcs: self.base + offset,
            entry: self.base + tcs.oentry,
            gs_base: self.base + tcs.ogsbasgx,
            entered_before: false.into(),
        }
    }

    /// A trap on every exit would cost more than all the rest of a crossing.
    fn patch_eexit(&mut self) -> Result<(), Error> {
        let mut sites = Vec::new();
        for (pages, protection) in self.regions.clone() {
            if protection & PROT_EXEC != 0 {
                let code = &self.bytes()[pages.start as usize..pages.end as usize];
                let found = memchr::memmem::find_iter(code, &EEXIT);
                sites.extend(found.map(|at| pages.start as usize + at));
            }
        }
        let [site] = sites[..] else {
            return Err(Error::BadImage(format!(
                "it has {} EEXIT sites, not one",
                sites.len()
            )));
        };
        let end = site + EEXIT.len();
        self.bytes()[end - ENCLU.len()..end].copy_from_slice(&JUMP_OUT);
        Ok(())
    }

    /// Gives pages their final protection. Holes and TCS pages get none, as on hardware.
    fn restrict(&self) -> io::Result<()> {
        self.protect(&(0..self.size), PROT_NONE)?;
        self.regions
            .iter()
            .try_for_each(|(pages, protection)| self.protect(pages, *protection))
    }

    fn protect(&self, pages: &Range<u64>, protection: c_int) -> io::Result<()> {
        let len = (pages.end - pages.start) as usize;
        // SAFETY: the pages lie within this mapping, to which no reference is alive.
        match unsafe { libc::mprotect((self.base + pages.start) as _, len, protection) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: a thread inside the enclave borrows the emulator, so none is left.
        unsafe { libc::munmap(self.base as _, self.size as usize) };
    }
}
