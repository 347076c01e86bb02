<?xml version="1.0" encoding="UTF-8"?>
<!-- An induction loop 30 m before the junction on each arm, and edge data every five minutes. -->
<additional>
  <inductionLoop id="east" lane="from_east_0" pos="-30" period="300" file="loops.xml"/>
  <inductionLoop id="north" lane="from_north_0" pos="-30" period="300" file="loops.xml"/>
  <inductionLoop id="west" lane="from_west_0" pos="-30" period="300" file="loops.xml"/>
  <inductionLoop id="south" lane="from_south_0" pos="-30" period="300" file="loops.xml"/>
  <edgeData id="peak" period="300" file="edges.xml"/>
</additional>
