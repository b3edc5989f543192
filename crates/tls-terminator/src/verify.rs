//! Checks, from outside, that a site's key was made in a trusted enclave. It needs no SGX.

use std::net::{TcpStream, ToSocketAddrs};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use attest::ra_tls;
use enclave_loader::EnclaveSize;
use enclave_service::{Mode, one_line, say, signer_of};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use crate::arguments::{EnclaveOptions, Verify};
use crate::certificate::Certificate;
use crate::enclave;

const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) fn verify(options: &EnclaveOptions, task: &Verify) -> Result<ExitCode> {
    // graviola would panic on a CPU that cannot run the emulator.
    Mode::Emulated.platform()?;
    let evidence = task
        .evidence
        .as_deref()
        .map(Certificate::read)
        .transpose()?;
    let shown = fetch(task).with_context(|| format!("cannot shake hands with {}", task.site))?;
    match judge(
        options.enclave_mode,
        task,
        &shown,
        evidence.as_ref().unwrap_or(&shown),
    ) {
        Ok(reason) => say(format_args!("verdict accepted: {reason}")),
        Err(reason) => {
            say(format_args!(
                "verdict refused: {}",
                one_line(format_args!("{reason:#}"))
            ));
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The certificate whose key the site has proved that it holds.
fn fetch(task: &Verify) -> Result<Certificate> {
    let (host, _) = task.site.rsplit_once(':').context("it has no port")?;
    let name = task
        .name
        .as_deref()
        .unwrap_or(host.trim_matches(['[', ']']));
    let config = ClientConfig::builder_with_provider(rustls_graviola::default_provider().into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(tls_core::AnyChain::dangerously_trusting()))
        .with_no_client_auth();
    let mut tls = ClientConnection::new(config.into(), ServerName::try_from(name)?.to_owned())?;
    let mut attempts = task
        .site
        .to_socket_addrs()?
        .map(|it| TcpStream::connect_timeout(&it, PATIENCE));
    let first = attempts.next().context("it has no address")?;
    let mut socket = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    let start = Instant::now();
    loop {
        while tls.wants_write() {
            tls.write_tls(&mut socket)?;
        }
        if !tls.is_handshaking() {
            break;
        }
        let read = tls.read_tls(&mut socket);
        ensure!(start.elapsed() < PATIENCE, "it has taken over {PATIENCE:?}");
        ensure!(read? > 0, "it has closed the connection");
        tls.process_new_packets()?;
    }
    tls.send_close_notify();
    let _ = tls.write_tls(&mut socket);
    let chain = tls.peer_certificates().unwrap_or_default().iter();
    Certificate::parse(chain.map(|der| der.to_vec()).collect())
        .context("its certificate cannot be read")
}

fn judge(
    mode: Mode,
    task: &Verify,
    shown: &Certificate,
    evidence: &Certificate,
) -> Result<&'static str> {
    ensure!(
        shown.public_key == evidence.public_key,
        "the evidence is for another key than the site's"
    );
    ensure!(
        !evidence.is_marked_imported,
        "the key was imported, so no quote can say who else has it"
    );
    let quote = ra_tls::quote_in(&evidence.chain[0])?;
    let found = task.trust.appraise(mode, &quote)?;
    say(format_args!(
        "measurement {}\nsigner {}\nroot {}\ntcb-status {}",
        hex::encode(found.measurement),
        hex::encode(signer_of(&quote)),
        if found.is_test_root { "test" } else { "intel" },
        found.status,
    ));
    let measure = |&size| Ok(enclave::image(size)?.mrenclave().0);
    let own = || EnclaveSize::ALL.iter().map(measure).collect();
    task.trust.judge(mode, &quote, &found, own)?;
    Ok(match (found.is_test_root, task.trust.signer) {
        (true, _) => "the quote is for the site's key, but is the emulator's and proves nothing",
        (false, None) => {
            "the site's key is in a trusted image; its signer, who can read it, was not judged"
        }
        (false, Some(_)) => "the site's key is in a trusted image, from that signer",
    })
}
