//! Identity and authority, against the whole scheduler over TLS and its socket.
#![cfg(test)]

mod backup;
mod containers;
mod credentials;
mod every_call;
mod harness;
mod limits;
mod site;
mod web;
