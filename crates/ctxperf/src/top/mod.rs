//! `top`: the reports of the other commands, live in a terminal.
//!
//! A `Source` yields reports, `tabs` turn them into sheets and details, `App` holds what the user
//! has chosen, `draw` makes a picture of that, and `terminal` sends what changed in it.

mod app;
mod blame;
mod detail;
mod draw;
mod extra;
mod machine;
mod notebook;
mod pace;
mod sheet;
mod source;
mod tabs;
mod terminal;
#[cfg(test)]
mod tests;
mod trend;
mod view;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::app::App;
pub use self::machine::{Machine, counting};
use self::source::Source;
pub use self::terminal::Terminal;
use self::terminal::{Event, Key};

/// The longest sleep: the machine and the terminal are followed between intervals, and in a pause.
const MAINTENANCE_PERIOD: Duration = Duration::from_secs(1);

/// Shows `source` until the user or a signal ends it, or `duration` is over.
pub fn run(
    mut terminal: Terminal,
    source: impl Source,
    interval: Duration,
    duration: Option<Duration>,
) -> Result<()> {
    let start = Instant::now();
    let mut app = App::new(source, interval, start);
    let mut has_changed = true;
    loop {
        if has_changed {
            terminal.show(|size| draw::screen(&mut app, size))?;
        }

        let remaining = duration.map(|duration| duration.saturating_sub(start.elapsed()));
        let deadlines = [remaining, app.pace.time_to_next(Instant::now())];
        let timeout = deadlines.into_iter().flatten().fold(MAINTENANCE_PERIOD, Duration::min);
        let event = terminal.wait(timeout, app.source.alarm())?;
        has_changed = event != Event::Nothing;
        match event {
            Event::End => return Ok(()),
            Event::Keys(keys) => {
                if keys.contains(&Key::Redraw) {
                    terminal.forget_picture();
                }
                if keys.into_iter().any(|key| app.press(key).is_break()) {
                    return Ok(());
                }
            }
            Event::Nothing | Event::Damaged => {}
        }
        if duration.is_some_and(|duration| start.elapsed() >= duration) {
            return Ok(());
        }
        app.source.maintain()?;
        if app.pace.take_due(Instant::now()) {
            app.advance()?;
            has_changed = true;
        }
    }
}
