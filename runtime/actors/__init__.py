"""The trio tasks that run agents, with their mailboxes and their watchdog."""
