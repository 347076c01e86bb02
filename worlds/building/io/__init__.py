"""The scenario schema, and readers for DXF, WKT and text plans."""
