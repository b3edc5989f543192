//! `tor-persist` depends on this for a feature that is off, and calls nothing in it.
