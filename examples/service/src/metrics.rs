//! Each loop's counters, for Prometheus. They are read from outside, so a loop that is stuck has them too.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::{counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;
use ringloop::{Remote, Stats};
use std::fmt;

/// Register the service's own metrics in it too.
pub fn registry(loops: &[Remote]) -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Loops(loops.to_vec())));
    registry
}

#[derive(Debug)]
struct Loops(Vec<Remote>);

impl Collector for Loops {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut scrape = Scrape { encoder, stats: self.0.iter().map(Remote::stats).collect() };
        let (counter, gauge) = (ConstCounter::<u64>::new, |value: usize| ConstGauge::new(value as i64));
        scrape.add("ringloop_turns", "Turns that the loop has finished.", |of| counter(of.turns()))?;
        scrape.add("ringloop_busy_seconds", "Time in which it was not waiting.", |of| {
            ConstCounter::new(of.busy_time().unwrap_or_default().as_secs_f64())
        })?;
        scrape.add("ringloop_system_calls", "System calls for I/O.", |of| counter(of.system_calls()))?;
        scrape.add("ringloop_received_bytes", "Bytes read.", |of| counter(of.bytes_in()))?;
        scrape.add("ringloop_sent_bytes", "Bytes written.", |of| counter(of.bytes_out()))?;
        scrape.add("ringloop_tasks", "Tasks that have yet to end.", |of| gauge(of.tasks()))?;
        scrape.add("ringloop_run_queue_length", "Jobs that wait to run.", |of| gauge(of.run_queue_len()))?;
        scrape.add("ringloop_timers", "Timers that have yet to fire.", |of| gauge(of.timers()))?;
        scrape.add("ringloop_operations", "Operations in flight.", |of| gauge(of.operations_in_flight()))?;
        scrape.add("ringloop_free_buffers", "Receive buffers that are not in use.", |of| gauge(of.free_buffers()))
    }
}

struct Scrape<'a> {
    encoder: DescriptorEncoder<'a>,
    stats: Vec<Stats>,
}

impl Scrape<'_> {
    fn add<M: EncodeMetric>(&mut self, name: &str, help: &str, read: impl Fn(&Stats) -> M) -> fmt::Result {
        let mut family = self.encoder.encode_descriptor(name, help, None, read(&self.stats[0]).metric_type())?;
        let mut loops = self.stats.iter().enumerate();
        loops.try_for_each(|(index, stats)| read(stats).encode(family.encode_family(&[("loop", index.to_string())])?))
    }
}
