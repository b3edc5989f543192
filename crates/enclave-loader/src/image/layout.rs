//! Places a program, its heap and its threads where Rust's enclave runtime expects them.
//!
//! ```text
//! | program | heap | guard, stack, thread data, TCS, SSA | ... once for each thread
//! ```

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use sgx_isa::{PageType, SecinfoFlags, Tcs};

use super::{EnclaveSize, Image, PAGE, Program};

const GUARD: u64 = 16 * PAGE;
const THREAD_SPAN: u64 = GUARD + Image::STACK_SIZE + 3 * PAGE;
const NOP: u8 = 0x90;

/// An enclave's pages. It borrows the program's bytes, which are tens of megabytes.
#[derive(Default)]
pub(super) struct Layout<'a> {
    /// Of the whole address range.
    pub(super) size: u64,
    /// In order of address.
    pub(super) regions: Vec<Region>,
    /// All that is not zero, by address. A later piece covers an earlier one.
    pieces: Vec<(u64, Cow<'a, [u8]>)>,
}

pub(super) struct Region {
    pub(super) pages: Range<u64>,
    pub(super) flags: SecinfoFlags,
    /// The runtime assumes nothing of pages that are not measured.
    pub(super) is_measured: bool,
}

impl<'a> Layout<'a> {
    pub(super) fn new(program: &Program<'a>, size: EnclaveSize) -> Result<Self> {
        let last = program.segments.last().context("it has nothing to load")?;
        let heap_start = last.addresses.end.next_multiple_of(PAGE);
        let heap = heap_start..heap_start + size.heap_size();
        let end = heap.end + size.threads() as u64 * THREAD_SPAN;
        let mut layout = Self {
            size: end.next_power_of_two(),
            ..Self::default()
        };

        let outside = program.section(Program::OUTSIDE_SECTION)?;
        for segment in &program.segments {
            let mut loaded = segment.addresses.clone();
            layout.pieces.push((loaded.start, segment.data.into()));
            if loaded.contains(&outside.start) {
                ensure!(outside.end <= loaded.end, "a section overflows its segment");
                let is_last = outside.end == loaded.end;
                let filler = if is_last { 0 } else { NOP };
                let len = (outside.end - outside.start) as usize;
                layout.put(outside.start, &vec![filler; len]);
                if is_last {
                    loaded.end = outside.start;
                }
            }
            let pages = loaded.start / PAGE * PAGE..loaded.end.next_multiple_of(PAGE);
            layout.add(pages, segment.access | PageType::Reg.into(), true);
        }
        describe_layout(program, &mut layout, &heap, end)?;
        layout.add(heap.clone(), read_write(), false);
        let entry = program.symbol("sgx_entry")?.start;
        for index in 0..size.threads() as u64 {
            add_thread(
                &mut layout,
                heap.end + index * THREAD_SPAN,
                entry,
                index > 0,
            );
        }
        Ok(layout)
    }

    /// What the page at `start` holds.
    pub(super) fn page(&self, start: u64) -> [u8; PAGE as usize] {
        let mut page = [0; _];
        for (at, bytes) in &self.pieces {
            let (from, to) = (start.max(*at), (start + PAGE).min(at + bytes.len() as u64));
            if from < to {
                page[(from - start) as usize..(to - start) as usize]
                    .copy_from_slice(&bytes[(from - at) as usize..(to - at) as usize]);
            }
        }
        page
    }

    fn add(&mut self, pages: Range<u64>, flags: SecinfoFlags, is_measured: bool) {
        self.regions.push(Region {
            pages,
            flags,
            is_measured,
        });
    }

    fn put(&mut self, at: u64, bytes: &[u8]) {
        self.pieces.push((at, bytes.to_vec().into()));
    }
}

/// Fills in the variables from which the runtime learns its layout.
fn describe_layout(
    program: &Program<'_>,
    layout: &mut Layout<'_>,
    heap: &Range<u64>,
    end: u64,
) -> Result<()> {
    let mut set = |name, value: &[u8]| {
        let variable = program.symbol(name)?;
        ensure!(variable.end <= heap.start, "{name} is not loaded");
        ensure!(
            variable.end - variable.start == value.len() as u64,
            "{name} has the wrong size"
        );
        layout.put(variable.start, value);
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

fn add_thread(layout: &mut Layout<'_>, start: u64, entry: u64, secondary: bool) {
    let stack = start + GUARD..start + GUARD + Image::STACK_SIZE;
    let (data_page, tcs_page, ssa_page) = (stack.end, stack.end + PAGE, stack.end + 2 * PAGE);

    layout.put(data_page, &stack.end.to_le_bytes());
    layout.put(data_page + 8, &[secondary.into()]);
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
    layout.put(tcs_page, tcs.as_ref());

    layout.add(stack, read_write(), false);
    layout.add(data_page..tcs_page, read_write(), true);
    layout.add(tcs_page..ssa_page, PageType::Tcs.into(), true);
    layout.add(ssa_page..ssa_page + PAGE, read_write(), false);
}

fn read_write() -> SecinfoFlags {
    SecinfoFlags::R | SecinfoFlags::W | PageType::Reg.into()
}
