//! Checks that a machine and a configuration can run a relay, and says how to fix what cannot.

mod keys;
mod machine;
#[cfg(feature = "enclave")]
mod sgx;

use std::fmt::{self, Display};

use host_link::Severity;

use crate::config::{Config, ConfigSource, EnclaveMode, HostOptions};
use crate::log::Escaped;
use crate::service::user;

/// All that was found. `Display` gives a line for each finding.
#[derive(Debug, Default)]
pub struct Diagnosis(Vec<(Grade, &'static str, String)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Grade {
    Ok,
    Warning,
    Fault,
}

/// Looks at the machine as the relay would, and changes no key. It asks the AESM and the PCCS, and
/// nobody else. With `User`, the process becomes that user.
pub fn examine(source: &ConfigSource) -> Diagnosis {
    let mut found = Diagnosis::default();
    let is_given = source.torrc.is_some()
        || source
            .overrides
            .iter()
            .any(|(name, _)| name.ends_with("Port"));
    let config = match is_given.then(|| Config::load(source)) {
        Some(outcome) => found.check("torrc", outcome, "It is valid."),
        None => {
            found.warn(
                "torrc",
                "None was named, so ports and keys are not checked. Name one with -f.",
            );
            None
        }
    };
    if let Some(config) = &config {
        let warnings = config
            .listing
            .remarks
            .iter()
            .filter(|(severity, _)| *severity >= Severity::Warn);
        warnings.for_each(|(_, text)| found.warn("torrc", text));
        machine::ports(&mut found, config);
        if config.host.service.user.is_some() {
            found.check(
                "user",
                user::change(config),
                "The checks below ran as the relay's.",
            );
        }
    }
    machine::cpu(&mut found);
    match HostOptions::load(source) {
        Ok(options) if options.mode == EnclaveMode::None => {
            found.warn(
                "SGX",
                "EnclaveMode is none, so the operator can read this node's keys and cells.",
            );
        }
        #[cfg(feature = "enclave")]
        Ok(options) => sgx::examine(&mut found, &options),
        #[cfg(not(feature = "enclave"))]
        Ok(_) => found.fail("SGX", crate::enclave::left_out()),
        Err(_) if is_given => found.warn("SGX", "It is not checked until the torrc is valid."),
        Err(error) => found.fail("torrc", error),
    }
    machine::clock(&mut found, config.as_ref());
    machine::file_limit(&mut found);
    config
        .iter()
        .for_each(|config| keys::examine(&mut found, config));
    found
}

impl Diagnosis {
    /// Whether nothing was found that would stop the relay, or keep it from being attested.
    pub fn is_healthy(&self) -> bool {
        self.count(Grade::Fault) == 0
    }

    fn count(&self, grade: Grade) -> usize {
        self.0.iter().filter(|finding| finding.0 == grade).count()
    }

    fn pass(&mut self, subject: &'static str, text: impl Display) {
        self.0.push((Grade::Ok, subject, text.to_string()));
    }

    fn warn(&mut self, subject: &'static str, text: impl Display) {
        self.0.push((Grade::Warning, subject, text.to_string()));
    }

    fn fail(&mut self, subject: &'static str, text: impl Display) {
        self.0.push((Grade::Fault, subject, text.to_string()));
    }

    fn check<T>(
        &mut self,
        subject: &'static str,
        outcome: Result<T, impl Display>,
        if_good: impl Display,
    ) -> Option<T> {
        match &outcome {
            Ok(_) => self.pass(subject, if_good),
            Err(error) => self.fail(subject, error),
        }
        outcome.ok()
    }
}

impl Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (grade, subject, text) in &self.0 {
            let grade = ["ok", "warn", "FAIL"][*grade as usize];
            writeln!(f, "{grade:5}{subject:10} {}", Escaped(text))?;
        }
        write!(
            f,
            "Faults: {}. Warnings: {}.",
            self.count(Grade::Fault),
            self.count(Grade::Warning)
        )
    }
}
