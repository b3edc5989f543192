//! One connection to a SocksPort.

use std::net::IpAddr;
use std::time::Duration;

use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tor_rtcompat::{SleepProvider, SleepProviderExt};
use tor_socksproto::{
    Buffer, Error, Handshake, NextStep, SocksAddr, SocksProxyHandshake, SocksRequest, SocksStatus,
};

use super::connect::Opened;
use super::isolation::Group;
use super::{Client, ClientNotice};
use crate::Socket;
use crate::pump::{Place, pump};

const LINGER: Duration = Duration::from_secs(60);
const NOT_A_PROXY: &[u8] = b"HTTP/1.0 501 Tor is not an HTTP Proxy\r\n\r\nThis is a SOCKS proxy.\n";

/// A SocksPort's flags, under C tor's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct SocksPort {
    pub isolate_client_addr: bool,
    pub isolate_socks_auth: bool,
    pub isolate_client_protocol: bool,
    pub isolate_dest_addr: bool,
    pub isolate_dest_port: bool,
    pub extended_errors: bool,
    pub ipv4_traffic: bool,
    pub ipv6_traffic: bool,
    pub prefer_ipv6: bool,
    pub dns_request: bool,
    pub onion_traffic: bool,
}

impl Default for SocksPort {
    fn default() -> Self {
        Self {
            isolate_client_addr: true,
            isolate_socks_auth: true,
            isolate_client_protocol: false,
            isolate_dest_addr: false,
            isolate_dest_port: false,
            extended_errors: false,
            ipv4_traffic: true,
            ipv6_traffic: true,
            prefer_ipv6: false,
            dns_request: true,
            onion_traffic: true,
        }
    }
}

pub(super) async fn serve(client: Client, socket: Socket, origin: (u8, IpAddr), _place: Place) {
    if let Err(Some(cause)) = answer(&client, socket, origin).await {
        client.notify(ClientNotice::RequestFailed(cause));
    }
}

/// An error has no cause if the application has simply gone.
async fn answer(
    client: &Client,
    socket: Socket,
    origin: (u8, IpAddr),
) -> Result<(), Option<String>> {
    let (runtime, config) = (&client.0.runtime, &client.0.config);
    let flags = config.ports.get(usize::from(origin.0)).ok_or(None)?;
    let (mut reader, mut writer) = socket.split();
    let negotiated = runtime
        .timeout(config.timeout, negotiate(&mut reader, &mut writer))
        .await;
    let (request, early) =
        negotiated.map_err(|_| Some("it was not sent within SocksTimeout".into()))??;

    let group = Group::of(flags, origin, &request);
    let outcome = client.open(&request, flags, &group).await;
    let (status, address): (_, Option<&SocksAddr>) = match &outcome {
        Ok(Opened::Stream(..)) => (SocksStatus::SUCCEEDED, None),
        Ok(Opened::Answer(address)) => (SocksStatus::SUCCEEDED, Some(address)),
        Err(failure) => (failure.status(flags.extended_errors), None),
    };
    let reply = request.reply(status, address).map_err(|_| None)?;
    let sent = writer.write_all(&reply).await;
    match (outcome, sent, reader.reunite(writer)) {
        (Ok(Opened::Stream(stream, circuit)), Ok(()), Ok(socket)) => {
            pump(socket, &early, *stream, None).await;
            // Its last cells may still be queued, and would go with the circuit.
            if let Some(place) = client.0.lingering.take() {
                let pause = runtime.sleep(LINGER);
                runtime.launch(async move {
                    pause.await;
                    drop((circuit, place));
                });
            }
        }
        (Err(failure), ..) => return Err(Some(failure.cause.into())),
        _ => {}
    }
    Ok(())
}

