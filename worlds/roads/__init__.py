"""Cars on any road network, from the files of SUMO, OpenDRIVE and OpenStreetMap."""
