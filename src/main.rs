use std::process::ExitCode;

use mimalloc::MiMalloc;
use zeroizing_alloc::ZeroAlloc;

/// Every block is zeroed when freed. That reaches the copies of a secret which no type of ours
/// can: those in the buffers of the HTTP, TLS and JSON libraries.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<MiMalloc> = ZeroAlloc(MiMalloc);

fn main() -> ExitCode {
    enigmagent::cli::main()
}
