"""Run the `jostle` command as `python -m jostle.tools`."""

from jostle.tools.cli import main

main()
