//! A client of Intel's AESM service, by the field numbers of its `messages.proto`.
//!
//! Each request has its own connection. A message follows its length, in four little-endian bytes.
//! The `aesm-client` crate would do this too, but cannot be built without `protoc`.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use attest::Quote;
use prost::Message;
use prost::encoding::{self, WireType};

use crate::Error;

const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_ANSWER: u32 = 1 << 20;
/// The length of an `sgx_att_key_id_ext_t`, and where its algorithm lies.
const KEY_ID_LEN: usize = 256;
const ALGORITHM: usize = 154;
const ECDSA_P256: [u8; 4] = [2, 0, 0, 0];

/// A request and its answer have the same field number in their envelopes.
#[derive(Clone, Copy, Debug)]
enum Call {
    InitQuoteEx = 15,
    GetQuoteSizeEx = 16,
    GetQuoteEx = 17,
    GetSupportedAttKeyIdNum = 21,
    GetSupportedAttKeyIds = 22,
}

#[derive(Message)]
struct KeyIdsRequest {
    #[prost(uint32, required, tag = 1)]
    buf_size: u32,
}

#[derive(Message)]
struct InitRequest {
    #[prost(bytes, required, tag = 1)]
    att_key_id: Vec<u8>,
    #[prost(bool, required, tag = 3)]
    b_pub_key_id: bool,
    #[prost(uint64, optional, tag = 4)]
    buf_size: Option<u64>,
}

#[derive(Message)]
struct SizeRequest {
    #[prost(bytes, required, tag = 1)]
    att_key_id: Vec<u8>,
}

#[derive(Message)]
struct QuoteRequest {
    #[prost(bytes, required, tag = 1)]
    report: Vec<u8>,
    #[prost(bytes, required, tag = 2)]
    att_key_id: Vec<u8>,
    #[prost(uint32, required, tag = 4)]
    buf_size: u32,
}

/// How every answer starts.
#[derive(Message)]
struct Status {
    #[prost(uint32, optional, tag = 1)]
    error_code: Option<u32>,
}

#[derive(Message)]
struct Number {
    #[prost(uint32, tag = 2)]
    value: u32,
}

#[derive(Message)]
struct Bytes {
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

#[derive(Message)]
struct KeySize {
    #[prost(uint64, tag = 3)]
    pub_key_id_size: u64,
}

pub(super) fn target(socket: &Path) -> Result<Vec<u8>, Error> {
    let mut request = InitRequest {
        att_key_id: key_id(socket)?,
        b_pub_key_id: false,
        buf_size: None,
    };
    // Only a request for the public key's id makes the attestation key, and that needs its size.
    let size: KeySize = call(socket, Call::InitQuoteEx, &request)?;
    (request.b_pub_key_id, request.buf_size) = (true, Some(size.pub_key_id_size));
    let target: Bytes = call(socket, Call::InitQuoteEx, &request)?;
    match sgx_isa::Targetinfo::try_copy_from(&target.value) {
        Some(_) => Ok(target.value),
        None => Err(failure(socket, "its target info has the wrong length")),
    }
}

pub(super) fn quote(socket: &Path, report: &[u8]) -> Result<Quote, Error> {
    let size_request = SizeRequest {
        att_key_id: key_id(socket)?,
    };
    let size: Number = call(socket, Call::GetQuoteSizeEx, &size_request)?;
    let request = QuoteRequest {
        report: report.into(),
        att_key_id: size_request.att_key_id,
        buf_size: size.value,
    };
    let Bytes { value: mut quote } = call(socket, Call::GetQuoteEx, &request)?;
    // The whole buffer comes back, and may be longer than the quote says that it is.
    const SIGNATURE_LEN: usize = 432;
    if let Some(len) = quote.get(SIGNATURE_LEN..).and_then(<[u8]>::first_chunk) {
        quote.truncate(SIGNATURE_LEN + 4 + u32::from_le_bytes(*len) as usize);
    }
    Quote::from_bytes(&quote).map_err(|refusal| failure(socket, refusal))
}

fn key_id(socket: &Path) -> Result<Vec<u8>, Error> {
    let count: Number = call(socket, Call::GetSupportedAttKeyIdNum, &())?;
    let request = KeyIdsRequest {
        buf_size: count.value.saturating_mul(KEY_ID_LEN as u32),
    };
    let ids: Bytes = call(socket, Call::GetSupportedAttKeyIds, &request)?;
    let id = ids
        .value
        .chunks_exact(KEY_ID_LEN)
        .find(|id| id[ALGORITHM..].starts_with(&ECDSA_P256));
    id.map(Vec::from).ok_or_else(|| {
        failure(
            socket,
            "it has no ECDSA key; install libsgx-aesm-ecdsa-plugin",
        )
    })
}

fn call<A: Message + Default>(
    socket: &Path,
    call: Call,
    request: &impl Message,
) -> Result<A, Error> {
    let mut envelope = Vec::new();
    encoding::message::encode(call as u32, request, &mut envelope);
    let envelope = exchange(socket, &envelope).map_err(|error| {
        failure(
            socket,
            format_args!("{error}; is sgx-aesm-service running?"),
        )
    })?;
    let read = || {
        let mut rest = &envelope[..];
        let key = encoding::decode_key(&mut rest).ok()?;
        let answer = Status::decode_length_delimited(rest)
            .ok()
            .zip(A::decode_length_delimited(rest).ok());
        answer.filter(|_| key == (call as u32, WireType::LengthDelimited))
    };
    match read() {
        Some((
            Status {
                error_code: Some(0),
            },
            answer,
        )) => Ok(answer),
        Some((
            Status {
                error_code: Some(code),
            },
            _,
        )) => Err(failure(
            socket,
            format_args!("{call:?} failed with error {code}; its log says more"),
        )),
        _ => Err(failure(
            socket,
            format_args!("it does not know {call:?}, or its answer is malformed"),
        )),
    }
}

fn exchange(socket: &Path, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(&[&(request.len() as u32).to_le_bytes(), request].concat())?;
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut answer = match u32::from_le_bytes(len) {
        len @ ..=LONGEST_ANSWER => vec![0; len as usize],
        _ => return Err(io::Error::other("its answer is longer than 1 MiB")),
    };
    stream.read_exact(&mut answer)?;
    Ok(answer)
}

fn failure(socket: &Path, why: impl Display) -> Error {
    Error::Quoting(format!("AESM at {}: {why}", socket.display()))
}
