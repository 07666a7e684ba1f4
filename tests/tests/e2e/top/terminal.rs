//! The terminal: its keys, its size and colours, and that it is always given back.

use std::fs;
use std::path::Path;

use ctxperf_tests::{Signal, Tmux, ctxperf, measure_alone, needs};
use rustix::process::{Pid, kill_process};
use rustix::termios::tcgetattr;

use super::{call, showing};

/// KVM's hooks take half a second to come off.
const QUICK_TO_END: &str = "--no-vms";

/// The line's settings, and those of the terminal itself.
fn state(tmux: &Tmux) -> String {
    let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NOCTTY;
    let line = rustix::fs::open(tmux.expand("#{pane_tty}"), flags, 0.into()).unwrap();
    let line = tcgetattr(line).unwrap();
    let screen = tmux.expand("#{alternate_on} #{cursor_flag} #{wrap_flag}");
    format!("{screen} {:?} {:?} {:?}", line.input_modes, line.output_modes, line.local_modes)
}

/// The last exit status, and that state while the shell edits no line.
fn state_between_commands(tmux: &Tmux) -> String {
    tmux.type_line("printf '\\033[H\\033[J%s\\n' \"status $?\"; read line");
    // The screen of the call before starts alike, but has a prompt below.
    let status = tmux.await_some(|screen| {
        let screen = screen.trim_end();
        (screen.starts_with("status ") && !screen.contains('\n')).then(|| screen.to_owned())
    });
    let state = format!("{status}, {}", state(tmux));
    tmux.type_line("");
    tmux.await_prompt();
    state
}

/// Starts `top`, and gives its process.
fn start(tmux: &Tmux, flags: &str) -> Pid {
    tmux.type_line(&format!("sh -c \"echo \\$\\$ >pid; exec {}\"", call(flags)));
    tmux.await_text("RUNS/s");
    let pid = fs::read_to_string(tmux.directory().join("pid")).unwrap();
    Pid::from_raw(pid.trim().parse().unwrap()).unwrap()
}

/// Also while it waits for its parent to notice.
fn has_ended(pid: Pid) -> bool {
    !Path::new(&format!("/proc/{}/exe", pid.as_raw_pid())).exists()
}

#[test]
fn without_a_terminal_it_points_to_irq() {
    assert!(ctxperf("top").run().exited(2).stderr.contains("ctxperf irq -I"));
}

#[test]
fn every_end_gives_the_terminal_back() {
    needs!(Bpf, Tmux);
    let _alone = measure_alone();
    let tmux = Tmux::start();
    let found = state_between_commands(&tmux);
    let check = |end: &str| {
        tmux.await_prompt();
        assert_eq!(state_between_commands(&tmux), found, "after {end}");
    };
    for keys in ["q", "C-c", "C-\\", "/ a C-c", "Enter q"] {
        start(&tmux, QUICK_TO_END);
        tmux.press(keys);
        check(keys);
    }
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::USR1] {
        kill_process(start(&tmux, QUICK_TO_END), signal).unwrap();
        check(&format!("{signal:?}"));
    }
    tmux.type_line(&format!("{} && echo time is' 'up", call("-d 200ms")));
    tmux.await_text("time is up");
    check("-d");
}

#[test]
fn an_error_stays_on_the_screen() {
    needs!(Tmux);
    let tmux = Tmux::start();
    let found = state_between_commands(&tmux);
    tmux.type_line(&call("-e cpu-clokc"));
    tmux.await_text("ctxperf: ");
    assert!(tmux.await_prompt().contains("`cpu-clock`"));
    assert_eq!(state_between_commands(&tmux), found.replace("status 0", "status 2"));
}

#[test]
fn ctrl_z_gives_the_terminal_back_until_fg() {
    needs!(Bpf, Tmux);
    let _alone = measure_alone();
    let tmux = Tmux::start();
    let found = state_between_commands(&tmux);
    let pid = start(&tmux, "");
    for meanwhile in ["true", "bg"] {
        tmux.press("C-z");
        tmux.await_text("Stopped");
        tmux.type_line(meanwhile);
        assert_eq!(state_between_commands(&tmux), found, "after {meanwhile}");
        tmux.type_line("fg");
        tmux.await_text("RUNS/s");
    }
    tmux.press("q");
    tmux.await_some(|_| has_ended(pid).then_some(()));
}

#[test]
fn it_ends_with_its_terminal_even_if_sighup_is_ignored() {
    needs!(Bpf, Tmux);
    let _alone = measure_alone();
    let (doomed, bystander) = (Tmux::start(), Tmux::start());
    doomed.type_line("trap '' HUP");
    let pid = start(&doomed, "-d 2min");
    drop(doomed);
    bystander.await_some(|_| has_ended(pid).then_some(()));
}

#[test]
fn it_follows_keys_and_resizing_even_in_a_pause() {
    needs!(Bpf, Tmux);
    let _alone = measure_alone();
    let tmux = showing(&call(""));
    let steps = [
        ("+", "every 250ms"),
        ("Right", "▼P50"),
        ("?", "Reverse the order"),
        ("Escape", "RUNS/s"),
        ("Space", "PAUSED"),
        ("Tab", "BUSIEST"),
        ("BTab", "TOTAL"),
    ];
    for (key, text) in steps {
        tmux.press(key);
        tmux.await_text(text);
    }
    tmux.resize(30, 8);
    tmux.await_text("needs 40x12");
    tmux.resize(150, 40);
    let is_filled = |screen: &str| Some(screen.lines().nth(39)?.chars().count() == 150);
    tmux.await_some(|screen| (is_filled(screen)? && screen.contains("KIND")).then_some(()));
}

#[test]
fn no_color_and_the_locale_are_followed() {
    needs!(Bpf, Tmux);
    let _alone = measure_alone();
    let screen = |variables: &str| showing(&format!("{variables} {}", call(""))).styled_screen();
    let (usual, plain) = (screen(""), screen("NO_COLOR=1 LC_ALL=C"));
    assert!(usual.contains("38;5;") && usual.contains('▼'), "{usual}");
    assert!(!plain.contains("38;5;") && plain.is_ascii() && plain.contains("v%CPU"), "{plain}");
}

#[test]
fn it_keeps_off_a_cpu_that_the_host_calls_isolated() {
    needs!(Bpf, Tmux, TwoCpus, NetTools);
    let _alone = measure_alone();
    let pretend = "echo 1 >isolated; mount --bind isolated /sys/devices/system/cpu/isolated";
    let tmux = showing(&format!("exec unshare --mount sh -ec \"{pretend}; exec {}\"", call("")));
    // Each of these starts a measurement, which moves between CPUs for a moment.
    for (keys, text) in [("3 Enter", "Victims in"), ("5", "context-switches")] {
        tmux.press(keys);
        assert!(!tmux.await_text(text).contains("all CPUs"));
    }
    let pid = Pid::from_raw(tmux.expand("#{pane_pid}").parse().unwrap());
    assert!(!rustix::thread::sched_getaffinity(pid).unwrap().is_set(1));
}
