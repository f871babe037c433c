//! Typed messages, with descriptors, over a Unix packet socket.
//!
//! A packet arrives whole or not at all, so a peer that dies or stops never leaves half a message.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Seek, Write},
    marker::PhantomData,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, ppoll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{Interest, unix::AsyncFd};

use crate::cbor::{decode, encode};

/// Just under the kernel's default socket buffer.
const MAX_MESSAGE: usize = 200 << 10;
/// A larger message between the agent and a keeper travels in a file.
const MAX_UNSPILLED: usize = 32 << 10;
const MAX_SPILLED: u64 = 64 << 20;
const MAX_DESCRIPTORS: usize = 8;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// One end of a connection that sends `Out` and receives `In`. Only `wait` blocks.
pub struct Channel<Out, In, Socket = OwnedFd> {
    socket: Socket,
    messages: PhantomData<fn(Out) -> In>,
}

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub fn pair() -> io::Result<(Self, Channel<In, Out>)> {
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        Ok((ours.into(), theirs.into()))
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        let socket = socket()?;
        net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(socket.into())
    }
}

impl<Out: Serialize, In: DeserializeOwned, Socket: AsFd> Channel<Out, In, Socket> {
    pub fn send(&self, message: &Out, descriptors: &[BorrowedFd]) -> io::Result<()> {
        self.send_packet(&encode(message)?, descriptors)
    }

    /// For a message of any size, which only [`Self::receive_any`] can read.
    pub fn send_any(&self, message: &Out) -> io::Result<()> {
        let bytes = encode(message)?;
        if bytes.len() <= MAX_UNSPILLED {
            return self.send_packet(&bytes, &[]);
        }
        let mut file = File::from(memfd_create(c"message", MemfdFlags::CLOEXEC)?);
        file.write_all(&bytes).and_then(|()| file.rewind())?;
        self.send_packet(&[0], &[file.as_fd()])
    }

    fn send_packet(&self, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        net::sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Waits for one of `events`, or for the peer to go. Returns false if the time ran out.
    pub fn wait(&self, events: PollFlags, timeout: Option<Duration>) -> bool {
        let watched = PollFd::new(self.socket.as_fd(), events);
        ppoll(&mut [watched], timeout.map(Into::into), None) != Ok(0)
    }

    /// Fails with `UnexpectedEof` once the peer is gone and all that it sent has been read.
    pub fn receive(&self) -> io::Result<(In, Vec<OwnedFd>)> {
        let (bytes, descriptors) = self.receive_packet()?;
        Ok((decode(&bytes)?, descriptors))
    }

    pub fn receive_any(&self) -> io::Result<In> {
        let (mut bytes, mut descriptors) = self.receive_packet()?;
        if let Some(file) = descriptors.pop() {
            bytes.clear();
            File::from(file).take(MAX_SPILLED).read_to_end(&mut bytes)?;
        }
        decode(&bytes)
    }

    fn receive_packet(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let flags = RecvFlags::PEEK | RecvFlags::TRUNC;
        let (_, length) = past_reset(|| net::recv(&self.socket, &mut [0u8; 0], flags))?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; length.min(MAX_MESSAGE)];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        past_reset(|| {
            net::recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut bytes)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let descriptors = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
            _ => Vec::new(),
        });
        let descriptors = descriptors.collect();
        Ok((bytes, descriptors))
    }
}

/// A peer that left our messages unread raises one reset, ahead of its own last words.
fn past_reset<T>(mut read: impl FnMut() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
    read().or_else(|errno| if errno == rustix::io::Errno::CONNRESET { read() } else { Err(errno) })
}

impl<Out, In> From<OwnedFd> for Channel<Out, In> {
    fn from(socket: OwnedFd) -> Self {
        Self { socket, messages: PhantomData }
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A [`Channel`] that can wait, under tokio.
pub struct AsyncChannel<Out, In>(Channel<Out, In, AsyncFd<OwnedFd>>);

impl<Out: Serialize, In: DeserializeOwned> AsyncChannel<Out, In> {
    pub fn new(channel: Channel<Out, In>) -> io::Result<Self> {
        Ok(Self(Channel { socket: crate::sys::register(channel.socket)?, messages: PhantomData }))
    }

    pub async fn send(&self, message: &Out, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.0.socket.async_io(Interest::WRITABLE, |_| self.0.send(message, descriptors)).await
    }

    pub async fn send_any(&self, message: &Out) -> io::Result<()> {
        self.0.socket.async_io(Interest::WRITABLE, |_| self.0.send_any(message)).await
    }

    pub async fn receive(&self) -> io::Result<In> {
        self.0.socket.async_io(Interest::READABLE, |_| self.0.receive_any()).await
    }
}

pub struct Listener(pub OwnedFd);

impl Listener {
    pub fn bind(path: &Path) -> io::Result<Self> {
        let socket = socket()?;
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        net::listen(&socket, 64)?;
        Ok(Self(socket))
    }

    pub fn accept<Out, In>(&self) -> io::Result<Channel<Out, In>> {
        Ok(net::accept_with(&self.0, FLAGS)?.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_may_be_larger_than_any_packet() {
        let (ours, theirs) = Channel::<String, ()>::pair().unwrap();
        for message in ["small".to_owned(), "large".repeat(1 << 20)] {
            ours.send_any(&message).unwrap();
            assert!(theirs.receive_any().unwrap() == message);
        }
    }

    #[test]
    fn last_words_survive_a_peer_that_left_messages_unread() {
        let (ours, theirs) = Channel::<u8, String>::pair().unwrap();
        ours.send(&1, &[]).unwrap();
        theirs.send(&"bye".to_owned(), &[ours.as_fd()]).unwrap();
        drop(theirs);
        let (message, descriptors) = ours.receive().unwrap();
        assert_eq!((message.as_str(), descriptors.len()), ("bye", 1));
        assert_eq!(ours.receive().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
