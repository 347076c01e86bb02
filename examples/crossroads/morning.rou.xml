<?xml version="1.0" encoding="UTF-8"?>
<!-- Five minutes of demand for map.osm. netconvert names an edge WAY#SECTION, with a minus sign
     for the direction opposite to the way's. -->
<routes>
  <vType id="bus" vClass="bus"/>
  <flow id="eastbound" from="10#0" to="10#1" begin="0" end="300" vehsPerHour="400"/>
  <flow id="westbound" from="-10#1" to="-10#0" begin="0" end="300" vehsPerHour="300"/>
  <flow id="northbound" from="20#0" to="20#1" begin="0" end="300" vehsPerHour="120"/>
  <trip id="school_bus" type="bus" from="-20#1" to="10#1" depart="0"/>
</routes>
