"""A cellular evacuation model: walkers leave a floor plan, moving one cell per tick."""
