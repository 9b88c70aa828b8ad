//! A copy of this program in a role.

use std::{
    cell::Cell,
    env,
    fs::File,
    io::{self, BufRead, BufReader, PipeWriter, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    rc::Rc,
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use dotroute_testkit::Process;

use crate::{
    history::{ProcessId, Record, SUPERVISOR},
    recorder::Recorder,
    roles::{BLOCK, Role},
};

/// Far more than any step needs on a loaded machine.
const STEP_TIMEOUT: Duration = Duration::from_secs(45);

/// Starts children, each with a number of its own.
#[derive(Clone)]
pub(super) struct Spawner {
    recorder: Recorder,
    pub(super) directory: PathBuf,
    /// The variables that let a server's clock jump.
    pub(super) clock: [(&'static str, PathBuf); 2],
    full_speed: bool,
    program: PathBuf,
    last: Rc<Cell<ProcessId>>,
}

pub(super) struct Child {
    pub(super) process: Process,
    id: ProcessId,
    recorder: Recorder,
    control: Option<PipeWriter>,
    lines: Receiver<String>,
}

impl Spawner {
    pub(super) fn new(recorder: Recorder, directory: &Path, full_speed: bool) -> Result<Self> {
        let (last, clock) = (Rc::new(Cell::new(SUPERVISOR)), super::clock::prepare(directory)?);
        Ok(Self {
            recorder,
            directory: directory.to_owned(),
            clock,
            full_speed,
            program: env::current_exe()?,
            last,
        })
    }

    pub(super) fn start(&self, role: Role, address: &str) -> Result<Child> {
        let id = self.last.get() + 1;
        self.last.set(id);
        let log = self.directory.join(format!("{id}.log"));
        let log = File::options().create(true).append(true).open(log)?;
        let (input, control) = io::pipe()?;
        let mut command = Command::new(&self.program);
        if matches!(role, Role::Hub | Role::DurableHub) {
            command.envs(self.clock.clone()).current_dir(&self.directory);
        }
        let role = clap::ValueEnum::to_possible_value(&role).context("a role has no name")?;
        command.args(["child", role.get_name(), &id.to_string()]);
        command.arg(self.recorder.origin.to_string()).arg(&self.directory).arg(address);
        command.args(self.full_speed.then_some("--full-speed"));
        let mut process = Process::spawn(command.stdin(input).stdout(Stdio::piped()).stderr(log))?;

        let output = BufReader::new(process.take_stdout().context("a child has no output")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Ok(Child { process, id, recorder: self.recorder.clone(), control: Some(control), lines })
    }
}

impl Child {
    /// Waits for the line that it prints when it is ready, and again when it is idle.
    pub(super) fn report(&self) -> Result<String> {
        let line = self.lines.recv_timeout(STEP_TIMEOUT);
        line.with_context(|| format!("process {0} is stuck or has failed; see {0}.log", self.id))
    }

    pub(super) fn next_phase(&mut self) -> Result<()> {
        self.tell("")
    }

    pub(super) fn block_a_handler(&mut self, time: Duration) -> Result<()> {
        self.tell(&format!("{BLOCK}{}", time.as_millis()))
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.control.as_mut().context("it was told to exit")?, "{line}")?)
    }

    pub(super) fn request_exit(&mut self) {
        self.control = None;
    }

    pub(super) fn await_exit(&mut self) -> Result<()> {
        let (began, id) = (Instant::now(), self.id);
        while began.elapsed() < STEP_TIMEOUT {
            if let Some(status) = self.process.ended()? {
                self.recorder.write(Record::Gone(id));
                ensure!(status.success(), "process {id} failed ({status}); see {id}.log");
                return Ok(());
            }
            thread::sleep(Duration::from_millis(20));
        }
        bail!("process {id} does not end; see {id}.log")
    }

    pub(super) fn kill(&mut self) -> Result<()> {
        let id = self.id;
        ensure!(self.process.ended()?.is_none(), "process {id} ended by itself; see {id}.log");
        self.process.kill()?;
        self.recorder.write(Record::Gone(id));
        Ok(())
    }
}
