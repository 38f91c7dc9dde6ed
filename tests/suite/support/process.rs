use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use super::eventually;

/// A server in a folder of its own. It is killed when dropped, and a failed test shows its log.
pub struct Process {
    child: Child,
    name: String,
    pub folder: TempDir,
}

impl Process {
    pub fn start(command: &mut Command, folder: TempDir) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        Self { child: spawn(command, &folder), name, folder }
    }

    /// In the same folder, with a new log.
    pub async fn start_again(&mut self, command: &mut Command) {
        self.exit_status().await;
        self.child = spawn(command, &self.folder);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// The most memory that it has held.
    pub fn peak_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        peak.parse::<u64>().unwrap() << 10
    }

    pub fn signal(&self, signal: Signal) {
        let id = Pid::from_child(&self.child);
        kill_process(id, signal).unwrap();
        if signal == Signal::STOP {
            waitid(WaitId::Pid(id), WaitIdOptions::STOPPED).unwrap();
        }
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("the process ends", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [printed, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?} failed:\n{printed}{errors}");
    printed.into()
}

fn spawn(command: &mut Command, folder: &TempDir) -> Child {
    let log = File::create(folder.path().join("log")).unwrap();
    command.current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    command.spawn().unwrap_or_else(|error| {
        panic!("cannot start {:?}: {error}; tests/run installs it", command.get_program())
    })
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the log of {} ---\n{}", self.name, self.log());
        }
    }
}
