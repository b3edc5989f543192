//! Gets the enclave its quotes, and keeps their collateral for when the PCCS is away.

use std::time::SystemTime;

use attest::{Collateral, Quote, TcbStatus};
use enclave_loader::{Pccs, Platform, QuotingEnclave};
use host_link::{Quoted, Severity};

use crate::config::SgxOptions;
use crate::host::{Host, Quoter};

pub(crate) fn quoting_enclave(platform: &Platform, options: &SgxOptions) -> QuotingEnclave {
    match platform {
        Platform::Emulated(cpu) => {
            QuotingEnclave::Emulated(cpu.clone(), options.status.unwrap_or(TcbStatus::UpToDate))
        }
        _ => QuotingEnclave::Aesm(
            options
                .aesm_socket
                .clone()
                .unwrap_or(QuotingEnclave::AESM_SOCKET.into()),
        ),
    }
}

pub(crate) fn quoter(platform: &Platform, options: &SgxOptions) -> Quoter {
    let (quoting, url) = (quoting_enclave(platform, options), options.pccs.clone());
    Box::new(move |host, report| {
        let answer = || {
            let Some(report) = report else {
                return quoting
                    .target()
                    .map(Quoted::Target)
                    .map_err(|error| error.to_string());
            };
            let quote = quoting.quote(&report).map_err(|error| error.to_string())?;
            let fetched = match quoting.test_platform().filter(|_| url.is_none()) {
                Some(platform) => platform.collateral().map_err(|refusal| refusal.to_string()),
                None => Pccs::new(url.as_deref().unwrap_or(Pccs::LOCAL))
                    .collateral(&quote)
                    .map_err(|error| error.to_string()),
            };
            Ok(Quoted::Quote(
                quote.as_bytes().into(),
                fresh_or_kept(host, &quote, fetched)?.to_json(),
            ))
        };
        answer().unwrap_or_else(Quoted::Failed)
    })
}

/// If neither will do, the enclave is given what was fetched, and says what is wrong with it.
fn fresh_or_kept(
    host: &Host,
    quote: &Quote,
    fetched: Result<Collateral, String>,
) -> Result<Collateral, String> {
    let path = host.data.root().join("collateral.json");
    let check = |collateral: Collateral| match quote.appraise(&collateral, SystemTime::now()) {
        Ok(_) => Ok(collateral),
        Err(refusal) => Err(refusal.to_string()),
    };
    let cause = match fetched.clone().and_then(check) {
        Ok(fresh) => {
            if let Err(error) = host.data.store.replace(&path, fresh.to_json().as_bytes()) {
                host.log.write(Severity::Warn, error);
            }
            return Ok(fresh);
        }
        Err(cause) => cause,
    };
    let kept = host
        .data
        .store
        .read_present(&path)
        .ok()
        .and_then(|json| check(Collateral::from_json(&json).ok()?).ok());
    let Some(kept) = kept else { return fetched };
    host.log.write(
        Severity::Warn,
        format_args!("Using the collateral in {}, since {cause}.", path.display()),
    );
    Ok(kept)
}
