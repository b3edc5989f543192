//! The probe enclave, and the means to give it one command.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;
use std::sync::{LazyLock, mpsc};

use enclave_loader::{
    EmulatedCpu, Enclave, EnclaveSize, Error, Image, Link, Platform, SignerKey, build,
};

pub(crate) static ELF: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let repository = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").expect("run it with Cargo"))
        .join("../..");
    let target_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let out = tempfile::tempdir().unwrap();
    let built = build::compile(&repository, "probe", target_dir, out.path());
    std::fs::read(built.unwrap_or_else(|error| panic!("{error}")).elf).unwrap()
});
pub(crate) static IMAGE: LazyLock<Image> =
    LazyLock::new(|| Image::from_elf(&ELF, EnclaveSize::Small).unwrap());
pub(crate) static SIGNER: LazyLock<SignerKey> = LazyLock::new(SignerKey::generate);

pub(crate) fn load(image: &Image, signer: &SignerKey, cpu: EmulatedCpu) -> Enclave {
    Enclave::load(image, &signer.sign(image), Platform::Emulated(cpu)).unwrap()
}

pub(crate) fn enclave() -> Enclave {
    load(&IMAGE, &SIGNER, EmulatedCpu::default())
}

/// Runs a command with `links` as links 1 and up, and gives its answer.
pub(crate) fn run(command: &str, links: Vec<Box<dyn Link>>) -> Result<String, Error> {
    ask(enclave(), command, b"", links).map(|answer| String::from_utf8(answer).unwrap())
}

pub(crate) fn ask(
    enclave: Enclave,
    command: &str,
    input: &[u8],
    mut links: Vec<Box<dyn Link>>,
) -> Result<Vec<u8>, Error> {
    let (flushed, answer) = mpsc::channel();
    let request = Cursor::new([command.as_bytes(), b"\n", input].concat());
    links.insert(
        0,
        Box::new(Control {
            request,
            written: Vec::new(),
            flushed,
        }),
    );
    enclave.run(links)?;
    Ok(answer.try_recv().expect("the probe flushes its answer"))
}

struct Control {
    request: Cursor<Vec<u8>>,
    written: Vec<u8>,
    flushed: mpsc::Sender<Vec<u8>>,
}

impl Read for Control {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.request.read(buffer)
    }
}

impl Write for Control {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.written.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.flushed
            .send(std::mem::take(&mut self.written))
            .map_err(io::Error::other)
    }
}

/// A link that moves no data, and answers each read and write by its length.
pub(crate) struct Scripted<F>(pub(crate) F);

impl<F: FnMut(usize) -> io::Result<usize>> Read for Scripted<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0(buffer.len())
    }
}

impl<F: FnMut(usize) -> io::Result<usize>> Write for Scripted<F> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
