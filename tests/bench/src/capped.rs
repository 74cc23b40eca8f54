//! One node under a cap on its memory.
//!
//! The cap is a container's, so it covers the page cache and the kernel's memory too. The container has no files of its
//! own: it borrows this machine's libraries and network. Without Docker, the node runs uncapped and is only watched.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Command, Stdio};

use raftsman_tests::{Cluster, Node};
use rustix::process::{getgid, getuid};
use tempfile::TempDir;

use crate::plan::Plan;
use crate::usage;

pub(crate) const CAP_BYTES: u64 = 512_000_000;

/// A cluster of one node with stock settings. On drop the node is killed, and its files are removed.
pub(crate) struct CappedNode {
    // In the order of their dropping: the cluster checks that the node is alive.
    pub(crate) cluster: Cluster,
    container: Option<Container>,
    _directory: TempDir,
}

/// An empty image and a container of the same name. A shell removes both when its input closes: on drop, or however
/// this process ends.
struct Container {
    name: String,
    remover: Child,
}

impl CappedNode {
    /// Whether this machine can enforce the cap.
    pub(crate) fn is_enforced() -> bool {
        docker(&["info", "--format", "{{.MemoryLimit}}"]).is_some_and(|answer| answer.trim() == "true")
    }

    pub(crate) fn start(plan: &Plan, is_enforced: bool) -> Self {
        let directory = TempDir::new_in(&plan.directory).unwrap();
        let (root, container) = (directory.path().canonicalize().unwrap(), is_enforced.then(Container::new));
        let mut cluster = Cluster::new(&plan.binary, 1, &[]);
        cluster[1].directory = root.join("node1");
        cluster[1].wrapper = container.as_ref().map_or_else(Vec::new, |one| one.wrapper(&plan.binary, &root));
        cluster.start();
        Self { cluster, container, _directory: directory }
    }

    pub(crate) fn node(&self) -> &Node {
        &self.cluster[1]
    }

    /// The most resident memory that the node has had. It panics if the node has died.
    pub(crate) fn peak_bytes(&self) -> u64 {
        let status = match &self.container {
            Some(container) => docker(&["exec", &container.name, "/bin/cat", "/proc/1/status"]),
            None => {
                std::fs::read_to_string(format!("/proc/{}/status", self.node().process().pid().as_raw_nonzero())).ok()
            }
        };
        status.as_deref().and_then(usage::peak_resident_bytes).expect("the node has died")
    }
}

impl Container {
    fn new() -> Self {
        let name = format!("raftsman-bench-{}", process::id());
        let mut remover = Command::new("sh");
        remover.args(["-c", r#"trap '' HUP; read _; docker rm --force "$0"; docker rmi "$0""#, &name]).process_group(0);
        let remover = remover.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

        let mut import = Command::new("docker");
        let mut import =
            import.args(["import", "-", &name]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let empty_archive = [0; 1024];
        import.stdin.take().unwrap().write_all(&empty_archive).unwrap();
        assert!(import.wait().unwrap().success(), "cannot make an image");
        Self { name, remover }
    }

    /// The command that runs `binary` in the container, where only `directory` can be written.
    fn wrapper(&self, binary: &Path, directory: &Path) -> Vec<String> {
        let (name, user, group) = (&self.name, getuid().as_raw(), getgid().as_raw());
        let run = format!(
            "docker run --name {name} --pull never --network host --user {user}:{group} --memory {CAP_BYTES} \
             --memory-swap {CAP_BYTES}"
        );
        let borrowed = ["/bin", "/lib", "/lib64", "/usr"].map(Path::new).into_iter().filter(|path| path.exists());
        let mounts = borrowed.chain([binary]).map(|path| (path, "ro")).chain([(directory, "rw")]);
        let mounts = mounts.map(|(path, mode)| format!("--volume={0}:{0}:{mode}", path.display()));
        run.split(' ').map(String::from).chain(mounts).chain([name.clone()]).collect()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // `wait` closes the shell's input first.
        let _ = self.remover.wait();
    }
}

fn docker(arguments: &[&str]) -> Option<String> {
    let output = Command::new("docker").args(arguments).output().ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}
