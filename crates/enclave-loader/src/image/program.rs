//! Reads an ELF file, and checks that Rust's enclave runtime can start it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol};
use sgx_isa::SecinfoFlags;

use super::PAGE;

/// The latest version of the runtime's entry convention that this layout suits.
const RUNTIME_VERSION: u32 = 1;
/// Far above any real program, and low enough that no sum of addresses overflows.
const ADDRESS_LIMIT: u64 = 1 << 30;
const RELOCATION_LEN: usize = 24;

pub(crate) struct Program<'a> {
    pub(crate) elf: ElfFile64<'a, LittleEndian>,
    /// In order of address, on pages of their own.
    pub(super) segments: Vec<Segment<'a>>,
    /// Where the relocation table is, and how many entries it has.
    pub(super) relocations: (u64, u64),
}

pub(super) struct Segment<'a> {
    pub(super) addresses: Range<u64>,
    /// The first bytes; the rest are zero.
    pub(super) data: &'a [u8],
    pub(super) access: SecinfoFlags,
}

impl<'a> Program<'a> {
    /// Holds the message that the file prints when run as an ordinary program. It is not loaded.
    pub(crate) const OUTSIDE_SECTION: &'static str = ".text_no_sgx";

    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let elf = ElfFile64::parse(bytes).context("it is no 64-bit ELF file")?;
        check_runtime(&elf)?;
        let segments = segments(&elf)?;
        let relocations = relocations(&elf, &segments)?;
        Ok(Self {
            elf,
            segments,
            relocations,
        })
    }

    pub(super) fn section(&self, name: &str) -> Result<Range<u64>> {
        let section = self
            .elf
            .section_by_name(name)
            .with_context(|| format!("no {name}"))?;
        addresses(section.address(), section.size())
    }

    pub(super) fn symbol(&self, name: &str) -> Result<Range<u64>> {
        let symbol = self
            .elf
            .dynamic_symbols()
            .find(|symbol| symbol.name() == Ok(name));
        let symbol = symbol.with_context(|| format!("no symbol {name}"))?;
        addresses(symbol.address(), symbol.size())
    }
}

fn addresses(start: u64, len: u64) -> Result<Range<u64>> {
    ensure!(
        start < ADDRESS_LIMIT && len < ADDRESS_LIMIT,
        "an address is out of range"
    );
    Ok(start..start + len)
}

fn check_runtime(elf: &ElfFile64<'_, LittleEndian>) -> Result<()> {
    let note = elf
        .section_by_name(".note.x86_64-fortanix-unknown-sgx")
        .context("it was not built for x86_64-fortanix-unknown-sgx")?;
    let version = u32::from_le_bytes(*note.data()?.last_chunk().context("its note is empty")?);
    ensure!(
        version <= RUNTIME_VERSION,
        "its runtime has version {version}, which is too new"
    );
    for name in [
        ".init",
        ".init_array",
        ".fini",
        ".fini_array",
        ".rela.plt",
        ".rel.dyn",
    ] {
        ensure!(
            elf.section_by_name(name).is_none(),
            "the runtime would ignore its {name}"
        );
    }
    if let Some(symbol) = elf.dynamic_symbols().find(ObjectSymbol::is_undefined) {
        anyhow::bail!("{} is undefined", symbol.name()?);
    }
    Ok(())
}

fn segments<'a>(elf: &ElfFile64<'a, LittleEndian>) -> Result<Vec<Segment<'a>>> {
    let mut segments = Vec::new();
    let mut free_from = 0;
    for segment in elf.segments() {
        let addresses = addresses(segment.address(), segment.size())?;
        let data = segment.data()?;
        ensure!(
            data.len() as u64 <= segment.size(),
            "a segment's data overflows it"
        );
        ensure!(
            addresses.start >= free_from,
            "segments share a page or are out of order"
        );
        free_from = addresses.end.next_multiple_of(PAGE);

        let permissions = segment.permissions();
        // Load value injection can turn a jump's target into zero.
        ensure!(
            addresses.start >= PAGE || !permissions.executable(),
            "page 0 is executable"
        );
        let mut access = SecinfoFlags::empty();
        access.set(SecinfoFlags::R, permissions.readable());
        access.set(SecinfoFlags::W, permissions.writable());
        access.set(SecinfoFlags::X, permissions.executable());
        segments.push(Segment {
            addresses,
            data,
            access,
        });
    }
    Ok(segments)
}

/// The runtime relocates itself, and can only add its base to words in writable memory.
fn relocations(elf: &ElfFile64<'_, LittleEndian>, segments: &[Segment<'_>]) -> Result<(u64, u64)> {
    const R_X86_64_RELATIVE: u64 = 8;
    let Some(table) = elf.section_by_name(".rela.dyn") else {
        return Ok((0, 0));
    };
    let (entries, _) = table.data()?.as_chunks::<RELOCATION_LEN>();
    for entry in entries {
        let (words, _) = entry.as_chunks();
        let target = addresses(u64::from_le_bytes(words[0]), 8)?;
        let writable = segments.iter().any(
            |Segment {
                 addresses, access, ..
             }| {
                access.contains(SecinfoFlags::W)
                    && addresses.start <= target.start
                    && target.end <= addresses.end
            },
        );
        ensure!(
            writable && u64::from_le_bytes(words[1]) == R_X86_64_RELATIVE,
            "the runtime cannot apply the relocation at {:#x}",
            target.start
        );
    }
    Ok((table.address(), entries.len() as u64))
}
