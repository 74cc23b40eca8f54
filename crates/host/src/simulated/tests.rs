//! The simulated machines do to a process what real ones would.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{DiskState, LinkState, Machine, elapsed, run};
use crate::fs::{self, File};
use crate::net::{BoundPort, TcpStream};
use crate::task::blocking;

const MINUTE: Duration = Duration::from_secs(60);

/// Runs `work` as a blocking job of a new process.
fn job_on<T: Send + 'static>(machine: Machine, work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (sender, output) = oneshot::channel();
    machine.start(async move |_| {
        let _ = sender.send(blocking(work).await);
    });
    output
}

/// The sizes that a file may have after `work` and a power cut, with `None` for no file.
fn sizes_after_power_cuts(work: fn(&File, Machine)) -> BTreeSet<Option<usize>> {
    let size = move || async move {
        let machine = Machine::new("a");
        job_on(machine, move || work(&File::create(Path::new("/f")).unwrap(), machine)).await.unwrap();
        machine.cut_power();
        machine
            .with_disk(|disk| disk.read(Path::new("/f")))
            .map(|bytes| bytes.iter().filter(|byte| **byte == 1).count())
    };
    (0..200).map(|seed| run(seed, "test", size())).collect()
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_any_sectors_of_the_rest() {
    let sizes = sizes_after_power_cuts(|file, _| {
        file.write_all_at(&[1; 512], 0).and_then(|()| file.sync_data()).unwrap();
        fs::sync_dir(Path::new("/")).unwrap();
        file.write_all_at(&[1; 1024], 512).unwrap();
    });
    assert_eq!(sizes, [Some(512), Some(1024), Some(1536)].into());
}

#[test]
fn a_synced_file_may_be_lost_with_its_unsynced_name() {
    let sizes = sizes_after_power_cuts(|file, _| file.write_all_at(&[1], 0).and_then(|()| file.sync_data()).unwrap());
    assert_eq!(sizes, [None, Some(1)].into());
}

#[test]
fn a_sync_after_a_failed_one_succeeds_without_the_bytes() {
    let sizes = sizes_after_power_cuts(|file, machine| {
        fs::sync_dir(Path::new("/")).unwrap();
        file.write_all_at(&[1], 0).unwrap();
        machine.with_disk(|disk| disk.state = DiskState::Failing { share: 1.0, part: "f" });
        file.sync_data().unwrap_err();
        machine.with_disk(|disk| disk.state = DiskState::Sound);
        file.sync_data().unwrap();
        assert_eq!(fs::read(Path::new("/f")).unwrap(), [1]);
    });
    assert_eq!(sizes, [Some(0)].into());
}

#[test]
fn a_sync_returns_only_once_a_hung_disk_works_again() {
    run(1, "test", async {
        let machine = Machine::new("a");
        machine.with_disk(|disk| disk.state = DiskState::SyncsHang);
        let mut synced = job_on(machine, || fs::replace(Path::new("/f"), b"new").unwrap());
        assert!(timeout(MINUTE, &mut synced).await.is_err());
        machine.with_disk(|disk| disk.state = DiskState::Sound);
        synced.await.unwrap();
        assert_eq!(machine.with_disk(|disk| disk.read_durable(Path::new("/f"))).unwrap(), b"new");
    });
}

#[test]
fn a_killed_job_goes_no_further() {
    run(1, "test", async {
        let machine = Machine::new("a");
        machine.with_disk(|disk| disk.sync_time = 3 * MINUTE);
        let replaced = job_on(machine, || fs::replace(Path::new("/f"), b"new").unwrap());
        sleep(MINUTE).await;
        machine.kill();
        replaced.await.unwrap_err();
        assert_eq!(machine.with_disk(|disk| disk.files(Path::new("/"))), [Path::new("/f.tmp")]);
    });
}

#[test]
fn a_cut_link_holds_a_stream_back_and_a_power_cut_tells_no_one() {
    run(1, "test", async {
        let (own, server) = (Machine::current().unwrap(), Machine::new("echo"));
        let echo = async |_| {
            let (stream, _) = BoundPort::bind("", 7).await.unwrap().listen(1).unwrap().accept().await.unwrap();
            let (mut reading, mut writing) = tokio::io::split(stream);
            let _ = tokio::io::copy(&mut reading, &mut writing).await;
        };
        assert_eq!(TcpStream::connect("echo", 7).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        server.start(echo);
        let mut stream = TcpStream::connect("echo", 7).await.unwrap();
        server.with_link_to(own, |link| link.state = LinkState::Down);
        stream.write_u8(5).await.unwrap();
        assert!(timeout(MINUTE, stream.read_u8()).await.is_err() && elapsed() >= MINUTE);
        server.with_link_to(own, |link| link.state = LinkState::Up);
        assert_eq!(stream.read_u8().await.unwrap(), 5);

        server.cut_power();
        stream.write_u8(6).await.unwrap();
        assert!(timeout(MINUTE, stream.read_u8()).await.is_err());
        server.start(echo);
        assert_eq!(stream.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}
