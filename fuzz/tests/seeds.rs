//! Gives each target its seeds, among which are the inputs that have ever broken it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn every_target_takes_its_seeds() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let programs = Path::new(env!("CARGO_BIN_EXE_cells")).parent().unwrap();
    for source in files(&root.join("targets")) {
        let name = source.file_stem().unwrap();
        let seeds = files(&root.join("seeds").join(name));
        // With no file, libFuzzer would start to fuzz.
        assert!(!seeds.is_empty(), "{name:?} has no seeds");
        let output = Command::new(programs.join(name)).args(&seeds).output();
        let output = output.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{name:?}: {said}");
        assert_eq!(said.matches("Executed ").count(), seeds.len(), "{name:?}");
    }
}
