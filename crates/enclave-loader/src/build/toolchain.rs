//! The compiler, and an environment for it that depends neither on the machine nor on the caller.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use super::{BuildError, TARGET, at};
use crate::features::IMAGE_FEATURES;

/// Variables by which the outer build would shape the inner one.
const SCRUBBED: &[&str] = &[
    "CARGO_",
    "__CARGO_",
    "CLIPPY_",
    "RUSTC_",
    "RUSTFLAGS",
    "OUT_DIR",
];
/// Those of them that only say where crates come from and how many jobs may run.
const KEPT: &[&str] = &[
    "CARGO_BUILD_JOBS",
    "CARGO_HOME",
    "CARGO_HTTP_",
    "CARGO_MAKEFLAGS",
    "CARGO_NET_",
    "CARGO_REGISTR",
];

pub(super) struct Toolchain {
    pub(super) description: String,
    sysroot: PathBuf,
    commit: String,
}

impl Toolchain {
    pub(super) fn find(repository: &Path) -> Result<Self, BuildError> {
        let sysroot = PathBuf::from(rustc("--print=sysroot")?.trim_end());
        let library = standard_library(&sysroot).ok_or_else(|| BuildError::MissingTarget {
            installer: repository.join("tools/add-sgx-target"),
        })?;
        let version = rustc("-vV")?;
        let commit = version
            .lines()
            .find_map(|line| line.strip_prefix("commit-hash: "));
        Ok(Self {
            description: format!("{}, {library}", version.lines().next().unwrap_or_default()),
            commit: commit.unwrap_or("unknown").to_owned(),
            sysroot,
        })
    }

    /// A cargo whose output goes to `work/target`.
    pub(super) fn cargo(&self, work: &Path) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        for (name, _) in env::vars_os() {
            let among = |list: &[&str]| {
                list.iter()
                    .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
            };
            if among(SCRUBBED) && !among(KEPT) {
                cargo.env_remove(name);
            }
        }
        cargo
            .env("CARGO_TARGET_DIR", work.join("target"))
            .env("CARGO_ENCODED_RUSTFLAGS", self.flags(work))
            .env("CARGO_INCREMENTAL", "0")
            // A build script has this and a test has not, and some crates are rebuilt if it changes.
            .env("RUSTC", self.sysroot.join("bin/rustc"))
            // Empty values also override a configuration file.
            .env("RUSTC_WRAPPER", "")
            .env("RUSTC_WORKSPACE_WRAPPER", "")
            // Raw usercalls are unstable, and only this crate makes them.
            .env("RUSTC_BOOTSTRAP", "enclave_link");
        cargo
    }

    fn flags(&self, work: &Path) -> OsString {
        let mut flags = OsString::from(format!("-Ctarget-feature=+{}", IMAGE_FEATURES.join(",+")));
        let cargo_home = env::var_os("CARGO_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cargo")));
        // Panic messages hold paths, which are measured. The last prefix that matches wins.
        let prefixes = [
            (cargo_home, "/cargo".to_owned()),
            (
                Some(self.sysroot.join("lib/rustlib/src/rust")),
                format!("/rustc/{}", self.commit),
            ),
            (Some(work.to_owned()), "/build".to_owned()),
        ];
        for (from, to) in prefixes {
            if let Some(from) = from {
                flags.push("\x1f--remap-path-prefix=");
                flags.push(from);
                flags.push(format!("={to}"));
            }
        }
        flags
    }
}

/// The name of the target's standard library, whose hash tells rustup's from one built locally.
fn standard_library(sysroot: &Path) -> Option<String> {
    let files = fs::read_dir(sysroot.join("lib/rustlib").join(TARGET).join("lib")).ok()?;
    files.flatten().find_map(|file| {
        let name = file.file_name();
        Some(format!(
            "std-{}",
            name.to_str()?
                .strip_prefix("libstd-")?
                .strip_suffix(".rlib")?
        ))
    })
}

fn rustc(argument: &str) -> Result<String, BuildError> {
    let program = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let output = Command::new(&program)
        .arg(argument)
        .output()
        .map_err(at(&program))?;
    if !output.status.success() {
        return Err(at(&program)(io::Error::other(String::from_utf8_lossy(
            &output.stderr,
        ))));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
