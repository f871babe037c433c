//! Feeds the executor's decoder what a compromised agent might send.
#![no_main]

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    heddle_agent::scrutinize_request(packet);
});
