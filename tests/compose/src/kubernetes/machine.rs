//! The namespaces that Kubernetes runs in, and the images that its nodes are given.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};

use crate::docker::{Engine, PROJECT, clean_up, command, docker, in_repository, output, output_given};
use crate::wait;

/// Names the drill's directory, once the drill is in its namespaces.
pub(super) const INSIDE: &str = "RAFTSMAN_DRILL_DIRECTORY";
const PROGRAMS: &str = "helm kubectl kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet etcd \
                        coredns cnitool containerd ctr runc unshare ip nft openssl cc curl";
/// The image of the process that holds each pod's namespaces. No registry need be reached for it.
const PAUSE_IMAGE: &str = "raftsman-drill-pause";
const PAUSE_SOURCE: &str = "#include <unistd.h>\nint main(void) { for (;;) pause(); }\n";

pub(super) fn check() -> anyhow::Result<()> {
    ensure!(fs::metadata("/proc/self")?.uid() == 0, "it needs root");
    let path = env::var_os("PATH").unwrap_or_default();
    let is_missing = |name: &&str| !env::split_paths(&path).any(|directory| directory.join(name).is_file());
    let missing = Vec::from_iter(PROGRAMS.split(' ').filter(is_missing));
    ensure!(missing.is_empty(), "it needs {}", missing.join(", "));
    Ok(())
}

/// Runs this program again, in new namespaces. A failure keeps the directory, which has every log.
pub(super) fn run_inside(engine: &Engine) -> anyhow::Result<()> {
    // The drill inside gets Ctrl-C too, and this one must outlive it to clean up.
    wait::give_up_on_signal()?;
    let (directory, drill) = (tempfile::tempdir()?, env::current_exe()?);
    save_images(engine, &drill.with_file_name("raftsman"), directory.path())?;
    let mut unshare = command(&["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]);
    // bash stays as the first process, which must reap the orphans.
    unshare.args(["bash", "-c", r#""$@"; exit"#, "bash"]).arg(drill).args(env::args_os().skip(1));
    unshare.env(INSIDE, directory.path()).env("KUBECONFIG", directory.path().join("kubeconfig"));
    // kubectl and Helm keep caches in the home directory.
    let status = unshare.env("HOME", directory.path()).status()?;
    remove_control_groups(directory.path());
    ensure!(status.success(), "its logs and volumes are in {}", directory.keep().display());
    Ok(())
}

pub(super) fn start_kubernetes(directory: &Path) -> anyhow::Result<()> {
    output(Command::new(in_repository("tests/compose/kubernetes/start")).arg(directory)).map(drop)
}

fn save_images(engine: &Engine, binary: &Path, directory: &Path) -> anyhow::Result<()> {
    let _image = engine.build_image(binary)?;
    output_given(command(&["cc", "-static", "-xc", "-", "-o", "pause"]).current_dir(directory), PAUSE_SOURCE)?;
    output(command(&["tar", "--create", "--file", "pause.tar", "pause"]).current_dir(directory))?;
    let import = ["docker", "import", "--change", r#"ENTRYPOINT ["/pause"]"#, "pause.tar", PAUSE_IMAGE];
    output(command(&import).current_dir(directory))?;
    let saved = output(command(&["docker", "save", "-o", "images.tar", PROJECT, PAUSE_IMAGE]).current_dir(directory));
    clean_up(docker(&["image", "rm", PAUSE_IMAGE]));
    saved.map(drop).context("cannot save the images")
}

/// A container's control groups are all that outlasts the namespaces. Each is named after the container.
fn remove_control_groups(directory: &Path) {
    let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    let root = Path::new("/sys/fs/cgroup");
    let hierarchies = Vec::from_iter(entries(root).map(|entry| entry.path()).chain([root.to_owned()]));
    let running =
        entries(directory).map(|node| node.path().join("run/containerd/io.containerd.runtime.v2.task/k8s.io"));
    for container in running.flat_map(|path| entries(&path)) {
        for hierarchy in &hierarchies {
            let _ = fs::remove_dir(hierarchy.join("k8s.io").join(container.file_name()));
        }
    }
}
