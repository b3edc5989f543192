//! rustls, as Arti's TLS traits want it.

use std::borrow::Cow;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use futures::{AsyncRead, AsyncWrite};
use futures_rustls::rustls::pki_types::ServerName;
use tor_rtcompat::tls::TlsConnector;
use tor_rtcompat::{CertifiedConn, StreamOps};

use crate::link_check::{Judge, LinkCheck};
use crate::netinfo::TimeEraser;
use crate::socket::Socket;

#[derive(Clone)]
pub struct Connector {
    pub(crate) tls: futures_rustls::TlsConnector,
    pub(crate) judge: Option<Judge>,
}

pub struct TlsStream(
    futures_rustls::client::TlsStream<Socket>,
    Option<LinkCheck>,
    Option<TimeEraser>,
);

#[async_trait]
impl TlsConnector<Socket> for Connector {
    type Conn = TlsStream;

    async fn negotiate_unvalidated(&self, socket: Socket, name: &str) -> io::Result<TlsStream> {
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let stream = self.tls.connect(name, socket).await?;
        let check = self.judge.clone().map(LinkCheck::new);
        Ok(TlsStream(stream, check, Some(TimeEraser::new())))
    }
}

impl CertifiedConn for TlsStream {
    fn export_keying_material(
        &self,
        len: usize,
        label: &[u8],
        context: Option<&[u8]>,
    ) -> io::Result<Vec<u8>> {
        let (_, session) = self.0.get_ref();
        session
            .export_keying_material(vec![0; len], label, context)
            .map_err(io::Error::other)
    }

    fn peer_certificate(&self) -> io::Result<Option<Cow<'_, [u8]>>> {
        let (_, session) = self.0.get_ref();
        let first = session.peer_certificates().and_then(<[_]>::first);
        Ok(first.map(|certificate| Cow::Borrowed(&certificate[..])))
    }

    fn own_certificate(&self) -> io::Result<Option<Cow<'_, [u8]>>> {
        Ok(None)
    }
}

impl StreamOps for TlsStream {}

impl AsyncRead for TlsStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let len = ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        if let Some(check) = &mut self.1
            && check.passes(&buffer[..len])?
        {
            self.1 = None;
        }
        if let Some(eraser) = &mut self.2
            && eraser.erase(&mut buffer[..len])
        {
            self.2 = None;
        }
        Poll::Ready(Ok(len))
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(cx)
    }
}
