//! The commands that need only files.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use enclave_service::files::{self, PRIVATE, PUBLIC};
use enclave_service::{digest, say};
use eval_circuit::{Circuit, Flaw, Hash, Head};
use eval_core::protocol::Field;
use eval_formats::Loaded;
use eval_formats::universal::{MAX_POLES, Size, Universal};

use crate::arguments::{Blank, Program};

fn open<T>(path: &Path, read: impl FnOnce(File) -> Result<T, Flaw>) -> Result<T> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    read(file).with_context(|| path.display().to_string())
}

pub(crate) fn load(path: &Path) -> Result<Loaded> {
    open(path, Loaded::read)
}

/// Takes a hash, or the path of a file, which gives the head too.
pub(crate) fn named(argument: &str) -> Result<(Hash, Option<Head>)> {
    if let Ok(hash) = digest(argument) {
        return Ok((hash, None));
    }
    ensure!(
        Path::new(argument).exists(),
        "{argument} is neither a file nor a hash of 64 hexadecimal digits"
    );
    load(argument.as_ref()).map(|it| (it.hash, Some(it.head)))
}

pub(crate) fn inspect(path: &Path) -> Result<()> {
    let Loaded {
        format,
        gates,
        hash,
        head,
        ..
    } = load(path)?;
    say(format_args!("format {format}"));
    for input in Field::inputs(&head) {
        let unit = if input.is_programming {
            "numbers"
        } else {
            "bits"
        };
        say(format_args!("input {}: {} {unit}", input.name, input.width));
    }
    for output in head.outputs() {
        say(format_args!(
            "output {}: {} bits",
            output.name,
            output.wires.len()
        ));
    }
    say(format_args!(
        "gates {gates}\nslots {}\nhash {}",
        head.slots(),
        hex::encode(hash)
    ));
    Ok(())
}

pub(crate) fn program(task: &Program) -> Result<()> {
    let function = open(&task.circuit, eval_formats::read)?;
    let least = Size::of(&function);
    let (inputs, outputs) = (
        task.inputs.unwrap_or(least.inputs),
        task.outputs.unwrap_or(least.outputs),
    );
    // An exact size would say much about the function.
    let room = MAX_POLES
        .saturating_sub(inputs)
        .saturating_sub(outputs)
        .max(least.gates);
    let gates = task
        .gates
        .unwrap_or(least.gates.next_power_of_two().min(room));
    let size = Size {
        inputs,
        gates,
        outputs,
    };
    let universal =
        Universal::new(size, &function).with_context(|| task.circuit.display().to_string())?;

    let mut paths = Vec::from_iter(
        [&task.circuit, &task.programming]
            .into_iter()
            .chain(&task.universal),
    );
    while let Some(path) = paths.pop() {
        let real = |path: &Path| {
            path.canonicalize()
                .or_else(|_| std::path::absolute(path))
                .ok()
        };
        ensure!(
            paths.iter().all(|other| real(other) != real(path)),
            "{} is named twice",
            path.display()
        );
    }
    files::replace(
        &task.programming,
        universal.programming().as_bytes(),
        PRIVATE,
    )?;
    publish(size, &universal, task.universal.as_deref())
}

pub(crate) fn universal(task: &Blank) -> Result<()> {
    let &Blank {
        inputs,
        gates,
        outputs,
        ..
    } = task;
    let size = Size {
        inputs,
        gates,
        outputs,
    };
    publish(
        size,
        &Universal::new(size, &Circuit::default())?,
        Some(&task.file),
    )
}

fn publish(size: Size, universal: &Universal, path: Option<&Path>) -> Result<()> {
    let text = universal.circuit();
    let hash = Loaded::read(text.as_bytes())?.hash;
    if let Some(path) = path {
        files::replace(path, text.as_bytes(), PUBLIC)?;
    }
    say(format_args!("size {size}\nhash {}", hex::encode(hash)));
    Ok(())
}
