//! Sets up Fortanix's runner so that it manages threads and gives the enclave nothing else.

use std::ffi::c_void;
use std::io;
use std::pin::Pin;

use enclave_runner::stream_router::{AsyncListener, AsyncStream, StreamRouter};
use enclave_runner::{Command, EnclaveBuilder};
use sgx_isa::{Attributes, Miscselect, Sigstruct};
use sgxs::loader::{Load, Mapping, MappingInfo, Tcs};
use sgxs::sgxs::SgxsRead;

use crate::Signature;

/// Runs the enclave that has these TCS addresses, until all its threads have stopped.
pub(super) fn run(threads: &[u64], signature: &Signature) -> anyhow::Result<()> {
    let mut platform = enclave_runner_sgx::EnclaveBuilder::new_from_memory(&[]);
    platform.sigstruct(signature.sigstruct().clone());
    let mut builder = EnclaveBuilder::<_, Command>::new(platform);
    builder.stream_router(Box::new(NoStreams) as Box<dyn StreamRouter + Send + Sync>);
    // An enclave thread that is blocked in a link keeps its worker.
    builder.num_worker_threads(threads.len());
    builder.build(AlreadyLoaded(threads.to_vec()))?.run()
}

/// The runner wants to load an enclave itself, but needs nothing from that but each TCS.
#[derive(Debug)]
struct AlreadyLoaded(Vec<u64>);

#[derive(Debug)]
struct Address(u64);

impl Load for AlreadyLoaded {
    type MappingInfo = Address;
    type Tcs = Address;

    fn load<R: SgxsRead>(
        &mut self,
        _: &mut R,
        _: &Sigstruct,
        _: Attributes,
        _: Miscselect,
    ) -> anyhow::Result<Mapping<Self>> {
        Ok(Mapping {
            info: Address(0),
            tcss: self.0.iter().copied().map(Address).collect(),
        })
    }
}

impl Tcs for Address {
    fn address(&self) -> *mut c_void {
        self.0 as _
    }
}

impl MappingInfo for Address {
    fn address(&self) -> *mut c_void {
        self.0 as _
    }

    fn size(&self) -> usize {
        0
    }
}

/// Refuses every address, and leads the standard streams nowhere.
struct NoStreams;

type Opening<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

impl StreamRouter for NoStreams {
    fn basic_streams(&self) -> Vec<Box<dyn AsyncStream>> {
        (0..3).map(|_| Box::new(tokio::io::empty()) as _).collect()
    }

    fn connect_stream<'a>(
        &'a self,
        _: &'a str,
        _: Option<&'a mut String>,
        _: Option<&'a mut String>,
    ) -> Opening<'a, Box<dyn AsyncStream>> {
        Box::pin(async { Err(io::ErrorKind::PermissionDenied.into()) })
    }

    fn bind_stream<'a>(
        &'a self,
        _: &'a str,
        _: Option<&'a mut String>,
    ) -> Opening<'a, Box<dyn AsyncListener>> {
        Box::pin(async { Err(io::ErrorKind::PermissionDenied.into()) })
    }
}
