//! A remote MCP server's tools. All that it says of them is a stranger's text.

pub mod concerns;
pub mod offer;
pub mod table;
