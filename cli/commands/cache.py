"""`tercet cache`: show what the cache holds, or clear it."""

import argparse

from ...support.errors import InputError
from ...support.quantities import format_size
from ...support.tables import table

HELP = "show what the build cache holds, or clear it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear", action="store_true", help="remove every build that is not in use"
    )
    parser.add_argument(
        "--tools", action="store_true", help="with --clear: remove the installed tools too"
    )


def run(args: argparse.Namespace) -> dict:
    from ...support.cache import cache_entries, cache_limit, cache_root, clear_cache

    if args.tools and not args.clear:
        raise InputError("--tools says what to clear. Add --clear.")
    limit = cache_limit()
    freed = clear_cache(args.tools) if args.clear else 0
    kinds: dict[str, dict[str, int]] = {}
    for entry in sorted(cache_entries(), key=lambda entry: entry.kind):
        kind = kinds.setdefault(entry.kind, {"entries": 0, "bytes": 0})
        kind["entries"] += 1
        kind["bytes"] += entry.size()
    total = sum(kind["bytes"] for kind in kinds.values())

    if not args.json:
        if args.clear:
            kept = "in use" if args.tools else "in use, or a tool, which --tools removes"
            print(f"Freed {format_size(freed)}." + f" What is left is {kept}." * bool(kinds))
        print(f"{cache_root()}: {format_size(total)}; builds may take {format_size(limit)}")
        rows = ((name, x["entries"], format_size(x["bytes"])) for name, x in kinds.items())
        print(table(rows, ("kind", "entries", "size")) if kinds else "", end="\n" * bool(kinds))
    return {
        "cache": cache_root(),
        "bytes": total,
        "limit_bytes": limit,
        "freed_bytes": freed,
        "kinds": kinds,
    }
