//! Runs a program that renders manifests.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use usher_model::text::head;

use super::inputs::Inputs;
use super::{FILE_BYTES, SourceError};

/// It may have to download a chart or a base.
const TIMEOUT: Duration = Duration::from_secs(120);
const COMPLAINT_BYTES: usize = 2000;

/// What it prints. `what` names the chart or folder in errors.
pub(super) fn output(
    mut command: Command,
    what: &str,
    inputs: impl FnOnce() -> Inputs,
) -> Result<Vec<u8>, SourceError> {
    let program = command.get_program().display().to_string();
    let mut run = || {
        // Files, which have no name, and not pipes: nothing has to drain them meanwhile.
        let (out, err) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(err.try_clone()?);
        let mut child = command.spawn()?;
        let status = wait(&mut child, [&out, &err]).inspect_err(|_| {
            // It may have ended by itself since.
            let _ = child.kill().and_then(|()| child.wait());
        })?;
        io::Result::Ok((status, contents(out)?, contents(err)?))
    };
    let problem = match run() {
        Ok((status, out, _)) if status.success() => return Ok(out),
        Ok((status, _, err)) => {
            let complaint = inputs().hide(&String::from_utf8_lossy(&err));
            format!("`{program}` failed ({status}): {}", head(complaint.trim(), COMPLAINT_BYTES))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            format!("`{program}` is not on PATH; usher renders with your own, so install it")
        }
        Err(error) => format!("`{program}`: {error}"),
    };
    Err(SourceError::Render { what: what.to_owned(), problem })
}

fn wait(child: &mut Child, outputs: [&File; 2]) -> io::Result<ExitStatus> {
    let began = Instant::now();
    loop {
        let status = child.try_wait()?;
        for output in outputs {
            if output.metadata()?.len() > FILE_BYTES as u64 {
                return Err(io::Error::other(format!(
                    "it printed more than {} MiB",
                    FILE_BYTES >> 20
                )));
            }
        }
        match status {
            Some(status) => return Ok(status),
            None if began.elapsed() > TIMEOUT => {
                return Err(io::Error::other(format!(
                    "it did not end within {} s",
                    TIMEOUT.as_secs()
                )));
            }
            None => thread::sleep(Duration::from_millis(5)),
        }
    }
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(FILE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
