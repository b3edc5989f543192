//! Compiles a package of the `enclave/` workspace for SGX, from a build script or a test.
//!
//! ```no_run
//! // build.rs, with this crate as a build-dependency without default features
//! enclave_loader::build::embed("image");
//! ```
//!
//! The program then has `include_bytes!(env!("SEALION_ENCLAVE_ELF"))` and
//! `env!("SEALION_ENCLAVE_TOOLCHAIN")`.

mod error;
mod stage;
mod toolchain;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

pub use self::error::BuildError;
use self::error::at;
use self::toolchain::Toolchain;

const TARGET: &str = "x86_64-fortanix-unknown-sgx";
const WORK_DIR_VARIABLE: &str = "SEALION_ENCLAVE_DIR";

/// A compiled enclave program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Built {
    /// The ELF file.
    pub elf: PathBuf,
    /// The compiler and standard library that made it, on which the measurement depends.
    pub toolchain: String,
    /// The files and folders that it was made from, relative to the repository.
    pub sources: Vec<PathBuf>,
}

/// Does all that a build script must to embed `package`: compiles it, and gives the crate being
/// built the variables `SEALION_ENCLAVE_ELF` and `SEALION_ENCLAVE_TOOLCHAIN`. On failure it
/// prints the cause and ends the process.
pub fn embed(package: &str) {
    if let Err(error) = try_embed(package) {
        eprintln!(
            "error: {error}\n\nTo build without the enclave, for `EnclaveMode none` only, add \
             --no-default-features."
        );
        std::process::exit(1);
    }
}

fn try_embed(package: &str) -> Result<(), BuildError> {
    let variable = |name| env::var_os(name).ok_or(BuildError::NotABuildScript);
    let target = variable("TARGET")?.to_string_lossy().into_owned();
    if !(target.starts_with("x86_64-") && target.ends_with("-linux-gnu")) {
        return Err(BuildError::UnsupportedPlatform(target));
    }
    let manifest_dir = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
    let (depth, repository) = manifest_dir
        .ancestors()
        .enumerate()
        .find(|(_, folder)| folder.join("enclave/Cargo.toml").is_file())
        .ok_or_else(|| BuildError::NoSources(manifest_dir.clone()))?;
    // OUT_DIR lies under TARGET_DIR/PROFILE/build.
    let out_dir = PathBuf::from(variable("OUT_DIR")?);
    let target_dir = out_dir
        .ancestors()
        .skip_while(|folder| !folder.ends_with("build"))
        .nth(2);

    let built = compile(
        repository,
        package,
        target_dir.unwrap_or(&out_dir),
        &out_dir,
    )?;
    for source in &built.sources {
        // Relative, so that the paths hold for another clone that shares the target folder.
        println!(
            "cargo::rerun-if-changed={}{}",
            "../".repeat(depth),
            source.display()
        );
    }
    println!("cargo::rerun-if-env-changed={WORK_DIR_VARIABLE}");
    println!(
        "cargo::rustc-env=SEALION_ENCLAVE_ELF={}",
        built.elf.display()
    );
    println!(
        "cargo::rustc-env=SEALION_ENCLAVE_TOOLCHAIN={}",
        built.toolchain
    );
    Ok(())
}

/// Compiles `package` of `repository`'s enclave workspace, and puts its ELF file in `out_dir`.
///
/// The work is done in `$SEALION_ENCLAVE_DIR`, or else in `target_dir/enclave`. Every profile
/// and process can share that folder, so the image is compiled once.
pub fn compile(
    repository: &Path,
    package: &str,
    target_dir: &Path,
    out_dir: &Path,
) -> Result<Built, BuildError> {
    let toolchain = Toolchain::find(repository)?;
    let work = env::var_os(WORK_DIR_VARIABLE)
        .filter(|folder| !folder.is_empty())
        .map_or_else(
            || target_dir.join("enclave"),
            |folder| repository.join(folder),
        );
    fs::create_dir_all(&work).map_err(at(&work))?;
    let work = work.canonicalize().map_err(at(&work))?;
    let lock_path = work.join("lock");
    let lock = File::create(&lock_path).map_err(at(&lock_path))?;
    lock.lock().map_err(at(&lock_path))?;

    let staged = work.join("source");
    let sources = stage::stage(repository, &staged)?;
    let mut cargo = toolchain.cargo(&work);
    cargo
        .current_dir(&staged)
        .args(["build", "--release", "--locked", "--target", TARGET]);
    // A build script's standard output is for instructions to cargo.
    cargo.args(["--package", package]).stdout(io::stderr());
    if !cargo.status().map_err(at(cargo.get_program()))?.success() {
        return Err(BuildError::Cargo);
    }

    // Copied while the lock is held, since the next build may be of other sources.
    let made = work
        .join("target")
        .join(TARGET)
        .join("release")
        .join(package);
    let elf = out_dir.join(format!("{package}.elf"));
    stage::write_if_changed(&elf, &fs::read(&made).map_err(at(&made))?)?;
    Ok(Built {
        elf,
        toolchain: toolchain.description,
        sources,
    })
}
