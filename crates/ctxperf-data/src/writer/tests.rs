use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::encode::Encode;
use crate::feature::FeatureId;
use crate::record::{field, split};

/// A disk of limited size, which remembers its content after every write.
#[derive(Clone)]
struct Disk {
    capacity: usize,
    states: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Disk {
    fn new(capacity: usize) -> Self {
        Self { capacity, states: Arc::default() }
    }

    fn content(&self) -> Vec<u8> {
        self.states.lock().unwrap().last().cloned().unwrap_or_default()
    }

    fn writer(&self, level: Option<u8>) -> Writer {
        let event = EventDescription { name: "event".into(), attr: vec![0; 96], id: 1 };
        let mut features = Features::default();
        features.set_text(FeatureId::Hostname, b"host");
        Writer::create(Sink::File(Box::new(self.clone())), &[event], features, level).unwrap()
    }
}

impl Storage for Disk {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (mut content, offset) = (self.content(), offset as usize);
        let fitting = bytes.len().min(self.capacity.saturating_sub(offset));
        content.resize(content.len().max(offset + fitting), 0);
        content[offset..][..fitting].copy_from_slice(&bytes[..fitting]);
        self.states.lock().unwrap().push(content);
        if fitting < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        let content = self.content()[..length as usize].to_vec();
        self.states.lock().unwrap().push(content);
        Ok(())
    }
}

/// Reads a file as perf does, checks its host name, and returns its records of one kind.
fn records_of(file: &[u8], wanted: u32) -> Vec<&[u8]> {
    let word = |offset: usize| field::<u64>(file, offset).unwrap() as usize;
    let (start, end) = (word(40), word(40) + word(48));
    let before_hostname = (word(72) & ((1 << FeatureId::Hostname as u32) - 1)).count_ones();
    assert_eq!(&file[word(end + 16 * before_hostname as usize) + 4..][..5], b"host\0");

    let (mut found, mut position) = (Vec::new(), start);
    while position < end {
        let (header, record) = split(&file[position..]).next().unwrap();
        found.extend((header.kind == wanted).then_some(record));
        position += record.len();
    }
    found
}

fn samples(lengths: &[usize], mark: u8) -> Vec<u8> {
    let mut out = Vec::new();
    for words in lengths {
        out.put_record(kind::SAMPLE, 0, |out| out.resize(out.len() + words * 8, mark));
    }
    out
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(0x6374_7870),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_file_is_readable_after_every_write_and_when_the_disk_fills(
        batches in prop::collection::vec(prop::collection::vec(0..20usize, 1..30), 0..6),
        capacity in 700..12_000usize,
    ) {
        let disk = Disk::new(capacity);
        let mut writer = disk.writer(None);
        let batches: Vec<_> = batches.iter().zip(1..).map(|(it, mark)| samples(it, mark)).collect();
        let is_whole = batches.iter().all(|batch| writer.write(batch).is_ok());
        if is_whole {
            let mut late = Features::default();
            late.set_build_ids(&[]);
            late.set_sample_times(1, 2);
            let _ = writer.finish(late);
        }

        let all = batches.concat();
        for state in disk.states.lock().unwrap().iter() {
            prop_assert!(all.starts_with(&records_of(state, kind::SAMPLE).concat()));
        }
        let content = disk.content();
        prop_assert_eq!(content.len() as u64, writer.bytes());
        if is_whole {
            prop_assert_eq!(records_of(&content, kind::SAMPLE).concat(), all);
        } else {
            prop_assert!(capacity - content.len() < 600, "{} of {capacity}", content.len());
        }
    }
}

#[test]
fn each_compressed_write_can_be_unpacked_without_the_next() {
    let disk = Disk::new(usize::MAX);
    let mut writer = disk.writer(Some(1));
    let mut written = Vec::new();
    let noise = (0..100_000u64).flat_map(|it| it.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_ne_bytes());
    for batch in [samples(&[3; 50_000], 1), noise.collect(), samples(&[1], 2)] {
        writer.write(&batch).unwrap();
        written.extend(batch);

        let mut decoder = zstd::stream::write::Decoder::new(Vec::new()).unwrap();
        for record in records_of(&disk.content(), kind::COMPRESSED) {
            let before = decoder.get_ref().len();
            decoder.write_all(&record[Header::BYTES..]).and_then(|()| decoder.flush()).unwrap();
            assert!(decoder.get_ref().len() - before <= 256 << 10);
        }
        assert!(*decoder.get_ref() == written);
    }
}
