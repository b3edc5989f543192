//! Finds instructions that fault inside an enclave. The emulator would simply run them.

use std::fmt;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use crate::Error;
use crate::image::Program;

/// An instruction that SGX forbids, or bytes that are no instruction and could hide one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Its address in the ELF file.
    pub address: u64,
    /// Its mnemonic, in capitals.
    pub instruction: String,
    /// The nearest symbol before it, mangled.
    pub function: Option<String>,
}

/// Disassembles all the code that `elf` brings into an enclave. A sound program gives no finding.
pub fn forbidden_instructions(elf: &[u8]) -> Result<Vec<Finding>, Error> {
    scan(elf).map_err(|error| Error::BadImage(format!("{error:#}")))
}

fn scan(elf: &[u8]) -> anyhow::Result<Vec<Finding>> {
    let elf = Program::parse(elf)?.elf;
    let function_at = |address| {
        let symbol = elf
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.address() <= address)
            .max_by_key(ObjectSymbol::address)?;
        symbol.name().ok().map(str::to_owned)
    };
    let mut findings = Vec::new();
    for section in elf.sections() {
        if section.kind() != SectionKind::Text || section.name()? == Program::OUTSIDE_SECTION {
            continue;
        }
        let code = Decoder::with_ip(64, section.data()?, section.address(), DecoderOptions::NONE);
        findings.extend(
            code.into_iter()
                .filter(is_forbidden)
                .map(|instruction| Finding {
                    address: instruction.ip(),
                    instruction: format!("{:?}", instruction.mnemonic()).to_uppercase(),
                    function: function_at(instruction.ip()),
                }),
        );
    }
    Ok(findings)
}

/// The Intel SDM's "Illegal instructions inside an enclave", with the two that read the
/// time-stamp counter, which only some CPUs allow.
fn is_forbidden(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Cpuid | Getsec | Rdpmc | Rdtsc | Rdtscp | Sgdt | Sidt | Sldt | Str | Vmcall | Vmfunc
        | In | Insb | Insw | Insd | Out | Outsb | Outsw | Outsd | Int | Iret | Iretd | Iretq
        | Retf | Lar | Lfs | Lgs | Lss | Syscall | Sysenter | INVALID => true,
        Call | Jmp => instruction.is_call_far_indirect() || instruction.is_jmp_far_indirect(),
        Mov | Pop => {
            instruction.op0_kind() == OpKind::Register
                && instruction.op0_register().is_segment_register()
        }
        _ => false,
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = self.function.as_deref().unwrap_or("an unknown function");
        write!(
            f,
            "{} at {:#x}, in {function}",
            self.instruction, self.address
        )
    }
}
