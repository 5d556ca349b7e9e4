//! No file opens under a vault's key but the vault's own, and no header breaks the token table.
#![no_main]

use std::sync::{Arc, LazyLock};

use enigmagent_core::custody::vault::{Opener, Sealed};
use enigmagent_core::identity::TokenTable;
use enigmagent_core::model::RequestContext;
use enigmagent_sys::Key;

const FILES: [&[u8]; 2] = [
    include_bytes!("../../tests/frozen/format-3/vault/vault.json"),
    include_bytes!("../../tests/frozen/format-3/vault/vault.json.bak"),
];

static KEY: LazyLock<Key> = LazyLock::new(|| {
    let opener = Opener::Passphrase(b"correct horse battery");
    Sealed::parse(FILES[0].to_vec()).unwrap().data_key(opener).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(sealed) = Sealed::parse(bytes.to_vec()) else { return };
    assert_eq!(sealed.open(&KEY).is_ok(), FILES.contains(&bytes));
    assert!(sealed.data_key(Opener::Machine(&Key::zeroed())).is_err());
    let tokens = TokenTable::of_passes(&sealed.header().tokens, Arc::default());
    assert!(tokens.authenticate(b"eag_guess", RequestContext::local()).is_err());
});
