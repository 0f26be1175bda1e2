//! Tests of the whole product, on the embedded model and on a real control plane.
//!
//! One control plane serves them all, a namespace each. Arguments filter by name, as in
//! `cargo test --test cluster -- model::gates`.

mod lab;
mod scenarios;

use std::process::ExitCode;

use libtest_mimic::Arguments;

/// The tests mostly wait for pods, so more run at once than there are cores.
const THREADS: usize = 6;

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    let conclusion = libtest_mimic::run(&arguments, scenarios::all());
    lab::control_plane::stop();
    conclusion.exit_code()
}
