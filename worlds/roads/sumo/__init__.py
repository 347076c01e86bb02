"""Readers and writers of SUMO's file formats, and a runner for SUMO's programs."""
