"""A small synthetic table of raids, whose counts can be worked out by hand."""

from datetime import date, timedelta

HEADER = ("subject", "relation", "object", "time")
DAYS = [str(date(2024, 1, 1) + timedelta(day)) for day in range(100)]
REDS, BLUES, MILL, DOCK, FARM = "Reds (North)", "Blues (North)", "Mill (East)", "Dock (West)", "Farm (South)"
RAIDS = [
    *((REDS, "raid", MILL, day) for day in DAYS[::2]),
    (REDS, "raid", MILL, DAYS[0]),
    *((REDS, "raid", DOCK, day) for day in DAYS[1::9]),
    *((BLUES, "raid", FARM, day) for day in DAYS[:20:2]),
    *((DOCK, "repair", DOCK, day) for day in DAYS[90:]),
]
