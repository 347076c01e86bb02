"""Opening of a DXF file, and its length unit."""

from pathlib import Path

from ezdxf import units as dxf_units
from ezdxf.document import Drawing
from ezdxf.enums import InsertUnits
from ezdxf.filemanagement import readfile

from jostle.worlds.building.io.scenario import METRES_PER_UNIT, Units
from jostle.worlds.inputs import InputError

MAX_FILE_BYTES = 64 << 20
_SURVEY_FOOT_M = 1200 / 3937
_METRES_PER_SURVEY_UNIT = {  # ezdxf has no factors for these
    InsertUnits.USSurveyFeet: _SURVEY_FOOT_M,
    InsertUnits.USSurveyInch: _SURVEY_FOOT_M / 12,
    InsertUnits.USSurveyYard: _SURVEY_FOOT_M * 3,
}


def open_document(name: str, path: Path) -> Drawing:
    """Parse the drawing at `path`, which is called `name` in error messages.

    Raises:
        InputError: If it is unreadable, damaged or larger than `MAX_FILE_BYTES`.
    """
    try:
        if path.stat().st_size <= MAX_FILE_BYTES:
            return readfile(path)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or 'it is not DXF'}") from None
    except Exception as error:  # a damaged file can make the parser raise nearly anything
        raise InputError(f"{name} is damaged: {str(error) or 'it ends too soon'}") from None
    raise InputError(f"{name} is too large: the limit for a drawing is {MAX_FILE_BYTES >> 20} MiB")


def get_metres_per_unit(name: str, document: Drawing, units_override: Units | None) -> float:
    """Return the length of a drawing unit, by `units_override` or else by the header.

    Raises:
        InputError: If neither gives it.
    """
    if units_override is not None:
        return METRES_PER_UNIT[units_override]
    try:
        # ezdxf supplies a header for the oldest format, which cannot hold units.
        units = InsertUnits(document.units if document.dxfversion > "AC1009" else 0)
        return _METRES_PER_SURVEY_UNIT.get(units) or float(
            dxf_units.conversion_factor(units, InsertUnits.Meters)
        )
    except TypeError, ValueError:
        raise InputError(
            f"{name} does not say what its units are: give --set world.units=m, or units in a "
            f"scenario ({', '.join(METRES_PER_UNIT)})"
        ) from None
