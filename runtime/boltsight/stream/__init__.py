"""The daemon: sockets, queue, accounting and health."""
