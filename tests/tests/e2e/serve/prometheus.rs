//! A real Prometheus of the test's own, and promtool.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command};

use ctxperf_tests::{Running, prometheus_directory};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::server::{Server, get};
use super::{eventually, unix_time};

#[derive(Debug)]
pub struct Prometheus {
    process: Child,
    home: TempDir,
    targets: usize,
}

impl Prometheus {
    /// Returns once it has scraped each of them.
    pub fn scraping(servers: &[Server]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let targets: Vec<String> = servers.iter().map(|it| it.address.to_string()).collect();
        let configuration = json!({"scrape_configs": [{
            "job_name": "ctxperf",
            "scrape_interval": "500ms",
            "static_configs": [{"targets": targets}],
        }]});
        fs::write(home.path().join("prometheus.yml"), configuration.to_string()).unwrap();
        let process = Command::new(prometheus_directory().join("prometheus"))
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg("--web.listen-address=127.0.0.1:0")
            // Or it waits five seconds for its targets.
            .arg("--scrape.discovery-reload-interval=100ms")
            .current_dir(&home)
            .stderr(File::create(home.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let prometheus = Self { process, home, targets: targets.len() };
        eventually("Prometheus to be ready", || get(prometheus.address()?, "/-/ready").ok());
        prometheus.catch_up();
        prometheus
    }

    /// Waits until it knows all that has happened so far.
    pub fn catch_up(&self) {
        let fresh = format!("ctxperf_reading_timestamp_seconds > {}", unix_time());
        eventually("new scrapes", || (self.query(&fresh).len() == self.targets).then_some(()));
    }

    /// The values of an expression, now.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<f64> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = get(self.address().unwrap(), &format!("/api/v1/query?query={encoded}"));
        let answer = answer.unwrap_or_else(|refusal| panic!("{expression}: {refusal}"));
        let answer: Value = serde_json::from_str(&answer).unwrap();
        let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
        answer["data"]["result"].as_array().unwrap().iter().map(value).collect()
    }

    /// It takes any free port, and logs which.
    fn address(&self) -> Option<SocketAddr> {
        let log = fs::read_to_string(self.home.path().join("log")).unwrap();
        let (_, rest) = log.split_once("msg=\"Listening on\" address=")?;
        rest.split_once('\n')?.0.parse().ok()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Asserts that promtool, given these arguments and this input, finds no fault.
#[track_caller]
pub fn assert_promtool_passes(arguments: &[&str], input: &str) {
    let mut command = Command::new(prometheus_directory().join("promtool"));
    let mut promtool = Running::spawn(command.args(arguments));
    input.lines().for_each(|line| promtool.send_line(line));
    promtool.finish().exited(0);
}
