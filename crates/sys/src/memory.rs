//! Memory that holds keys: kept out of swap while in use, and wiped afterwards.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ops::{Deref, DerefMut, RangeInclusive};
use std::sync::Once;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::{Zeroize, Zeroizing};

/// A heap value whose pages stay in RAM. Wiping is the job of `T`.
pub struct Pinned<T: ?Sized> {
    // Fields drop in order, so the value is gone before its pages are released.
    value: Box<T>,
    _pages: Pages,
}

impl<T: ?Sized> Pinned<T> {
    pub fn new(value: Box<T>) -> Self {
        let start = std::ptr::from_ref(&*value).addr();
        Self { _pages: Pages::lock(start, size_of_val(&*value)), value }
    }
}

impl<T: ?Sized> Deref for Pinned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// A 256-bit key, pinned and wiped on drop.
pub struct Key(Pinned<Zeroizing<[u8; 32]>>);

impl Key {
    pub fn random() -> Self {
        let mut key = Self::zeroed();
        super::fill_random(key.bytes_mut());
        key
    }

    /// An empty key, to be filled in place so that the bytes never lie on the stack.
    pub fn zeroed() -> Self {
        Self(Pinned::new(Box::default()))
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8; 32] {
        &mut self.0
    }

    /// An independent key for one purpose, by HKDF-SHA-256.
    pub fn derive(&self, purpose: &str) -> Self {
        let mut derived = Self::zeroed();
        hkdf::Hkdf::<sha2::Sha256>::new(None, self.bytes())
            .expand_multi_info(&[b"enigmagent ", purpose.as_bytes()], derived.bytes_mut())
            .expect("32 bytes are within HKDF's limit");
        derived
    }

    /// For `#[serde(serialize_with)]`. `Key` is not `Serialize`, so that each place where one is
    /// written out has to ask by name.
    pub fn expose<S: Serializer>(key: &Self, serializer: S) -> Result<S::Ok, S::Error> {
        Zeroizing::new(const_hex::encode(key.bytes())).serialize(serializer)
    }
}

impl Clone for Key {
    fn clone(&self) -> Self {
        let mut copy = Self::zeroed();
        copy.bytes_mut().copy_from_slice(self.bytes());
        copy
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hex = Zeroizing::<String>::deserialize(deserializer)?;
        let mut key = Self::zeroed();
        const_hex::decode_to_slice(hex.as_bytes(), key.bytes_mut())
            .map_err(|_| serde::de::Error::custom("not a key"))?;
        Ok(key)
    }
}

/// Overwrites the stack below the caller, where finished calls left their copies of keys.
pub fn wipe_stack() {
    zeroize::zeroize_stack::<{ 256 * 1024 }>();
}

/// The same to the depth that any call reaches, for the threads that run them.
pub fn wipe_deep_stack() {
    zeroize::zeroize_stack::<{ 1 << 20 }>();
}

/// Removes an environment variable and overwrites the copy that the process started with.
///
/// Call this only before any thread has started.
pub fn take_variable(name: &str) -> Option<Zeroizing<Vec<u8>>> {
    let c_name = CString::new(name).ok()?;
    // SAFETY: no other thread exists to read or change the environment. `getenv` returns null or
    // a writable string that ends in NUL, and nothing refers to it once it is removed.
    unsafe {
        let start = libc::getenv(c_name.as_ptr());
        if start.is_null() {
            return None;
        }
        let original = std::slice::from_raw_parts_mut(start.cast::<u8>(), libc::strlen(start));
        let value = Zeroizing::new(original.to_vec());
        original.zeroize();
        std::env::remove_var(name);
        Some(value)
    }
}

/// A claim on some pages. The kernel does not count locks, and values share pages, so we count.
struct Pages(RangeInclusive<usize>);

static CLAIMS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

impl Pages {
    fn lock(start: usize, length: usize) -> Self {
        let size = page_size();
        let pages = start / size..=(start + length.max(1) - 1) / size;
        let mut claims = CLAIMS.lock();
        for page in pages.clone() {
            let count = claims.entry(page).or_default();
            *count += 1;
            // SAFETY: `mlock` neither reads nor writes memory, and fails on a bad address.
            if *count == 1 && length > 0 && unsafe { libc::mlock(address(page), size) } != 0 {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    tracing::warn!("some keys could be swapped to disk; raise `ulimit -l`");
                });
            }
        }
        Self(pages)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let mut claims = CLAIMS.lock();
        for page in self.0.clone() {
            let count = claims.entry(page).or_insert(1);
            *count -= 1;
            if *count == 0 {
                claims.remove(&page);
                // SAFETY: as for `mlock`.
                unsafe { libc::munlock(address(page), page_size()) };
            }
        }
    }
}

fn address(page: usize) -> *const libc::c_void {
    std::ptr::without_provenance(page * page_size())
}

fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
