//! Sends the standard library's walks of the stack to `no_backtrace` in `main.rs`.

fn main() {
    println!("cargo::rustc-link-arg-bins=--wrap=_Unwind_Backtrace");
}
