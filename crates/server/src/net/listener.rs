//! A bound TCP port or Unix socket.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};

use super::Peer;
use super::stream::Transport;
use crate::address::Address;

/// Room for a whole fleet to reconnect at once. The kernel may allow less.
const BACKLOG: u32 = 8192;
/// After this much silence the kernel asks whether the peer's host is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(crate) struct Listener {
    kind: Kind,
    address: Address,
}

enum Kind {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// An accepted socket that belongs to no runtime yet.
pub(crate) enum Socket {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Listener {
    /// Binds within the current runtime.
    pub(crate) fn bind(address: &Address) -> io::Result<Self> {
        match address {
            Address::Tcp(address) => {
                let socket =
                    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                socket.bind(*address)?;
                let listener = socket.listen(BACKLOG)?;
                Ok(Self {
                    address: Address::Tcp(listener.local_addr()?),
                    kind: Kind::Tcp(listener),
                })
            }
            Address::Unix(path) => {
                if is_abandoned_socket(path) {
                    fs::remove_file(path)?;
                }
                Ok(Self { kind: Kind::Unix(UnixListener::bind(path)?), address: address.clone() })
            }
        }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) async fn accept(&self) -> io::Result<(Socket, Peer)> {
        let (socket, ip) = match &self.kind {
            Kind::Tcp(listener) => {
                let (stream, from) = listener.accept().await?;
                (Socket::Tcp(stream.into_std()?), Some(from.ip().to_canonical()))
            }
            Kind::Unix(listener) => (Socket::Unix(listener.accept().await?.0.into_std()?), None),
        };
        Ok((socket, Peer { ip, is_local: self.address.is_local() }))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}

/// Whether a killed server left its socket here. Any other file, or a socket in use, must stay.
fn is_abandoned_socket(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}

impl Socket {
    /// Joins the current runtime.
    pub(crate) fn register(self) -> io::Result<Box<dyn Transport>> {
        match self {
            Self::Tcp(stream) => {
                stream.set_nodelay(true)?;
                SockRef::from(&stream)
                    .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                Ok(Box::new(TcpStream::from_std(stream)?))
            }
            Self::Unix(stream) => Ok(Box::new(UnixStream::from_std(stream)?)),
        }
    }

    /// Sends `message`, if that takes no waiting, and closes the socket.
    pub(crate) fn refuse(self, message: &[u8]) {
        let socket = match &self {
            Self::Tcp(stream) => SockRef::from(stream),
            Self::Unix(stream) => SockRef::from(stream),
        };
        let _ = socket.send(message);
        let _ = socket.shutdown(std::net::Shutdown::Write);
        // Closing with a request unread would reset the connection, and could lose the message.
        let _ = io::Read::read(&mut &*socket, &mut [0; 16 * 1024]);
    }
}
