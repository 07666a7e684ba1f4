/// Something a reader must know before acting on the numbers beside it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// A stable `snake_case` name that scripts may match on.
    pub code: &'static str,
    /// The cause and, where there is one, the cure.
    pub message: String,
}

impl Note {
    /// Pairs a stable code with its explanation.
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}
