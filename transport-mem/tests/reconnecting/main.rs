//! What the bus does about lost connections, with no sockets and on a paused clock.

mod consuming;
mod publishing;
mod restoring;
mod scripted;
