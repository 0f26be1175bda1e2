//! The `rollgate` program.

fn main() -> std::process::ExitCode {
    rollgate::main()
}