/// Gives the request and any bytes that came after it. One that is bad has been refused.
pub(super) async fn negotiate(
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<(SocksRequest, Vec<u8>), Option<String>> {
    let (mut handshake, mut buffer) = (SocksProxyHandshake::new(), Buffer::new());
    let (mut version, mut last_sent) = (None, Vec::new());
    let error = loop {
        match handshake.step(&mut buffer) {
            Ok(NextStep::Finished(done)) => return Ok(done.into_output_and_vec()),
            Ok(NextStep::Send(bytes)) => {
                writer.write_all(&bytes).await.map_err(|_| None)?;
                last_sent = bytes;
            }
            Ok(NextStep::Recv(mut step)) => {
                let len = reader.read(step.buf()).await.map_err(|_| None)?;
                version = version.or(step.buf()[..len].first().copied());
                step.note_received(len)
                    .map_err(|_| version.map(|_| "it was cut short".into()))?;
            }
            Err(error) => break error,
        }
    };
    let (status, cause) = match error {
        Error::BadProtocol(b'A'..=b'Z') => (1, "it is HTTP, and this port speaks SOCKS".into()),
        Error::BadProtocol(_) => (1, "it is neither SOCKS 4 nor SOCKS 5".into()),
        Error::NotImplemented(what) => (7, format!("there is no support for its {what}")),
        Error::Decode(_) => (8, "its address is malformed".into()),
        _ => (1, "it is malformed".into()),
    };
    let refusal: &[u8] = match (version, &last_sent[..]) {
        (Some(4), _) => &[0, 0x5B, 0, 0, 0, 0, 0, 0],
        (Some(5), []) => &[5, 0xFF],
        (Some(5), [5, 2]) => &[1, 1],
        (Some(5), _) => &[5, status, 0, 1, 0, 0, 0, 0, 0, 0],
        (Some(b'A'..=b'Z'), _) => NOT_A_PROXY,
        _ => &[],
    };
    let _ = writer.write_all(refusal).await;
    Err(Some(cause))
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    const CONNECT: &[u8] = b"\x05\x01\x02\x01\x01u\x01p\x05\x01\x00\x03\x03a.b\x00\x50";

    type Outcome = Result<(SocksRequest, Vec<u8>), Option<String>>;

    fn negotiated(mut bytes: &[u8]) -> (Outcome, Vec<u8>) {
        let mut replies = Vec::new();
        (block_on(negotiate(&mut bytes, &mut replies)), replies)
    }

    #[test]
    fn both_versions_leave_the_name_to_the_exit_and_keep_early_data() {
        for request in [CONNECT, b"\x04\x01\x00\x50\x00\x00\x00\x01u\0a.b\0"] {
            let (request, early) = negotiated(&[request, b"GET"].concat()).0.unwrap();
            assert_eq!(
                (&*request.addr().to_string(), request.port(), &early[..]),
                ("a.b", 80, &b"GET"[..])
            );
        }
    }

    #[test]
    fn a_bad_request_is_refused_in_its_own_protocol() {
        let five = |code| [5, 0, 5, code, 0, 1, 0, 0, 0, 0, 0, 0];
        let cases: [(&[u8], &[u8], &str); 7] = [
            (b"\x05\x01\x01", &[5, 0xFF], "authentication"),
            (
                b"\x05\x01\x00\x05\x02\x00\x01abcd\x00\x50",
                &five(7),
                "command BIND",
            ),
            (
                b"\x05\x01\x00\x05\x01\x00\x09abcd\x00\x50",
                &five(8),
                "address",
            ),
            (
                b"\x05\x01\x00\x05\x01\x00\x01abcd\x00\x00",
                &five(1),
                "malformed",
            ),
            (
                b"\x04\x02\x00\x50abcd\0",
                &[0, 0x5B, 0, 0, 0, 0, 0, 0],
                "command BIND",
            ),
            (b"GET / HTTP/1.1\r\n", NOT_A_PROXY, "HTTP"),
            (b"\x16\x03\x01", b"", "neither"),
        ];
        for (request, reply, cause) in cases {
            let (outcome, replies) = negotiated(request);
            assert_eq!(replies, reply);
            assert!(outcome.unwrap_err().unwrap().contains(cause), "{cause}");
        }
    }

    #[test]
    fn a_cut_request_never_passes_and_damage_never_panics() {
        let mut rng = fastrand::Rng::with_seed(2);
        for len in 0..CONNECT.len() {
            assert!(negotiated(&CONNECT[..len]).0.is_err());
            let mut damaged = CONNECT.to_vec();
            damaged[len] = rng.u8(..);
            crate::fuzz(&damaged);
        }
    }

    #[test]
    fn the_flags_decide_which_streams_are_kept_apart() {
        let group = |flags, from: usize, to| {
            let mut bytes = CONNECT.to_vec();
            bytes[from] = to;
            Group::of(
                &flags,
                (0, [127, 0, 0, 1].into()),
                &negotiated(&bytes).0.unwrap().0,
            )
        };
        let (usual, password, name) = (SocksPort::default(), 7, 13);
        assert_ne!(group(usual, password, b'p'), group(usual, password, b'q'));
        assert_eq!(group(usual, name, b'a'), group(usual, name, b'z'));
        let other = SocksPort {
            isolate_socks_auth: false,
            isolate_dest_addr: true,
            ..usual
        };
        assert_eq!(group(other, password, b'p'), group(other, password, b'q'));
        assert_ne!(group(other, name, b'a'), group(other, name, b'z'));
    }
}
