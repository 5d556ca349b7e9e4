//! Messages, with descriptors, between two of the sandbox's processes.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::sandbox::inherited_socket;

/// The kernel's limit for one message.
pub const MOST_DESCRIPTORS: usize = 253;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS));

/// Each message is its length, which carries the descriptors, and then JSON.
pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub fn inherited(descriptor: RawFd) -> io::Result<Self> {
        inherited_socket(descriptor).map(Self)
    }

    pub fn number(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// The other side sees the end of the stream, and can still answer.
    pub fn finish(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Write);
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &impl Serialize, passed: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = (body.len() as u32).to_le_bytes();
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !control.push(SendAncillaryMessage::ScmRights(passed)) {
            return Err(io::Error::other("there are too many descriptors for one message"));
        }
        let head = [IoSlice::new(&length)];
        retry_on_intr(|| sendmsg(&self.0, &head, &mut control, SendFlags::NOSIGNAL))?;
        (&self.0).write_all(&body)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(self.receive_with()?.0)
    }

    pub fn receive_with<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut head = [IoSliceMut::new(&mut length)];
        let flags = RecvFlags::CMSG_CLOEXEC;
        let count = retry_on_intr(|| recvmsg(&self.0, &mut head, &mut control, flags))?.bytes;
        (&self.0).read_exact(&mut length[count..])?;
        let mut passed = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                passed.extend(descriptors);
            }
        }
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, passed))
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(stream)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
