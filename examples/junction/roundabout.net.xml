<?xml version="1.0" encoding="UTF-8"?>
<!-- A single-lane roundabout, 40 m across. Built with netconvert. -->
<net version="1.20" junctionCornerDetail="5" limitTurnSpeed="5.50">

    <location netOffset="0.00,0.00" convBoundary="-250.00,-250.00,250.00,250.00" origBoundary="-250.00,-250.00,250.00,250.00" projParameter="!"/>

    <edge id=":E_0" function="internal">
        <lane id=":E_0_0" index="0" speed="7.47" length="8.55" width="4.50" shape="25.36,1.60 23.24,1.89 21.46,2.78 19.99,4.25 18.85,6.30"/>
    </edge>
    <edge id=":E_1" function="internal">
        <lane id=":E_1_0" index="0" speed="7.59" length="8.55" shape="18.85,-6.30 19.99,-4.25 21.46,-2.78 23.24,-1.89 25.36,-1.60"/>
    </edge>
    <edge id=":E_2" function="internal">
        <lane id=":E_2_0" index="0" speed="8.33" length="12.94" width="4.50" shape="18.85,-6.30 19.83,-3.15 20.16,0.00 19.83,3.15 18.85,6.30"/>
    </edge>
    <edge id=":N_0" function="internal">
        <lane id=":N_0_0" index="0" speed="7.47" length="8.55" width="4.50" shape="-1.60,25.36 -1.89,23.24 -2.78,21.46 -4.25,19.99 -6.30,18.85"/>
    </edge>
    <edge id=":N_1" function="internal">
        <lane id=":N_1_0" index="0" speed="7.59" length="8.55" shape="6.30,18.85 4.25,19.99 2.78,21.46 1.89,23.24 1.60,25.36"/>
    </edge>
    <edge id=":N_2" function="internal">
        <lane id=":N_2_0" index="0" speed="8.33" length="12.94" width="4.50" shape="6.30,18.85 3.15,19.83 0.00,20.16 -3.15,19.83 -6.30,18.85"/>
    </edge>
    <edge id=":S_0" function="internal">
        <lane id=":S_0_0" index="0" speed="7.47" length="8.55" width="4.50" shape="1.60,-25.36 1.89,-23.24 2.78,-21.46 4.25,-19.99 6.30,-18.85"/>
    </edge>
    <edge id=":S_1" function="internal">
        <lane id=":S_1_0" index="0" speed="7.59" length="8.55" shape="-6.30,-18.85 -4.25,-19.99 -2.78,-21.46 -1.89,-23.24 -1.60,-25.36"/>
    </edge>
    <edge id=":S_2" function="internal">
        <lane id=":S_2_0" index="0" speed="8.33" length="12.94" width="4.50" shape="-6.30,-18.85 -3.15,-19.83 0.00,-20.16 3.15,-19.83 6.30,-18.85"/>
    </edge>
    <edge id=":W_0" function="internal">
        <lane id=":W_0_0" index="0" speed="7.59" length="8.55" shape="-18.85,6.30 -19.99,4.25 -21.46,2.78 -23.24,1.89 -25.36,1.60"/>
    </edge>
    <edge id=":W_1" function="internal">
        <lane id=":W_1_0" index="0" speed="8.33" length="12.94" width="4.50" shape="-18.85,6.30 -19.83,3.15 -20.16,0.00 -19.83,-3.15 -18.85,-6.30"/>
    </edge>
    <edge id=":W_2" function="internal">
        <lane id=":W_2_0" index="0" speed="7.47" length="8.55" width="4.50" shape="-25.36,-1.60 -23.24,-1.89 -21.46,-2.78 -19.99,-4.25 -18.85,-6.30"/>
    </edge>

    <edge id="from_east" from="east" to="E" priority="2">
        <lane id="from_east_0" index="0" speed="13.89" length="224.64" shape="250.00,1.60 25.36,1.60"/>
    </edge>
    <edge id="from_north" from="north" to="N" priority="1">
        <lane id="from_north_0" index="0" speed="13.89" length="224.64" shape="-1.60,250.00 -1.60,25.36"/>
    </edge>
    <edge id="from_south" from="south" to="S" priority="1">
        <lane id="from_south_0" index="0" speed="13.89" length="224.64" shape="1.60,-250.00 1.60,-25.36"/>
    </edge>
    <edge id="from_west" from="west" to="W" priority="2">
        <lane id="from_west_0" index="0" speed="13.89" length="224.64" shape="-250.00,-1.60 -25.36,-1.60"/>
    </edge>
    <edge id="ring_east" from="E" to="N" priority="3" spreadType="center" shape="20.00,0.00 19.32,5.18 17.32,10.00 14.14,14.14 10.00,17.32 5.18,19.32 0.00,20.00">
        <lane id="ring_east_0" index="0" speed="8.33" length="18.44" width="4.50" shape="18.85,6.30 17.32,10.00 14.14,14.14 10.00,17.32 6.30,18.85"/>
    </edge>
    <edge id="ring_north" from="N" to="W" priority="3" spreadType="center" shape="0.00,20.00 -5.18,19.32 -10.00,17.32 -14.14,14.14 -17.32,10.00 -19.32,5.18 -20.00,0.00">
        <lane id="ring_north_0" index="0" speed="8.33" length="18.44" width="4.50" shape="-6.30,18.85 -10.00,17.32 -14.14,14.14 -17.32,10.00 -18.85,6.30"/>
    </edge>
    <edge id="ring_south" from="S" to="E" priority="3" spreadType="center" shape="0.00,-20.00 5.18,-19.32 10.00,-17.32 14.14,-14.14 17.32,-10.00 19.32,-5.18 20.00,0.00">
        <lane id="ring_south_0" index="0" speed="8.33" length="18.44" width="4.50" shape="6.30,-18.85 10.00,-17.32 14.14,-14.14 17.32,-10.00 18.85,-6.30"/>
    </edge>
    <edge id="ring_west" from="W" to="S" priority="3" spreadType="center" shape="-20.00,0.00 -19.32,-5.18 -17.32,-10.00 -14.14,-14.14 -10.00,-17.32 -5.18,-19.32 0.00,-20.00">
        <lane id="ring_west_0" index="0" speed="8.33" length="18.44" width="4.50" shape="-18.85,-6.30 -17.32,-10.00 -14.14,-14.14 -10.00,-17.32 -6.30,-18.85"/>
    </edge>
    <edge id="to_east" from="E" to="east" priority="2">
        <lane id="to_east_0" index="0" speed="13.89" length="224.64" shape="25.36,-1.60 250.00,-1.60"/>
    </edge>
    <edge id="to_north" from="N" to="north" priority="1">
        <lane id="to_north_0" index="0" speed="13.89" length="224.64" shape="1.60,25.36 1.60,250.00"/>
    </edge>
    <edge id="to_south" from="S" to="south" priority="1">
        <lane id="to_south_0" index="0" speed="13.89" length="224.64" shape="-1.60,-25.36 -1.60,-250.00"/>
    </edge>
    <edge id="to_west" from="W" to="west" priority="2">
        <lane id="to_west_0" index="0" speed="13.89" length="224.64" shape="-25.36,1.60 -250.00,1.60"/>
    </edge>

    <junction id="E" type="priority" x="20.00" y="0.00" incLanes="from_east_0 ring_south_0" intLanes=":E_0_0 :E_1_0 :E_2_0" shape="25.36,3.20 25.36,-3.20 23.66,-3.58 22.92,-4.05 22.26,-4.72 21.67,-5.57 21.16,-6.62 16.55,-5.99 17.24,-3.99 17.65,-2.00 17.79,-0.00 17.65,2.00 17.24,3.99 16.55,5.99 21.16,6.62 22.26,4.72 22.92,4.05 23.66,3.58 24.47,3.29">
        <request index="0" response="100" foes="100" cont="0"/>
        <request index="1" response="000" foes="000" cont="0"/>
        <request index="2" response="000" foes="001" cont="0"/>
    </junction>
    <junction id="N" type="priority" x="0.00" y="20.00" incLanes="from_north_0 ring_east_0" intLanes=":N_0_0 :N_1_0 :N_2_0" shape="-3.20,25.36 3.20,25.36 3.58,23.66 4.05,22.92 4.72,22.26 5.57,21.67 6.62,21.16 5.99,16.55 3.99,17.24 2.00,17.65 0.00,17.79 -2.00,17.65 -3.99,17.24 -5.99,16.55 -6.62,21.16 -4.72,22.26 -4.05,22.92 -3.58,23.66 -3.29,24.47">
        <request index="0" response="100" foes="100" cont="0"/>
        <request index="1" response="000" foes="000" cont="0"/>
        <request index="2" response="000" foes="001" cont="0"/>
    </junction>
    <junction id="S" type="priority" x="0.00" y="-20.00" incLanes="from_south_0 ring_west_0" intLanes=":S_0_0 :S_1_0 :S_2_0" shape="5.99,-16.55 6.62,-21.16 4.72,-22.26 4.05,-22.92 3.58,-23.66 3.29,-24.47 3.20,-25.36 -3.20,-25.36 -3.58,-23.66 -4.05,-22.92 -4.72,-22.26 -5.57,-21.67 -6.62,-21.16 -5.99,-16.55 -3.99,-17.24 -2.00,-17.65 -0.00,-17.79 2.00,-17.65 3.99,-17.24">
        <request index="0" response="100" foes="100" cont="0"/>
        <request index="1" response="000" foes="000" cont="0"/>
        <request index="2" response="000" foes="001" cont="0"/>
    </junction>
    <junction id="W" type="priority" x="-20.00" y="0.00" incLanes="ring_north_0 from_west_0" intLanes=":W_0_0 :W_1_0 :W_2_0" shape="-21.16,6.62 -16.55,5.99 -17.24,3.99 -17.65,2.00 -17.79,0.00 -17.65,-2.00 -17.24,-3.99 -16.55,-5.99 -21.16,-6.62 -22.26,-4.72 -22.92,-4.05 -23.66,-3.58 -24.47,-3.29 -25.36,-3.20 -25.36,3.20 -23.66,3.58 -22.92,4.05 -22.26,4.72 -21.67,5.57">
        <request index="0" response="000" foes="000" cont="0"/>
        <request index="1" response="000" foes="100" cont="0"/>
        <request index="2" response="010" foes="010" cont="0"/>
    </junction>
    <junction id="east" type="dead_end" x="250.00" y="0.00" incLanes="to_east_0" intLanes="" shape="250.00,0.00 250.00,-3.20 250.00,0.00"/>
    <junction id="north" type="dead_end" x="0.00" y="250.00" incLanes="to_north_0" intLanes="" shape="0.00,250.00 3.20,250.00 0.00,250.00"/>
    <junction id="south" type="dead_end" x="0.00" y="-250.00" incLanes="to_south_0" intLanes="" shape="0.00,-250.00 -3.20,-250.00 0.00,-250.00"/>
    <junction id="west" type="dead_end" x="-250.00" y="0.00" incLanes="to_west_0" intLanes="" shape="-250.00,0.00 -250.00,3.20 -250.00,0.00"/>

    <connection from="from_east" to="ring_east" fromLane="0" toLane="0" via=":E_0_0" dir="r" state="m"/>
    <connection from="from_north" to="ring_north" fromLane="0" toLane="0" via=":N_0_0" dir="r" state="m"/>
    <connection from="from_south" to="ring_south" fromLane="0" toLane="0" via=":S_0_0" dir="r" state="m"/>
    <connection from="from_west" to="ring_west" fromLane="0" toLane="0" via=":W_2_0" dir="r" state="m"/>
    <connection from="ring_east" to="to_north" fromLane="0" toLane="0" via=":N_1_0" dir="r" state="M"/>
    <connection from="ring_east" to="ring_north" fromLane="0" toLane="0" via=":N_2_0" dir="s" state="M"/>
    <connection from="ring_north" to="to_west" fromLane="0" toLane="0" via=":W_0_0" dir="r" state="M"/>
    <connection from="ring_north" to="ring_west" fromLane="0" toLane="0" via=":W_1_0" dir="s" state="M"/>
    <connection from="ring_south" to="to_east" fromLane="0" toLane="0" via=":E_1_0" dir="r" state="M"/>
    <connection from="ring_south" to="ring_east" fromLane="0" toLane="0" via=":E_2_0" dir="s" state="M"/>
    <connection from="ring_west" to="to_south" fromLane="0" toLane="0" via=":S_1_0" dir="r" state="M"/>
    <connection from="ring_west" to="ring_south" fromLane="0" toLane="0" via=":S_2_0" dir="s" state="M"/>

    <connection from=":E_0" to="ring_east" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":E_1" to="to_east" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":E_2" to="ring_east" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":N_0" to="ring_north" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":N_1" to="to_north" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":N_2" to="ring_north" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":S_0" to="ring_south" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":S_1" to="to_south" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":S_2" to="ring_south" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":W_0" to="to_west" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":W_1" to="ring_west" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":W_2" to="ring_west" fromLane="0" toLane="0" dir="r" state="M"/>

    <roundabout nodes="E N S W" edges="ring_east ring_north ring_south ring_west"/>

</net>
