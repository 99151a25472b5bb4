"""What outlives a process: stream settings and their history, feedback already counted, the admin token."""
