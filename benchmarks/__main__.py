import sys
from importlib import import_module

from benchmarks.harness import describe_machine, in_new_process

NAMES = (
    "fitting",
    "quality",
    "sweep",
    "scale",
    "ranking",
    "variants",
    "gallery",
    "stock",
    "coverage",
    "calibration",
    "text",
    "topics",
    "rivals",
    "ratings",
    "auto",
    "neighbourhoods",
    "neural",
    "skipgram",
    "nightly",
    "table",
    "huge",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from: {', '.join(NAMES)}.")
    print(in_new_process(describe_machine))
    for name in sys.argv[1:] or NAMES:
        module = import_module(f"benchmarks.{name}")
        print(f"\n== {name}: {module.__doc__}")
        module.main()
