//! Statements with their parameters, and the pieces of SQL that several share.

use tokio_postgres::types::{ToSql, Type};

/// An expression that makes its transaction's commit synchronous, whatever the server, the role or
/// the session has set. `remote_apply` promises more than `on`.
macro_rules! durable {
    () => {
        "set_config('synchronous_commit',
            CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END,
            true)"
    };
}
pub(super) use durable;

/// An SQL expression that makes the commit of the transaction that evaluates it synchronous.
pub const DURABLE: &str = durable!();

/// An expression that spares its transaction the wait for the disk, for what no start after a crash
/// needs.
macro_rules! unsynced {
    () => {
        "set_config('synchronous_commit', 'off', true)"
    };
}
pub(super) use unsynced;

/// A value that names its own type, so that the server need not be asked for it.
pub(super) trait Parameter: ToSql + Send + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! sql_types {
    ($($rust:ty => $sql:ident),*) => {$(
        impl Parameter for $rust {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        }
    )*};
}

sql_types!(
    bool => BOOL, i32 => INT4, i64 => INT8, &'static str => TEXT, String => TEXT, Option<String> => TEXT,
    Vec<u8> => BYTEA, Vec<i32> => INT4_ARRAY, Vec<i64> => INT8_ARRAY, Vec<Vec<u8>> => BYTEA_ARRAY
);

pub(super) type Parameters = Vec<Box<dyn Parameter>>;

macro_rules! parameters {
    ($($value:expr),*) => { vec![$(Box::new($value) as Box<dyn super::statement::Parameter>),*] };
}
pub(super) use parameters;

pub(super) struct Statement {
    pub sql: &'static str,
    pub parameters: Parameters,
}
