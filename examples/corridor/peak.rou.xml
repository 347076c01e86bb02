<?xml version="1.0" encoding="UTF-8"?>
<!-- Fifteen minutes of random arrivals for map.osm. A probability is for each second. -->
<routes>
  <flow id="eastbound" from="10#0" to="10#3" begin="0" end="900" probability="0.19"/>
  <flow id="westbound" from="-10#3" to="-10#0" begin="0" end="900" probability="0.14"/>
  <flow id="left_turn" from="10#0" to="30#1" begin="0" end="900" probability="0.03"/>
  <flow id="joining" from="20#0" to="10#3" begin="0" end="900" probability="0.03"/>
  <flow id="north2" from="20#0" to="20#1" begin="0" end="900" probability="0.04"/>
  <flow id="south2" from="-20#1" to="-20#0" begin="0" end="900" probability="0.04"/>
  <flow id="north3" from="30#0" to="30#1" begin="0" end="900" probability="0.08"/>
  <flow id="south3" from="-30#1" to="-30#0" begin="0" end="900" probability="0.06"/>
  <flow id="leaving" from="-10#3" to="-40#0" begin="0" end="900" probability="0.02"/>
  <flow id="south4" from="-40#1" to="-10#0" begin="0" end="900" probability="0.03"/>
</routes>
