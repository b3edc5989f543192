//! Builds the enclave's image, for the program to embed.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "enclave")]
    enclave_loader::build::embed("eval-image");
}
