use std::alloc::System;
use std::process::ExitCode;

use zeroizing_alloc::ZeroAlloc;

/// Every block is zeroed when freed. That reaches the copies of a secret which no type of ours
/// can: those in the buffers of the HTTP, TLS and JSON libraries.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<System> = ZeroAlloc(System);

fn main() -> ExitCode {
    enigmagent::cli::main()
}
