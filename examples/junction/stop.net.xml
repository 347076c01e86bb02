<?xml version="1.0" encoding="UTF-8"?>
<!-- A crossroads with stop signs on the north and south arms. Built with netconvert. -->
<net version="1.20" junctionCornerDetail="5" limitTurnSpeed="5.50">

    <location netOffset="0.00,0.00" convBoundary="-250.00,-250.00,250.00,250.00" origBoundary="-250.00,-250.00,250.00,250.00" projParameter="!"/>

    <edge id=":centre_0" function="internal">
        <lane id=":centre_0_0" index="0" speed="8.33" length="15.48" shape="-1.60,11.20 -2.20,7.00 -4.00,4.00 -7.00,2.20 -11.20,1.60"/>
    </edge>
    <edge id=":centre_1" function="internal">
        <lane id=":centre_1_0" index="0" speed="13.89" length="22.40" shape="-1.60,11.20 -1.60,-11.20"/>
    </edge>
    <edge id=":centre_2" function="internal">
        <lane id=":centre_2_0" index="0" speed="9.55" length="20.64" shape="-1.60,11.20 -0.80,5.60 1.60,1.60 5.60,-0.80 11.20,-1.60"/>
    </edge>
    <edge id=":centre_3" function="internal">
        <lane id=":centre_3_0" index="0" speed="8.33" length="15.48" shape="11.20,1.60 7.00,2.20 4.00,4.00 2.20,7.00 1.60,11.20"/>
    </edge>
    <edge id=":centre_4" function="internal">
        <lane id=":centre_4_0" index="0" speed="13.89" length="22.40" shape="11.20,1.60 -11.20,1.60"/>
    </edge>
    <edge id=":centre_5" function="internal">
        <lane id=":centre_5_0" index="0" speed="9.55" length="5.01" shape="11.20,1.60 6.24,0.89"/>
    </edge>
    <edge id=":centre_12" function="internal">
        <lane id=":centre_12_0" index="0" speed="9.55" length="15.63" shape="6.24,0.89 5.60,0.80 1.60,-1.60 -0.80,-5.60 -1.60,-11.20"/>
    </edge>
    <edge id=":centre_6" function="internal">
        <lane id=":centre_6_0" index="0" speed="8.33" length="15.48" shape="1.60,-11.20 2.20,-7.00 4.00,-4.00 7.00,-2.20 11.20,-1.60"/>
    </edge>
    <edge id=":centre_7" function="internal">
        <lane id=":centre_7_0" index="0" speed="13.89" length="22.40" shape="1.60,-11.20 1.60,11.20"/>
    </edge>
    <edge id=":centre_8" function="internal">
        <lane id=":centre_8_0" index="0" speed="9.55" length="20.64" shape="1.60,-11.20 0.80,-5.60 -1.60,-1.60 -5.60,0.80 -11.20,1.60"/>
    </edge>
    <edge id=":centre_9" function="internal">
        <lane id=":centre_9_0" index="0" speed="8.33" length="15.48" shape="-11.20,-1.60 -7.00,-2.20 -4.00,-4.00 -2.20,-7.00 -1.60,-11.20"/>
    </edge>
    <edge id=":centre_10" function="internal">
        <lane id=":centre_10_0" index="0" speed="13.89" length="22.40" shape="-11.20,-1.60 11.20,-1.60"/>
    </edge>
    <edge id=":centre_11" function="internal">
        <lane id=":centre_11_0" index="0" speed="9.55" length="5.01" shape="-11.20,-1.60 -6.24,-0.89"/>
    </edge>
    <edge id=":centre_13" function="internal">
        <lane id=":centre_13_0" index="0" speed="9.55" length="15.63" shape="-6.24,-0.89 -5.60,-0.80 -1.60,1.60 0.80,5.60 1.60,11.20"/>
    </edge>

    <edge id="from_east" from="east" to="centre" priority="2">
        <lane id="from_east_0" index="0" speed="13.89" length="238.80" shape="250.00,1.60 11.20,1.60"/>
    </edge>
    <edge id="from_north" from="north" to="centre" priority="1">
        <lane id="from_north_0" index="0" speed="13.89" length="238.80" shape="-1.60,250.00 -1.60,11.20"/>
    </edge>
    <edge id="from_south" from="south" to="centre" priority="1">
        <lane id="from_south_0" index="0" speed="13.89" length="238.80" shape="1.60,-250.00 1.60,-11.20"/>
    </edge>
    <edge id="from_west" from="west" to="centre" priority="2">
        <lane id="from_west_0" index="0" speed="13.89" length="238.80" shape="-250.00,-1.60 -11.20,-1.60"/>
    </edge>
    <edge id="to_east" from="centre" to="east" priority="2">
        <lane id="to_east_0" index="0" speed="13.89" length="238.80" shape="11.20,-1.60 250.00,-1.60"/>
    </edge>
    <edge id="to_north" from="centre" to="north" priority="1">
        <lane id="to_north_0" index="0" speed="13.89" length="238.80" shape="1.60,11.20 1.60,250.00"/>
    </edge>
    <edge id="to_south" from="centre" to="south" priority="1">
        <lane id="to_south_0" index="0" speed="13.89" length="238.80" shape="-1.60,-11.20 -1.60,-250.00"/>
    </edge>
    <edge id="to_west" from="centre" to="west" priority="2">
        <lane id="to_west_0" index="0" speed="13.89" length="238.80" shape="-11.20,1.60 -250.00,1.60"/>
    </edge>

    <junction id="centre" type="priority_stop" x="0.00" y="0.00" incLanes="from_north_0 from_east_0 from_south_0 from_west_0" intLanes=":centre_0_0 :centre_1_0 :centre_2_0 :centre_3_0 :centre_4_0 :centre_12_0 :centre_6_0 :centre_7_0 :centre_8_0 :centre_9_0 :centre_10_0 :centre_13_0" shape="-3.20,11.20 3.20,11.20 3.42,8.76 4.09,6.76 5.20,5.20 6.76,4.09 8.76,3.42 11.20,3.20 11.20,-3.20 8.76,-3.42 6.76,-4.09 5.20,-5.20 4.09,-6.76 3.42,-8.76 3.20,-11.20 -3.20,-11.20 -3.42,-8.76 -4.09,-6.76 -5.20,-5.20 -6.76,-4.09 -8.76,-3.42 -11.20,-3.20 -11.20,3.20 -8.76,3.42 -6.76,4.09 -5.20,5.20 -4.09,6.76 -3.42,8.76" radius="8.00">
        <request index="0"  response="000000010000" foes="000100010000" cont="0"/>
        <request index="1"  response="111000110000" foes="111100110000" cont="0"/>
        <request index="2"  response="110011110000" foes="110011110000" cont="0"/>
        <request index="3"  response="000000000000" foes="100010000000" cont="0"/>
        <request index="4"  response="000000000000" foes="100110000111" cont="0"/>
        <request index="5"  response="011000000000" foes="011110000110" cont="1"/>
        <request index="6"  response="010000000000" foes="010000000100" cont="0"/>
        <request index="7"  response="110000111000" foes="110000111100" cont="0"/>
        <request index="8"  response="110000110011" foes="110000110011" cont="0"/>
        <request index="9"  response="000000000000" foes="000000100010" cont="0"/>
        <request index="10" response="000000000000" foes="000111100110" cont="0"/>
        <request index="11" response="000000011000" foes="000110011110" cont="1"/>
    </junction>
    <junction id="east" type="dead_end" x="250.00" y="0.00" incLanes="to_east_0" intLanes="" shape="250.00,0.00 250.00,-3.20 250.00,0.00"/>
    <junction id="north" type="dead_end" x="0.00" y="250.00" incLanes="to_north_0" intLanes="" shape="0.00,250.00 3.20,250.00 0.00,250.00"/>
    <junction id="south" type="dead_end" x="0.00" y="-250.00" incLanes="to_south_0" intLanes="" shape="0.00,-250.00 -3.20,-250.00 0.00,-250.00"/>
    <junction id="west" type="dead_end" x="-250.00" y="0.00" incLanes="to_west_0" intLanes="" shape="-250.00,0.00 -250.00,3.20 -250.00,0.00"/>

    <junction id=":centre_12_0" type="internal" x="6.24" y="0.89" incLanes=":centre_5_0 from_west_0" intLanes=":centre_1_0 :centre_2_0 :centre_7_0 :centre_8_0 :centre_9_0 :centre_10_0"/>
    <junction id=":centre_13_0" type="internal" x="-6.24" y="-0.89" incLanes=":centre_11_0 from_east_0" intLanes=":centre_1_0 :centre_2_0 :centre_3_0 :centre_4_0 :centre_7_0 :centre_8_0"/>

    <connection from="from_east" to="to_north" fromLane="0" toLane="0" via=":centre_3_0" dir="r" state="M"/>
    <connection from="from_east" to="to_west" fromLane="0" toLane="0" via=":centre_4_0" dir="s" state="M"/>
    <connection from="from_east" to="to_south" fromLane="0" toLane="0" via=":centre_5_0" dir="l" state="m"/>
    <connection from="from_north" to="to_west" fromLane="0" toLane="0" via=":centre_0_0" dir="r" state="s"/>
    <connection from="from_north" to="to_south" fromLane="0" toLane="0" via=":centre_1_0" dir="s" state="s"/>
    <connection from="from_north" to="to_east" fromLane="0" toLane="0" via=":centre_2_0" dir="l" state="s"/>
    <connection from="from_south" to="to_east" fromLane="0" toLane="0" via=":centre_6_0" dir="r" state="s"/>
    <connection from="from_south" to="to_north" fromLane="0" toLane="0" via=":centre_7_0" dir="s" state="s"/>
    <connection from="from_south" to="to_west" fromLane="0" toLane="0" via=":centre_8_0" dir="l" state="s"/>
    <connection from="from_west" to="to_south" fromLane="0" toLane="0" via=":centre_9_0" dir="r" state="M"/>
    <connection from="from_west" to="to_east" fromLane="0" toLane="0" via=":centre_10_0" dir="s" state="M"/>
    <connection from="from_west" to="to_north" fromLane="0" toLane="0" via=":centre_11_0" dir="l" state="m"/>

    <connection from=":centre_0" to="to_west" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":centre_1" to="to_south" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":centre_2" to="to_east" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":centre_3" to="to_north" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":centre_4" to="to_west" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":centre_5" to="to_south" fromLane="0" toLane="0" via=":centre_12_0" dir="l" state="m"/>
    <connection from=":centre_12" to="to_south" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":centre_6" to="to_east" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":centre_7" to="to_north" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":centre_8" to="to_west" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":centre_9" to="to_south" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":centre_10" to="to_east" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":centre_11" to="to_north" fromLane="0" toLane="0" via=":centre_13_0" dir="l" state="m"/>
    <connection from=":centre_13" to="to_north" fromLane="0" toLane="0" dir="l" state="M"/>

</net>
