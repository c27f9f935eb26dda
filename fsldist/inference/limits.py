"""How large a classifier may be."""

from fsldist.common.errors import UserError

LIMITS = {"photos": 50_000, "classes": 5_000, "local descriptors": 250_000}


def check_count(what: str, count: int) -> None:
    if count > LIMITS[what]:
        remedy = " Use a head on pooled features, such as simpleshot." if what == "local descriptors" else ""
        raise UserError(f"A classifier holds at most {LIMITS[what]:,} {what}, and this would have more.{remedy}")
