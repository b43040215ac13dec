"""The process that we run in: its seeds, precision, allocator, files and process group."""
