//! A party's conversation with the enclave.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use attest::Zeroizing;
use enclave_service::say;
use eval_circuit::secret;
use eval_core::frame;
use eval_core::protocol::{ALPN, Field, InputId, MAX_REPLY_LEN, Reply, Request};
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::identity::Identity;
use super::inputs::Secret;
use super::verifier::{self, Verifier};

pub(crate) struct Session<S: Socket>(StreamOwned<ClientConnection, Metered<S>>);

/// What a party has got.
pub(crate) enum Ending {
    Outputs(Vec<Field>, u16, Secret),
    Sealed(InputId),
}

impl<S: Socket> Session<S> {
    /// Shakes hands with an enclave that passes the verifier.
    pub(crate) fn open(
        socket: S,
        identity: &Identity,
        verifier: &Verifier,
        patience: Duration,
    ) -> Result<Self> {
        let mut config =
            ClientConfig::builder_with_provider(rustls_graviola::default_provider().into())
                .with_protocol_versions(&[&rustls::version::TLS13])?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier.clone()))
                .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                    identity.certified.clone(),
                )));
        (config.alpn_protocols, config.enable_sni) = (vec![ALPN.into()], false);
        let mut tls = ClientConnection::new(config.into(), "sealion-eval".try_into()?)?;
        let mut socket = Metered {
            socket,
            deadline: Instant::now() + patience,
            sent: 0,
            received: 0,
        };
        while tls.is_handshaking() {
            while tls.wants_write() {
                tls.write_tls(&mut socket).map_err(explain)?;
            }
            ensure!(
                tls.read_tls(&mut socket).map_err(explain)? > 0,
                "the server has closed the connection"
            );
            tls.process_new_packets()
                .map_err(|error| match verifier::refusal(&error) {
                    Some(cause) => {
                        anyhow!("the enclave is refused, and nothing has been sent: {cause}")
                    }
                    None => anyhow!("the handshake has failed: {error}"),
                })?;
        }
        ensure!(
            tls.alpn_protocol() == Some(ALPN),
            "the server is not this version of sealion-eval"
        );
        (socket.sent, socket.received) = (0, 0);
        Ok(Self(StreamOwned::new(tls, socket)))
    }

    /// `inputs` is called once all parties have agreed, and gives the bytes for each field.
    pub(crate) fn play(
        &mut self,
        request: &Request,
        batch: u16,
        inputs: impl FnOnce(&[Field]) -> Result<Vec<Secret>>,
    ) -> Result<Ending> {
        self.send(request, &[])?;
        let (Reply::Ready(fields), _) = self.receive()? else {
            bail!("the enclave has answered out of turn");
        };
        self.send(&Request::Inputs, &inputs(&fields)?)?;
        let ending = match self.receive()? {
            (Reply::Outputs(fields), values)
                if fields.iter().map(|it| it.len(batch)).sum::<usize>() == values.len() =>
            {
                Ending::Outputs(fields, batch, values)
            }
            (Reply::Sealed(id), _) => Ending::Sealed(id),
            _ => bail!("the enclave has answered out of turn"),
        };
        // Only so that its last record is counted.
        self.0.sock.deadline = Instant::now() + Duration::from_secs(2);
        let _ = self.0.read(&mut [0]);
        Ok(ending)
    }

    pub(crate) fn traffic(&self) -> String {
        let Metered { sent, received, .. } = self.0.sock;
        format!("{sent} bytes sent and {received} received after attestation")
    }

    fn send(&mut self, request: &Request, payload: &[Secret]) -> Result<()> {
        let (mut frame, len) = (
            Zeroizing::new(Vec::new()),
            payload.iter().map(|it| it.len()).sum(),
        );
        frame::put_head(&mut frame, request, len);
        frame.reserve_exact(len);
        payload
            .iter()
            .for_each(|part| frame.extend_from_slice(part));
        self.0
            .write_all(&frame)
            .and_then(|()| self.0.flush())
            .map_err(explain)
    }

    fn receive(&mut self) -> Result<(Reply, Secret)> {
        let mut frame = Zeroizing::new(Vec::new());
        loop {
            let len = frame::first_len(&frame, MAX_REPLY_LEN)
                .ok()
                .context("the enclave's answer is too long")?;
            let known = frame.len();
            if known == len {
                break;
            }
            frame.resize(len, 0);
            self.0.read_exact(&mut frame[known..]).map_err(explain)?;
        }
        match frame::decode(&frame).context("the enclave's answer is malformed")? {
            (Reply::Refused(cause), _) => bail!("there is no output: {cause}"),
            (reply, payload) => Ok((reply, payload.to_vec().into())),
        }
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match (
        error.kind(),
        error.get_ref().and_then(|it| it.downcast_ref()),
    ) {
        (_, Some(rustls::Error::DecryptError)) => {
            anyhow!("a message from the enclave was replayed, reordered or changed on its way")
        }
        (_, Some(rustls::Error::AlertReceived(rustls::AlertDescription::BadRecordMac))) => {
            anyhow!("a message to the enclave was replayed, reordered or changed on its way")
        }
        (ErrorKind::TimedOut | ErrorKind::WouldBlock, _) => {
            anyhow!("the job has not ended within the --timeout")
        }
        (ErrorKind::UnexpectedEof, _) => anyhow!("the server has closed the connection"),
        _ => anyhow!("the connection has failed: {error}"),
    }
}

impl Ending {
    /// For each instance, each output on a line.
    pub(crate) fn print(&self) -> Result<()> {
        let (fields, batch, values) = match self {
            Self::Outputs(fields, batch, values) => (fields, *batch, values),
            Self::Sealed(id) => {
                say(id);
                return Ok(());
            }
        };
        let mut text = Zeroizing::new(Vec::new());
        for instance in 0..usize::from(batch) {
            let mut rest = &values[..];
            for field in fields {
                let value = &rest[instance * field.len(1)..][..field.len(1)];
                text.extend_from_slice(&secret::write_hex(value, field.width as usize));
                text.push(b'\n');
                rest = &rest[field.len(batch)..];
            }
        }
        io::stdout()
            .write_all(&text)
            .context("cannot print the outputs")
    }
}

pub(crate) trait Socket: Read + Write {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()>;
}

impl Socket for TcpStream {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(patience)
            .and(self.set_write_timeout(patience))
    }
}

impl Socket for UnixStream {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(patience)
            .and(self.set_write_timeout(patience))
    }
}

/// Counts the bytes, and keeps to one deadline however slowly they come.
struct Metered<S> {
    socket: S,
    deadline: Instant,
    sent: usize,
    received: usize,
}

impl<S: Socket> Metered<S> {
    fn in_time(&mut self) -> io::Result<&mut S> {
        let left = self
            .deadline
            .checked_duration_since(Instant::now())
            .filter(|left| !left.is_zero());
        self.socket
            .set_patience(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        Ok(&mut self.socket)
    }
}

impl<S: Socket> Read for Metered<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.in_time()?
            .read(buffer)
            .inspect(|read| self.received += read)
    }
}

impl<S: Socket> Write for Metered<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.in_time()?
            .write(bytes)
            .inspect(|written| self.sent += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
