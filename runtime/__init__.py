"""The actor runtime: processes, messages, supervision, training coordination and traces."""
