//! Shorthand for the library's methods, which are enums within an enum.

use crate::exception::{Code, Exception};

/// A method by its class and name, as a pattern or a value: `method!(Basic::Ack(ack))`.
macro_rules! method {
    (Access::$($rest:tt)*) => { method!(Access, access, $($rest)*) };
    (Basic::$($rest:tt)*) => { method!(Basic, basic, $($rest)*) };
    (Channel::$($rest:tt)*) => { method!(Channel, channel, $($rest)*) };
    (Confirm::$($rest:tt)*) => { method!(Confirm, confirm, $($rest)*) };
    (Connection::$($rest:tt)*) => { method!(Connection, connection, $($rest)*) };
    (Exchange::$($rest:tt)*) => { method!(Exchange, exchange, $($rest)*) };
    (Queue::$($rest:tt)*) => { method!(Queue, queue, $($rest)*) };
    ($class:ident, $module:ident, $name:ident($($inner:tt)*)) => {
        amq_protocol::protocol::AMQPClass::$class(
            amq_protocol::protocol::$module::AMQPMethod::$name($($inner)*)
        )
    };
    // With its fields: `method!(Basic::Ack { delivery_tag, multiple })`.
    ($class:ident, $module:ident, $name:ident { $($fields:tt)* }) => {
        method!($class, $module, $name(amq_protocol::protocol::$module::$name { $($fields)* }))
    };
}

pub(crate) use method;

/// The numbers of a method's class and of itself, by which a close names its cause.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MethodId(pub(super) u16, pub(super) u16);

impl MethodId {
    pub(super) const PUBLISH: Self = Self(60, 40);

    pub(super) fn of(method: &amq_protocol::protocol::AMQPClass) -> Self {
        Self(method.get_amqp_class_id(), method.get_amqp_method_id())
    }

    pub(super) fn unexpected(self) -> Exception {
        let Self(class, method) = self;
        Code::CommandInvalid.because(format!("method {method} of class {class} has no place here"))
    }
}
