"""Traffic demand: vehicle types, trips, routing, and the route and departure tables."""
