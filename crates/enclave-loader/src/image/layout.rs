//! Places a program, its heap and its threads where Rust's enclave runtime expects them.
//!
//! ```text
//! | program | heap | guard, stack, thread data, TCS, SSA | ... once for each thread
//! ```

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use sgx_isa::{PageType, SecinfoFlags, Tcs};
use sgxs::sgxs::{Meas, MeasEAdd, MeasECreate, MeasEExtend, SecinfoTruncated, SgxsWrite};

use super::{Image, PAGE, Program};

const GUARD: u64 = 16 * PAGE;
const THREAD_SPAN: u64 = GUARD + Image::STACK_SIZE + 3 * PAGE;
/// What one EEXTEND measures.
const CHUNK: usize = 256;
const NOP: u8 = 0x90;

/// Gives the SGXS stream, and the bytes of memory that its pages take.
pub(super) fn lay_out(program: &Program<'_>, heap_size: u64) -> Result<(Vec<u8>, u64)> {
    let last = program.segments.last().context("it has nothing to load")?;
    let heap_start = last.addresses.end.next_multiple_of(PAGE);
    let heap = heap_start..heap_start + heap_size;
    let end = heap.end + Image::THREADS as u64 * THREAD_SPAN;

    let mut memory = vec![0; heap_start as usize];
    for segment in &program.segments {
        memory[segment.addresses.start as usize..][..segment.data.len()]
            .copy_from_slice(segment.data);
    }
    describe_layout(program, &mut memory, &heap, end)?;
    let outside = program.section(Program::OUTSIDE_SECTION)?;

    let mut stream = Stream::new(end.next_power_of_two())?;
    for segment in &program.segments {
        let mut loaded = segment.addresses.clone();
        if loaded.contains(&outside.start) && outside.end == loaded.end {
            bytes_at(&mut memory, &outside)?.fill(0);
            loaded.end = outside.start;
        } else if loaded.contains(&outside.start) {
            bytes_at(&mut memory, &outside)?.fill(NOP);
        }
        let pages = loaded.start / PAGE * PAGE..loaded.end.next_multiple_of(PAGE);
        let flags = segment.access | PageType::Reg.into();
        stream.add_measured(pages.start, bytes_at(&mut memory, &pages)?, flags)?;
    }
    stream.add_blank(heap.clone())?;
    let entry = program.symbol("sgx_entry")?.start;
    for index in 0..Image::THREADS as u64 {
        add_thread(
            &mut stream,
            heap.end + index * THREAD_SPAN,
            entry,
            index > 0,
        )?;
    }
    Ok((stream.sgxs, stream.pages * PAGE))
}

/// Fills in the variables from which the runtime learns its layout.
fn describe_layout(
    program: &Program<'_>,
    memory: &mut [u8],
    heap: &Range<u64>,
    end: u64,
) -> Result<()> {
    let mut set = |name, value: &[u8]| {
        let variable = bytes_at(memory, &program.symbol(name)?)?;
        ensure!(variable.len() == value.len(), "{name} has the wrong size");
        variable.copy_from_slice(value);
        Ok(())
    };
    for (start, len, range) in [
        ("HEAP_BASE", "HEAP_SIZE", heap.clone()),
        ("TEXT_BASE", "TEXT_SIZE", program.section(".text")?),
        ("EH_FRM_OFFSET", "EH_FRM_LEN", program.section(".eh_frame")?),
        (
            "EH_FRM_HDR_OFFSET",
            "EH_FRM_HDR_LEN",
            program.section(".eh_frame_hdr")?,
        ),
    ] {
        set(start, &range.start.to_le_bytes())?;
        set(len, &(range.end - range.start).to_le_bytes())?;
    }
    set("RELA", &program.relocations.0.to_le_bytes())?;
    set("RELACOUNT", &program.relocations.1.to_le_bytes())?;
    set("CFGDATA_BASE", &end.to_le_bytes())?;
    set("ENCLAVE_SIZE", &end.next_power_of_two().to_le_bytes())?;
    set("DEBUG", &[0])
}

fn bytes_at<'a>(memory: &'a mut [u8], range: &Range<u64>) -> Result<&'a mut [u8]> {
    memory
        .get_mut(range.start as usize..range.end as usize)
        .context("an address is not loaded")
}

fn add_thread(stream: &mut Stream, start: u64, entry: u64, secondary: bool) -> Result<()> {
    let stack = start + GUARD..start + GUARD + Image::STACK_SIZE;
    let (data_page, tcs_page, ssa_page) = (stack.end, stack.end + PAGE, stack.end + 2 * PAGE);

    let mut data = [0; PAGE as usize];
    data[..8].copy_from_slice(&stack.end.to_le_bytes());
    data[8] = secondary.into();
    let tcs = Tcs {
        ossa: ssa_page,
        nssa: 1,
        oentry: entry,
        ofsbasgx: data_page,
        ogsbasgx: data_page,
        fslimit: 0xfff,
        gslimit: 0xfff,
        ..Tcs::default()
    };

    stream.add_blank(stack)?;
    stream.add_measured(data_page, &data, read_write())?;
    stream.add_measured(tcs_page, tcs.as_ref(), PageType::Tcs.into())?;
    stream.add_blank(ssa_page..ssa_page + PAGE)
}

fn read_write() -> SecinfoFlags {
    SecinfoFlags::R | SecinfoFlags::W | PageType::Reg.into()
}

struct Stream {
    sgxs: Vec<u8>,
    pages: u64,
}

impl Stream {
    fn new(size: u64) -> Result<Self> {
        let mut sgxs = Vec::new();
        sgxs.write_meas(&Meas::ECreate(MeasECreate {
            ssaframesize: 1,
            size,
        }))?;
        Ok(Self { sgxs, pages: 0 })
    }

    fn add_page(&mut self, offset: u64, flags: SecinfoFlags) -> Result<()> {
        self.pages += 1;
        self.sgxs.write_meas(&Meas::EAdd(MeasEAdd {
            offset,
            secinfo: SecinfoTruncated { flags },
        }))
    }

    /// Adds pages whose contents are not measured, so the runtime assumes nothing of them.
    fn add_blank(&mut self, pages: Range<u64>) -> Result<()> {
        let flags = read_write();
        pages
            .step_by(PAGE as usize)
            .try_for_each(|offset| self.add_page(offset, flags))
    }

    fn add_measured(&mut self, start: u64, pages: &[u8], flags: SecinfoFlags) -> Result<()> {
        for (offset, &data) in (start..).step_by(CHUNK).zip(pages.as_chunks::<CHUNK>().0) {
            if offset % PAGE == 0 {
                self.add_page(offset, flags)?;
            }
            self.sgxs.write_meas(&Meas::EExtend {
                header: MeasEExtend { offset },
                data,
            })?;
        }
        Ok(())
    }
}
