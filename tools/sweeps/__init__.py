"""Run the many training and evaluation jobs that one sweep file describes."""
