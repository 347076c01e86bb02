"""Build the HTML page of `jostle report`, and the charts that it contains."""
