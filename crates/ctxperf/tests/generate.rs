//! The man pages and completions, held against `--help`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

fn ctxperf(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_ctxperf")).args(arguments).output().expect("the binary runs")
}

fn generate(directory: &Path) -> Output {
    ctxperf(&["generate", directory.to_str().expect("the path is UTF-8")])
}

fn subcommands() -> Vec<String> {
    let help = String::from_utf8(ctxperf(&["--help"]).stdout).expect("the help is UTF-8");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(Into::into).collect()
}

#[test]
fn every_command_has_a_page_with_its_examples_and_is_completed() {
    let share = tempfile::tempdir().unwrap();
    assert!(generate(share.path()).status.success());
    let read = |path: &str| fs::read_to_string(share.path().join(path)).unwrap();
    let names = subcommands();
    assert!(names.contains(&"irq".to_owned()), "{names:?}");
    for name in names {
        let page = read(&format!("man/man1/ctxperf-{name}.1"));
        assert!(page.contains(&format!(".SH EXAMPLES\n.nf\nctxperf {name}")), "{page}");
        assert!(read("man/man1/ctxperf.1").contains(&format!("ctxperf\\-{name}(1)")));
        assert!(read("zsh/site-functions/_ctxperf").contains(&format!("'{name}:")));
        assert!(read("fish/vendor_completions.d/ctxperf.fish").contains(&format!("-a \"{name}\"")));
    }
}

#[test]
fn bash_completes_a_flag() {
    let share = tempfile::tempdir().unwrap();
    assert!(generate(share.path()).status.success());
    let script = "source bash-completion/completions/ctxperf
        COMP_WORDS=(ctxperf irq --slo) COMP_CWORD=2
        _ctxperf ctxperf --slo irq
        echo \"${COMPREPLY[@]}\"";
    let bash = Command::new("bash").args(["-c", script]).current_dir(&share).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&bash.stdout), "--slower-than\n");
}

#[test]
fn a_directory_that_cannot_be_made_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = generate(file.path());
    let expected = format!("ctxperf: cannot write to {}/", file.path().display());
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.starts_with(expected.as_bytes()), "{output:?}");
}
