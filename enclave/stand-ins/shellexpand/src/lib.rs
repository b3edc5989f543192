//! What `tor-config-path` calls. An enclave has no files, so a path stays as it was written.

#![forbid(unsafe_code)]

pub mod path {
    use std::borrow::Cow;
    use std::path::Path;

    pub struct LookupError<E> {
        pub cause: E,
    }

    pub fn full_with_context<Home, Value, E>(
        path: &str,
        _home: impl FnOnce() -> Option<Home>,
        _variable: impl FnMut(&str) -> Result<Option<Value>, E>,
    ) -> Result<Cow<'_, Path>, LookupError<E>> {
        Ok(Path::new(path).into())
    }
}
