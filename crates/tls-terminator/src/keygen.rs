//! Makes or imports a key, and writes the files that go with it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use enclave_service::Mode;
use enclave_service::files::{self, PRIVATE, PUBLIC};
use rsa::RsaPrivateKey;
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use rsa::traits::{PrivateKeyParts, PublicKeyParts};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tls_link::{Answer, Blob, Certified, Command, Key};

use crate::arguments::{EnclaveOptions, Keygen};
use crate::certificate::{Certificate, pem};
use crate::enclave::Enclave;
use crate::folder::{CERTIFICATE, Folder, REQUEST, RUN, SEALED, STAND_IN};
use crate::say;

pub(crate) fn keygen(options: &EnclaveOptions, task: &Keygen) -> Result<()> {
    options.enclave_mode.platform()?;
    let imported = task.import.as_deref().map(read_key).transpose()?;
    let (folder, site) = (&task.place.dir, site(task)?);
    let make = |path: &Path| {
        std::fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))
    };
    make(&folder.0)?;

    let mut enclave = Enclave::start(options, folder, 1)?;
    let key = enclave.ask_for_key(
        &imported
            .as_deref()
            .map_or(Command::Generate, |der| Command::Import(Blob(der))),
    )?;
    let made = certify(&mut enclave, options.enclave_mode, &key, &task.name)?;
    let sealed = key
        .sealed
        .as_deref()
        .context("bug: a new key is not sealed")?;
    make(&site)?;
    files::create(&site.join(SEALED), sealed, PRIVATE)?;
    say(format_args!(
        "key {}",
        if key.is_imported {
            "imported"
        } else {
            "made in the enclave"
        }
    ));
    for (what, name, text) in [
        (
            "certificate",
            CERTIFICATE,
            pem("CERTIFICATE", &made.certificate),
        ),
        ("stand-in", STAND_IN, crate::stand_in::pem(&key)?),
        (
            "request",
            REQUEST,
            pem("CERTIFICATE REQUEST", &made.request),
        ),
    ] {
        files::create(&site.join(name), text.as_bytes(), PUBLIC)?;
        say(format_args!("{what} {}", site.join(name).display()));
    }
    Ok(())
}

/// The folder for the new key, in which it will overwrite nothing.
fn site(task: &Keygen) -> Result<PathBuf> {
    let (root, name) = (&task.place.dir.0, &task.name[0]);
    let is_first = !root.join(SEALED).exists();
    let is_same =
        || Certificate::read(&root.join(CERTIFICATE)).is_ok_and(|it| it.names.contains(name));
    let site = match &task.label {
        Some(label) => root.join(label),
        None if is_first || is_same() => root.clone(),
        None => root.join(name.replace(['*', ':'], "_")),
    };
    ensure!(
        site != root.join(RUN),
        "{RUN} is the daemon's own folder: give another --label"
    );
    for path in [SEALED, STAND_IN, CERTIFICATE, REQUEST].map(|name| site.join(name)) {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists, and is left alone. For another key give a --label, and for a new certificate see `sealion-tls renew`",
            path.display()
        );
    }
    Ok(site)
}

fn read_key(path: &Path) -> Result<Vec<u8>> {
    let text = files::read(path)?;
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
    let shown = path.display();
    ensure!(
        !text.starts_with(crate::stand_in::NOTICE.as_bytes()),
        "{shown} is a stand-in, and holds no key"
    );
    let Ok(key) = PrivateKeyDer::from_pem_slice(text) else {
        bail!("{shown} has no unencrypted private key in PEM. `openssl pkey` can write it so");
    };
    let der = key.secret_der();
    let Ok(key) = RsaPrivateKey::from_pkcs8_der(der)
        .or_else(|_| RsaPrivateKey::from_pkcs1_der(der).map_err(drop))
    else {
        return Ok(der.into());
    };
    // graviola takes the first prime to be the larger, and otherwise fails some signatures.
    let [p, q] = key.primes() else {
        bail!("{shown} has more than two primes");
    };
    let ordered = RsaPrivateKey::from_p_q(p.max(q).clone(), p.min(q).clone(), key.e().clone())?;
    Ok(ordered.to_pkcs8_der()?.as_bytes().into())
}

fn certify(enclave: &mut Enclave, mode: Mode, key: &Key, names: &[String]) -> Result<Certified> {
    let public_key = Blob(&key.public_key);
    let mut quote = || {
        let quoting = mode.quoting_enclave();
        let target = Blob(&quoting.target()?);
        match enclave.ask(&Command::Report { public_key, target })? {
            Answer::Report(report) => Ok(quoting.quote(&report)?),
            _ => bail!("bug: the enclave has given no report"),
        }
    };
    let quote = (!key.is_imported)
        .then(&mut quote)
        .transpose()
        .context("cannot get a quote")?;
    match enclave.ask(&Command::Certify {
        public_key,
        names: names.iter().map(String::as_str).collect(),
        quote: quote.as_ref().map(|quote| Blob(quote.as_bytes())),
    })? {
        Answer::Certified(certified) => Ok(certified),
        _ => bail!("bug: the enclave has given no certificate"),
    }
}

pub(crate) fn renew(options: &EnclaveOptions, folder: &Folder) -> Result<()> {
    let sites = folder.require_sites()?;
    let mut enclave = Enclave::start(options, folder, 1)?;
    for site in sites {
        let path = site.join(CERTIFICATE);
        let old = Certificate::read(&path)?;
        if !old.is_ours() {
            say(format_args!(
                "kept {}, which is an authority's",
                path.display()
            ));
            continue;
        }
        let key = enclave.load(&site)?;
        let made = certify(&mut enclave, options.enclave_mode, &key, &old.names)?;
        files::replace(
            &path,
            pem("CERTIFICATE", &made.certificate).as_bytes(),
            PUBLIC,
        )?;
        say(format_args!("renewed {}", path.display()));
    }
    Ok(())
}
