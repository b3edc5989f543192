//! Copies the enclave's sources under one root.
//!
//! Cargo hashes the absolute path of any package outside a workspace's root into its symbols, and
//! so into the measurement. The staged tree is `enclave/` with the repository's crates inside it,
//! under `repository/`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{BuildError, at};

const INNER: &str = "repository";

type Tree = BTreeMap<PathBuf, Vec<u8>>;

/// Brings `staged` up to date, and gives the paths in `repository` that it was made from.
pub(super) fn stage(repository: &Path, staged: &Path) -> Result<Vec<PathBuf>, BuildError> {
    let enclave = repository.join("enclave");
    let mut sources = vec![PathBuf::from("Cargo.toml")];
    sources.extend(
        entries(&enclave)?
            .iter()
            .map(|name| Path::new("enclave").join(name)),
    );
    // A package is named as its folder is, so the lock file says which crates are needed.
    let lock = read_text(&enclave.join("Cargo.lock"))?;
    let crates = entries(&repository.join("crates"))?;
    let needed = crates
        .iter()
        .filter(|name| lock.contains(&format!("name = {name:?}")));
    sources.extend(needed.map(|name| Path::new("crates").join(name)));

    let mut wanted = Tree::new();
    for source in &sources {
        let place = match source.strip_prefix("enclave") {
            Ok(within) => staged.join(within),
            Err(_) => staged.join(INNER).join(source),
        };
        read_tree(&repository.join(source), place, &mut wanted)?;
    }
    let manifest = read_text(&enclave.join("Cargo.toml"))?;
    let manifest = manifest.replace("\"../crates/", &format!("\"{INNER}/crates/"));
    wanted.insert(staged.join("Cargo.toml"), manifest.into_bytes());

    if staged.exists() {
        prune(staged, &wanted)?;
    }
    wanted
        .iter()
        .try_for_each(|(path, contents)| write_if_changed(path, contents))?;
    Ok(sources)
}

/// Leaves an equal file alone, because cargo rebuilds by modification time.
pub(super) fn write_if_changed(path: &Path, contents: &[u8]) -> Result<(), BuildError> {
    if fs::read(path).is_ok_and(|present| present == contents) {
        return Ok(());
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(at(folder))?;
    }
    fs::write(path, contents).map_err(at(path))
}

fn read_text(path: &Path) -> Result<String, BuildError> {
    fs::read_to_string(path).map_err(at(path))
}

/// The names in a folder, but for hidden files and build output.
fn entries(folder: &Path) -> Result<Vec<String>, BuildError> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(at(folder))? {
        let name = entry
            .map_err(at(folder))?
            .file_name()
            .to_string_lossy()
            .into_owned();
        let is_output = name == "target" && folder.join("Cargo.toml").exists();
        if !name.starts_with('.') && !is_output {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

fn read_tree(from: &Path, place: PathBuf, tree: &mut Tree) -> Result<(), BuildError> {
    if from.is_dir() {
        for name in entries(from)? {
            read_tree(&from.join(&name), place.join(&name), tree)?;
        }
    } else {
        tree.insert(place, fs::read(from).map_err(at(from))?);
    }
    Ok(())
}

/// Removes what is no longer among the sources.
fn prune(folder: &Path, wanted: &Tree) -> Result<(), BuildError> {
    for path in entries(folder)?.iter().map(|name| folder.join(name)) {
        if !path.is_dir() {
            if !wanted.contains_key(&path) {
                fs::remove_file(&path).map_err(at(&path))?;
            }
        } else if wanted
            .keys()
            .any(|file| file != &path && file.starts_with(&path))
        {
            prune(&path, wanted)?;
        } else {
            fs::remove_dir_all(&path).map_err(at(&path))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn staging_follows_the_needed_sources_and_touches_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let (repository, staged) = (folder.path().join("clone"), folder.path().join("staged"));
        let put = |path, text: &str| write_if_changed(&repository.join(path), text.as_bytes());
        for (path, text) in [
            ("Cargo.toml", "[workspace]"),
            (
                "enclave/Cargo.toml",
                r#"inside = { path = "../crates/inside" }"#,
            ),
            ("enclave/Cargo.lock", r#"name = "inside""#),
            ("enclave/target/output", ""),
            ("crates/inside/same.rs", ""),
            ("crates/inside/edited.rs", "before"),
            ("crates/inside/deleted.rs", ""),
            ("crates/outside/lib.rs", ""),
        ] {
            put(path, text).unwrap();
        }
        let expected = [
            "Cargo.toml",
            "enclave/Cargo.lock",
            "enclave/Cargo.toml",
            "crates/inside",
        ];
        assert_eq!(
            stage(&repository, &staged).unwrap(),
            expected.map(PathBuf::from)
        );
        let manifest = read_text(&staged.join("Cargo.toml")).unwrap();
        assert_eq!(
            manifest,
            r#"inside = { path = "repository/crates/inside" }"#
        );

        let inside = staged.join("repository/crates/inside");
        fs::File::open(inside.join("same.rs"))
            .unwrap()
            .set_modified(UNIX_EPOCH)
            .unwrap();
        put("crates/inside/edited.rs", "after").unwrap();
        fs::remove_file(repository.join("crates/inside/deleted.rs")).unwrap();
        stage(&repository, &staged).unwrap();
        assert_eq!(entries(&inside).unwrap(), ["edited.rs", "same.rs"]);
        assert_eq!(read_text(&inside.join("edited.rs")).unwrap(), "after");
        assert_eq!(
            inside
                .join("same.rs")
                .metadata()
                .unwrap()
                .modified()
                .unwrap(),
            UNIX_EPOCH
        );
    }
}
