"""From tables to arrays: columns, labels, the schema and its encoding."""
