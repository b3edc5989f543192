//! Reading an option's values, and blaming the right line for a bad one.

use super::{ADDED_BY_HOST, SettingsError, option_names};

/// The most lines of options that the enclave takes.
pub const MAX_OPTIONS: usize = 2000;
/// The most bytes of their values, which swell as they are parsed. The front page does not.
const MAX_TEXT: usize = 1 << 20;

pub(super) struct Options<'a>(&'a [(String, String)]);

impl<'a> Options<'a> {
    pub(super) fn new(options: &'a [(String, String)]) -> Result<Self, SettingsError> {
        if options.len() > MAX_OPTIONS {
            let cause = format!("there are more than {MAX_OPTIONS} options");
            return Err(SettingsError {
                index: Some(MAX_OPTIONS),
                cause,
            });
        }
        let mut total = 0;
        let index = options.iter().position(|(name, value)| {
            total += if name == "DirPortFrontPage" {
                0
            } else {
                value.len()
            };
            total > MAX_TEXT
        });
        if index.is_some() {
            let cause = format!("the options come to more than {MAX_TEXT} bytes");
            return Err(SettingsError { index, cause });
        }
        match options.iter().position(|(name, _)| !is_known(name)) {
            None => Ok(Self(options)),
            index => Err(SettingsError {
                index,
                cause: "there is no such option".into(),
            }),
        }
    }

    /// Reads every value of an option.
    pub(super) fn all<T>(
        &self,
        name: &str,
        mut read: impl FnMut(&'a str) -> Result<T, String>,
    ) -> Result<Vec<T>, SettingsError> {
        let found = self
            .0
            .iter()
            .enumerate()
            .filter(|(_, (other, _))| other == name);
        found
            .map(|(index, (_, value))| {
                read(value).map_err(|cause| SettingsError {
                    index: Some(index),
                    cause,
                })
            })
            .collect()
    }

    /// Reads every option, for those whose order matters.
    pub(super) fn each(
        &self,
        mut read: impl FnMut(&str, &str) -> Result<(), String>,
    ) -> Result<(), SettingsError> {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(index, (name, value))| {
                read(name, value).map_err(|cause| SettingsError {
                    index: Some(index),
                    cause,
                })
            })
    }

    pub(super) fn last<T>(
        &self,
        name: &str,
        read: impl Fn(&'a str) -> Result<T, String>,
    ) -> Result<Option<T>, SettingsError> {
        Ok(self.all(name, read)?.pop())
    }

    pub(super) fn flag(&self, name: &str) -> Result<Option<bool>, SettingsError> {
        self.last(name, switch)
    }

    /// An error at the option's last line.
    pub(super) fn blame(&self, name: &str, cause: impl ToString) -> SettingsError {
        let index = self.0.iter().rposition(|(other, _)| other == name);
        SettingsError {
            index,
            cause: cause.to_string(),
        }
    }

    /// `None` for `auto`, or if it is not set.
    pub(super) fn flag_or_auto(&self, name: &str) -> Result<Option<bool>, SettingsError> {
        let read = |value: &str| match boolean(value) {
            None if !value.eq_ignore_ascii_case("auto") => {
                Err("the value must be 0, 1 or auto".into())
            }
            chosen => Ok(chosen),
        };
        Ok(self.last(name, read)?.flatten())
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<String>, SettingsError> {
        self.last(name, |text| Ok(text.to_owned()))
    }
}

fn is_known(name: &str) -> bool {
    ADDED_BY_HOST.contains(&name) || option_names().any(|known| known == name)
}

pub(super) fn switch(value: &str) -> Result<bool, String> {
    boolean(value).ok_or("the value must be 0 or 1".into())
}

fn boolean(value: &str) -> Option<bool> {
    match value {
        "0" => Some(false),
        "1" => Some(true),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_that_makes_the_text_too_long_is_blamed() {
        let lines = [
            ("DirPortFrontPage", MAX_TEXT),
            ("MyFamily", MAX_TEXT),
            ("MyFamily", 1),
        ];
        let options = lines.map(|(name, len)| (name.into(), "a".repeat(len)));
        assert!(Options::new(&options[..2]).is_ok());
        assert_eq!(Options::new(&options).err().unwrap().index, Some(2));
    }
}
