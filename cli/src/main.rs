//! The program. All of it is in the library, so that its parsers can be fuzzed.

fn main() -> std::process::ExitCode {
    heddle::main()
}
