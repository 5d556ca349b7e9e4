//! The audit mirror.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use parking_lot::Mutex;
use serde_json::Value;

use crate::support::{Api, KEY, PING, Setup, eventually, respond};

/// In place of a status: it takes the records, and is slow to say so.
const SLOW: u16 = 1;

struct Collector {
    setup: Setup,
    status: Arc<AtomicU16>,
    /// The bodies that it has answered with a success.
    accepted: Arc<Mutex<Vec<Value>>>,
}

impl Collector {
    /// One API serves both the calls and the mirror. With status 0, it leaves the mirror waiting.
    fn new(status: u16, settings: &str) -> Self {
        let (status, accepted) =
            (Arc::new(AtomicU16::new(status)), Arc::<Mutex<Vec<Value>>>::default());
        let (answer, store) = (status.clone(), accepted.clone());
        let api = Api::new(move |request, out| match (&*request.target, answer.load(SeqCst)) {
            ("/logs", 0) => Ok(()),
            ("/logs", 413) if request.json().as_array().unwrap().len() > 10 => {
                respond(out, 413, "", "")
            }
            ("/logs", status @ (200 | 413 | SLOW)) => {
                store.lock().push(request.json());
                if status == SLOW {
                    std::thread::sleep(std::time::Duration::from_millis(500));
                }
                respond(out, 200, "", "")
            }
            ("/logs", status) => respond(out, status, "", ""),
            _ => respond(out, 200, "", ""),
        });
        let mirror = "[audit.mirror]\nservice = 'api'\nrequest = 'POST /logs'";
        Self { setup: Setup::new(api, &format!("{PING}{mirror}\n{settings}")), status, accepted }
    }

    fn numbers(&self) -> Vec<u64> {
        self.accepted
            .lock()
            .iter()
            .flat_map(|batch| batch.as_array().unwrap())
            .map(|record| record["seq"].as_u64().unwrap())
            .collect()
    }

    fn ping(&self, times: usize) {
        (0..times).for_each(|_| self.setup.call("ping", "").assert_ok());
    }
}

#[test]
fn every_record_reaches_the_collector_in_order_across_an_outage_and_a_restart() {
    let mut collector = Collector::new(200, "");
    collector.ping(1);
    eventually("it is up to date", || collector.numbers().len() == 6);
    let request = collector
        .setup
        .api
        .received()
        .into_iter()
        .find(|request| request.target == "/logs")
        .unwrap();
    assert_eq!(
        (request.header("authorization"), request.header("content-type")),
        (Some(&*format!("Bearer {KEY}")), Some("application/json"))
    );

    collector.status.store(503, SeqCst);
    collector.ping(2);
    eventually("it has noticed", || {
        collector.setup.daemon.log().contains("the collector answered 503")
    });
    collector.setup.daemon.kill();
    collector.status.store(200, SeqCst);
    collector.setup.home.serve().stop();
    // A batch that was on its way at the kill may come twice.
    let (mut numbers, mut seen) = (collector.numbers(), BTreeSet::new());
    numbers.retain(|number| seen.insert(*number));
    assert_eq!(numbers, (1..=12).collect::<Vec<_>>());
    collector.setup.home.run("audit verify").ok();
}

#[test]
fn a_stop_in_the_middle_of_a_delivery_sends_no_record_twice() {
    let mut collector = Collector::new(SLOW, "");
    eventually("a batch is on its way", || !collector.numbers().is_empty());
    collector.setup.daemon.stop();
    let numbers = collector.numbers();
    assert!(numbers.is_sorted_by(|earlier, later| earlier < later), "{numbers:?}");
}

#[test]
fn a_collector_that_hangs_delays_no_call_and_retention_waits_for_it() {
    let collector =
        Collector::new(0, "timeout = '2s'\n[audit]\nfile_size = '4KiB'\nmax_size = '8KiB'");
    let attempts = || {
        collector.setup.api.received().iter().filter(|request| request.target == "/logs").count()
    };
    eventually("the mirror is waiting", || attempts() >= 1);
    collector.ping(40);
    eventually("it has tried again", || attempts() >= 2);
    assert!(collector.setup.home.audit_file().exists());

    collector.status.store(413, SeqCst);
    eventually("retention goes on", || !collector.setup.home.audit_file().exists());
    eventually("it is up to date", || collector.numbers().len() >= 84);
    assert_eq!(collector.numbers()[..84], (1..=84).collect::<Vec<_>>());
}

#[test]
fn records_can_go_as_otlp_logs() {
    let mut collector = Collector::new(200, "format = 'otlp'");
    collector.setup.daemon.stop();
    let first =
        collector.accepted.lock()[0]["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0].clone();
    let line = std::fs::read_to_string(collector.setup.home.audit_file()).unwrap();
    assert_eq!(first["body"]["stringValue"], line.lines().next().unwrap());
    assert_eq!(first["timeUnixNano"].as_str().unwrap().len(), 19);
    assert_eq!(
        first["attributes"][1],
        serde_json::json!({ "key": "enigmagent.seq", "value": { "intValue": "1" } })
    );
}

#[test]
fn the_mirror_is_no_operation_and_obeys_a_secrets_binding() {
    let collector = Collector::new(503, "");
    collector.setup.call("mirror", "").refused(403, "operation_not_allowed");
    collector.setup.home.run("secret bind KEY --domain example.com").ok();
    collector.setup.home.run("check").fails("not bound");
    collector.status.store(200, SeqCst);
    let mut collector = collector;
    collector.setup.daemon.stop();
    assert!(collector.numbers().is_empty());
}

#[test]
fn no_record_is_missed_when_a_copy_takes_the_files_place() {
    let collector = Collector::new(200, "");
    eventually("it is up to date", || collector.numbers().len() == 4);
    let (file, copy) = (collector.setup.home.audit_file(), collector.setup.home.path("copy"));
    std::fs::copy(&file, &copy).and_then(|_| std::fs::rename(&copy, &file)).unwrap();
    collector.ping(2);
    eventually("it has the rest", || collector.numbers() == (1..=8).collect::<Vec<_>>());
}
