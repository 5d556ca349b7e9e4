//! In whatever multipart body passes, another parser finds what was checked.
#![no_main]

use std::convert::Infallible;
use std::sync::LazyLock;

use enigmagent_core::manifest::Manifest;
use enigmagent_fuzz::{assert_checked, payment, post};
use futures_util::{FutureExt, stream};

static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| payment("multipart"));

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let label = "multipart/form-data; boundary=B";
    let Some(sent) = post(&MANIFEST, b"/pay", label, body) else { return };
    let reading = async {
        let whole = stream::iter([Ok::<_, Infallible>(sent.body.clone())]);
        let (mut parts, mut fields) = (multer::Multipart::new(whole, "B"), Vec::new());
        while let Some(part) = parts.next_field().await? {
            let name = part.name().unwrap_or_default().to_owned();
            fields.push((name, part.text().await?));
        }
        Ok::<_, multer::Error>(fields)
    };
    assert_checked(&sent, &reading.now_or_never().unwrap().unwrap());
});
