mod model;
mod registers;
pub(crate) mod scenarios;
