//! The folder of sealed inputs. The operator frees room by deleting files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use enclave_service::files::{self, PRIVATE};
use eval_core::link::MAX_LEN;
use eval_core::protocol::InputId;

const MAX_FILES: usize = 4096;
const MAX_BYTES: u64 = 1 << 30;

pub(crate) struct Store(PathBuf);

impl Store {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("inputs");
        std::fs::create_dir_all(&path)
            .with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }

    pub(super) fn is_empty(&self) -> bool {
        files::entries(&self.0).is_empty()
    }

    fn path(&self, id: InputId) -> PathBuf {
        self.0.join(format!("{id}.sealed"))
    }

    pub(super) fn load(&self, id: InputId) -> Result<Vec<u8>> {
        let record = files::read(&self.path(id))?;
        ensure!(
            record.len() < MAX_LEN - 64,
            "{} is too long for a sealed input",
            self.path(id).display()
        );
        Ok(record)
    }

    pub(super) fn keep(&self, id: InputId, record: &[u8]) -> Result<()> {
        let present = files::entries(&self.0);
        let bytes: u64 = present
            .iter()
            .flat_map(|path| path.metadata())
            .map(|it| it.len())
            .sum();
        ensure!(
            present.len() < MAX_FILES && bytes + record.len() as u64 <= MAX_BYTES,
            "{} is full: it may hold {MAX_FILES} inputs, of 1 GiB in all",
            self.0.display()
        );
        files::create(&self.path(id), record, PRIVATE)
    }
}
