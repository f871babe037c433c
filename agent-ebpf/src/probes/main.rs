#![no_std]
#![no_main]
#![allow(unsafe_code)]
#[aya_ebpf::macros::btf_tracepoint(function = "rss_stat")]
pub fn rss_stat(_: aya_ebpf::programs::BtfTracePointContext) -> i32 { 0 }
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
