//! Builds the enclave's image and `libssl.so.3`, for the program to embed.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "enclave")]
    {
        enclave_loader::build::embed("tls-image");
        if let Err(error) = library::build() {
            eprintln!("error: libssl.so.3 cannot be built: {error}");
            std::process::exit(1);
        }
    }
}

#[cfg(feature = "enclave")]
mod library {
    use std::error::Error;
    use std::path::PathBuf;
    use std::process::Command;
    use std::{env, fs, io};

    /// Cargo gives a package no way to depend on another's shared object, so it is run again.
    pub(super) fn build() -> Result<(), Box<dyn Error>> {
        for source in ["tls-shim", "tls-client", "tls-link"] {
            println!("cargo::rerun-if-changed=../{source}");
        }
        let out = PathBuf::from(env::var("OUT_DIR")?);
        // OUT_DIR is TARGET_DIR/PROFILE/build/PACKAGE/out. All profiles share the work.
        let work = out.ancestors().nth(4).unwrap_or(&out).join("libssl");
        fs::create_dir_all(&work)?;
        // The servers ask for this version, and the loader lets unversioned names answer for it.
        let versions = work.join("versions");
        fs::write(&versions, "OPENSSL_3.0.0 {};")?;

        let mut cargo = Command::new(env::var("CARGO")?);
        cargo.args("rustc --release --locked --package tls-shim --crate-type cdylib".split(' '));
        cargo
            .arg("--target-dir")
            .arg(&work)
            .args(["--", "-Cstrip=debuginfo"]);
        // Apache unloads its modules at each reload, and threads would outlive their destructors.
        cargo.arg("-Clink-arg=-Wl,-soname,libssl.so.3,-z,nodelete,-z,defs,-Bsymbolic");
        cargo.arg(format!(
            "-Clink-arg=-Wl,--version-script={}",
            versions.display()
        ));
        cargo
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .env_remove("CARGO_ENCODED_RUSTFLAGS");
        if !cargo.stdout(io::stderr()).status()?.success() {
            return Err("cargo has failed. It needs libcrypto.so.3, from Debian's libssl3".into());
        }
        fs::copy(work.join("release/libtls_shim.so"), out.join("libssl.so.3"))?;
        Ok(())
    }
}
