//! Builds the relay's image alone, and prints its measurement in each size.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use enclave_loader::{EnclaveSize, Image, build};

fn main() -> Result<(), Box<dyn Error>> {
    let repository = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").expect("run it with Cargo"))
        .join("../..");
    // This program is TARGET_DIR/PROFILE/examples/measure.
    let program = env::current_exe()?;
    let target_dir = program.ancestors().nth(3).ok_or("run this with cargo")?;
    let built = build::compile(&repository, "image", target_dir, target_dir)?;
    let elf = fs::read(built.elf)?;
    println!("toolchain {}", built.toolchain);
    for &size in EnclaveSize::ALL {
        println!("{size} {}", Image::from_elf(&elf, size)?.mrenclave());
    }
    Ok(())
}
