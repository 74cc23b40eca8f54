//! The kernel's own price for three copies, with no protocol: receive, write, and `sendfile` to two that do the same.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use crate::plan::Plan;
use crate::report::median;
use crate::usage;

const CHUNK_BYTES: usize = 512 << 10;
const CHUNKS: u64 = 1024;
const ROUNDS: usize = 3;

pub(crate) fn cpu_seconds_per_gb(plan: &Plan) -> f64 {
    let chunks = plan.at_most(CHUNKS);
    let gigabytes = chunks as f64 * CHUNK_BYTES as f64 / 1e9;
    median(&[(); ROUNDS].map(|()| copy(&plan.directory, chunks).max(usage::TICK).as_secs_f64() / gigabytes))
}

fn copy(directory: &Path, chunks: u64) -> Duration {
    let listeners = [(); 3].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let [leader, followers @ ..] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    thread::scope(|scope| {
        let replicas = listeners.iter().zip([&followers[..], &[], &[]]);
        let replicas: Vec<_> = replicas.map(|(from, to)| scope.spawn(|| replicate(from, to, directory))).collect();
        let (mut producer, chunk) = (TcpStream::connect(leader).unwrap(), vec![1; CHUNK_BYTES]);
        (0..chunks).for_each(|_| producer.write_all(&chunk).unwrap());
        drop(producer);
        replicas.into_iter().map(|replica| replica.join().unwrap()).sum()
    })
}

/// Acts as one replica, and returns the CPU time that this took.
fn replicate(listener: &TcpListener, followers: &[SocketAddr], directory: &Path) -> Duration {
    let mut followers: Vec<_> = followers.iter().map(|address| (TcpStream::connect(address).unwrap(), 0)).collect();
    let (mut source, mut file) = (listener.accept().unwrap().0, tempfile::tempfile_in(directory).unwrap());
    let (mut buffer, mut size) = (vec![0; CHUNK_BYTES], 0);
    while let received @ 1.. = source.read(&mut buffer).unwrap() {
        file.write_all(&buffer[..received]).unwrap();
        size += received as u64;
        for (socket, sent) in &mut followers {
            while let left @ 1.. = size - *sent {
                rustix::fs::sendfile(&*socket, &file, Some(sent), left as usize).unwrap();
            }
        }
    }
    usage::cpu("thread-self")
}
