"""Traces: JSON-lines event logs from which a run can be displayed and verified."""
