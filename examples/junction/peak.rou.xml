<?xml version="1.0" encoding="UTF-8"?>
<!-- Random arrivals for the three networks here, which share their edge ids. Each rate is in vehicles
     per second. In an hour, 420 come from the west, 380 from the east, 220 from the south and 160
     from the north. The flows last as long as the run, so give world.end. -->
<routes>
  <flow id="west_right" from="from_west" to="to_south" period="exp(0.0175)"/>
  <flow id="west_through" from="from_west" to="to_east" period="exp(0.0817)"/>
  <flow id="west_left" from="from_west" to="to_north" period="exp(0.0175)"/>
  <flow id="east_right" from="from_east" to="to_north" period="exp(0.0158)"/>
  <flow id="east_through" from="from_east" to="to_west" period="exp(0.0739)"/>
  <flow id="east_left" from="from_east" to="to_south" period="exp(0.0158)"/>
  <flow id="north_right" from="from_north" to="to_west" period="exp(0.0067)"/>
  <flow id="north_through" from="from_north" to="to_south" period="exp(0.0311)"/>
  <flow id="north_left" from="from_north" to="to_east" period="exp(0.0067)"/>
  <flow id="south_right" from="from_south" to="to_east" period="exp(0.0092)"/>
  <flow id="south_through" from="from_south" to="to_north" period="exp(0.0428)"/>
  <flow id="south_left" from="from_south" to="to_west" period="exp(0.0092)"/>
</routes>
