"""The archive on disk, the tables and their queries."""
