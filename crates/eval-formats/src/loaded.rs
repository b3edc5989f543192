//! A circuit that is ready to be streamed. Its gates pass through unnamed temporary files, so that
//! loading it takes memory for its width alone.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use eval_circuit::{Flaw, Gate, Hash, Head, Op, Packer, Placer, Plan, language};

use crate::{Contents, Format, Outline, parse};

/// The gates that are in memory at one time.
const STRIDE: u64 = 1 << 16;

/// A file's contents.
pub struct Loaded {
    /// What it was found to be.
    pub format: Format,
    /// As that format counts them.
    pub gates: u64,
    /// What parties name it by.
    pub hash: Hash,
    /// Its inputs and outputs.
    pub head: Head,
    /// What the enclave needs besides.
    pub body: Body,
}

/// The rest of a [`Loaded`] circuit.
pub enum Body {
    /// Packed gates.
    Gates(File),
    /// What the enclave compiles.
    Program(String),
}

impl Loaded {
    /// Reads a file of any format.
    pub fn read(file: impl Read) -> Result<Self, Flaw> {
        let (mut spool, mut count) = (BufWriter::new(tempfile::tempfile().map_err(no_room)?), 0);
        let mut keep = |gate: Gate| {
            count += 1;
            spool.write_all(
                [gate.op.0.into(), gate.a, gate.b, gate.out]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
            )
        };
        let outline = match parse(file, &mut keep)? {
            Contents::Gates(outline) => outline,
            Contents::Program(text) => return Self::of_program(text),
        };
        let spool = spool
            .into_inner()
            .map_err(|error| no_room(error.into_error()))?;
        let strides = (0..count)
            .step_by(STRIDE as usize)
            .map(|start| start..(start + STRIDE).min(count));
        let strides = Vec::from_iter(strides);

        let (mut placer, placed) = (outline.placer()?, tempfile::tempfile().map_err(no_room)?);
        for stride in strides.iter().rev() {
            let gates = records::<16>(&spool, stride)?;
            let mut words = vec![[0; 8]; gates.len()];
            for (word, gate) in words.iter_mut().zip(&gates).rev() {
                let [op, a, b, out] =
                    [0, 1, 2, 3].map(|at| u32::from_le_bytes(gate.as_chunks().0[at]));
                *word = placer
                    .place(Gate {
                        op: Op(op as u8),
                        a,
                        b,
                        out,
                    })?
                    .to_le_bytes();
            }
            spool.set_len(16 * stride.start).map_err(no_room)?;
            placed
                .write_all_at(words.as_flattened(), 8 * stride.start)
                .map_err(no_room)?;
        }

        let (mut packer, mut body) = (
            outline.finish(placer)?,
            tempfile::tempfile().map_err(no_room)?,
        );
        for stride in &strides {
            let mut gates = Vec::from_iter(
                records(&placed, stride)?
                    .into_iter()
                    .map(u64::from_le_bytes),
            );
            body.write_all(&packer.pack(&mut gates)).map_err(no_room)?;
        }
        let head = packer.finish();
        Ok(Self {
            format: outline.format,
            gates: outline.gates,
            hash: head.hash(),
            head,
            body: Body::Gates(body),
        })
    }

    fn of_program(text: String) -> Result<Self, Flaw> {
        let head = Plan::of(&language::compile(&text)?)?.head;
        Ok(Self {
            format: Format::Program,
            gates: head.gates(),
            hash: language::hash(&text)?,
            head,
            body: Body::Program(text),
        })
    }
}

impl Outline {
    pub(crate) fn placer(&self) -> Result<Placer, Flaw> {
        Placer::new(&self.outputs, self.format == Format::Universal)
    }

    pub(crate) fn finish(&self, placer: Placer) -> Result<Packer, Flaw> {
        // Nothing counts the outputs, so a cut among them shows only in the gates that it orphans.
        if let Some(line) = self.open_end.filter(|_| placer.unread() > 0) {
            let cause = "the outputs have no line end, and some gates lead to none of them: the file \
                looks truncated. If it is whole, end the line";
            return Err(Flaw::at(line, cause));
        }
        placer.finish(&self.inputs)
    }
}

fn records<const LEN: usize>(file: &File, range: &Range<u64>) -> Result<Vec<[u8; LEN]>, Flaw> {
    let mut records = vec![[0; LEN]; (range.end - range.start) as usize];
    file.read_exact_at(records.as_flattened_mut(), range.start * LEN as u64)
        .map_err(no_room)?;
    Ok(records)
}

fn no_room(error: io::Error) -> Flaw {
    Flaw::whole(format!(
        "a temporary file has failed (TMPDIR names their folder): {error}"
    ))
}
